"""The functions of the `linalg` extension that decompose nothing."""

from typing import Any

from gradwire.frontends.numpy.core.primitives import ArrayLike, array, lifted, reshaped
from gradwire.frontends.numpy.standard import elementwise, manipulation, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Symbolic:
    return array(x)._view("diagonal", offset=offset, dim1=-2, dim2=-1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Symbolic:
    return statistical.sum(diagonal(x, offset=offset), -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    a, b = lifted(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise InvalidArgument(f"outer: expected two vectors, but the shapes are {a.shape} and {b.shape}")
    return elementwise.multiply(reshaped(a, (len(a), 1)), b)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Symbolic:
    a, b = (manipulation.moveaxis(x, axis, -1) for x in lifted(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InvalidArgument(f"cross: the vectors have {a.shape[-1]} and {b.shape[-1]} components; expected 3")

    def term(first: int, second: int) -> Symbolic:
        return elementwise.multiply(manipulation.roll(a, -first, -1), manipulation.roll(b, -second, -1))

    return manipulation.moveaxis(elementwise.subtract(term(1, 2), term(2, 1))._row_major_copy(), -1, axis)
