"""`sliding_window_view`, and its reductions, beside NumPy's."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from gradwire import InvalidArgument, LimitExceeded
from tests.arrays.compare import assert_same, check, locally, sample

PLAIN = ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "median"]
REDUCTIONS = [*PLAIN, *(f"nan{name}" for name in PLAIN), "ptp", "any", "all", "count_nonzero"]
# Each gives a view of a matrix, and the axes to reduce.
VIEWS = [
    lambda x: (sliding_window_view(x, 6, 0), -1),
    lambda x: (sliding_window_view(x, (4, 3))[1::2, ::-1], (2, 3)),
    lambda x: (sliding_window_view(x.T, 11, -1)[None, :, 2:, ::-2].swapaxes(1, 3), 1),
    lambda x: (sliding_window_view(x[::-1], (3, 5), (0, 0))[:, 1:].T, (0, 1)),
    lambda x: (sliding_window_view(x, 7, 0), 0),
]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("gradwire.frontends.numpy.windows.slices._BATCH_VALUES", 200)


def with_gaps():
    x = sample((24, 7), np.float64).round(1)
    x[[2, 3, 15], 1], x[20, 4], x[8, 5], x[10, 5] = np.nan, np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction_of_each_view(remote, small_batches, name):
    def reductions(x):
        views = [view(x) for view in VIEWS]
        return [getattr(np, name)(w, axis=axis) for w, axis in views if "arg" not in name or type(axis) is int]

    check(remote, reductions, with_gaps())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
def test_types_are_numpys(remote, dtype):
    def reductions(x):
        w = sliding_window_view(x, 5)
        found = [w.sum(1), w.prod(1, keepdims=True), w.mean(1), w.any(1), w.std(1, ddof=1), np.nanvar(w, 1, ddof=5)]
        return found if dtype == "complex128" else [*found, w.max(1), w.argmin(), np.median(w, 1)]

    check(remote, reductions, sample(12, dtype))


def test_quantiles_and_weighted_sums(remote, small_batches):
    def reductions(x, weights):
        w, axes = VIEWS[1](x)
        return [
            np.nanquantile(w, [0.1, 0.5], axes, method="weibull", keepdims=True),
            np.percentile(w, 30, axes, method="inverted_cdf", weights=weights),
            np.average(w, axes, weights),
            w @ weights[0],
            np.dot(w, weights.T),
        ]

    check(remote, reductions, with_gaps(), np.arange(1, 13).reshape(4, 3))


def test_a_large_value_or_offset_costs_no_accuracy(remote):
    spiked, offset = sample(300, np.float64), sample(300, np.float64) + 1e9
    spiked[5] = 1e30
    check(remote, lambda x: sliding_window_view(x, 37).sum(-1), spiked)
    found = remote.get(sliding_window_view(remote.put(offset), 37).var(-1))
    assert_same(found, sliding_window_view(offset - 1e9, 37).var(-1))


def test_the_view_is_free_read_only_and_follows_its_base(remote, no_checkpoints):
    x = remote.put(np.arange(5.0))
    remote.sync()
    before = remote.stats()
    windows, single = sliding_window_view(x, 3), sliding_window_view(x, 1)
    x[2] = 10
    sums = windows.sum(1)
    assert remote.stats() == before
    assert (sums.tolist(), windows[1].tolist()) == ([11, 14, 17], [1, 10, 3])
    for view in (windows, windows[0], single):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 0
    with pytest.raises(TypeError, match="writeable=True"):
        sliding_window_view(x, 2, writeable=True)
    for shape in (6, -1, (2, 2)):
        with pytest.raises(InvalidArgument, match="window_shape"):
            sliding_window_view(x, shape)
    check(remote, lambda x: [sliding_window_view(x, 0).sum(1), np.sort(sliding_window_view(x, 3))], sample(5, float))


def test_gradients_are_those_of_the_built_windows(remote, small_batches):
    def loss(x, view):
        w = view(sliding_window_view(x, 6, 0)[::-2])
        parts = [getattr(np, name)(w, axis=-1) for name in ("prod", "max", "std", "nanmean", "nanstd", "median")]
        return np.sin(np.stack([*parts, np.quantile(w, 0.3, -1), w @ np.arange(6)])).sum()

    x = sample((24, 7), np.float64)
    assert_same(*(remote.value_and_grad(lambda x, view=view: loss(x, view))(x) for view in (lambda w: w, np.copy)))


def test_equal_extremes_share_a_gradient_evenly(remote):
    def loss(x, view):
        w = view(sliding_window_view(x, (5, 3))[::-1])
        return np.sin(w.max((2, 3)) + 2 * np.nanmin(w, 2).T[0].T).sum()

    x = np.random.default_rng(0).integers(0, 3, (12, 5)).astype(float)
    assert_same(*(remote.value_and_grad(lambda x, view=view: loss(x, view))(x) for view in (lambda w: w, np.copy)))


def test_means_check_their_type_and_weights(remote):
    windows = sliding_window_view(remote.put(np.arange(6.0)), 2)
    with pytest.raises(TypeError, match="expected a floating type"):
        np.nanmean(windows, 1, np.int16)
    with pytest.raises(InvalidArgument, match="weights do not sum to 0"):
        remote.get(np.average(windows, 1, [1, -1]))
    check(remote, lambda x: np.nanmean(sliding_window_view(x, 2), 1, np.int16), np.arange(6))


def test_reductions_fit_a_server_that_the_windows_do_not(start_server, no_checkpoints):
    def reductions(x):
        w = sliding_window_view(x, 101)
        return [np.nanstd(w, 1), np.nanargmax(w, 1), np.median(w, 1), np.quantile(w[::2], 0.9, 1), w @ np.ones(101)]

    x = sample(50_000, np.float64)
    with start_server("--memory-limit", "24MiB").connect() as remote:
        moved = remote.put(x)
        remote.sync()
        before = remote.stats()
        results = reductions(moved)
        assert remote.stats() == before
        assert_same(remote.get([each[:50] for each in results]), [each[:50] for each in locally(reductions, x[:300])])
        with pytest.raises(LimitExceeded, match="MiB of memory, but the server's limit is 24 MiB"):
            float(np.sin(sliding_window_view(moved, 101)).sum())
