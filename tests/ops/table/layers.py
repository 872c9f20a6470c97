"""Lookups and losses."""

import numpy as np
import torch
from torch.nn import functional

from tests.ops.operands import COMPLEX, EXACT, FLOATS, D
from tests.ops.table.row import Row, Sample, applied, float_row, real_row, same


def segment_reduce(x, segments, count, reduce="sum"):
    members = [x[torch.tensor(segments == segment)] for segment in range(count)]
    return torch.stack([getattr(rows, reduce)(0) if len(rows) else rows.sum(0) for rows in members])


def nll_loss(scores, target, **options):
    return functional.nll_loss(scores, torch.tensor(target), reduction="none", **options)


def weighted_nll_loss(scores, target, *weight, ignore_index=-100, reduction="mean"):
    is_counted = torch.tensor(target != ignore_index)
    weights = weight[0][torch.tensor(target) * is_counted] * is_counted if weight else is_counted
    losses = nll_loss(scores, target, ignore_index=ignore_index) * weights
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction]


SEGMENTS = np.array([3, 0, 3, 1, 3])
ROWS = [
    real_row(
        "logit_cross_entropy",
        lambda x, target: -target * x.sigmoid().log() - (1 - target) * (-x).sigmoid().log(),
        [Sample(D(3, 4), D(3, 4)), Sample(D(3, 1), D(4))],
        [(Sample(D(3), D(4)), "do not broadcast")],
    ),
    real_row(
        "huber_loss",
        lambda x, target, delta: functional.huber_loss(x, target, reduction="none", delta=delta),
        [Sample(D(3, 4), D(3, 4), delta=1.1)],
        [(Sample(D(3), D(3), delta=0.0), "delta is 0")],
    ),
    Row(
        "embedding",
        lambda table, index: table[torch.tensor(index)],
        [Sample(D(4, 3), np.array([[1, 3], [1, 0]])), Sample(D(4), np.array(2, np.int32))],
        [(Sample(D(4, 3), np.array([4])), "index holds 4"), (Sample(D(4, 3), np.array([0.0])), "int32 or int64")],
        same,
        method=applied("embedding"),
    ),
    Row(
        "segment_reduce",
        segment_reduce,
        [
            Sample(D(5, 2), SEGMENTS, count=4),
            Sample(D(5), SEGMENTS, count=5, reduce="mean"),
            Sample(D(5, 6), SEGMENTS, count=4, reduce="amax", only=FLOATS),
            Sample(D(5, 2, 3), SEGMENTS, count=4, reduce="amin", only=FLOATS),
        ],
        [(Sample(D(5), SEGMENTS, count=3), "index holds 3"), (Sample(D(4), SEGMENTS, count=4), "one entry for each")],
        refused_types=EXACT,
        method=applied("segment_reduce"),
    ),
    Row(
        "nll_loss",
        nll_loss,
        [Sample(D(5, 4), SEGMENTS), Sample(D(2, 3, 2), np.array([[2, 7], [0, 1]]), ignore_index=7)],
        [(Sample(D(5, 3), SEGMENTS), "index holds 3"), (Sample(D(4, 4), SEGMENTS), "without dim 1")],
        refused_types=EXACT + COMPLEX,
        method=applied("nll_loss"),
    ),
    float_row(
        "weighted_nll_loss",
        weighted_nll_loss,
        [
            Sample(D(5, 4), SEGMENTS, ignore_index=1),
            Sample(D(5, 4), SEGMENTS, D(4, values="above one"), ignore_index=0),
            Sample(D(5, 4), SEGMENTS, D(4), reduction="sum"),
            Sample(D(2, 3, 2), np.array([[2, 7], [0, 1]]), D(3), ignore_index=7, reduction="none"),
        ],
        [(Sample(D(5, 3), SEGMENTS), "index holds 3"), (Sample(D(5, 4), SEGMENTS, D(3)), "one for each class")],
    ),
    Row(
        "checked",
        lambda x, holds: x,
        [Sample(D(3, 4), SEGMENTS < 4)],
        [(Sample(D(3), SEGMENTS < 3, rule="all below 3"), "breaks the rule 'all below 3'")],
        same,
        method=applied("checked"),
    ),
]
