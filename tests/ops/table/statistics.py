"""Reductions, scans and sorting of dense tensors."""

import math

import numpy as np
import torch

from tests.ops import references
from tests.ops.operands import COMPLEX, D, S
from tests.ops.table.row import NUMBERS, Row, Sample, applied, boolean, floating, real, result_of, same, summed

X = D(2, 3, 4)
DIM_REFUSALS = [(Sample(D(3, 4), 2), "dim is 2"), (Sample(S(3, 4)), "x must be dense")]


def index(dtype):
    return torch.int64


def magnitude(dtype):
    return real(floating(dtype))


def by_rows(function):
    """The reference of a reduction, from a function of a matrix with a row for each result."""

    def reference(x, dim=None, keepdim=False, **options):
        rows, shape = references.as_rows(x, dim, keepdim)
        return function(rows, **options).reshape(shape)

    return reference


def reduction(name, function, gives, *more, refusals=(), **options):
    samples = [Sample(X), Sample(X, 1, keepdim=True), Sample(X, [-1, 0]), Sample(D()), Sample(D(0, 3), 1), *more]
    return Row(name, by_rows(function), samples, [*DIM_REFUSALS, *refusals], gives, **options)


def extreme(name, gives):
    empty = [(Sample(D(3, 0), 1), "a reduced dim is empty")]
    return reduction(name, lambda rows: getattr(torch, name)(rows, 1), gives, refusals=empty, refused_types=COMPLEX)


def variance(rows, correction=1):
    centred = rows - rows.mean(1, keepdim=True)
    return (centred * centred.conj()).real.sum(1) / (rows.shape[1] - correction)


def spread(name, function):
    x = D(2, 3, 8, values="nonzero")
    samples = [Sample(x), Sample(x, -1, keepdim=True, correction=0), Sample(x, [-1, 0], correction=1.5)]
    refusals = [*DIM_REFUSALS, (Sample(D(3), correction=math.nan), "correction is nan")]
    return Row(name, by_rows(function), samples, refusals, magnitude)


def quantile(name, values):
    def reference(x, q, dim=None, keepdim=False, interpolation="linear"):
        rows, shape = references.as_rows(x, dim, keepdim)
        # Ties go in the order of a stable sort.
        ordered = rows + 1e-14 * torch.arange(rows.shape[1])
        found = getattr(torch, name)(ordered, torch.tensor(q, dtype=x.dtype), 1, interpolation=interpolation)
        return found.reshape((*np.shape(q), *shape))

    x = D(3, 2, 8, values=values)
    samples = [Sample(x, 0.3), Sample(x, [0.0, 0.5, 0.9], [2, 0], True), Sample(D(), 1.0)]
    samples += [Sample(x, [0.25, 0.6], -1, interpolation=each) for each in ("lower", "higher", "nearest", "midpoint")]
    refusals = [(Sample(D(3), 1.5), "between 0 and 1"), (Sample(D(3), 0.5, interpolation="cubic"), "'cubic'")]
    return Row(name, reference, samples, refusals, floating, COMPLEX)


def scan(name, gives, **options):
    samples = [Sample(D(3, 4), 0), Sample(D(2, 7), -1), Sample(D(), 0), Sample(D(0, 2), 1)]
    return Row(name, getattr(torch, name), samples, [(Sample(D(3), 1), "dim is 1")], gives, **options)


def picked(name, part, gives, *samples, reference=None):
    """One of the two results of a method that gives values and indices."""
    return Row(
        f"{name}.{part}",
        lambda *args: getattr((reference or getattr(torch, name))(*args), part),
        samples,
        gives=gives,
        refused_types=COMPLEX,
        method=lambda remote, *args: getattr(getattr(remote, name)(*args), part),
        op=name,
    )


def stable_sort(x, dim=-1, descending=False):
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def searchsorted(values, sequence, right=False):
    return (torch.le if right else torch.lt)(torch.tensor(sequence)[..., None, :], values[..., None]).sum(-1)


STEPS = np.array([[-2, 0, 0, 1, 5], [-1, -1, 0, 2, 2]])
SORTS = (Sample(D(3, 9, values="with nan")), Sample(D(9, 2), 0, True), Sample(D()), Sample(D(0, 3)))
NONZERO = D(2, 3, 4, values="nonzero")

ROWS = [
    *(extreme(name, same) for name in ("amax", "amin")),
    *(extreme(name, index) for name in ("argmax", "argmin")),
    reduction("any", lambda rows: (rows != 0).sum(1) > 0, boolean, Sample(D(3, 0), 1)),
    reduction("all", lambda rows: (rows == 0).sum(1) == 0, boolean, Sample(D(3, 0), 1)),
    Row(
        "prod",
        by_rows(lambda rows: rows.prod(1)),
        [Sample(D(2, 3)), Sample(X, 1, True), Sample(D(2, 3, 2), [-1, 0]), Sample(D()), Sample(D(3, 0), 1)],
        DIM_REFUSALS,
        summed,
    ),
    reduction("logsumexp", lambda rows: rows.exp().sum(1).log(), floating, refused_types=COMPLEX),
    spread("var", variance),
    spread("std", lambda rows, **options: variance(rows, **options).sqrt()),
    Row(
        "vector_norm",
        lambda x, p, dim=None, keepdim=False: torch.linalg.vector_norm(x, p, dim, keepdim),
        [
            *(Sample(NONZERO, p, [2, 0]) for p in (2, 1, 3.5, 0.5, -1)),
            Sample(NONZERO, math.inf, 1, True, order=1),
            Sample(X, 0, 1, order=1),
            Sample(D(3, 0), 2, 1),
        ],
        [(Sample(D(3, 4), math.nan, 0), "p is nan"), (Sample(D(3, 0), -1, 1), "a reduced dim is empty")],
        magnitude,
        method=lambda remote, *args: remote.norm(*args),
    ),
    quantile("quantile", "any"),
    quantile("nanquantile", "with nan"),
    scan("cumsum", summed),
    scan("cumprod", summed),
    scan("softmax", floating, refused_types=COMPLEX),
    picked("sort", "values", same, *SORTS, reference=stable_sort),
    picked("sort", "indices", index, *SORTS, reference=stable_sort),
    Row(
        "topk",
        lambda x, k, dim=-1, largest=True: x.sort(dim, descending=largest).values.narrow(dim, 0, k),
        [
            Sample(D(3, 5, values="distinct"), k=2, only=NUMBERS),
            Sample(D(4, 2, values="distinct"), k=3, dim=0, largest=False, only=NUMBERS),
            Sample(D(2, 6), k=3, only=[torch.bool]),
            Sample(D(3), k=0),
        ],
        [(Sample(D(3), k=4), "k is 4")],
        same,
        COMPLEX,
        method=result_of("topk"),
    ),
    Row(
        "searchsorted",
        searchsorted,
        [Sample(D(2, 5), STEPS[0]), Sample(D(2, 5), STEPS, right=True), Sample(D(3), STEPS[0, :0])],
        [(Sample(D(3, 5), STEPS), "sequence must be a vector")],
        index,
        COMPLEX,
        method=lambda remote, values, sequence, **options: remote.searchsorted(sequence, values, **options),
    ),
    Row(
        "nonzero",
        lambda x, count: torch.tensor(np.argwhere(x.detach().numpy())),
        [Sample(D(2, 3, values="nonzero"), count=6), Sample(D(values="nonzero"), count=1), Sample(D(0, 3), count=0)],
        [(Sample(D(3), count=4), "count is 4"), (Sample(D(3, values="nonzero"), count=2), "3 values are not zero")],
        index,
        method=applied("nonzero"),
    ),
]
