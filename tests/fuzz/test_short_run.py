import subprocess
import sys

import pytest

from tests.support.servers import ROOT

RUNS = 8000


@pytest.mark.slow
def test_a_short_seeded_run_finds_no_bug_and_reaches_the_kernels(tmp_path):
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz", f"-runs={RUNS}", "-seed=1", f"-artifact_prefix={tmp_path}/"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, (run.stdout + run.stderr)[-6000:]
    counts = {line.partition(" ")[2]: int(line.split()[0]) for line in run.stdout.splitlines() if line[:1].isdigit()}
    assert counts["answered"] > RUNS // 5
    assert counts["answered from the store"] > RUNS // 100
    assert counts["refused at the header"] > RUNS // 10
    assert counts["refused by admission"] and counts["refused for its data"]
    assert counts["long streams"] > RUNS // 200
    assert counts["repeats"] > RUNS // 40
    common = ("repeats with other numbers", "repeats with uploads", "programs by hash", "uploads in chunks", "scans")
    for name in (*common, *(f"calls {x}" for x in ("that asked first", "that donated", "that released"))):
        assert counts[name] > RUNS // 200, name
    assert counts["calls with failed outputs"] > RUNS // 200
