"""Tests of values: whether they are real, infinite of one sign, close or equal."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, as_result, lifted, promoted
from gradwire.frontends.numpy.lib.operands import arrays, fetched
from gradwire.frontends.numpy.standard import elementwise, utility
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers


def isrealobj(x: Symbolic) -> bool:
    return not x._spec.dtype.is_complex


def iscomplexobj(x: Symbolic) -> bool:
    return x._spec.dtype.is_complex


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


def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Symbolic:
    a, b, _ = promoted(a, b, 1.0)
    slack = apply("add", apply("mul", apply("abs", b), rtol), atol)
    is_near = apply("bitwise_and", apply("le", apply("abs", apply("sub", a, b)), slack), apply("isfinite", b))
    is_close = apply("bitwise_or", is_near, apply("eq", a, b))
    are_nan = apply("bitwise_and", apply("isnan", a), apply("isnan", b))
    return as_result(apply("bitwise_or", is_close, are_nan) if equal_nan else is_close)


def allclose(*args: Any, **kwargs: Any) -> bool:
    return bool(transfers.get(utility.all(isclose(*args, **kwargs))))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    a1, a2 = lifted(a1, a2)
    if a1.shape != a2.shape:
        return False
    is_equal = elementwise.equal(a1, a2)
    if equal_nan:
        is_equal = elementwise.logical_or(is_equal, elementwise.logical_and(*map(elementwise.isnan, (a1, a2))))
    return bool(transfers.get(utility.all(is_equal)))
