"""NumPy's medians and quantiles."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import Axes, read_axes
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    find_graph,
    flattened,
    floating,
    graph_of,
    is_local,
    lift,
    type_of,
)
from gradwire.frontends.numpy.lib import quantile_ranks
from gradwire.frontends.numpy.standard import elementwise, sorting
from gradwire.frontends.numpy.windows import slices
from gradwire.frontends.numpy.windows.reductions import reduce
from gradwire.frontends.numpy.windows.sliding import mapped
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def nanmedian(a: ArrayLike, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Symbolic:
    a = array(a)
    if a._spec.dtype in (dtypes.BOOL, dtypes.UINT64) or 0 in a.shape:
        a = mapped(floating, a)
    return as_result(reduce("nanmedian", a, axis, keepdims, dtype=None if a._spec.dtype.is_inexact else dtypes.FLOAT64))


def median(a: ArrayLike, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Symbolic:
    a, middles = array(a), nanmedian(a, axis, keepdims=keepdims)
    if not a._spec.dtype.is_inexact:
        return middles
    return as_result(
        apply("where", reduce("any", mapped(partial(apply, "isnan"), a), axis, keepdims), math.nan, middles)
    )


def _present(ordered: Symbolic) -> Symbolic:
    """The number of values in each row that are not NaN, as a column."""
    return apply("sum", apply("bitwise_not", apply("isnan", ordered)), dim=-1, keepdim=True)


def _at(ordered: Symbolic, ranks: Any, count: Any) -> Symbolic:
    """The values of these ranks in each row, where a rank beyond either end stands for that end."""
    if not isinstance(ranks, Symbolic):
        return apply("index_select", ordered, np.clip(ranks.astype(float), 0, count - 1).astype(np.int64), dim=1)
    ranks = apply("clamp_min", apply("clamp_max", cast(ranks, dtypes.INT64), count - 1), 0)
    return apply("gather", ordered, apply("expand", ranks, shape=(len(ordered), ranks.shape[-1])), dim=1)


def _interpolated(low: Symbolic, high: Symbolic, weight: Any, dtype: np.dtype[Any]) -> Symbolic:
    """Linear interpolation from the nearer end, so that weights of 0 and 1 are exact."""
    gap = cast(elementwise.subtract(high, low), dtype)
    from_low = apply("add", cast(low, dtype), apply("mul", gap, weight.astype(dtype)))
    from_high = apply("sub", cast(high, dtype), apply("mul", gap, (1 - weight).astype(dtype)))
    return apply("where", weight >= 0.5, from_high, from_low)


def _propagating_nan(found: Symbolic, ordered: Symbolic) -> Symbolic:
    if not ordered._spec.dtype.is_inexact:
        return found
    # NaN sorts last.
    return apply("where", apply("isnan", ordered._index((slice(None), slice(-1, None)))), math.nan, found)


def _of_rows(rows: Symbolic, q: Any, method: str, dtype: np.dtype[Any], skips_nan: bool) -> Symbolic:
    ordered = sorting.sort(rows)
    count: Any = _present(ordered) if skips_nan else rows.shape[1]
    n = count.astype(q.dtype) if skips_nan else count
    if method in quantile_ranks.PICKING:
        found = cast(_at(ordered, quantile_ranks.PICKING[method](n, q), count), dtype)
    else:
        below, weight = quantile_ranks.between(method, n, q)
        found = _interpolated(_at(ordered, below, count), _at(ordered, below.astype(float) + 1, count), weight, dtype)
    return found if skips_nan else _propagating_nan(found, ordered)


def _of_weighted_rows(rows: Symbolic, q: Any, weights: Symbolic, skips_nan: bool) -> Symbolic:
    """The first value at which the weights' running share reaches `q`."""
    ordered, order = sorting.ordered(rows, -1)
    weights = apply("gather", apply("expand", weights, shape=rows.shape), order, dim=1)
    count: Any = _present(ordered) if skips_nan else rows.shape[1]
    running = apply("cumsum", apply("where", apply("isnan", ordered), 0, weights) if skips_nan else weights, dim=1)
    total = running._index((slice(None), slice(-1, None)))
    is_sound = apply("bitwise_and", apply("isfinite", total), apply("gt", total, 0))
    is_sound = apply("bitwise_or", is_sound, apply("eq", count, 0)) if skips_nan else is_sound
    shares = cast(apply("div", running, total), q.dtype)
    # Values of no weight ahead of all others must not answer for a `q` of 0.
    shares = apply("where", apply("gt", shares, 0), shares, -1)
    ranks = apply("searchsorted", shares, apply("expand", lift(rows._graph, q), shape=(len(rows), len(q))))
    found = _at(ordered, apply("checked", ranks, is_sound, rule="weights are finite, and not all zero"), count)
    return found if skips_nan else _propagating_nan(found, ordered)


