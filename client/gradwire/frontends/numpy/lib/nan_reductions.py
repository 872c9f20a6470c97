"""NumPy's reductions that pass over NaN."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import Axes
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, as_result, cast, read_type, type_of
from gradwire.frontends.numpy.lib import reductions
from gradwire.frontends.numpy.standard import elementwise, searching, statistical
from gradwire.frontends.numpy.windows.reductions import reduce
from gradwire.frontends.numpy.windows.sliding import mapped, windows_of
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


def _filled(a: Symbolic, filler: float) -> Symbolic:
    return mapped(lambda a: apply("where", apply("isnan", a), filler, a), a) if a._spec.dtype.is_inexact else a


def _is_all_nan(a: Symbolic, axis: Axes, keepdims: bool) -> Symbolic:
    return reduce("all", mapped(partial(apply, "isnan"), a), axis, keepdims)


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
    return as_result(apply("where", _is_all_nan(a, axis, keepdims), math.nan, found))


nanmax, nanmin = partial(_nan_extreme, statistical.max, -math.inf), partial(_nan_extreme, statistical.min, math.inf)


def _nan_position(
    function: Callable[..., Symbolic], neutral: float, a: ArrayLike, axis: int | None = None, *, keepdims: bool = False
) -> Symbolic:
    a = array(a)
    found = function(_filled(a, neutral), axis, keepdims=keepdims)
    if not a._spec.dtype.is_inexact:
        return found
    has_value = apply("bitwise_not", _is_all_nan(a, axis, keepdims))
    return as_result(apply("checked", found, has_value, rule="no slice is all NaN"))


nanargmax = partial(_nan_position, searching.argmax, -math.inf)
nanargmin = partial(_nan_position, searching.argmin, math.inf)


def nanmean(a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    a = array(a)
    if dtype is not None and not read_type(dtype).is_inexact:
        if a._spec.dtype.is_inexact:
            raise TypeError(f"nanmean: dtype is {read_type(dtype)}; expected a floating type")
        return statistical.mean(a, axis, dtype, keepdims=keepdims)
    return as_result(reduce("nanmean", statistical.averaged(a, dtype), axis, keepdims))


def _nan_variance(given: Symbolic, axis: Axes, keepdims: bool, correction: float) -> Symbolic:
    if windows_of(given):
        return reduce("var", given, axis, keepdims, correction=correction, skips_nan=True)
    # In half precision the squares and the count would overflow.
    a = cast(given, np.result_type(type_of(given), np.float32))
    is_missing = apply("isnan", a)
    centred = apply("abs", apply("where", is_missing, 0, apply("sub", a, nanmean(a, axis, keepdims=True))))
    total = reduce("sum", apply("mul", centred, centred), axis, keepdims)
    count = cast(reduce("sum", apply("bitwise_not", is_missing), axis, keepdims), total._spec.dtype)
    freedom = apply("sub", count, correction)
    found = apply("div", total, apply("where", apply("gt", freedom, 0), freedom, math.nan))
    return cast(found, dtypes.real_of(given._spec.dtype))


def _unless_exact(
    plain: Callable[..., Symbolic], function: Callable[..., Symbolic], a: ArrayLike, *args: Any, **kwargs: Any
) -> Symbolic:
    """As in NumPy, integers use `plain`, which gives inf and not NaN where no degree of freedom is left."""
    a = array(a)
    return (function if a._spec.dtype.is_inexact else plain)(a, *args, **kwargs)


def _nan_deviation(given: Symbolic, axis: Axes, keepdims: bool, correction: float) -> Symbolic:
    if windows_of(given):
        return reduce("std", given, axis, keepdims, correction=correction, skips_nan=True)
    return elementwise.sqrt(_nan_variance(given, axis, keepdims, correction))


nanvar = partial(_unless_exact, statistical.var, statistical.spread("nanvar", _nan_variance))
nanstd = partial(_unless_exact, statistical.std, statistical.spread("nanstd", _nan_deviation))
