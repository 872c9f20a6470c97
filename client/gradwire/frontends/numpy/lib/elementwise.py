"""The elementwise functions that NumPy has no ufunc for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, array, as_result, type_of
from gradwire.frontends.numpy.standard import elementwise
from gradwire.graph.symbolic import Symbolic

# From here on, I0's asymptotic series reaches double precision before it diverges.
_ASYMPTOTIC_FROM = 20.0
# Abramowitz and Stegun, 9.6.12 in powers of x^2 / 4, and 9.7.1 in powers of 1 / (8 x).
_POWER_SERIES = [1 / math.factorial(k) ** 2 for k in range(35)]
_ASYMPTOTIC_SERIES = [math.prod(range(1, 2 * k, 2)) ** 2 / math.factorial(k) for k in range(24)]


def fix(x: Remote) -> Remote:
    return np.trunc(x)


def sinc(x: Remote) -> Remote:
    angle = np.pi * x
    is_zero = angle == 0
    # 0 / 0 would spoil the gradient even where it is not chosen.
    safe, zero = np.where(is_zero, 1, angle), np.where(is_zero, angle, 0)
    # The start of the series gives the curvature at 0.
    return np.where(is_zero, 1 - zero * zero / 6, np.sin(safe) / safe)[()]


def _series(coefficients: Sequence[float], x: Remote) -> Remote:
    total: Remote = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def i0(x: Remote) -> Remote:
    if x.dtype.kind == "c":
        raise TypeError("i0 takes no complex values")
    size = abs(x := x if x.dtype.kind == "f" else x.astype(float))
    is_small = size < _ASYMPTOTIC_FROM
    small, large = np.where(is_small, x, 0).astype(float), np.where(is_small, _ASYMPTOTIC_FROM, size).astype(float)
    near = _series(_POWER_SERIES, small * small / 4)
    far = np.exp(large) * _series(_ASYMPTOTIC_SERIES, 1 / (8 * large)) / np.sqrt(2 * np.pi * large)
    # NumPy's overflows as soon as the exponential does in the operand's own type.
    overflows = np.isinf(np.exp(size)) & np.isfinite(size)
    return np.where(overflows, np.inf, np.where(is_small, near, far)).astype(size.dtype)


def angle(z: ArrayLike, deg: bool = False) -> Symbolic:
    z = array(z)
    radians = elementwise.atan2(elementwise.imag(z) if z._spec.dtype.is_complex else 0, elementwise.real(z))
    return elementwise.multiply(radians, 180 / math.pi) if deg else radians


def clip(
    a: ArrayLike, a_min: ArrayLike = None, a_max: ArrayLike = None, *, min: Any = None, max: Any = None
) -> Symbolic:
    return elementwise.bounded(a, min if a_min is None else a_min, max if a_max is None else a_max)


def nan_to_num(
    x: Symbolic, *, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Symbolic:
    if not copy:
        x._assign(nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf))
        return x
    if x._spec.dtype.is_complex:
        parts = (nan_to_num(apply(part, x), nan=nan, posinf=posinf, neginf=neginf) for part in ("real", "imag"))
        return as_result(apply("complex", *parts))
    if not x._spec.dtype.is_inexact:
        return x._copy()
    largest, found = float(np.finfo(type_of(x)).max), apply("where", apply("isnan", x), nan, x)
    found = apply("where", apply("eq", x, math.inf), largest if posinf is None else posinf, found)
    return as_result(apply("where", apply("eq", x, -math.inf), -largest if neginf is None else neginf, found))
