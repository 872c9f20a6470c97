"""Mathematical functions of tensors, value by value. Those that keep zero at zero take sparse ones too."""

from functools import partial
from typing import Any

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.op import LINEAR, Rule
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import arithmetic_type, broadcast, require, require_real, require_real_floating
from gradwire_protos.ops.comparisons import bitwise, equality
from gradwire_protos.ops.elementwise import floating
from gradwire_protos.ops.registry import keeping_zero, pointwise


def _family(
    rule: Rule, docs: dict[str, str], *, is_direct: bool = True, keeps_zero: bool = False, **facts: Any
) -> None:
    """Ops that share a rule. The kernel of a direct one is torch's function of the same name."""
    record = keeping_zero if keeps_zero else partial(pointwise, sparse=False)
    for name, doc in docs.items():
        record(name, kernel=name if is_direct else None, doc=doc, **facts)(rule)


def real_floating(x: Spec) -> Spec:
    require_real(x)
    return floating(x)


def number(x: Spec) -> Spec:
    require(x.dtype is not dtypes.BOOL, "x must be a number, not bool")
    return x.with_dtype(dtypes.widened(x.dtype))


def real_number(x: Spec) -> Spec:
    require_real(x)
    return number(x)


def predicate(x: Spec) -> Spec:
    return x.with_dtype(dtypes.BOOL)


def real_predicate(x: Spec) -> Spec:
    require_real(x)
    return predicate(x)


def ordered(x: Spec, y: Spec) -> Spec:
    require_real(x)
    require_real(y, "y")
    return Spec(arithmetic_type(x, y), broadcast(x.shape, y.shape))


def ordered_numbers(x: Spec, y: Spec) -> Spec:
    return number(ordered(x, y))


def ordered_floating(x: Spec, y: Spec) -> Spec:
    return floating(ordered(x, y))


def shifted(x: Spec, y: Spec) -> Spec:
    return number(bitwise(x, y))


