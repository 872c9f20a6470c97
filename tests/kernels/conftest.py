"""Here `server` and `remote` serve through the CUDA side: on CPU tensors under Triton's interpreter, or on a GPU."""

import importlib.util

import pytest

from tests.kernels.sides import ALL_IN_USE, CUDA_SIDE
from tests.support.servers import Server


@pytest.fixture(scope="session", autouse=True)
def needs_triton():
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton; see tests/kernels/requirements.txt")


@pytest.fixture(scope="session")
def cuda_side(needs_triton):
    with Server("--metrics-listen", "127.0.0.1:0", env=CUDA_SIDE) as running, running.connect() as client:
        yield running, client


@pytest.fixture
def server(cuda_side):
    running, client = cuda_side
    yield running
    # A right answer from the plain version would prove nothing.
    assert dict(client.info().kernels) == ALL_IN_USE


@pytest.fixture
def remote(server, cuda_side):
    return cuda_side[1]
