"""Where a quantile lies among `n` sorted values, by each of NumPy's methods. Ranks count from 0.

`n` and `q` may be local or on the server. The steps are in NumPy's order, so that they round as its own do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


def _plotting_position(alpha: float, beta: float, n: Any, q: Any) -> Any:
    """Hyndman and Fan's continuous family."""
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Any, q: Any) -> Any:
    rank = n * q - 1 - 0.5
    # A tie goes to the even order statistic, which has an odd rank.
    return np.where(rank % 2 == 1, rank, np.floor(rank) + 1)


# These give whole ranks.
PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": partial(_plotting_position, 0, 1),
    "hazen": partial(_plotting_position, 1 / 2, 1 / 2),
    "weibull": partial(_plotting_position, 0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": partial(_plotting_position, 1 / 3, 1 / 3),
    "normal_unbiased": partial(_plotting_position, 3 / 8, 3 / 8),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
}


def between(method: str, n: Any, q: Any) -> tuple[Any, Any]:
    """The whole rank below the quantile, and the weight of the value above that. Ranks may be out of range."""
    rank = _INTERPOLATING[method](n, q)
    below = np.floor(rank)
    weight = rank - below
    if method == "averaged_inverted_cdf":
        weight = np.where(weight == 0, 0.5, np.ones_like(weight))
    return below, weight
