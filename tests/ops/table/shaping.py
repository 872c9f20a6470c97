"""Reshaping, joining and slicing."""

import operator

import numpy as np
import torch
from torch.nn import functional

from tests.ops.operands import D
from tests.ops.table.row import Row, Sample, same, traced


def flipped_slice(x, key):
    return x.reshape(-1)[np.arange(x.numel()).reshape(x.shape)[key].copy()]


ROWS = [
    Row(
        "reshape",
        torch.reshape,
        [Sample(D(3, 4), (2, -1, 3)), Sample(D(1, 1), ()), Sample(D(0, 3), (-1, 6))],
        [(Sample(D(3, 4), (5, -1)), "shape (5, -1)"), (Sample(D(3, 4), (-1, -1)), "shape (-1, -1)")],
        same,
    ),
    Row(
        "permute",
        torch.permute,
        [Sample(D(2, 3, 4), (2, 0, -2)), Sample(D(), ())],
        [(Sample(D(3, 4), (0,)), "dims is [0]"), (Sample(D(3, 4), (0, 0)), "twice")],
        same,
    ),
    Row(
        "cat",
        lambda *tensors, dim: torch.cat(tensors, dim),
        [Sample(D(2, 3), D(2, 1), D(2, 0), dim=-1), Sample(D(3), dim=0)],
        [(Sample(D(2, 3), D(3, 3), dim=1), "tensors must have the same shape")],
        same,
        method=lambda remote, *tensors, dim: remote.cat(tensors, dim),
    ),
    Row(
        "pad",
        functional.pad,
        [Sample(D(3, 4), (1, 2)), Sample(D(3, 4), (-1, 2, 1, -2), value=1), Sample(D(3), (2, -3), value=1)],
        [(Sample(D(3), (1,)), "pad is [1]"), (Sample(D(3), (-2, -2)), "crops"), (Sample(D(3), (1, 1), "wrap"), "mode")],
        same,
    ),
    Row(
        "slice",
        flipped_slice,
        [
            Sample(D(4, 5), np.s_[1:, ::2]),
            Sample(D(3, 4, 5), np.s_[None, -1, ..., 3:0:-2]),
            Sample(D(4, 5), np.s_[3:1, -9::-1]),
        ],
        gives=same,
        method=traced(operator.getitem),
    ),
    Row(
        "index_select",
        lambda x, dim, index: x.index_select(dim, torch.tensor(index)),
        [Sample(D(3, 4), 1, np.array([3, 0, 3])), Sample(D(3, 4), -2, np.array([2], np.int32))],
        [
            (Sample(D(3, 4), 1, np.array([4])), "index holds 4"),
            (Sample(D(3, 4), 1, np.array([-1])), "index holds -1"),
            (Sample(D(3, 4), 1, np.array([1.0])), "index must be int32 or int64"),
        ],
        same,
    ),
    Row(
        "gather",
        lambda x, dim, index: x.gather(dim, torch.tensor(index).long()),
        [Sample(D(3, 4), 1, np.array([[3, 3], [0, 1]])), Sample(D(3, 2), 0, np.array([[2, 0]], np.int32))],
        [(Sample(D(3, 4), 0, np.array([[3]])), "index holds 3"), (Sample(D(3, 4), 0, np.array([0])), "index must")],
        same,
    ),
]
