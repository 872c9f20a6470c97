"""Elements picked by strides."""

import numpy as np
import torch

from tests.ops.operands import TYPES, D
from tests.ops.table.row import REAL, Row, Sample, applied, real, same, spectrum


def positions(shape, strides, offset):
    return torch.tensor(np.tensordot(np.array(strides, int), np.indices(shape), 1) + offset)


def as_strided(x, shape, strides, offset=0):
    return x.flatten()[positions(shape, strides, offset)]


def set_strided(x, y, strides, offset=0):
    return x.flatten().index_put((positions(y.shape, strides, offset),), y).reshape(x.shape)


ROWS = [
    Row(
        "as_strided",
        as_strided,
        [
            Sample(D(2, 6), shape=(2, 3, 4), strides=(6, 1, 1)),
            Sample(D(4, 4), shape=(3,), strides=(5,), offset=1),
            Sample(D(3), shape=(2, 1, 3), strides=(0, 2**62, 1)),
            Sample(D(3), shape=(0, 9), strides=(1, 1)),
        ],
        [
            (Sample(D(4), shape=(3,), strides=(2,)), "reach element 4"),
            (Sample(D(4), shape=(2,), strides=(-1,), offset=1), "not be negative"),
        ],
        same,
        method=applied("as_strided"),
    ),
    Row(
        "set_strided",
        set_strided,
        [Sample(D(4, 4), D(3), strides=(5,), offset=1), Sample(D(12), D(2, 3), strides=(1, 4))],
        [(Sample(D(6), D(2, 2), strides=(1, 1)), "more than once"), (Sample(D(2), D(3), strides=(1,)), "reach")],
        same,
        method=applied("set_strided"),
    ),
    Row(
        "view_as_real",
        lambda x: torch.stack([x.real, x.imag], -1),
        [Sample(D(3, 4)), Sample(D())],
        gives=real,
        refused_types=REAL,
        method=applied("view_as_real"),
    ),
    Row(
        "view_as_complex",
        lambda x: x[..., 0] + 1j * x[..., 1],
        [Sample(D(3, 2)), Sample(D(2))],
        [(Sample(D(2, 3)), "length 2")],
        spectrum,
        tuple(dtype for dtype in TYPES if dtype not in (torch.float32, torch.float64)),
        method=applied("view_as_complex"),
    ),
]
