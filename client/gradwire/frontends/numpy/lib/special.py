"""The elementwise functions that NumPy has no ufunc for."""

import math
from collections.abc import Sequence

import numpy as np

from gradwire.frontends.numpy.lib.operands import Remote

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
