"""Ops that make dense tensors from nothing, or repeat and rearrange their values."""

import numpy as np
import torch

from gradwire_protos.ir import dtypes
from tests.ops.operands import D
from tests.ops.table.row import Row, Sample, same, summed, widened

NUMPY_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def like_torch(name, *samples, refusals=(), op=None):
    return Row(name, getattr(torch, name), samples, refusals, same, op=op)


def pad_edges(x, pad, mode):
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return x.reshape(-1)[np.pad(np.arange(x.numel()).reshape(x.shape), widths, NUMPY_MODES[mode])]


def beside(name, expected, gives, *numbers, **attributes):
    """A factory has no operand, so it is added to one."""

    def method(remote, x):
        return remote.fuse(lambda x: remote.add(x, remote._apply(name, *numbers, **attributes)))(x)

    return Row(name, lambda x: x + expected, [Sample(D(3))], gives=gives, method=method)


ROWS = [
    beside("full", torch.ones(2, 3, dtype=torch.bool), widened, shape=(2, 3), value=1, dtype=dtypes.BOOL),
    beside("fill", torch.ones(2, 3, dtype=torch.bool), widened, 2.5, shape=(2, 3), dtype=dtypes.BOOL),
    beside("arange", torch.tensor([0, 1, 2]), summed, count=3),
    like_torch(
        "broadcast_to",
        Sample(D(3, 1), (2, 3, 4)),
        Sample(D(), (0, 2)),
        refusals=[(Sample(D(3), (3, 1)), "does not broadcast")],
        op="expand",
    ),
    like_torch(
        "roll",
        Sample(D(3, 4), 5),
        Sample(D(3, 4), (1, -6, 1), (0, -1, 0)),
        Sample(D(0, 2), 1, 0),
        refusals=[(Sample(D(3, 4), (1, 2), 0), "2 shifts for 1 dims")],
    ),
    *(
        like_torch(
            name, Sample(D(3, 4)), Sample(D(2, 3, 4), -1), Sample(D(2, 2), 9), refusals=[(Sample(D(3)), "2 dims")]
        )
        for name in ("tril", "triu")
    ),
    like_torch(
        "diagonal",
        Sample(D(3, 4)),
        Sample(D(4, 2, 3), -1, 2, 0),
        Sample(D(2, 2), 5),
        refusals=[(Sample(D(3, 3), 0, 1, 1), "twice")],
    ),
    Row(
        "pad_edges",
        pad_edges,
        [Sample(D(2, 1, 3), (7, 2, 1, 1, 0, 3), mode) for mode in NUMPY_MODES],
        [(Sample(D(0), (1, 1), "reflect"), "an empty dim")],
        same,
        method=lambda remote, *args: remote.pad(*args),
    ),
]