def _read_weights(a: Symbolic, weights: ArrayLike, axis: Axes) -> Symbolic:
    """The weights as a matrix with a row for each slice, or as one vector for all slices."""
    given, axes = lift(a._graph, weights), read_axes(axis, a.ndim)
    if given.shape != a.shape and axis is None:
        raise TypeError(f"weights of shape {given.shape} for an array of shape {a.shape} need an axis")
    if given.shape not in (a.shape, tuple([a.shape[d] for d in axes])):
        raise InvalidArgument(f"weights of shape {given.shape} match neither shape {a.shape} nor its axis {axis}")
    given = cast(given, dtypes.FLOAT64)
    if isinstance(weights, np.ndarray | list | tuple) and not find_graph([weights]) and np.less(weights, 0).any():
        raise InvalidArgument("weights must not be negative")
    given = apply("checked", given, apply("bitwise_not", apply("lt", given, 0)), rule="weights are not negative")
    return slices.as_rows(given, axes) if given.shape == a.shape else flattened(given)


def _fractions(q: Any, whole: int) -> Any:
    """`q` from 0 to 1, as a vector of floats. It stays local if it is."""
    if not isinstance(q, Symbolic):
        q = np.ravel(q)
        return q / whole if q.dtype.kind == "f" else np.divide(q, whole, dtype=float)
    q = elementwise.divide(floating(flattened(q)), whole)
    is_valid = apply("bitwise_and", apply("ge", q, 0), apply("le", q, 1))
    return apply("checked", q, is_valid, rule=f"q is between 0 and {whole}")


def _quantile(
    name: str,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
    weights: ArrayLike = None,
) -> Symbolic:
    graph = graph_of((a, q, weights))
    a, q = lift(graph, a), q if is_local(q) else lift(graph, q)
    sample = np.zeros(q.shape, type_of(q)) if isinstance(q, Symbolic) else q
    # NumPy itself checks a local q and the method, and says what the type is.
    dtype = getattr(np, name)(np.zeros(1, type_of(a)), sample, method=method).dtype
    if weights is not None and method != "inverted_cdf":
        raise InvalidArgument(f"method is {method!r}; only 'inverted_cdf' takes weights")
    axes = read_axes(axis, a.ndim)
    weights = None if weights is None else _read_weights(a, weights, axis)
    if name.startswith("nan") and 0 in a.shape:
        # As in NumPy, the result then has no dims for q.
        return as_result(reduce("nanmean", floating(a), axis, keepdims))
    if any(a.shape[d] == 0 for d in axes):
        raise BadIndex(f"{name}: axis {axis} of shape {a.shape} has no values to pick from")
    whole, skips_nan = 100 if "percentile" in name else 1, name.startswith("nan") and a._spec.dtype.is_inexact
    if method == "linear" and whole == 1 and np.asarray(sample).dtype.kind in "biu":
        # The ends themselves, which keep an integer's type and an infinity.
        method = "lower"
    q = _fractions(q, whole)
    with np.errstate(all="ignore"):
        if weights is None:
            found = slices.map_rows(lambda rows: _of_rows(rows, q, method, dtype, skips_nan), a, axes)
        elif weights.ndim == 1:
            found = slices.map_rows(lambda rows: _of_weighted_rows(rows, q, weights, skips_nan), a, axes)
        else:
            found = _of_weighted_rows(slices.as_rows(a, axes), q, weights, skips_nan)
    shape = np.shape(sample) + slices.reduced_shape(a.shape, axes, keepdims)
    return as_result(apply("reshape", apply("permute", found, dims=(1, 0)), shape=shape))


quantile, nanquantile = partial(_quantile, "quantile"), partial(_quantile, "nanquantile")
percentile, nanpercentile = partial(_quantile, "percentile"), partial(_quantile, "nanpercentile")
