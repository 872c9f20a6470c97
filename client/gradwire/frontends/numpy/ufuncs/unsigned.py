"""Ufuncs on uint64. The server has no arithmetic of this type, so they work on the same bits as int64."""

from typing import Any

from gradwire.frontends.numpy.core.primitives import apply, cast
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable, summable
from gradwire.frontends.numpy.ufuncs.lowerings import COMPARISONS, LOWERINGS, divided
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


def _shifted_right(bits: Symbolic, count: Any) -> Symbolic:
    """Shifts zeros into an int64, as into a uint64."""
    kept = apply("bitwise_not", apply("bitwise_left_shift", apply("bitwise_right_shift", -(2**63), count), 1))
    return apply("bitwise_and", apply("bitwise_right_shift", bits, count), kept)


def _unsigned_quotient(x: Symbolic, y: Symbolic) -> Symbolic:
    """Halving the dividend makes it fit int64, and leaves the quotient too small by 1 at most."""
    top, bottom = summable(x), summable(y)
    half = apply("bitwise_and", apply("bitwise_right_shift", top, 1), 2**63 - 1)
    guess = apply("where", apply("lt", bottom, 0), 0, apply("mul", divided("floor_divide", half, bottom), 2))
    rest = cast(apply("sub", top, apply("mul", guess, bottom)), dtypes.UINT64)
    is_short = apply("bitwise_and", apply("ge", comparable(rest), comparable(y)), apply("ne", bottom, 0))
    return apply("add", guess, is_short)


def lower(name: str, *operands: Symbolic) -> Symbolic:
    if name in COMPARISONS:
        return LOWERINGS[name](*map(comparable, operands))
    if name in ("maximum", "minimum", "fmax", "fmin"):
        return from_comparable(LOWERINGS[name](*map(comparable, operands)), dtypes.UINT64)
    if name == "floor_divide":
        return _unsigned_quotient(*operands)
    bits = list(map(summable, operands))
    if name in ("remainder", "fmod"):
        rest = apply("sub", bits[0], apply("mul", _unsigned_quotient(*operands), bits[1]))
        return apply("where", apply("eq", bits[1], 0), 0, rest)
    if name == "right_shift":
        return _shifted_right(*bits)
    if name in ("sign", "reciprocal"):
        return apply("ne", bits[0], 0) if name == "sign" else apply("eq", bits[0], 1)
    return operands[0]._copy() if name == "absolute" else LOWERINGS[name](*bits)
