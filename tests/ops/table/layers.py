"""Activations, normalisation, lookups, losses and the steps of optimizers."""

import numpy as np
import torch
from torch.nn import functional

from tests.ops.operands import COMPLEX, EXACT, FLOATS, D
from tests.ops.table.row import INEXACT, Row, Sample, applied, floating, same
from tests.ops.table.windows import first_of


def real_row(name, reference, samples, refusals=()):
    return Row(name, reference, samples, refusals, floating, COMPLEX, method=applied(name))


def standardize(x, dim=None, eps=1e-5):
    variance, mean = torch.var_mean(x, dim, correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt()


def segment_reduce(x, segments, count, reduce="sum"):
    members = [x[torch.tensor(segments == segment)] for segment in range(count)]
    return torch.stack([getattr(rows, reduce)(0) if len(rows) else rows.sum(0) for rows in members])


def nll_loss(scores, target, **options):
    return functional.nll_loss(scores, torch.tensor(target), reduction="none", **options)


def update(name, reference, *operands):
    samples = [Sample(*operands, 0.5, only=INEXACT), Sample(*operands, D(4)), Sample(*operands, 2)]
    refusals = [(Sample(*operands, D(5)), "do not broadcast")]
    return Row(name, reference, samples, refusals, floating, method=applied(name))


SEGMENTS = np.array([3, 0, 3, 1, 3])
ROWS = [
    real_row("silu", lambda x: x / (1 + (-x).exp()), [Sample(D(3, 4)), Sample(D())]),
    real_row("log_sigmoid", lambda x: -(-x).exp().log1p(), [Sample(D(3, 4)), Sample(D(0, 2))]),
    real_row(
        "softplus",
        lambda x, beta=1, threshold=20: torch.where(x * beta > threshold, x, (x * beta).exp().log1p() / beta),
        [Sample(D(3, 4)), Sample(D(9), beta=2.0, threshold=1.1)],
        [(Sample(D(3), beta=1e39), "finite in float32")],
    ),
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
        "standardize",
        standardize,
        [Sample(D(3, 8), dim=(1,), eps=0.5), Sample(D(4, 2, 3), dim=(0, -1), eps=0.25), Sample(D(9), eps=1.0)],
        [(Sample(D(3, 4), dim=(2,)), "dim is 2")],
        refused_types=EXACT + COMPLEX,
        method=first_of("standardize"),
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
    Row(
        "checked",
        lambda x, holds: x,
        [Sample(D(3, 4), SEGMENTS < 4)],
        [(Sample(D(3), SEGMENTS < 3, rule="all below 3"), "breaks the rule 'all below 3'")],
        same,
        method=applied("checked"),
    ),
    update("add_scaled", lambda x, y, factor: x + factor * y, D(3, 4), D(3, 1)),
    update("lerp", lambda x, y, factor: x + factor * (y - x), D(3, 4), D(3, 1)),
    update("addcmul", lambda x, y, z, factor: x + factor * y * z, D(3, 4), D(3, 1), D(4)),
    update("addcdiv", lambda x, y, z, factor: x + factor * y / z, D(3, 4), D(3, 1), D(4, values="nonzero")),
]
