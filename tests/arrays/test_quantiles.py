"""Quantiles beside NumPy's, bit for bit."""

import numpy as np
import pytest

from gradwire import InvalidArgument
from tests.arrays.compare import assert_identical, sample

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
    median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
# With 4, 8 or 9 values, many of these fall on a rank or halfway between two.
EIGHTHS = np.linspace(0, 1, 9)


def with_gaps(dtype=np.float64):
    x = sample((5, 8, 4), dtype)
    x[1:, 2, 1], x[2], x[3, :, 0], x[4, 1, 3] = np.nan, np.nan, np.nan, np.inf
    return x


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_numpys_bits_and_types(remote, method):
    def quantiles(x, single, integers, q):
        return [
            np.quantile(x, EIGHTHS, 1, method=method),
            np.nanquantile(x, q, (2, 1), method=method, keepdims=True),
            np.nanpercentile(single, 37.5, 1, method=method),
            np.percentile(single, np.float32([[10, 50]]), 2, method=method),
            np.quantile(integers, q, method=method),
            np.nanquantile(integers, [0, 1], 0, method=method),
        ]

    assert_identical(remote, quantiles, with_gaps(), with_gaps(np.float32), sample((9, 2), np.uint64), EIGHTHS)


def test_weights_of_the_whole_shape_or_along_the_axes(remote):
    weights = np.random.default_rng(0).integers(0, 4, (5, 8, 4))
    weights[:, -1] += 1

    def quantiles(x, weights):
        return [
            np.quantile(x, EIGHTHS, 1, method="inverted_cdf", weights=weights),
            np.nanpercentile(x, [0, 40, 100], (1, 2), method="inverted_cdf", weights=weights),
            np.quantile(x, np.float32(0.4), (2, 1), method="inverted_cdf", weights=weights[0].T, keepdims=True),
            np.quantile(weights, 0.5, 2, method="inverted_cdf", weights=[0, 0.1, 0.2, 0.3]),
        ]

    assert_identical(remote, quantiles, with_gaps(), weights)


def test_bad_arguments_raise_at_once_and_bad_data_when_read(remote, no_checkpoints):
    x = remote.put(np.eye(3))
    weighted = {"method": "inverted_cdf", "axis": 0}
    for error, words, options in [
        (ValueError, "range", {"q": 1.5}),
        (ValueError, "not a valid method", {"method": "mean"}),
        (ValueError, "only 'inverted_cdf'", {"weights": x}),
        (TypeError, "need an axis", {"method": "inverted_cdf", "weights": [1, 2, 3]}),
        (ValueError, "match neither", {**weighted, "weights": [1, 2]}),
        (ValueError, "negative", {**weighted, "weights": [1, -2, 3]}),
    ]:
        with pytest.raises(error, match=words):
            np.quantile(x, **{"q": 0.5, **options})
    with pytest.raises(IndexError, match="no values"):
        np.quantile(x[:0], 0.5)
    before = remote.stats().round_trips
    deferred = {
        "between 0 and 1": np.quantile(x, x[0] * 2),
        "not negative": np.quantile(x, 0.5, weights=x - 0.1, **weighted),
        "not all zero": np.quantile(x, 0.5, weights=x * 0, **weighted),
    }
    assert remote.stats().round_trips == before
    for words, result in deferred.items():
        with pytest.raises(InvalidArgument, match=words):
            remote.get(result)


def test_gradients_reach_the_two_neighbours_and_q(remote):
    x = np.array([4.0, np.nan, 1, 2, 8])
    value, gradient = remote.value_and_grad(lambda x: np.nanquantile(x, 0.4375, method="hazen"))(x)
    assert (value, gradient.tolist()) == (2.5, [0.25, 0, 0, 0.75, 0])
    assert remote.value_and_grad(lambda q: np.nanquantile(x, q))(np.array(0.5))[1] == 6
