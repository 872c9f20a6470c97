"""The pure ops that stand for writes in place."""

import numpy as np
import torch

from tests.ops.operands import D, S
from tests.ops.table.row import REAL, Row, Sample, applied, kept, same


def set_slice(x, y, starts, counts, steps):
    ranges = (start + step * np.arange(count) for start, count, step in zip(starts, counts, steps, strict=True))
    return x.index_put(tuple(map(torch.tensor, np.ix_(*ranges))), torch.as_tensor(y, dtype=x.dtype))


def part(name, reference):
    def method(remote, x, y):
        return remote._apply(name, x, remote.real(y))

    return Row(name, reference, [Sample(D(3, 4), D(3, 4)), Sample(D(), D())], (), same, REAL, method=method)


ROWS = [
    Row(
        "set_slice",
        set_slice,
        [
            Sample(D(4, 5), D(2, 3), starts=(1, 4), counts=(2, 3), steps=(2, -2)),
            Sample(D(4, 5), D(1), starts=(3, 0), counts=(4, 1), steps=(-1, 1)),
            Sample(D(4), 1, starts=(1,), counts=(2,), steps=(1,)),
            Sample(D(4), D(0), starts=(0,), counts=(0,), steps=(1,)),
        ],
        [
            (Sample(D(4), D(2), starts=(3,), counts=(2,), steps=(1,)), "do not fit"),
            (Sample(D(4), D(1), starts=(3,), counts=(-2,), steps=(1,)), "do not fit"),
            (Sample(D(4), D(2), starts=(0,), counts=(1,), steps=(1,)), "y does not broadcast"),
        ],
        same,
        method=applied("set_slice"),
    ),
    part("set_real", lambda x, y: torch.complex(y.real, x.imag)),
    part("set_imag", lambda x, y: torch.complex(x.real, y.real)),
    Row(
        "set_data",
        lambda x, y: x - x.detach() + y.detach() + 0 * y,
        [Sample(D(3, 4), D(3, 4))],
        [(Sample(D(3), D(4)), "the same type and shape")],
        same,
        method=applied("set_data"),
    ),
    Row(
        "sparse.with_values",
        lambda x, values: values.reshape(x.shape) + 0 * x,
        [Sample(S(5, density=1, is_full=True), D(5))],
        [(Sample(D(3), D(3)), "x must be sparse"), (Sample(S(3, density=1), D(4)), "values has 4 entries")],
        same,
        pattern=kept,
    ),
]
