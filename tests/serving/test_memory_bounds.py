"""The largest call of each op family that a server admits must stay within its limit."""

import numpy as np
import pytest
import torch

import gradwire
from gradwire import Coo, Csr
from tests.support.measured import MeasuredServer

pytestmark = pytest.mark.usefixtures("whole_calls")

LIMIT = 64 << 20


def dense(*shape, dtype=torch.float32):
    return torch.full(shape, 1.5, dtype=dtype).requires_grad_()


def coo(rows, nnz):
    return Coo(torch.randint(rows, (2, nnz)), dense(nnz), (rows, rows))


def csr(rows, per_row):
    nnz = rows * per_row
    return Csr(torch.arange(rows + 1) * per_row, torch.randint(rows, (nnz,)), dense(nnz), (rows, rows))


def diagonal(rows):
    return Coo(torch.arange(rows).expand(2, rows), dense(rows), (rows, rows))


def chain(remote, x):
    for step in range(8):
        x = remote.tanh(remote.pad(x, (0, 4096 * step)))
    return x


# Each takes a client and about how many elements to use.
FAMILIES = {
    "abs": lambda r, n: r.abs(dense(n)),
    "half precision": lambda r, n: r.div(dense(n, dtype=torch.float16), dense(n, dtype=torch.float16)),
    "complex pow": lambda r, n: r.pow(dense(n, dtype=torch.complex64), 2.5),
    "broadcast": lambda r, n: r.div(dense(n // 256, 1), dense(256)),
    "sparse add": lambda r, n: r.add(coo(10**6, n // 8), coo(10**6, n // 8)),
    "sparse transpose": lambda r, n: r.t(csr(n // 32, 8)),
    "sparse softmax": lambda r, n: r.sparse.softmax(coo(10**5, n // 8), 0),
    "sparse sum": lambda r, n: r.sum(coo(10**5, n // 8), 0),
    "sparse x dense": lambda r, n: r.sparse.mm(coo(n // 64, n // 16), dense(n // 64, 64)),
    "sparse x sparse": lambda r, n: r.sparse.mm(csr(n // 256, 8), csr(n // 256, 8)),
    "smm": lambda r, n: r.smm(csr(n // 256, 2), dense(n // 256, 32)),
    "sampled": lambda r, n: r.sparse.sampled_addmm(csr(n // 64, 4), dense(n // 64, 32), dense(32, n // 64)),
    "cg": lambda r, n: r.sparse.cg(diagonal(n // 32), dense(n // 32, 8)),
    "to_sparse": lambda r, n: r.to_sparse(dense(n // 512, 8, 8)),
    "to_dense": lambda r, n: r.to_dense(coo(int(n**0.5), 100)),
    "convolution": lambda r, n: r._apply("convolution", dense(n // 8192, 2, 32, 32), dense(4, 2, 5, 5), padding=2),
    "transposed convolution": lambda r, n: r._apply(
        "convolution",
        *(dense(*x, dtype=torch.float64) for x in ((2, 3, n // 32), (3, 2, 9))),
        transposed=True,
        stride=2,
    ),
    "max_pool": lambda r, n: r._apply("max_pool", dense(n // 2048, 32, 32), size=(3, 3), stride=1)[0],
    "adaptive_avg_pool": lambda r, n: r._apply("adaptive_avg_pool", dense(n // 8192, 32, 32), counts=(31, 33)),
    "standardize": lambda r, n: r._apply("standardize", dense(n // 64, 64), dim=1)[0],
    "segment_reduce": lambda r, n: r._apply(
        "segment_reduce", dense(n // 32, 8), torch.arange(n // 32) % 9, count=9, reduce="amax"
    ),
    "overlapping frames": lambda r, n: r._apply(
        "as_strided", dense(n // 16 + 64), shape=(n // 256, 64), strides=(16, 1)
    ),
    "sparse x dense by max": lambda r, n: r.sparse.mm(coo(n // 256, n // 32), dense(n // 256, 64), reduce="amax"),
    "rfft": lambda r, n: r.fft.rfft(dense(n // 1024, 1024)),
    "fft of an awkward length": lambda r, n: r.fft.fft(dense(n // 4 // 100_003 * 100_003 or 1009)),
    "irfft2": lambda r, n: r.fft.irfft2(dense(n // 1024, 513, dtype=torch.complex64)),
    "nanmedian of short slices": lambda r, n: r.nanmedian(dense(3, n // 3), 0),
    "nanmedian of everything": lambda r, n: r.nanmedian(dense(n)),
    "nanmedian_filter": lambda r, n: r.nanmedian_filter(dense(n // 4096, 1024), 4),
    "norm": lambda r, n: r.norm(dense(n), 3),
    "matmul": lambda r, n: r.matmul(dense(n // 1024, 32, 32), dense(32, 32)),
    "log_softmax": lambda r, n: r.log_softmax(dense(n // 64, 64), 0),
    "asin": lambda r, n: r.asin(dense(n)),
    "atan2": lambda r, n: r.atan2(dense(n), dense(n)),
    "tensor power": lambda r, n: r.pow(dense(n), dense(n)),
    "complex log1p": lambda r, n: r.log1p(dense(n, dtype=torch.complex64)),
    "amax": lambda r, n: r.amax(dense(4, n // 4), 0),
    "prod": lambda r, n: r.prod(dense(8, n // 64, 8), (0, 2)),
    "std": lambda r, n: r.std(dense(n // 8, 8), 1),
    "cumprod": lambda r, n: r.cumprod(dense(n // 8, 8) * torch.arange(8), 1),
    "sort": lambda r, n: r.sort(dense(n)).values,
    "quantile": lambda r, n: r.nanquantile(dense(4, n // 4), [0.2, 0.7], 0),
    "take": lambda r, n: r.take(dense(n // 8), torch.randint(100, (n,))),
    "index_put": lambda r, n: r.index_put(dense(n // 2), [torch.randint(n // 2, (n,))], dense(n)),
    "scatter prod": lambda r, n: r.scatter_reduce(dense(9), 0, torch.randint(9, (n,)), dense(n), "prod"),
    "reflecting pad": lambda r, n: r.pad(dense(n // 2), (n // 4, n // 4), "reflect"),
    "program": lambda r, n: r.fuse(chain)(r, dense(n)),
}


def forward_and_backward(remote, family, elements):
    result = FAMILIES[family](remote, elements)
    values = result if isinstance(result, torch.Tensor) else result.values
    values.backward(values.detach())


@pytest.fixture(scope="module")
def warm():
    """A server and its idle size, once the code of every kernel has been paged in."""
    with MeasuredServer("--memory-limit", LIMIT) as server, server.connect() as remote:
        for family in FAMILIES:
            forward_and_backward(remote, family, 1 << 15)
        yield server, remote, server.held_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_largest_call_admitted_stays_within_the_limit(warm, family):
    server, remote, idle = warm
    server.peak_bytes()
    refusals = 0
    for elements in np.geomspace(LIMIT // 4, 1 << 15, 28):
        try:
            forward_and_backward(remote, family, int(elements))
            break
        except gradwire.LimitExceeded:
            refusals += 1
    assert 0 < refusals < 28
    assert server.peak_bytes() - idle <= LIMIT
