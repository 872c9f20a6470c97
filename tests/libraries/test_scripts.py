"""Scripts for a local GPU under `gradwire run`, each beside its own run on the CPU."""

import json
import re
import statistics
import subprocess
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.needs import shared_data
from tests.support.servers import shell_environment

SCRIPTS = Path(__file__).with_name("scripts")
# For each: the package that it needs, and how closely its losses follow the CPU's. Autocast has other rules there.
CASES = {
    "with_transformers": ("transformers", 1e-4),
    "with_lightning": ("lightning", 1e-4),
    "with_geometric": ("torch_geometric", 1e-3),
    "with_neuraloperator": ("neuralop", 1e-3),
    "with_accelerate": ("accelerate", 3e-2),
    "with_gpytorch": ("gpytorch", 1e-3),
    "plain": ("torch", 1e-2),
}
KILLED_AFTER = 5
# The loss that a script logs, and two more.
MOST_CALLS = 1 + 2


def follow(command, folder, between_steps=lambda count: None, **variables):
    """The logged steps, the script's other lines, and its standard error."""
    folder.mkdir()
    steps, lines, errors = [], [], folder / "errors.txt"
    options = {"cwd": folder, "env": shell_environment(OMP_NUM_THREADS="1", **variables), "text": True, "bufsize": 1}
    with (
        errors.open("w") as stderr,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, **options) as process,
    ):
        for line in process.stdout:
            if step := re.search(r"step (\{.*\})", line):
                steps.append(json.loads(step[1]))
                between_steps(len(steps))
                process.stdin.write("\n")
            elif line.startswith("scale"):
                lines.append(line)
    assert process.returncode == 0, errors.read_text()
    return steps, lines, errors.read_text()


def calls_so_far(server):
    return server.metric("gradwire_calls_total") - server.metric("gradwire_calls_total", rpc="Release")


@pytest.mark.parametrize("name", CASES)
def test_a_script_follows_its_cpu_run_through_a_kill(start_server, tmp_path, name):
    package, tolerance = CASES[name]
    if find_spec(package) is None:
        pytest.skip(f"needs {package}: see make test-libraries")
    program = [SCRIPTS / f"{name}.py", *[shared_data("darcy.npz") for _ in range(package == "neuralop")]]
    server, calls = start_server("--metrics-listen", "127.0.0.1:0"), []

    def between_steps(count):
        if count == KILLED_AFTER:
            server.restart()
        calls.append(calls_so_far(server))

    expected, expected_lines, _ = follow([sys.executable, *program], tmp_path / "cpu", CUDA_VISIBLE_DEVICES="")
    command = ["gradwire", "run", *program]
    found, lines, errors = follow(command, tmp_path / "server", between_steps, GRADWIRE_ADDRESS=server.address)

    assert len(found) >= 16
    assert {step.pop("device") for step in found} == {"cuda"}
    assert {step.pop("device") for step in expected} == {"cpu"}
    losses = [step.pop("loss") for step in found]
    assert losses == pytest.approx([step.pop("loss") for step in expected], rel=tolerance)
    assert min(losses[8:16]) < 0.95 * losses[0]
    assert (found, lines) == (expected, expected_lines)
    assert "has moved a model" not in errors
    assert re.match(r"gradwire: \d+ round trips", errors.splitlines()[-1])
    # Saving, resuming and the replay take more, each at one step.
    assert 0 < statistics.median(after - before for before, after in pairwise(calls)) <= MOST_CALLS
