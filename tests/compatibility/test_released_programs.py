"""The release's own tests, examples and doc snippets, on today's client, today's server, or both."""

import subprocess
import sys

import pytest

from tests.compatibility.conftest import python_path
from tests.support.servers import ROOT, clean_environment

# Each counts on the absence of something that has since been added or mended. A name stands for all that start with it.
OUTDATED = {
    "tests/offload/test_fuse.py::test_a_placeholder_has_no_data[exp0]": "NumPy's functions take placeholders",
    "tests/offload/test_fuse.py::test_a_placeholder_has_no_data[sum]": "NumPy's functions take placeholders",
    "tests/offload/test_fuse.py::test_refusals_while_tracing[<lambda>-index_select": "arrays can be indices",
    "tests/offload/test_solver.py::test_the_loop_stops_when_its_caller": "the solver gives up once it stalls",
    "tests/ops/test_autograd.py::test_create_graph_warns_of": "those second derivatives are right",
    "tests/ops/test_fft.py::test_the_signatures_are_torchs": "transforms take NumPy's axis too",
    "tests/ops/test_refusals.py::test_an_index_that_is_not_basic_or_in_range[[0]]": "arrays can be indices",
    "tests/ops/test_refusals.py::test_an_index_that_is_not_basic_or_in_range[True]": "so can bools",
    "tests/ops/test_refusals.py::test_an_operand_that_is_no_supported_tensor[array(": "uint32 is a type",
    "tests/ops/test_refusals.py::test_an_operand_that_is_no_supported_tensor[tensor(": "uint64 is a type",
    "tests/ops/test_refusals.py::test_arguments_with_no_meaning[isnan]": "isnan takes sparse tensors",
    "tests/ops/test_refusals.py::test_arguments_with_no_meaning[to]": "uint32 is a type",
    "tests/ops/test_table.py::test_every_op_in_the_protocol_has_a_row": "the protocol has grown",
    "tests/ops/test_table.py::test_numpy_callers_get_the_same_without_tracing[detach]": "* is the csr_matrix's own",
    "tests/ops/test_table.py::test_vjp_without_torch_operands[detach]": "SciPy decides the format of a product",
    "tests/ops/test_table.py::test_vjp_without_torch_operands[smm]": "SciPy holds a 1-D result, so it gets one",
    "tests/ops/test_table.py::test_vjp_without_torch_operands[hspmm]": "likewise",
}
# The release's tests start their servers by this helper, so this is where the two sides can be given different trees.
SERVER_FROM = """
import os
import tests.support.servers as servers

def clean_environment(plain=servers.clean_environment, **extra):
    return plain(**{"PYTHONPATH": os.environ["SERVER_PATH"], **extra})

servers.Server.__init__.__globals__["clean_environment"] = clean_environment
"""
DOCS = "tests/test_docs.py::test_the_python_blocks_run"
TODAY = [
    "tests/ops/test_table.py",
    "tests/offload --ignore=tests/offload/test_growth.py",
    " ".join(f"tests/ops/test_{name}.py" for name in ("autograd", "cases", "fft", "matrices", "properties", "union")),
    f"tests/test_examples.py {DOCS} tests/ops/test_refusals.py tests/ops/test_tensors.py",
]
# Every op forward and backward, fused, with pins, and across a restart.
PAIRED = "tests/ops/test_table.py::test_fused_between_other_ops tests/ops/test_table.py::test_an_op_calls_its_own_rpcs "
PAIRED += "tests/offload/test_pins.py tests/offload/test_cache_loss.py tests/offload/test_gradients.py"


def run_released_tests(release, tmp_path, selection, *, client, server):
    (tmp_path / "server_from.py").write_text(SERVER_FROM)
    environment = clean_environment(SERVER_PATH=python_path(server)["PYTHONPATH"], **python_path(client))
    launch = f"import sys, pytest; sys.path += [{str(tmp_path)!r}]; import server_from; sys.exit(pytest.main())"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", *(f"--deselect={test}" for test in OUTDATED)]
    done = subprocess.run(
        [sys.executable, "-c", launch, *options, *selection.split()],
        cwd=release,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("selection", TODAY, ids=["table", "offload", "ops", "examples"])
def test_on_todays_client_and_server(release, tmp_path, selection):
    run_released_tests(release, tmp_path, selection, client=ROOT, server=ROOT)


def test_the_released_client_with_todays_server(release, tmp_path):
    run_released_tests(release, tmp_path, PAIRED, client=release, server=ROOT)


def test_todays_client_with_the_released_server(release, tmp_path):
    run_released_tests(release, tmp_path, PAIRED, client=ROOT, server=release)
