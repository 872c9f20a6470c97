"""Ops whose position or exponent is an operand."""

import numpy as np
import torch

from tests.ops.operands import EXACT, D
from tests.ops.table.row import Row, Sample, applied, same
from tests.ops.table.strides import as_strided
from tests.ops.table.writing import set_slice


def slice_at(x, *starts, counts, steps):
    ranges = (start + step * np.arange(count) for start, count, step in zip(starts, counts, steps, strict=True))
    return x[tuple(map(torch.tensor, np.ix_(*ranges)))]


ROWS = [
    Row(
        "slice_at",
        slice_at,
        [Sample(D(4, 5), 1, 4, counts=(2, 3), steps=(2, -2)), Sample(D(4), 9, counts=(0,), steps=(1,))],
        [
            (Sample(D(4), 3, counts=(2,), steps=(1,)), "from 3 do not fit"),
            (Sample(D(4), -1, counts=(1,), steps=(1,)), "from -1 do not fit"),
            (Sample(D(4), 0, counts=(5,), steps=(1,)), "do not fit"),
            (Sample(D(4), 1.0, counts=(2,), steps=(1,)), "an integer number"),
            (Sample(D(4), 1, 1, counts=(2,), steps=(1,)), "each dim needs"),
        ],
        same,
        method=applied("slice_at"),
    ),
    Row(
        "set_slice_at",
        lambda x, y, *starts, **slicing: set_slice(x, y, starts, **slicing),
        [Sample(D(4, 5), D(2, 3), 1, 4, counts=(2, 3), steps=(2, -2)), Sample(D(4), 1, 1, counts=(2,), steps=(1,))],
        [(Sample(D(4), D(2), 3, counts=(2,), steps=(1,)), "from 3 do not fit")],
        same,
        method=applied("set_slice_at"),
    ),
    Row(
        "as_strided_at",
        lambda x, offset, **picking: as_strided(x, offset=offset, **picking),
        [Sample(D(4, 4), 1, shape=(3,), strides=(5,)), Sample(D(2, 6), 2, shape=(2, 3, 2), strides=(6, 1, 1))],
        [
            (Sample(D(4), 2, shape=(2,), strides=(2,)), "reach element 4"),
            (Sample(D(4), -1, shape=(2,), strides=(1,)), "not be negative"),
        ],
        same,
        method=applied("as_strided_at"),
    ),
    Row(
        "pow_by",
        torch.pow,
        [Sample(D(3, 4), 3), Sample(D(3, 4, values="positive"), 1.5)],
        [(Sample(D(3), 1j), "a real number"), (Sample(D(3), D()), "a real number")],
        refused_types=EXACT,
        method=applied("pow_by"),
    ),
]
