"""Elementwise functions."""

from collections.abc import Callable

import numpy as np

from gradwire.frontends.numpy import ufuncs
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    lifted,
    make,
    promoted,
    type_of,
)
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir.dtypes import Category


def _unary(ufunc: np.ufunc) -> Callable[[ArrayLike], Symbolic]:
    def function(x: ArrayLike, /) -> Symbolic:
        return ufuncs.call(ufunc, x)

    function.__name__, function.__doc__ = ufunc.__name__, f"NumPy's `{ufunc.__name__}`, on the server."
    return function


def _binary(ufunc: np.ufunc) -> Callable[[ArrayLike, ArrayLike], Symbolic]:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
        return ufuncs.call(ufunc, x1, x2)

    function.__name__, function.__doc__ = ufunc.__name__, f"NumPy's `{ufunc.__name__}`, on the server."
    return function


abs = _unary(np.absolute)
acos = _unary(np.arccos)
acosh = _unary(np.arccosh)
asin = _unary(np.arcsin)
asinh = _unary(np.arcsinh)
atan = _unary(np.arctan)
atanh = _unary(np.arctanh)
bitwise_invert = _unary(np.invert)
ceil = _unary(np.ceil)
conj = _unary(np.conjugate)
cos = _unary(np.cos)
cosh = _unary(np.cosh)
exp = _unary(np.exp)
expm1 = _unary(np.expm1)
floor = _unary(np.floor)
isfinite = _unary(np.isfinite)
isinf = _unary(np.isinf)
isnan = _unary(np.isnan)
log = _unary(np.log)
log1p = _unary(np.log1p)
log2 = _unary(np.log2)
log10 = _unary(np.log10)
logical_not = _unary(np.logical_not)
negative = _unary(np.negative)
positive = _unary(np.positive)
reciprocal = _unary(np.reciprocal)
sign = _unary(np.sign)
signbit = _unary(np.signbit)
sin = _unary(np.sin)
sinh = _unary(np.sinh)
sqrt = _unary(np.sqrt)
square = _unary(np.square)
tan = _unary(np.tan)
tanh = _unary(np.tanh)
trunc = _unary(np.trunc)

add = _binary(np.add)
atan2 = _binary(np.arctan2)
bitwise_and = _binary(np.bitwise_and)
bitwise_left_shift = _binary(np.left_shift)
bitwise_or = _binary(np.bitwise_or)
bitwise_right_shift = _binary(np.right_shift)
bitwise_xor = _binary(np.bitwise_xor)
copysign = _binary(np.copysign)
divide = _binary(np.divide)
equal = _binary(np.equal)
greater = _binary(np.greater)
greater_equal = _binary(np.greater_equal)
hypot = _binary(np.hypot)
less = _binary(np.less)
less_equal = _binary(np.less_equal)
logaddexp = _binary(np.logaddexp)
logical_and = _binary(np.logical_and)
logical_or = _binary(np.logical_or)
logical_xor = _binary(np.logical_xor)
maximum = _binary(np.maximum)
minimum = _binary(np.minimum)
multiply = _binary(np.multiply)
nextafter = _binary(np.nextafter)
not_equal = _binary(np.not_equal)
pow = _binary(np.power)
remainder = _binary(np.remainder)
subtract = _binary(np.subtract)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    """Beside an infinity the standard prefers `floor(x1 / x2)`, where NumPy and `//` follow Python."""
    quotient = ufuncs.call(np.floor_divide, x1, x2)
    if not quotient._spec.dtype.is_inexact:
        return quotient
    x1, x2 = promoted(x1, x2)
    is_limit = logical_or(isinf(x1), isinf(x2))
    return as_result(apply("where", is_limit, cast(divide(x1, x2), quotient._spec.dtype), quotient))


def real(x: ArrayLike, /) -> Symbolic:
    x = array(x)
    return x._shared("real", {}) if classes.is_scipy(x) else x._view("real")


def imag(x: ArrayLike, /) -> Symbolic:
    x = array(x)
    if x._spec.dtype.is_complex:
        return x._view("imag")
    return make(x._graph, "full", shape=x.shape, dtype=x._spec.dtype)


def round(x: ArrayLike, /, decimals: int = 0) -> Symbolic:
    x = array(x)
    dtype = x._spec.dtype
    if dtype.is_complex:
        return as_result(apply("complex", round(real(x), decimals), round(imag(x), decimals)))
    if dtype.category is Category.BOOL:
        if decimals:
            raise TypeError("bools can be rounded only to 0 decimals")
        return ufuncs.call(np.rint, x)
    if not dtype.is_inexact and decimals >= 0:
        return x._copy()
    return as_result(cast(apply("round", x if dtype.is_inexact else cast(x, float), decimals=decimals), dtype))


def bounded(x: ArrayLike, low: ArrayLike, high: ArrayLike) -> Symbolic:
    """NumPy's `clip`, in which the bounds take part in promotion."""
    x = lifted(x, *[bound for bound in (low, high) if isinstance(bound, Symbolic)])[0]
    limits = np.iinfo(type_of(x)) if x._spec.dtype.category is Category.INTEGER else None
    if low is not None and not (limits and type(low) is int and low <= limits.min):
        x = maximum(x, low)
    if high is not None and not (limits and type(high) is int and high >= limits.max):
        x = minimum(x, high)
    return as_result(x._copy())


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Symbolic:
    x = array(x)
    return cast(bounded(x, min, max), x._spec.dtype)
