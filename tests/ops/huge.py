"""Runs every op whose result is sparse or small on a huge matrix, and prints how far its peak memory grew."""

import os
import sys

import numpy as np
import scipy.sparse
import torch

import gradwire
from tests.support.servers import peak_resident_bytes

UNARY = ("abs", "neg", "sqrt", "relu", "tanh", "conj", "coalesce", "t", "to_sparse", "to_sparse_csr", "norm", "sum")
KEEPING_ZERO = """sin tan asin atan sinh asinh atanh expm1 log1p erf erfinv deg2rad rad2deg ceil floor trunc round frac
sgn angle nan_to_num leaky_relu elu sparse.gelu sparse.silu sparse.mish sparse.hardswish"""
PREDICATES = ("isinf", "isposinf", "isneginf", "signbit")
# Each takes the client, two sparse matrices and a dense one of two columns.
CALLS = {
    **{name: lambda r, a, b, x, name=name: getattr(r, name)(a) for name in UNARY},
    **{name: lambda r, a, b, x, name=name: getattr(r, name)(a, b) for name in ("add", "sub", "mul", "div")},
    **{name: lambda r, a, b, x, name=name: r._apply(name, a) for name in KEEPING_ZERO.split()},
    **{name: lambda r, a, b, x, name=name: r.mul(r._apply(name, a), a) for name in PREDICATES},
    "mul on the union": lambda r, a, b, x: r.mul(a, b, union=True),
    "mul by a column": lambda r, a, b, x: r.mul(r.sum(x, 1, True), a),
    "div by a row": lambda r, a, b, x: r.div(a, r.sum(x, 1)),
    "pow": lambda r, a, b, x: r.pow(a, 2),
    "transpose": lambda r, a, b, x: r.transpose(a, 1, 0),
    "sum over rows": lambda r, a, b, x: r.sum(a, 0),
    "sparse.values": lambda r, a, b, x: r.sparse.values(a),
    "sparse.with_values": lambda r, a, b, x: r.sparse.with_values(a, r.sparse.values(a)),
    "sparse.softmax": lambda r, a, b, x: r.sparse.softmax(a, 0),
    "sparse.mm": lambda r, a, b, x: r.sparse.mm(a, b),
    "sparse.mm by dense": lambda r, a, b, x: r.sparse.mm(a, x),
    "sparse.mm of dense": lambda r, a, b, x: r.sparse.mm(r.t(x), a),
    "sparse.mm_reduce": lambda r, a, b, x: r._apply("sparse.mm_reduce", a, x, reduce="amax"),
    "sparse.addmm": lambda r, a, b, x: r.sparse.addmm(x, a, x),
    "sparse.sampled_addmm": lambda r, a, b, x: r.sparse.sampled_addmm(a, x, r.t(x)),
    "smm": lambda r, a, b, x: r.smm(a, x),
    "hspmm": lambda r, a, b, x: r.hspmm(a, x),
    "sspaddmm": lambda r, a, b, x: r.sspaddmm(r.smm(b, x), a, x),
}


def run(remote, size, count):
    rng = np.random.default_rng(0)
    lines = rng.integers(0, size, count)
    a, b = (scipy.sparse.coo_array((np.ones(count, "f4"), rng.choice(lines, (2, count))), (size, size)) for _ in "ab")
    x = np.ones((size, 2), "f4")
    for name, call in CALLS.items():
        print(name, file=sys.stderr)
        # CSR comes first through torch, and COO through `vjp`.
        leaves = [torch.sparse_coo_tensor(np.stack(m.coords), m.data, m.shape) for m in (a, b)]
        leaves = [leaf.requires_grad_() for leaf in (leaves[0].to_sparse_csr(), leaves[1], torch.tensor(x))]
        result = call(remote, *leaves)
        # What `.sum().backward()` sends: ones of the full shape, with stride 0.
        result.backward(torch.ones(()).expand(result.shape))
        assert leaves[0].grad.layout == torch.sparse_csr
        result, pullback = remote.vjp(lambda *tensors, call=call: call(remote, *tensors), a, b, x)
        assert pullback(np.broadcast_to(np.float32(1), result.shape))[0].nnz > count / 2


if __name__ == "__main__":
    torch.set_num_threads(1)
    with gradwire.connect(sys.argv[1]) as client:
        torch.ones(1, requires_grad=True).backward(torch.ones(1))
        idle = peak_resident_bytes(os.getpid())
        run(client, 10**6, 10**4)
        print(peak_resident_bytes(os.getpid()) - idle)
