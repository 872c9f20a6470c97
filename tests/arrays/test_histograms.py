"""Histograms and `digitize` against NumPy's, whose counts and edges they must match exactly."""

import numpy as np
import pytest

from gradwire import InvalidArgument
from tests.arrays.compare import assert_identical, check, locally, sample

pytestmark = pytest.mark.usefixtures("no_checkpoints")


def on_and_beside_edges(dtype, bins, offset=0):
    edges = np.linspace(np.array(offset - 3.3, dtype), np.array(offset + 27.1, dtype), bins + 1).astype(dtype)
    if edges.dtype.kind != "f":
        return edges
    return np.concatenate([edges, np.nextafter(edges[1:], edges[0]), np.nextafter(edges[:-1], edges[-1])])


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 0), ("f4", 1e5), ("f2", 0), ("i1", 100)])
def test_values_on_edges_go_where_numpy_puts_them(remote, dtype, offset):
    def histograms(a):
        return [
            *np.histogram(a, 13),
            *np.histogram(a, 13, (offset - 3.3, offset + 27.1)),
            *np.histogram(a, 5, (a[2], a[7])),
            *np.histogram(a, a[[0, 1, 4, 4, 9, 9]]),
            *np.histogram(a, 7, (0, a.max())),
            *np.histogram(a[:1], 2),
            *np.histogram(a[:0]),
            *np.histogram2d(a, a[::-1], (13, 3)),
            np.digitize(a, a[:9]),
            np.digitize(a, a[8::-1], right=True),
            np.digitize(a, [offset + 9, offset + 1, offset + 1, 0]),
        ]

    assert_identical(remote, histograms, on_and_beside_edges(dtype, 13, offset))


def test_bins_that_are_barely_wider_than_the_precision(remote):
    def counts(subnormal, half):
        return np.histogram(subnormal, 100)[0], np.histogram(half, 1500)[0]

    assert_identical(remote, counts, np.arange(245) * 5e-324, np.linspace(-23.22, 7.12, 4000).astype("f2"))


@pytest.mark.filterwarnings("ignore:The number of bins")
@pytest.mark.parametrize("estimator", ["auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges"])
def test_estimators(remote, estimator):
    def edges(a, counts):
        return *np.histogram(a, estimator), np.histogram_bin_edges(counts, estimator, (1, 6))

    assert_identical(remote, edges, sample(100, "f4"), np.random.default_rng(0).poisson(3, 64))


def test_weights_densities_and_gaps(remote):
    def histograms(a, gaps, w):
        counts, edges = np.histogramdd(a, (2, [-1, 0, 0.5, 2], 3), [None, None, (-1, 1)], True, w[:, 0])
        return [
            *np.histogram(a, 4, weights=w, density=True),
            *np.histogram(gaps, 4, (-1, 1), weights=w * 1j),
            *np.histogram(gaps, [-1, 0, 0.1, 2], weights=(w * 9).astype("i2")),
            *np.histogram(a, [-1, 0, 0.1, 2], weights=gaps),
            *np.histogram((a > 0).astype("u8") * 2**63, [0, 1, 2]),
            *np.histogram2d(gaps[:, 0], a[:, 1], [-1, 0, 1], density=True),
            counts,
            *edges,
        ]

    a = sample((30, 3), float)
    gaps = a.copy()
    gaps[3, 0], gaps[4, 0] = np.nan, np.inf
    check(remote, histograms, a, gaps, sample((30, 3), "f4", 1))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("np.histogram(x / 0)[0]", "is finite"),
        ("np.histogram(x, 1, (x[2], x[0]))[0]", "below its start"),
        ("np.histogram(x.astype('f4') + 1e7, 50)[0]", "that many bins"),
        ("np.histogram(x, x[::-1])[0]", "increase monotonically"),
        ("np.histogram(x, 0)", "1 or more"),
        ("np.histogram(x, 'best')", "estimators are"),
        ("np.histogram(x, weights=x[1:])", "weights has shape"),
        ("np.histogramdd([x, x], [2])", "an entry for each"),
        ("np.digitize(x, x[[0, 2, 1]])", "monotonically"),
    ],
)
def test_what_numpy_refuses_is_refused(remote, expression, words):
    def evaluated(x):
        return eval(expression, {"np": np, "x": x})

    with pytest.raises(ValueError):
        locally(evaluated, np.arange(3.0))
    with pytest.raises(InvalidArgument, match=words):
        remote.get(evaluated(remote.put(np.arange(3.0))))


def test_memory_does_not_grow_with_values_times_bins(remote):
    """A comparison of all pairs would take 90 GB."""
    a = np.arange(300_000, like=remote.put(np.zeros(1)))
    assert remote.get((np.isin(a, a * 3).sum(), np.histogram(a, len(a))[0].max())) == (100_000, 1)
