import json
import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, clean_environment


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_without_spills(capability):
    command = [sys.executable, "-m", "tests.kernels.compiling", str(capability)]
    done = subprocess.run(
        command, cwd=ROOT, env=clean_environment(TRITON_INTERPRET="0"), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    binaries = [json.loads(line) for line in done.stdout.splitlines()]
    sources = "".join(path.read_text() for path in ROOT.glob("server/**/triton_*.py"))
    assert {binary["kernel"] for binary in binaries} == set(re.findall(r"device_kernel\ndef (\w+)", sources))
    for binary in binaries:
        # Registers that do not fit go to the stack, or to local memory.
        assert binary["stack"] == binary["local"] == 0, binary
        # What one block of threads may have on every GPU.
        assert binary["shared"] <= 48 << 10 and binary["reg"] * binary["threads"] <= 1 << 16, binary
