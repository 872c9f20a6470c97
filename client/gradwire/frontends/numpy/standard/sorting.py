"""Sorting functions. Every sort is stable, whatever `stable` and NumPy's `kind` say."""

from typing import Any

from gradwire.frontends.numpy.primitives import ArrayLike, apply, array, comparable, flat_unless, from_comparable
from gradwire.graph.symbolic import Symbolic


def ordered(x: ArrayLike, axis: int | None, descending: bool = False) -> tuple[Symbolic, Symbolic]:
    """The values in order, and where they came from. Complex ones go by their real parts, and then by the others."""
    x, axis = flat_unless(array(x), axis)
    if not x._spec.dtype.is_complex:
        values, order = apply("sort", comparable(x), dim=axis, descending=descending)
        return from_comparable(values, x._spec.dtype), order
    _, first = ordered(apply("imag", x), axis, descending)
    _, second = ordered(apply("gather", apply("real", x), first, dim=axis), axis, descending)
    order = apply("gather", first, second, dim=axis)
    return apply("gather", x, order, dim=axis), order


def sort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[0]


def argsort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[1]
