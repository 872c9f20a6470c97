"""Manipulation functions. Those that give a view in NumPy give one here."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.axes import Axes, flat_unless, read_axes, read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    arange,
    array,
    cast,
    flattened,
    in_common_type,
    is_number,
    lift,
    lifted,
    reshaped,
    type_of,
)
from gradwire.graph import strides
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import row_major
from gradwire_protos.ops.common import broadcast


def broadcast_to(x: ArrayLike, /, shape: Any) -> Symbolic:
    return array(x)._view("expand", shape=read_integers(shape))


def broadcast_arrays(*arrays: ArrayLike) -> list[Symbolic]:
    given = lifted(*arrays) if arrays else []
    shape = broadcast(*[x.shape for x in given])
    return [x if x.shape == shape else broadcast_to(x, shape) for x in given]


def _joinable(arrays: Sequence[ArrayLike], dtype: Any) -> list[Symbolic]:
    given = lifted(*arrays)
    if dtype is None:
        return in_common_type(given)
    for x in given:
        if not np.can_cast(type_of(x), dtype, "same_kind"):
            raise TypeError(f"an array of {x._spec.dtype} cannot be joined into one of {np.dtype(dtype)}; use astype")
    return [cast(x, dtype) for x in given]


def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: Any = None) -> Symbolic:
    parts = _joinable(arrays, dtype)
    if axis is None:
        return apply("cat", *map(flattened, parts))
    return apply("cat", *parts, dim=read_axis(axis, parts[0].ndim))


def stack(arrays: Sequence[ArrayLike], /, axis: int = 0, *, dtype: Any = None) -> Symbolic:
    parts = _joinable(arrays, dtype)
    return concat([expand_dims(x, axis) for x in parts], axis)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Symbolic, ...]:
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: ArrayLike, /, axis: Axes = 0) -> Symbolic:
    x = array(x)
    ndim = x.ndim + len(read_integers(axis))
    added, lengths = read_axes(axis, ndim), iter(x.shape)
    return x._view("reshape", shape=tuple([1 if d in added else next(lengths) for d in range(ndim)]))


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Symbolic:
    x = array(x)
    axes = read_axes(axis, x.ndim)
    if axis is not None and any(x.shape[d] != 1 for d in axes):
        raise InvalidArgument(f"squeeze: axis {axis} of shape {x.shape} is not of length 1")
    return x._view("reshape", shape=tuple([length for d, length in enumerate(x.shape) if length != 1 or d not in axes]))


def flip(x: ArrayLike, /, axis: Axes = None) -> Symbolic:
    x = array(x)
    axes = read_axes(axis, x.ndim)
    return x._index(tuple([slice(None, None, -1 if d in axes else 1) for d in range(x.ndim)]))


def permute_dims(x: ArrayLike, /, axes: Axes = None) -> Symbolic:
    x = array(x)
    dims = tuple(reversed(range(x.ndim))) if axes is None else read_axes(axes, x.ndim)
    if x._spec.is_sparse and dims in ((0,), (1, 0)):
        return sparse_forms.transposed(x) if classes.is_scipy(x) and x.ndim == 2 else apply("t", x)
    return x._view("permute", dims=dims)


def moveaxis(x: ArrayLike, source: Axes, destination: Axes, /) -> Symbolic:
    x = array(x)
    moved, places = read_axes(source, x.ndim), read_axes(destination, x.ndim)
    if len(moved) != len(places):
        raise InvalidArgument(f"moveaxis: there are {len(places)} destinations for {len(moved)} axes")
    order = [d for d in range(x.ndim) if d not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def reshape(x: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Symbolic:
    x, lengths = array(x), read_integers(shape)
    if order == "F":
        return permute_dims(reshape(permute_dims(x), lengths[::-1], copy=copy))
    if order != "C":
        raise InvalidArgument(f"order is {order!r}; an array on the server has no layout, so expected 'C' or 'F'")
    result = x._reshape(lengths)
    if copy is False and result._cell is not x._cell:
        raise InvalidArgument(f"copy is False, but this view of shape {x.shape} has to be copied to become {lengths}")
    return result._row_major_copy() if copy else result


def in_order(made: Symbolic, order: Any) -> Symbolic:
    """Applies NumPy's `order=` to a new array that has its operand's order so far."""
    if order not in (None, *"CFKAcfka"):
        raise InvalidArgument(f"order is {order!r}; expected 'C', 'F', 'A' or 'K'")
    if order and order.upper() != "K" and not strides.is_flat(made.shape) and not made._spec.is_sparse:
        by_columns = row_major(made.shape[::-1])[::-1]
        made._cell.strides = {"C": None, "F": by_columns, "A": made._order() and strides.UNKNOWN}[order.upper()]
    return made


def repeat(x: ArrayLike, repeats: ArrayLike, /, axis: int | None = None) -> Symbolic:
    x, axis = flat_unless(lifted(x, *[repeats] * isinstance(repeats, Symbolic))[0], axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if is_number(repeats) or isinstance(repeats, np.integer):
        spread = apply("expand", reshaped(x, (*before, length, 1, *after)), shape=(*before, length, repeats, *after))
        return apply("reshape", spread, shape=(*before, length * repeats, *after))
    given = lift(x._graph, repeats)
    if given._spec.dtype.is_inexact and 0 not in given.shape:
        raise TypeError(f"repeat: repeats is {given._spec}; expected integers")
    each = apply("expand", cast(given, dtypes.INT64), shape=(length,))
    if isinstance(repeats, Symbolic):
        count, has_negative = transfers.get((apply("sum", each), apply("any", apply("lt", each, 0))))
    else:
        count, has_negative = np.broadcast_to(repeats, length).sum(), np.any(np.less(repeats, 0))
    if has_negative:
        raise InvalidArgument("repeat: repeats must not be negative")
    iota = arange(int(count), x)
    return apply("index_select", x, apply("searchsorted", apply("cumsum", each, dim=0), iota, right=True), dim=axis)


def roll(x: ArrayLike, /, shift: Any, axis: Axes = None) -> Symbolic:
    x, shifts = array(x), read_integers(shift)
    if axis is None:
        return apply("roll", x, shifts=sum(shifts) % max(prod(x.shape), 1))
    pairs = np.broadcast_arrays(shifts, [read_axis(each, x.ndim) for each in read_integers(axis)])
    return apply("roll", x, shifts=pairs[0], dims=pairs[1]) if pairs[0].size else x._copy()


def tile(x: ArrayLike, repetitions: Any, /) -> Symbolic:
    x, times = array(x), read_integers(repetitions)
    shape, times = (1,) * (len(times) - x.ndim) + x.shape, (1,) * (x.ndim - len(times)) + times
    x = apply("reshape", x, shape=shape)
    for axis, count in enumerate(times):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis:]
            spread = apply("expand", reshaped(x, (*before, 1, *after)), shape=(*before, count, *after))
            x = apply("reshape", spread, shape=(*before, count * after[0], *after[1:]))
    return x
