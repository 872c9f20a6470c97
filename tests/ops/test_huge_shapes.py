"""No op builds a dense form."""

import numpy as np
import pytest
import torch

from gradwire import Coo, Csr, InvalidArgument, LimitExceeded
from tests.ops import huge
from tests.ops.results import entries
from tests.ops.table import ROWS, solvers
from tests.serving.helpers import run_python
from tests.support import needs
from tests.support.servers import DEVICE, peak_resident_bytes

CAP = 512 << 20
# The largest square, and the longest row, of at most 2^63 - 1 elements.
SIDE, LONGEST = 3_037_000_499, 2**63 - 1


def test_every_sparse_op_is_run_on_a_huge_matrix():
    sparse = {row.name for row in ROWS if any(sample.sparse for sample in row.samples)}
    dense_or_tiny = {"to_dense", "sparse_mask", "is_nonzero", *[row.name for row in solvers.ROWS]}
    assert sparse - set(huge.CALLS) == dense_or_tiny | {
        "real",
        "imag",
        "to",
        "detach",
        "isnan",
        "sparse.indices",
        "sparse.drop_zeros",
    }


@pytest.mark.slow
def test_a_million_squared_within_a_memory_cap(start_server):
    needs.linux()
    server = start_server("--memory-limit", "512MiB", fresh=True)
    idle = peak_resident_bytes(server.process.pid)
    done = run_python("-m", "tests.ops.huge", server.address)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) < CAP
    # CUDA loads its libraries on first use, which dwarfs the data. There, the limit is the check.
    assert DEVICE != "cpu" or peak_resident_bytes(server.process.pid) - idle < CAP


@pytest.mark.slow
def test_cg_on_a_million_rows(start_server):
    n = 10**6
    weights = torch.full((n,), 2.0, requires_grad=True)
    with start_server("--memory-limit", "2GiB").connect() as remote:
        x = remote.sparse.cg(Coo(torch.arange(n).expand(2, n), weights), torch.ones(n))
        x.sum().backward()
    assert (x == 0.5).all() and (weights.grad == -0.25).all()


def test_a_dense_factor_is_never_broadcast_in_memory(remote):
    x = Coo([[0, SIDE - 1], [SIDE - 1, 1]], [2.0, 3], (SIDE, SIDE))
    assert remote.mul(x, np.full((1, 1), 2.0)).values.tolist() == [4, 6]


def corners(shape, values):
    """Entries at the last position, at the first, and at the last again."""
    last = [length - 1 for length in shape]
    return torch.sparse_coo_tensor(torch.tensor([last, [0] * len(shape), last]).T, values, shape).requires_grad_()


@pytest.mark.parametrize("shape", [(SIDE, SIDE), (1, LONGEST), (LONGEST, 1), (2**21, 2**21, 2**21 - 1)], ids=str)
def test_shapes_at_the_limit_of_int64(remote, shape):
    x, last = corners(shape, [5.0, 4, -8]), [length - 1 for length in shape]
    other = Coo(np.array(last)[:, None], np.float32([2]), shape)
    for result, values, slopes in [
        (remote.abs(x), [4, 3], [1, -1]),
        (remote.add(x, other), [4, -1], [1, 1]),
        (remote.mul(x, other), [-6], [0, 2]),
        (remote.mul(x, other, union=True), [0, -6], [0, 2]),
        (remote.div(x, 2), [2, -1.5], [0.5, 0.5]),
        (remote.transpose(x, 0, -1), [4, -3], [1, 1]),
        (remote.sparse.softmax(x, 0 if shape[0] < LONGEST else 1), [1, 1], [0, 0]),
    ]:
        indices, found = entries(result)
        assert found.tolist() == values
        assert sorted(indices[:, -1].tolist()) == sorted(last)
        (gradient,) = torch.autograd.grad(remote.sum(result), x)
        assert entries(gradient)[1].tolist() == slopes
    assert remote.norm(x).item() == 5


def test_a_product_at_the_limit_of_int64(remote):
    x = corners((SIDE, SIDE), [5.0, 4, -8])
    square = remote.sparse.mm(x, x)
    assert entries(square)[0].tolist() == [[0, SIDE - 1]] * 2 and entries(square)[1].tolist() == [16, 9]
    assert entries(torch.autograd.grad(remote.sum(square), x)[0])[1].tolist() == [8, -6]
    tall, b = corners((2**61, 2), [5.0, 4, -8]), torch.ones(2, 2, requires_grad=True)
    assert torch.autograd.grad(remote.sum(remote.smm(tall, b)), b)[0].tolist() == [[4, 4], [-3, -3]]


def test_a_result_too_large_is_refused_before_it_is_made(remote):
    x = Coo([[0], [0]], [1.0], (SIDE, SIDE))
    for call in (remote.to_dense, lambda x: remote.add(x, 1)):
        with pytest.raises(LimitExceeded):
            call(x)
    with pytest.raises(LimitExceeded):
        remote.to_sparse_csr(Coo([[0], [0]], [1.0], (LONGEST, 1)))
    with pytest.raises(InvalidArgument, match=r"2\^63"):
        remote.sparse.mm(Coo([[0], [0]], [1.0], (2**32, 1)), Coo([[0], [0]], [1.0], (1, 2**32)))


def test_an_empty_batch_of_csr_matrices_has_a_tallest_shape(remote):
    assert remote.abs(Csr.zeros((0, 2**58, 1))).shape == (0, 2**58, 1)
    with pytest.raises(InvalidArgument, match="strides too large"):
        remote.abs(Csr.zeros((0, 2**62, 0)))
    with pytest.raises(InvalidArgument, match="strides too large"):
        remote.to_sparse_csr(Coo.zeros((0, 2**62, 0)))
