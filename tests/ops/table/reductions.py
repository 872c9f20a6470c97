"""Sums, norms, softmax and the median."""

import math

import torch

from tests.ops import references
from tests.ops.operands import COMPLEX, FLOATS, D, S
from tests.ops.table.row import (
    Row,
    Sample,
    floating,
    kept,
    real,
    reduction,
    same,
    summed,
)


def nanmean(x, dim, keepdim):
    count = (~x.isnan()).sum(dim, keepdim)
    return torch.where(count > 0, nansum(x, dim, keepdim) / count.clamp(min=1), math.nan)


def nansum(x, dim, keepdim):
    return torch.where(x.isnan(), 0, x).sum(dim, keepdim)


NANS = D(3, 4, 5, values="with nan")

ROWS = [
    Row(
        "sparse.softmax",
        references.softmax,
        [Sample(S(3, 4), 1), Sample(S(3, 4), -2), Sample(S(2, 3, 4), 1), Sample(S(2, 3, 4), 0), Sample(S(5), 0)],
        [(Sample(D(3, 4), 1), "x must be sparse"), (Sample(S(3, 4), 2), "dim is 2")],
        floating,
        COMPLEX,
        kept,
    ),
    reduction(
        "sum",
        torch.sum,
        summed,
        sparse=[Sample(S(3, 4)), Sample(S(3, 4), 0), Sample(S(2, 3, 4), -1, True), Sample(S(2, 3, 4), [2, 0])],
    ),
    Row(
        "norm",
        lambda x, p=2: torch.linalg.vector_norm(x, p),
        [
            Sample(S(3, 4)),
            # At zero, the dense reference has no second derivative.
            Sample(S(2, 3, 4), 1, order=1),
            Sample(S(3, 4), 3, order=1),
            Sample(S(3, 4), math.inf, order=1),
            Sample(D(3, 4, values="nonzero"), 1.5),
        ],
        [(Sample(S(3, 4), 0.5), "p is 0.5"), (Sample(S(3, 4), math.nan), "p is nan")],
        lambda dtype: real(floating(dtype)),
    ),
    Row(
        "nanmedian",
        references.nanmedian,
        [
            Sample(NANS),
            Sample(NANS, 1, True),
            Sample(NANS, [2, 0]),
            Sample(NANS, -1, mode="min"),
            Sample(D(9, 2, values="with nan"), 1, dtype=torch.float32, gives=lambda dtype: torch.float32),
            Sample(D()),
            Sample(D(3, 0), 1, only=FLOATS),
        ],
        [
            (Sample(D(3, 4), [0, -2]), "twice"),
            (Sample(D(3, 4), mode="max"), "mode is 'max'"),
            (Sample(D(3, 4), dtype=torch.int32), "dtype is int32"),
            (Sample(S(3, 4)), "x must be dense"),
        ],
        same,
        COMPLEX,
    ),
    Row(
        "nanmedian_filter",
        references.nanmedian_filter,
        [
            Sample(NANS, (1, 2, 3)),
            Sample(D(5, values="with nan"), (4,), mode="constant", cval=1, origin=[1], middle="lower"),
            Sample(D(3, 2), (3, 5), mode="wrap", dtype=torch.float32, gives=lambda dtype: torch.float32),
            Sample(D(), ()),
            Sample(D(3, 0), (3, 3)),
        ],
        [
            (Sample(D(3, 4), [3]), "size has 1 entries for 2 dims"),
            (Sample(D(3, 4), 0), "at least 1"),
            (Sample(D(3, 4), 2**20), "a window holds at most"),
            (Sample(D(3, 4), 4, origin=2), "origin is 2; expected -2 to 1"),
            (Sample(D(3, 4), 3, mode="edge"), "mode is 'edge'"),
            (Sample(D(3, 4), 3, mode="constant", cval=1j), "cval is 1j"),
            (Sample(S(3, 4), 3), "x must be dense"),
        ],
        same,
        COMPLEX,
    ),
    reduction("mean", torch.mean, floating),
    reduction("nansum", nansum, summed, "with nan"),
    reduction("nanmean", nanmean, floating, "with nan"),
    Row(
        "log_softmax",
        torch.log_softmax,
        [Sample(D(3, 4), 0), Sample(D(3, 4), -1), Sample(D(), 0)],
        [(Sample(D(3), 1), "dim is 1")],
        floating,
        COMPLEX,
    ),
]