pointwise("exp", "log", sparse=False)(floating)
_family(
    floating,
    {
        "sin": "The sine of each value.",
        "tan": "The tangent of each value.",
        "asin": "The inverse sine of each value.",
        "atan": "The inverse tangent of each value.",
        "sinh": "The hyperbolic sine of each value.",
        "asinh": "The inverse hyperbolic sine of each value.",
        "atanh": "The inverse hyperbolic tangent of each value.",
    },
    keeps_zero=True,
)
_family(
    floating,
    {
        "cos": "The cosine of each value.",
        "cosh": "The hyperbolic cosine of each value.",
        "acosh": "The inverse hyperbolic cosine of each value.",
        "exp2": "2 to the power of each value.",
        "log2": "The logarithm of each value to base 2.",
        "log10": "The logarithm of each value to base 10.",
        "sigmoid": "`1 / (1 + exp(-x))`.",
        "rsqrt": "`1 / sqrt(x)`.",
        "reciprocal": "`1 / x`.",
    },
)
_family(floating, {"acos": "The inverse cosine of each value."}, is_direct=False)
_family(
    floating,
    {"expm1": "`exp(x) - 1`, accurate near 0.", "log1p": "`log(1 + x)`, accurate near 0."},
    is_direct=False,
    keeps_zero=True,
)
_family(
    real_floating,
    {"erf": "The error function of each value.", "erfinv": "The inverse error function of each value."},
    keeps_zero=True,
)
_family(
    real_floating,
    {"deg2rad": "Each angle in degrees, as radians.", "rad2deg": "Each angle in radians, as degrees."},
    keeps_zero=True,
    reads=LINEAR,
)
_family(
    real_floating,
    {
        "erfc": "`1 - erf(x)`, accurate for large `x`.",
        "lgamma": "The logarithm of the gamma function's magnitude.",
        "digamma": "The derivative of `lgamma`.",
    },
)
_family(
    real_number,
    {"ceil": "Each value rounded up.", "floor": "Each value rounded down.", "trunc": "Each value rounded toward 0."},
    keeps_zero=True,
    reads=LINEAR,
)
_family(predicate, {"isinf": "Where `x` is infinite."}, keeps_zero=True)
_family(
    real_predicate,
    {
        "isposinf": "Where `x` is positive infinity.",
        "isneginf": "Where `x` is negative infinity.",
        "signbit": "Where the sign of `x` is negative, as that of -0.0 is.",
    },
    keeps_zero=True,
)
_family(predicate, {"isfinite": "Where `x` is neither infinite nor NaN.", "logical_not": "Where `x` is zero."})
_family(
    equality,
    {
        "logical_and": "Where neither `x` nor `y` is zero.",
        "logical_or": "Where `x` or `y` is not zero.",
        "logical_xor": "Where exactly one of `x` and `y` is zero.",
    },
    numbers=True,
)
_family(
    ordered,
    {
        "maximum": "The larger of each pair, or NaN if either is. A tie shares the gradient.",
        "minimum": "The smaller of each pair, or NaN if either is. A tie shares the gradient.",
    },
    numbers=True,
)
_family(
    ordered,
    {
        "fmax": "The larger of each pair, passing over NaN. A tie gives the gradient to `x`.",
        "fmin": "The smaller of each pair, passing over NaN. A tie gives the gradient to `x`.",
        "clamp_min": "`x`, but at least `y`. A tie gives the gradient to `x`.",
        "clamp_max": "`x`, but at most `y`. A tie gives the gradient to `x`.",
    },
    is_direct=False,
    numbers=True,
)
_family(
    ordered_floating,
    {
        "atan2": "The angle of the point whose ordinate is `x` and whose abscissa is `y`.",
        "hypot": "`sqrt(x**2 + y**2)`, without overflow.",
        "copysign": "The magnitude of `x` with the sign of `y`.",
        "logaddexp": "`log(exp(x) + exp(y))`, without overflow.",
    },
    numbers=True,
)
_family(
    ordered_numbers,
    {
        "floor_divide": "`x // y`. An integer divisor of 0 is refused.",
        "remainder": "`x % y`, which has the sign of `y`. An integer divisor of 0 is refused.",
        "fmod": "The remainder that has the sign of `x`. An integer divisor of 0 is refused.",
    },
    is_direct=False,
    numbers=True,
)
pointwise("trunc_divide", numbers=True, sparse=False)(ordered_numbers)
_family(shifted, {"bitwise_left_shift": "`x << y`.", "bitwise_right_shift": "`x >> y`."}, numbers=True)
_family(bitwise, {"bitwise_xor": "`x ^ y`."}, numbers=True)


@pointwise("nextafter", doc="The float next to `x` in the direction of `y`.", numbers=True, sparse=False)
def nextafter(x: Spec, y: Spec) -> Spec:
    return ordered_floating(x, y)


@keeping_zero("frac", kernel="frac", doc="`x - trunc(x)`.", reads=LINEAR)
def frac(x: Spec) -> Spec:
    require_real_floating(x)
    return x


@keeping_zero("nan_to_num", doc="`x` with these for NaN and the infinities. None stands for the type's extremes.")
def nan_to_num(x: Spec, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Spec:
    return x


@keeping_zero("sgn", doc="`x / abs(x)`, and 0 at 0.")
def sgn(x: Spec) -> Spec:
    return x.with_dtype(dtypes.widened(x.dtype))


@keeping_zero("angle", kernel="angle", doc="The phase of each value, in radians.")
def angle(x: Spec) -> Spec:
    return x.with_dtype(dtypes.real_of(dtypes.inexact(x.dtype)))


@keeping_zero("round", doc="Each value rounded to `decimals` places, with halves to even.", reads=LINEAR)
def rounded(x: Spec, *, decimals: int = 0) -> Spec:
    fewest = -308 if x.dtype.is_inexact else 0
    require(fewest <= decimals <= 308, f"decimals is {decimals}; expected {fewest} to 308")
    return real_number(x)


@pointwise("power", numbers=True, sparse=False)
def power(x: Spec, y: Spec) -> Spec:
    return number(Spec(arithmetic_type(x, y), broadcast(x.shape, y.shape)))


@pointwise("complex", doc="The complex numbers of these parts.", reads=LINEAR, numbers=True, sparse=False)
def from_parts(real: Spec, imag: Spec) -> Spec:
    require_real(real, "real")
    require_real(imag, "imag")
    return Spec(dtypes.complex_of(arithmetic_type(real, imag)), broadcast(real.shape, imag.shape))
