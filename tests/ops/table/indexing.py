"""Reading and writing at listed positions, by loops over them."""

import itertools

import numpy as np
import torch

from tests.ops.operands import INTEGERS, D
from tests.ops.table.row import INEXACT, NUMBERS, REAL, Row, Sample, applied, same

ROWS_OF = np.array([[2], [-3], [2]])
COLUMNS = np.array([1, -1, 1, 0], np.int32)
TARGETS = np.array([[1, 0, 1, 1, 1], [3, 3, 0, 2, 2]])
COMBINE = {"sum": torch.sum, "prod": torch.prod, "amax": torch.amax, "amin": torch.amin}


def index_put(x, indices, values, accumulate=False):
    indices = np.broadcast_arrays(*indices)
    values = torch.as_tensor(values, dtype=x.dtype).expand(indices[0].shape + x.shape[len(indices) :])
    written = x.clone()
    for at in np.ndindex(indices[0].shape):
        position = tuple(int(index[at]) for index in indices)
        written[position] = values[at] + written[position] if accumulate else values[at]
    return written


def scatter_reduce(x, dim, index, source, reduce=None, include_self=True):
    source = torch.as_tensor(source, dtype=x.dtype)
    met = {}
    for at in np.ndindex(index.shape):
        position = list(at)
        position[dim] = int(index[at])
        met.setdefault(tuple(position), []).append(source[at] if source.ndim else source)
    written = x.clone()
    for position, values in met.items():
        terms = torch.stack([x[position]] * include_self + values)
        if reduce == "mean":
            written[position] = terms.mean() if x.dtype != torch.int64 else terms.sum() // len(terms)
        else:
            written[position] = COMBINE[reduce](terms) if reduce else values[-1]
    return written


def reducing(reduce, include_self):
    only = REAL if reduce in ("amax", "amin") else INTEGERS + INEXACT
    return Sample(D(2, 4), 1, TARGETS, D(2, 6), reduce, include_self=include_self, only=only)


ROWS = [
    Row(
        "index",
        lambda x, *indices: x[tuple(torch.tensor(index.astype(np.int64)) for index in indices)],
        [
            Sample(D(3, 4, 2), ROWS_OF, COLUMNS),
            Sample(D(3, 2), np.array([2, 2, 0], np.uint64)),
            Sample(D(3), np.array(-1)),
            Sample(D(0, 2), np.zeros(0, int)),
        ],
        [
            (Sample(D(3), np.array([-4])), "index holds -4"),
            (Sample(D(3), ROWS_OF, COLUMNS), "2 indices for 1 dims"),
            (Sample(D(3, 4), COLUMNS, np.array([0, 1])), "do not broadcast"),
        ],
        same,
        method=applied("index"),
    ),
    Row(
        "index_put",
        index_put,
        [
            Sample(D(3, 4, 2), (ROWS_OF, COLUMNS), D(3, 4, 2)),
            Sample(D(3, 4, 2), (ROWS_OF, COLUMNS), D(2), True),
            Sample(D(4, 2), (COLUMNS,), 1),
            Sample(D(4), (np.zeros(0, int),), D(0)),
        ],
        [(Sample(D(3), (np.array([3]),), D(1)), "index holds 3"), (Sample(D(4), (COLUMNS,), D(2, 4)), "values does")],
        same,
    ),
    Row(
        "index_add",
        lambda x, dim, index, source, alpha=1: x.index_add(dim, torch.tensor(index), source, alpha=alpha),
        [
            Sample(D(3, 4), 1, np.array([3, 0, 3]), D(3, 3)),
            Sample(D(3, 2), -2, np.array([1] * 20), D(20, 2), alpha=2, only=NUMBERS),
            Sample(D(), 0, np.array([0]), D()),
        ],
        [
            (Sample(D(3), 0, np.array([3]), D(1)), "index holds 3"),
            (Sample(D(3), 0, np.array([1]), D(2)), "source must"),
        ],
        same,
    ),
    Row(
        "scatter",
        scatter_reduce,
        [Sample(D(2, 4), 1, TARGETS, D(2, 6)), Sample(D(4, 6), 0, TARGETS, 1)],
        [(Sample(D(2, 3), 1, TARGETS, D(2, 5)), "index holds 3"), (Sample(D(2, 4), 1, TARGETS, D(2, 4)), "index must")],
        same,
    ),
    Row(
        "scatter_reduce",
        scatter_reduce,
        [reducing(*each) for each in itertools.product(("sum", "prod", "mean", "amax", "amin"), (True, False))],
        [(Sample(D(2, 4), 1, TARGETS, D(2, 5), "median"), "reduce is 'median'")],
        same,
    ),
]
