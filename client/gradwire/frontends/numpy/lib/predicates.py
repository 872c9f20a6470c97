"""Tests of values: whether they are real, infinite of one sign, or equal."""

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.frontends.numpy.lib.operands import Remote, arrays, fetched


def isreal(x: Remote) -> Remote:
    return x.imag == 0


def iscomplex(x: Remote) -> Remote:
    return x.imag != 0


def isposinf(x: Remote) -> Remote:
    return np.isinf(x) & ~np.signbit(x)


def isneginf(x: Remote) -> Remote:
    return np.isinf(x) & np.signbit(x)


def real_if_close(a: Remote, tol: float = 100) -> Remote:
    """The data decides the type, which costs a round trip. A `tol` above 1 counts in units of the type's precision."""
    if a.dtype.kind != "c":
        return a
    (is_real,) = fetched((abs(a.imag) < (tol * np.finfo(a.dtype).eps if tol > 1 else tol)).all())
    return a.real if is_real else a


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    a1, a2 = arrays(a1, a2)
    try:
        np.broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return False
    return bool((a1 == a2).all())
