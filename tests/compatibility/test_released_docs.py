"""What each release told its users to run still runs, on today's client and server."""

import json
import re
import subprocess
import sys

import pytest

from tests.compatibility.conftest import RELEASES, python_path
from tests.support import needs
from tests.support.servers import ROOT, clean_environment
from tests.test_docs import blocks
from tests.test_examples import figure

FIRST, SECOND = RELEASES
# The example, its arguments, the label of a figure that it prints, and the bounds of that figure.
IN_BOTH = [
    ("gcn.py", ["cora.npz"], "test accuracy", 78, 100),
    ("co2_cycle.py", ["co2.csv"], "strongest cycle", 364, 367),
    ("stack_frames.py", [], "clipped mean: error", 0, 5),
    ("fit_poisson.py", [], "conductivity", 2.999, 3.001),
    ("dask_stack.py", [], "Stacked", 1, 1000),
]
EXAMPLES = [
    *[(release, *example) for release in RELEASES for example in IN_BOTH],
    (FIRST, "gcn.py", ["cora.npz", "--attention"], "test accuracy", 78, 100),
    (FIRST, "fourier_layer.py", [], "relative error", 0, 0.06),
    (SECOND, "fourier_operator.py", ["darcy.npz", "--epochs", "2"], "test error", 0, 0.3),
]


def run(command, server, folder, client=ROOT):
    environment = clean_environment(GRADWIRE_ADDRESS=server.address, **python_path(client))
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed:\n{done.stderr}"
    return done.stdout


def run_python_blocks(page, server, folder, client=ROOT):
    script = folder / f"{page.stem}_page.py"
    script.write_text("\n".join(blocks(page, "python")))
    run([sys.executable, script], server, folder, client)


@pytest.mark.parametrize("release", RELEASES)
def test_the_python_blocks_run(server, trees, release, tmp_path):
    pages = [
        page for page in (trees[release] / "README.md", *trees[release].glob("docs/*.md")) if blocks(page, "python")
    ]
    assert len(pages) > 1
    for page in pages:
        run_python_blocks(page, server, tmp_path)


@pytest.mark.parametrize("release", RELEASES)
def test_the_grpcurl_calls_print_what_they_show(server, trees, release, tmp_path):
    needs.program("grpcurl")
    page = (trees[release] / "docs" / "protocol.md").read_text()
    calls = re.findall(r"```sh\n(.*?)```\n\n```json\n(.*?)```", page, re.DOTALL)
    assert calls
    for command, shown in calls:
        assert json.loads(run(["sh", "-ec", command], server, tmp_path)) == json.loads(shown)


@pytest.mark.parametrize(("release", "name", "arguments", "label", "least", "most"), EXAMPLES)
def test_an_example_gets_its_result(server, trees, release, name, arguments, label, least, most):
    if name == "dask_stack.py":
        pytest.importorskip("distributed")
    arguments = [needs.shared_data(each) if each.endswith((".npz", ".csv")) else each for each in arguments]
    output = run([sys.executable, trees[release] / "examples" / name, *arguments], server, trees[release])
    assert least <= figure(output, label) <= most


@pytest.mark.parametrize("release", RELEASES)
def test_no_example_is_left_out(trees, release):
    listed = {name for commit, name, *_ in EXAMPLES if commit == release}
    assert {path.name for path in trees[release].glob("examples/*.py")} == listed


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_client_makes_its_documented_calls_on_todays_server(server, trees, release, tmp_path):
    for page in ("README.md", "docs/ops.md", "docs/offload.md"):
        run_python_blocks(trees[release] / page, server, tmp_path, client=trees[release])
