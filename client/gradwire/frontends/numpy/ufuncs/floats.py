"""The ops of the ufuncs that take floats apart and put them together, or that work in base 2."""

from collections.abc import Callable
from math import inf, log, nan

from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


def _clipped(x: Symbolic, low: int, high: int) -> Symbolic:
    return apply("clamp_max", apply("clamp_min", x, low), high)


def ldexp(x: Symbolic, exponent: Symbolic) -> Symbolic:
    """In doubles. Three factors span their range, and the largest comes last, so that the product is rounded once."""
    rest, factors = cast(exponent, dtypes.FLOAT64), []
    for _ in range(3):
        factors.append(apply("exp2", share := _clipped(rest, -1022, 1023)))
        rest = apply("sub", rest, share)
    found = cast(x, dtypes.FLOAT64)
    for factor in reversed(factors):
        found = apply("mul", found, factor)
    return found


def frexp(x: Symbolic) -> tuple[Symbolic, Symbolic]:
    size = apply("abs", cast(apply("detach", x), dtypes.FLOAT64))
    has_exponent = apply("bitwise_and", apply("isfinite", size), apply("ne", size, 0))
    size = apply("where", has_exponent, size, 0.5)
    # The logarithm may round up to a power of two. The nearest integer is the exponent or one less, and we test which.
    nearest = apply("round", apply("log2", size))
    exponent = apply("add", nearest, apply("ge", ldexp(size, apply("neg", nearest)), 1))
    return cast(ldexp(x, apply("neg", exponent)), x._spec.dtype), cast(exponent, dtypes.INT32)


def modf(x: Symbolic) -> tuple[Symbolic, Symbolic]:
    whole = apply("trunc", x)
    return apply("copysign", apply("where", apply("isinf", x), 0, apply("sub", x, whole)), x), whole


def spacing(x: Symbolic) -> Symbolic:
    # NumPy looks away from zero, but upwards for float16.
    far = apply("where", apply("lt", x, -inf if x._spec.dtype is dtypes.FLOAT16 else 0), -inf, inf)
    gap = apply("sub", apply("nextafter", x, cast(far, x._spec.dtype)), x)
    return apply("where", apply("isinf", x), nan, gap)


def heaviside(x: Symbolic, at_zero: Symbolic) -> Symbolic:
    step = apply("where", apply("isnan", x), nan, cast(apply("gt", x, 0), x._spec.dtype))
    return apply("where", apply("eq", x, 0), at_zero, step)


def logaddexp2(x: Symbolic, y: Symbolic) -> Symbolic:
    x, y = cast(x, dtypes.FLOAT64), cast(y, dtypes.FLOAT64)
    # Equal infinities have no difference.
    gap = apply("where", apply("eq", x, y), 0, apply("abs", apply("sub", x, y)))
    return apply("add", apply("maximum", x, y), apply("div", apply("log1p", apply("exp2", apply("neg", gap))), log(2)))


# Their operands are all arrays.
LOWERINGS: dict[str, Callable[..., Symbolic]] = {
    each.__name__: each for each in (ldexp, spacing, heaviside, logaddexp2)
}
# The ufuncs with two results.
PAIRS = {"frexp": frexp, "modf": modf}
