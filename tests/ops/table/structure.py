"""Ops that move or convert entries."""

import numpy as np
import torch

from gradwire import Coo, Csr
from tests.ops.operands import D, S
from tests.ops.table.row import Row, Sample, applied, boolean, kept, same


def swapped(x, dim0=0, dim1=-1):
    return None if kept(x) is None else x.swapaxes(dim0, dim1) if x.ndim else x


def converted(x, sparse_dim=None):
    stored = x if isinstance(x, np.ndarray) else (x != 0).numpy()
    dense_dims = () if sparse_dim is None else tuple(range(sparse_dim, stored.ndim))
    return np.broadcast_to(stored.any(dense_dims, keepdims=True), stored.shape)


def from_parts(name, make):
    return Row(
        name,
        lambda v: torch.stack([v[1], v[0] + v[2], 0 * v[0], v[3]]).reshape(2, 2),
        [Sample(D(4))],
        gives=same,
        method=lambda remote, values: remote.fuse(lambda values: remote.to_dense(make(values)))(values),
    )


ROWS = [
    Row(
        "sparse.values",
        lambda x: x[x.blocks],
        [Sample(S(3, 4)), Sample(S(2, 3, 4))],
        [(Sample(D(3, 4)), "x must be sparse")],
        same,
    ),
    Row(
        "sparse.indices",
        lambda x: x.blocks.nonzero().T,
        [Sample(S(3, 4)), Sample(S(2, 3, 4))],
        [(Sample(D(3, 4)), "x must be sparse")],
        lambda dtype: torch.int64,
        method=applied("sparse.indices"),
    ),
    Row(
        "sparse.drop_zeros",
        torch.clone,
        [Sample(S(3, 4, values="nonzero")), Sample(S(2, 3, 4, values="nonzero"))],
        [(Sample(D(3, 4)), "x must be sparse")],
        same,
        pattern=kept,
        method=applied("sparse.drop_zeros"),
    ),
    Row(
        "coalesce",
        torch.clone,
        [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(S())],
        [(Sample(D(3, 4)), "x must be sparse")],
        same,
        pattern=kept,
    ),
    Row(
        "transpose",
        torch.transpose,
        [
            Sample(S(3, 4), 0, 1),
            Sample(S(2, 3, 4), -1, 0),
            Sample(S(2, 3, 4), 1, 2),
            Sample(S(2, 3, 4), 1, 0),
            Sample(S(3, 4), 1, -1),
            Sample(D(2, 3, 4), 0, 2),
        ],
        [(Sample(S(3, 4), 0, 2), "dim1 is 2")],
        same,
        pattern=swapped,
    ),
    Row(
        "t",
        torch.t,
        [Sample(S(3, 4)), Sample(S(4)), Sample(D(3, 4)), Sample(D())],
        [(Sample(S(2, 3, 4)), "x must have at most 2 dims")],
        same,
        pattern=swapped,
    ),
    Row(
        "sparse_mask",
        lambda dense, mask: dense,
        [Sample(D(3, 4), S(3, 4)), Sample(D(2, 3, 4), S(2, 3, 4, values="with nan"))],
        [(Sample(D(3, 4), D(3, 4)), "mask must be sparse"), (Sample(D(4), S(3, 4)), "the same shape")],
        same,
        pattern=kept,
    ),
    Row("to_dense", torch.clone, [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(S()), Sample(D(3))], gives=same),
    Row(
        "to_sparse",
        lambda x, sparse_dim=None: x,
        [Sample(S(3, 4)), Sample(S(4, 3, 2), 2), Sample(S(3, 4), 2), Sample(D(3, 4)), Sample(D(9, 2), 1), Sample(D())],
        [(Sample(D(3, 4), 3), "sparse_dim is 3"), (Sample(D(3, 4), 0), "sparse_dim is 0")],
        same,
        pattern=converted,
        layout="coo",
    ),
    Row(
        "to_sparse_csr",
        torch.clone,
        [Sample(S(3, 4)), Sample(S(2, 3, 4)), Sample(D(3, 4)), Sample(D(2, 3, 4)), Sample(D(3, 0))],
        [(Sample(D(3)), "x must be a matrix")],
        same,
        pattern=converted,
        layout="csr",
    ),
    Row(
        "is_nonzero",
        lambda x: (x != 0).any(),
        [Sample(S(1, 1, density=0.8)), Sample(S(1, 1, 1, density=0.8)), Sample(D())],
        [(Sample(S(1, 2)), "x must have exactly one element"), (Sample(D(0)), "x must have exactly one element")],
        boolean,
    ),
    from_parts("coo", lambda values: Coo([[0, 0, 0, 1], [1, 0, 1, 1]], values, (2, 2))),
    from_parts("csr", lambda values: Csr([0, 3, 4], [1, 0, 1, 1], values, (2, 2))),
]
