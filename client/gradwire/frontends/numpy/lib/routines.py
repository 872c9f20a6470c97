"""NumPy's other functions that the standard lacks, or spells in another way."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gradwire.frontends.numpy import sparse
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.axes import Axes, along, read_axes, read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    flattened,
    lifted,
    make,
    promoted,
    type_of,
)
from gradwire.frontends.numpy.standard import (
    creation,
    elementwise,
    indexing,
    manipulation,
    searching,
    statistical,
    subscripts,
    utility,
)
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def shape(a: Symbolic) -> tuple[int, ...]:
    return a.shape


def ndim(a: Symbolic) -> int:
    return a.ndim


def size(a: Symbolic, axis: Axes = None) -> int:
    if axis is None and classes.is_scipy(a):
        return sparse.count_entries(a)
    return math.prod(a.shape if axis is None else [a.shape[d] for d in read_axes(axis, a.ndim)])


def iscomplexobj(x: Symbolic) -> bool:
    return x._spec.dtype.is_complex


def isrealobj(x: Symbolic) -> bool:
    return not x._spec.dtype.is_complex


def copy(a: Symbolic) -> Symbolic:
    return a._copy()


def ravel(a: ArrayLike, order: str = "C") -> Symbolic:
    """Unlike `reshape`, NumPy's gives a view only of an array whose elements follow each other in memory."""
    a = array(a)
    flat = manipulation.reshape(a, math.prod(a.shape), order)
    if len(flat) <= 1 or flat._cell is not a._cell or flat._strides() == (1,):
        return flat
    return flat._copy() if flat._strides() else a._maybe_view(flat)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Symbolic:
    a = array(a)
    return a._view("transpose", dim0=read_axis(axis1, a.ndim), dim1=read_axis(axis2, a.ndim))


def atleast_1d(a: ArrayLike, /) -> Symbolic:
    a = array(a)
    return a if a.ndim else manipulation.expand_dims(a, 0)


def atleast_2d(a: ArrayLike, /) -> Symbolic:
    a = atleast_1d(a)
    return a if a.ndim > 1 else manipulation.expand_dims(a, 0)


def vstack(tup: Sequence[ArrayLike]) -> Symbolic:
    return manipulation.concat(list(map(atleast_2d, lifted(*tup))))


def hstack(tup: Sequence[ArrayLike]) -> Symbolic:
    parts = list(map(atleast_1d, lifted(*tup)))
    return manipulation.concat(parts, int(parts[0].ndim > 1))


def column_stack(tup: Sequence[ArrayLike]) -> Symbolic:
    return manipulation.concat([x if x.ndim > 1 else manipulation.reshape(x, (-1, 1)) for x in lifted(*tup)], 1)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Symbolic:
    return manipulation.concat([arr, values], axis)


def split(ary: Symbolic, indices_or_sections: Any, axis: int = 0) -> list[Symbolic]:
    axis, cuts = read_axis(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        if cuts < 1 or ary.shape[axis] % cuts:
            raise InvalidArgument(f"split: a length of {ary.shape[axis]} has no {cuts} equal parts")
        cuts = [ary.shape[axis] // cuts * part for part in range(1, cuts)]
    return [along(ary, axis, slice(start, stop)) for start, stop in pairwise([None, *cuts, None])]


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Symbolic:
    a = array(a)
    if a._spec.is_sparse:
        return sparse.diagonal(a, offset if read_axis(axis1, 2) == 0 else -offset)
    return a._view("diagonal", offset=offset, dim1=axis1, dim2=axis2)


def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Symbolic:
    return statistical.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def diag(v: Symbolic, k: int = 0) -> Symbolic:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise InvalidArgument(f"diag: expected a vector or a matrix, but the shape is {v.shape}")
    matrix = creation.zeros_like(v, shape=(len(v) + abs(k),) * 2)
    turns = make(v._graph, "arange", count=len(v))
    return apply("index_put", matrix, v, apply("add", turns, max(-k, 0)), apply("add", turns, max(k, 0)))


def angle(z: ArrayLike, deg: bool = False) -> Symbolic:
    z = array(z)
    radians = elementwise.atan2(elementwise.imag(z) if iscomplexobj(z) else 0, elementwise.real(z))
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


def where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    return searching.where(condition, *choices) if choices else searching.nonzero(condition)


def flatnonzero(a: Symbolic) -> Symbolic:
    return searching.nonzero(flattened(a))[0]


def unravel_index(indices: Symbolic, shape: Any, order: str = "C") -> tuple[Symbolic, ...]:
    if order == "F":
        return unravel_index(indices, read_integers(shape)[::-1])[::-1]
    if order != "C":
        raise InvalidArgument(f"order is {order!r}; expected 'C' or 'F'")
    first, *others = read_integers(shape)
    if min(others, default=1) < 1:
        raise InvalidArgument(f"unravel_index: shape {shape} has no positions")
    rest, found = cast(subscripts.as_index_array(indices), dtypes.INT64), []
    for length in reversed(others):
        found.append(elementwise.remainder(rest, length))
        rest = elementwise.floor_divide(rest, length)
    # Looking the first coordinate up refuses a position that is out of range.
    checked = apply("index_select", make(indices._graph, "arange", count=first), flattened(rest), dim=0)
    return as_result(apply("reshape", checked, shape=rest.shape)), *reversed(found)


def put_along_axis(arr: Symbolic, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    target, indices = lifted(arr, indices)
    if target is not arr:
        raise TypeError("numpy.put_along_axis would change a local array; remote.put it first")
    if axis is None:
        arr, axis = arr._view("reshape", shape=(size(arr),)), 0
    subscripts.write(arr, indexing.along_axis(arr, indices, read_axis(axis, arr.ndim)), values)
