"""Correlations of padded float64 arrays with real weights, by `scipy.ndimage`'s rules.

An integer result is truncated, so the last bit of a sum can change it by 1: a flat 100 may be smoothed to 99. With
`is_strict`, products are therefore rounded and added exactly as in SciPy, at a few ops for each weight.
"""

from math import inf
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import apply, cast, lift, reshaped
from gradwire.frontends.numpy.windows import correlation
from gradwire.frontends.numpy.windows.correlation import (
    FEW_WEIGHTS,
    finite_part,
    of_doubles,
    signs,
    valid_shape,
    weighted_sum,
    window,
    window_along,
)
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes

# A float64 array, local or on the server.
Weights = Any

_EPSILON = float(np.finfo(float).eps)
# The convolution op slides along the last axis, so for any other the data is transposed twice, which costs as much as
# this many passes.
_FEW_ACROSS_ROWS = 64
# Skipping a weight where the data may not be finite takes three convolutions and this many passes.
_FEW_WITH_GAPS = 48
# An antisymmetric filter goes by passes up to this length, so that an offset cancels exactly.
_LONGEST_PAIRED = 1024


def _mirrors(weights: Weights, sign: int) -> Any:
    """Whether weights of odd length equal their mirror image times `sign`, but for rounding."""
    before, after = weights[: len(weights) // 2], weights[: len(weights) // 2 : -1]
    # SciPy's bound is absolute, so it takes any tiny weights for symmetric.
    bound = _EPSILON * np.minimum(8 * np.abs(weights).max(), 1)
    return (np.abs(before - sign * after) <= bound).all()


def _in_order(x: Symbolic, weights: Weights, axis: int, sign: int, *, is_strict: bool) -> Symbolic:
    """With a `sign`, the two elements that share a weight are added or subtracted first, so that an offset cancels."""
    last, count = len(weights) - 1, x.shape[axis] - len(weights) + 1
    listed = weights if isinstance(weights, Symbolic) else weights.tolist()

    def term(at: int) -> tuple[Symbolic, Any]:
        values = window_along(x, axis, at, count)
        if sign and 2 * at < last:
            values = apply("add" if sign > 0 else "sub", values, window_along(x, axis, last - at, count))
        return values, listed[at]

    first = last // 2 if sign else last
    return weighted_sum(map(term, (first, *range(first))), is_fused=not is_strict)


def along_axis(x: Symbolic, weights: Weights, axis: int, *, is_strict: bool) -> Symbolic:
    """Every weight counts, even a zero."""
    is_odd = len(weights) % 2 == 1
    if not isinstance(weights, Symbolic):
        with np.errstate(invalid="ignore"):
            sign = next((sign for sign in (1, -1) if is_odd and _mirrors(weights, sign)), 0)
        few = FEW_WEIGHTS * (1 + sign) if axis == x.ndim - 1 else _FEW_ACROSS_ROWS
        if is_strict or len(weights) <= (_LONGEST_PAIRED if sign < 0 else few):
            return _in_order(x, weights, axis, sign, is_strict=is_strict)
    elif is_strict:
        found = _in_order(x, weights, axis, 0, is_strict=True)
        for sign in (-1, 1) if is_odd and len(weights) > 1 else ():
            found = apply("where", _mirrors(weights, sign), _in_order(x, weights, axis, sign, is_strict=True), found)
        return found
    shape = tuple([len(weights) if dim == axis else 1 for dim in range(x.ndim)])
    return of_doubles(x, reshaped(lift(x._graph, weights), shape))


def _without_skipped(weights: Symbolic) -> Symbolic:
    """With zeros for those that are skipped. A weight that is merely small keeps its gradient."""
    weights = apply("where", apply("isnan", weights), 0, weights)
    fixed = apply("detach", weights)
    return apply("sub", weights, apply("where", apply("gt", apply("abs", fixed), _EPSILON), 0, fixed))


def _infinite_part(x: Symbolic, weights: Symbolic) -> Symbolic:
    """The sum of the products of elements that are not finite with weights that are not zero.

    Two correlations count those products and add their signs, which tells whether there are any of each sign. A NaN
    counts without a sign, and so as both.
    """
    is_other, sides = cast(apply("logical_not", apply("isfinite", x)), dtypes.FLOAT64), signs(weights)
    count, balance = of_doubles(is_other, apply("abs", sides)), of_doubles(apply("mul", is_other, signs(x)), sides)
    has_positive, has_negative = apply("gt", count, apply("neg", balance)), apply("gt", count, balance)
    zeros = apply("mul", count, 0)
    return apply("add", apply("where", has_positive, inf, zeros), apply("where", has_negative, -inf, zeros))


def in_all_dims(x: Symbolic, weights: Weights, *, is_strict: bool, is_finite: bool) -> Symbolic:
    """Weights up to the machine epsilon, and NaN, are skipped, so nothing beneath them reaches the result.

    `is_finite` says that `x` is known to hold no NaN or infinity.
    """
    shape = valid_shape(x.shape, weights.shape)
    if isinstance(weights, Symbolic):
        weights = _without_skipped(weights)
    else:
        counts = np.abs(weights) > _EPSILON
        is_dense = is_finite or counts.all()
        if counts.any() and (is_strict or counts.sum() <= (FEW_WEIGHTS if is_dense else _FEW_WITH_GAPS)):
            terms = zip(np.argwhere(counts).tolist(), weights[counts].tolist(), strict=True)
            return weighted_sum(((window(x, at, shape), weight) for at, weight in terms), is_fused=not is_strict)
        weights, is_finite = lift(x._graph, np.where(counts, weights, 0)), is_dense

    def of_finite(values: Symbolic) -> Symbolic:
        return correlation.by_shifts(values, weights, is_fused=False) if is_strict else of_doubles(values, weights)

    return of_finite(x) if is_finite else apply("add", of_finite(finite_part(x)), _infinite_part(x, weights))
