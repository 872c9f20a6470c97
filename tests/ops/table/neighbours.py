"""The sparse product with another reduction than the sum."""

import torch

from tests.ops.operands import FLOATS, D, S
from tests.ops.table.row import REAL, Row, Sample, floating, widened


def mm_reduce(a, b, reduce):
    columns = b.reshape(len(b), -1)
    terms, stored = a[:, :, None] * columns, a.stored[:, :, None]
    if reduce == "mean":
        result = terms.sum(1) / stored.sum(1).clamp(min=1)
    else:
        signed = terms.double() if reduce == "amax" else -terms.double()
        first = signed.masked_fill(~stored, -torch.inf).argmax(1, keepdim=True)
        result = terms.gather(1, first).squeeze(1) * stored.any(1)
    return result.reshape(len(a), *b.shape[1:])


ROWS = [
    Row(
        "sparse.mm_reduce",
        mm_reduce,
        [
            Sample(S(5, 4), D(4, 3), reduce="mean", gives=floating),
            Sample(S(5, 4), D(4, 3), reduce="amax", only=REAL),
            Sample(S(5, 4, density=0.3), D(4), reduce="amin", only=FLOATS),
        ],
        [
            (Sample(S(2, 3, 4), D(4, 3), reduce="amax"), "a must be a matrix"),
            (Sample(S(3, 4), D(4), reduce="x"), "'amax'"),
        ],
        widened,
        method=lambda remote, a, b, reduce: remote._apply("sparse.mm_reduce", a, b, reduce=reduce),
    )
]
