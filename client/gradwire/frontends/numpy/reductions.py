"""NumPy's reductions that the standard lacks: medians, quantiles, norms, and those that pass over NaN."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.recording import (
    ArrayLike,
    Axes,
    apply,
    array,
    as_result,
    cast,
    floating,
    is_number,
    lifted,
    make,
    read_axes,
    reduce,
    reshaped,
    type_of,
)
from gradwire.frontends.numpy.standard import elementwise, manipulation, searching, sorting, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def nanmedian(a: ArrayLike, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Symbolic:
    a = array(a)
    if a._spec.dtype in (dtypes.BOOL, dtypes.UINT64) or 0 in a.shape:
        a = floating(a)
    return as_result(reduce("nanmedian", a, axis, keepdims, dtype=None if a._spec.dtype.is_inexact else dtypes.FLOAT64))


def median(a: ArrayLike, axis: Axes = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Symbolic:
    a, middles = array(a), nanmedian(a, axis, keepdims=keepdims)
    if not a._spec.dtype.is_inexact:
        return middles
    return as_result(apply("where", reduce("any", apply("isnan", a), axis, keepdims), math.nan, middles))


def _quantile(
    name: str,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    overwrite_input: bool = False,
    method: Any = "linear",
    keepdims: bool = False,
) -> Symbolic:
    whole = 100 if "percentile" in name else 1
    if isinstance(q, Symbolic):
        a, q = lifted(a, q)
        sample, fractions = np.zeros(1, type_of(q)), elementwise.divide(cast(q, float), whole)
    else:
        a, sample = array(a), q
        fractions = float(q) / whole if is_number(q) else np.divide(q, whole, dtype=float)  # type: ignore[assignment]
    # NumPy itself checks a local q and the method, and says what the type is.
    dtype = getattr(np, name)(np.zeros(1, type_of(a)), sample, method=method).dtype
    op = "nanquantile" if name.startswith("nan") else "quantile"
    if dtype.kind == "f":
        return as_result(reduce(op, cast(a, dtype), axis, keepdims, fractions, interpolation=method))
    return as_result(_integer_quantile(a, fractions, axis, keepdims, method))


def _integer_quantile(a: Symbolic, fractions: Any, axis: Axes, keepdims: bool, method: str) -> Symbolic:
    """Picks from the sorted values, which as floats would lose their last bits."""
    axes = read_axes(axis, a.ndim)
    kept = tuple([1 if d in axes else length for d, length in enumerate(a.shape) if keepdims or d not in axes])
    count = math.prod([a.shape[d] for d in axes])
    rows = reshaped(manipulation.moveaxis(a, axes, range(len(axes))), (count, *kept))
    turns = cast(make(a._recorder, "arange", count=count), float)
    ranks = apply("quantile", turns, fractions, interpolation=method if method != "linear" else "lower")
    return apply("index", sorting.sort(rows, 0), cast(ranks, int))


quantile, nanquantile = partial(_quantile, "quantile"), partial(_quantile, "nanquantile")
percentile, nanpercentile = partial(_quantile, "percentile"), partial(_quantile, "nanpercentile")


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Symbolic:
    return statistical.scan("cumsum", a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Symbolic:
    return statistical.scan("cumprod", a, axis, dtype)


def _filled(a: Symbolic, filler: float) -> Symbolic:
    return apply("where", apply("isnan", a), filler, a) if a._spec.dtype.is_inexact else a


def _passing_over_nan(
    function: Callable[..., Symbolic], neutral: float, a: ArrayLike, *args: Any, **kwargs: Any
) -> Any:
    return function(_filled(array(a), neutral), *args, **kwargs)


nansum, nanprod = partial(_passing_over_nan, statistical.sum, 0), partial(_passing_over_nan, statistical.prod, 1)
nancumsum, nancumprod = partial(_passing_over_nan, cumsum, 0), partial(_passing_over_nan, cumprod, 1)


def _nan_extreme(
    function: Callable[..., Symbolic], neutral: float, a: ArrayLike, axis: Axes = None, *, keepdims: bool = False
) -> Symbolic:
    a = array(a)
    found = function(_filled(a, neutral), axis, keepdims=keepdims)
    if not a._spec.dtype.is_inexact:
        return found
    return as_result(apply("where", reduce("all", apply("isnan", a), axis, keepdims), math.nan, found))


nanmax, nanmin = partial(_nan_extreme, statistical.max, -math.inf), partial(_nan_extreme, statistical.min, math.inf)


def _nan_position(
    extreme: Callable[..., Symbolic], a: ArrayLike, axis: int | None = None, *, keepdims: bool = False
) -> Symbolic:
    a = array(a)
    is_extreme = elementwise.equal(a, extreme(a, axis, keepdims=True))
    count = math.prod([a.shape[d] for d in read_axes(axis, a.ndim)])
    # NumPy raises for a slice of NaN alone. Here it gets a position out of range, which fails when it is read.
    found = apply(
        "where", reduce("any", is_extreme, axis, keepdims), searching.argmax(is_extreme, axis, keepdims=keepdims), count
    )
    return as_result(apply("index", make(a._recorder, "arange", count=count), found))


nanargmax, nanargmin = partial(_nan_position, nanmax), partial(_nan_position, nanmin)


def nanmean(a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("nanmean", statistical.averaged(a, dtype), axis, keepdims))


def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Symbolic:
    given = statistical.averaged(a, dtype)
    # In half precision the squares and the count would overflow.
    a = cast(given, np.result_type(type_of(given), np.float32))
    is_missing = apply("isnan", a)
    centred = apply("abs", apply("where", is_missing, 0, apply("sub", a, nanmean(a, axis, keepdims=True))))
    total = reduce("sum", apply("mul", centred, centred), axis, keepdims)
    count = cast(reduce("sum", apply("bitwise_not", is_missing), axis, keepdims), total._spec.dtype)
    freedom = apply("sub", count, statistical.read_correction(correction, ddof))
    found = apply("div", total, apply("where", apply("gt", freedom, 0), freedom, math.nan))
    return as_result(cast(found, dtypes.real_of(given._spec.dtype)))


def nanstd(*args: Any, **kwargs: Any) -> Symbolic:
    return elementwise.sqrt(nanvar(*args, **kwargs))


def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return elementwise.subtract(
        statistical.max(a, axis, keepdims=keepdims), statistical.min(a, axis, keepdims=keepdims)
    )


def average(a: ArrayLike, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False) -> Symbolic:
    if weights is None:
        return statistical.mean(a, axis, keepdims=keepdims)
    a, weights = lifted(a, weights)
    if weights.shape != a.shape:
        axes = read_axes(axis, a.ndim)
        if weights.shape != tuple([a.shape[d] for d in axes]):
            raise InvalidArgument(f"weights of shape {weights.shape} match neither shape {a.shape} nor its axis {axis}")
        weights = reshaped(weights, weights.shape + (1,) * (a.ndim - len(axes)))
        weights = manipulation.moveaxis(weights, range(len(axes)), axes)
    total = statistical.sum(elementwise.multiply(floating(a), weights), axis, keepdims=keepdims)
    return elementwise.divide(total, statistical.sum(weights, axis, total.dtype, keepdims=keepdims))


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Symbolic:
    return as_result(reduce("vector_norm", floating(array(x)), axis, keepdims, p=ord))


def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Symbolic:
    x = floating(array(x))
    axes = read_axes(axis, x.ndim)
    is_euclidean = ord is None or (ord == "fro" and len(axes) == 2)
    if x._spec.is_sparse and is_euclidean and axis is None and not keepdims:
        return as_result(apply("norm", x))
    if is_euclidean or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if is_euclidean else ord)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise TypeError(
            f"numpy.linalg.norm with ord={ord!r} over {len(axes)} axes does not run on the server; use remote.get"
        )
    sums = reduce("sum", apply("abs", x), axes[abs(ord) != 1], True)
    return as_result(reduce("amax" if ord > 0 else "amin", sums, axes, keepdims))
