"""NumPy's medians and quantiles."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.primitives import (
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
from gradwire.frontends.numpy.standard import elementwise, manipulation, sorting
from gradwire.graph.symbolic import Symbolic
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
    turns = cast(make(a._graph, "arange", count=count), float)
    ranks = apply("quantile", turns, fractions, interpolation=method if method != "linear" else "lower")
    return apply("index", sorting.sort(rows, 0), cast(ranks, int))


quantile, nanquantile = partial(_quantile, "quantile"), partial(_quantile, "nanquantile")
percentile, nanpercentile = partial(_quantile, "percentile"), partial(_quantile, "nanpercentile")
