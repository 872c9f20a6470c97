"""NumPy's reductions that pass over NaN."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy import reductions
from gradwire.frontends.numpy.primitives import (
    ArrayLike,
    Axes,
    apply,
    array,
    as_result,
    cast,
    make,
    read_axes,
    reduce,
    type_of,
)
from gradwire.frontends.numpy.standard import elementwise, searching, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


def _filled(a: Symbolic, filler: float) -> Symbolic:
    return apply("where", apply("isnan", a), filler, a) if a._spec.dtype.is_inexact else a


def _passing_over_nan(
    function: Callable[..., Symbolic], neutral: float, a: ArrayLike, *args: Any, **kwargs: Any
) -> Any:
    return function(_filled(array(a), neutral), *args, **kwargs)


nansum, nanprod = partial(_passing_over_nan, reductions.sum, 0), partial(_passing_over_nan, reductions.prod, 1)
nancumsum, nancumprod = (
    partial(_passing_over_nan, reductions.cumsum, 0),
    partial(_passing_over_nan, reductions.cumprod, 1),
)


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
    return as_result(apply("index", make(a._graph, "arange", count=count), found))


nanargmax, nanargmin = partial(_nan_position, nanmax), partial(_nan_position, nanmin)


def nanmean(a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("nanmean", statistical.averaged(a, dtype), axis, keepdims))


def _nan_variance(given: Symbolic, axis: Axes, keepdims: bool, correction: float) -> Symbolic:
    # In half precision the squares and the count would overflow.
    a = cast(given, np.result_type(type_of(given), np.float32))
    is_missing = apply("isnan", a)
    centred = apply("abs", apply("where", is_missing, 0, apply("sub", a, nanmean(a, axis, keepdims=True))))
    total = reduce("sum", apply("mul", centred, centred), axis, keepdims)
    count = cast(reduce("sum", apply("bitwise_not", is_missing), axis, keepdims), total._spec.dtype)
    freedom = apply("sub", count, correction)
    found = apply("div", total, apply("where", apply("gt", freedom, 0), freedom, math.nan))
    return cast(found, dtypes.real_of(given._spec.dtype))


nanvar = statistical.spread("nanvar", _nan_variance)
nanstd = statistical.spread("nanstd", lambda *args, **kwargs: elementwise.sqrt(_nan_variance(*args, **kwargs)))
