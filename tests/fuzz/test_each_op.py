import subprocess
import sys

from tests.support.servers import ROOT


def test_the_generator_reaches_every_kernel_and_finds_no_bug():
    run = subprocess.run([sys.executable, "-m", "tests.fuzz.each_op", "12"], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-6000:]
