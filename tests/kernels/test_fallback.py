"""A hand-written kernel that is wrong, or cannot be built, never answers."""

import json
import subprocess
import sys

import numpy as np
import scipy.sparse

from tests.kernels.sides import ALL_IN_USE, CUDA_SIDE, LONG, MULTIPLY, SHORT, SMALL, SUMS
from tests.support.servers import clean_environment

# Three kernels are wrong from the start, one only for a type that is not tried then, and one does not build.
WITH_FAULTS = """
import torch
from gradwire_server import cli
from gradwire_server.kernels.cuda import triton_long_middles, triton_multiply, triton_short_middles, triton_sums
from gradwire_server.kernels.cuda import triton_window_middles
slide = triton_window_middles.run
triton_window_middles.run = lambda task: slide(task)[::-1]
select, multiply = triton_short_middles.run, triton_multiply.run
triton_short_middles.run = lambda slices, wanted: select(slices.flip(1), wanted)
triton_multiply.run = lambda a, dense: multiply(a, dense) * (1 + 1e-9 * (dense.dtype == torch.float64))
triton_long_middles._BLOCK = 1000
add = triton_sums.run
triton_sums.run = lambda terms, runs: add(terms, runs._replace(weights=None))
cli.main()
"""
WITHOUT_TRITON = "import sys; sys.modules['triton'] = None; from gradwire_server import cli; cli.main()"


def assert_right(remote):
    assert [x.tolist() for x in remote.nanmedian(np.ones(4, np.float32), 0, return_indices=True)] == [1, [1, 2]]
    assert remote.nanmedian(np.arange(5001.0)) == 2500
    assert remote.nanmedian_filter(np.array([4, 1, 3], np.float32), 2, middle="lower").tolist() == [4, 1, 1]
    assert remote.sparse.mm(scipy.sparse.eye_array(2, format="csr"), np.array([3.0, 4])).tolist() == [3, 4]
    assert remote.index_add(np.zeros(2), 0, np.array([1, 1, 0]), np.array([1.0, 2, 4])).tolist() == [4, 3]


def replaced(server):
    events = map(json.loads, server.log().splitlines())
    return {event["kernel"]: event["because"] for event in events if event["event"] == "kernel_replaced_by_plain"}


def test_faulty_kernels_are_replaced_logged_and_shown(start_server):
    server = start_server(launcher=("-c", WITH_FAULTS), env=CUDA_SIDE)
    with server.connect() as remote:
        assert set(replaced(server)) == {SHORT, LONG, SMALL, SUMS} and remote.info().kernels[MULTIPLY] == "triton"
        assert_right(remote)
        shown = remote.info().kernels
    for name, cause in ((SHORT, "differs"), (LONG, "cannot be built"), (MULTIPLY, "differs"), (SUMS, "differs")):
        assert cause in replaced(server)[name]
        assert shown[name].startswith(f"plain, because it {cause}")


def test_a_server_without_triton_serves(start_server):
    server = start_server(launcher=("-c", WITHOUT_TRITON), env=CUDA_SIDE)
    with server.connect() as remote:
        assert_right(remote)
    assert ["cannot be loaded" in cause for cause in replaced(server).values()] == [True] * 5


def test_info_names_the_kernels_in_use(server):
    command = [sys.executable, "-m", "gradwire", "info", server.address]
    lines = subprocess.check_output(command, env=clean_environment(), text=True).splitlines()
    for name, state in ALL_IN_USE.items():
        assert any(name in line and state in line for line in lines)


def test_an_unknown_side_is_refused():
    command = [sys.executable, "-m", "gradwire_server", "--listen", "127.0.0.1:0"]
    environment = clean_environment(GRADWIRE_SERVER_KERNELS="gpu")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "GRADWIRE_SERVER_KERNELS is 'gpu'" in done.stderr
