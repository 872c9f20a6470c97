"""Arrays with parts added or taken away."""

from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, arange, is_local
from gradwire.frontends.numpy.lib.operands import checked, converted, cycled, fetched, moved, part, zeros
from gradwire.frontends.numpy.standard import manipulation, subscripts
from gradwire.graph import strides
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Symbolic:
    return manipulation.concat([arr, values], axis)


def _with_axis(arr: Remote, axis: int | None) -> tuple[Remote, int]:
    return (arr.ravel(), 0) if axis is None else (arr, read_axis(axis, arr.ndim))


def _spliced(arr: Remote, axis: int, start: int, stop: int, *between: Remote) -> Remote:
    """A copy in which one run is replaced. It needs no positions, which would outweigh the values."""
    return np.concatenate([part(arr, axis, None, start), *between, part(arr, axis, stop, None)], axis)


def _kept(obj: Any, length: int, beside: Remote) -> Remote:
    """The positions that `obj` leaves. Their number costs a round trip only if an Array has to tell it."""
    is_kept = ~zeros(length, bool, beside)
    obj = obj if isinstance(obj, slice) else subscripts.as_index_array(obj)
    is_mask = not isinstance(obj, slice) and obj.dtype == bool
    if is_mask and obj.shape != (length,):
        raise InvalidArgument(f"delete: a mask of shape {obj.shape} does not match the length {length}")
    is_kept[obj] = False
    if isinstance(obj, slice):
        count = len(range(length)[obj])
    elif is_local(obj):
        count = int(obj.sum()) if is_mask else len(np.unique(obj.astype(np.int64) % max(length, 1)))
    elif obj.size == 1 and length and not is_mask:
        count = 1
    else:
        return np.flatnonzero(is_kept)
    return apply("nonzero", is_kept, count=length - count)[:, 0]


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Remote:
    arr, axis = _with_axis(moved(arr, obj), axis)
    if type(obj) is int and -arr.shape[axis] <= obj < arr.shape[axis]:
        return _spliced(arr, axis, at := obj % arr.shape[axis], at + 1)
    found = apply("index_select", arr, _kept(obj, arr.shape[axis], arr), dim=axis)
    if axis and not isinstance(obj, slice | int | np.integer) and not strides.is_flat(found.shape):
        # NumPy then indexes with a mask, which has its own order in memory.
        found._cell.strides = strides.UNKNOWN
    return found


def _places(obj: Any, length: int) -> ArrayLike:
    """The positions ahead of which values go, counted from the start."""
    places = np.arange(*obj.indices(length)) if isinstance(obj, slice) else subscripts.as_index_array(obj)
    if places.ndim > 1 or (places.dtype == bool and not places.ndim):
        raise InvalidArgument(f"insert: obj has shape {places.shape}; expected an integer or a vector")
    places = np.flatnonzero(places) if places.dtype == bool else places.astype(np.int64)
    is_within = (places >= -length) & (places <= length)
    if is_local(places) and not is_within.all():
        raise BadIndex(f"insert: an index is out of range for a dim of length {length}")
    return checked(places + length * (places < 0), is_within, "the indices of insert are in range")


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Remote:
    arr, axis = _with_axis(moved(arr, (obj, values)), axis)
    length, values = arr.shape[axis], converted(values, arr.dtype, arr)
    places = _places(obj, length)
    if places.size == 1:
        # One place takes any number of values. For a plain integer, their first axis is the one that counts them.
        values = np.expand_dims(values, tuple(range(arr.ndim - values.ndim)))
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        if is_local(places):
            block = np.empty_like(arr, shape=(*arr.shape[:axis], values.shape[axis], *arr.shape[axis + 1 :]))
            block[...] = values
            return _spliced(arr, axis, places.item(), places.item(), block)
        places = np.broadcast_to(places, values.shape[axis])
    places = moved(places, arr)
    order, before = np.argsort(places), (slice(None),) * axis
    new, old = np.empty_like(places), arange(length, arr)
    new[order] = places[order] + arange(len(places), arr)
    found = np.zeros_like(arr, shape=(*arr.shape[:axis], length + len(places), *arr.shape[axis + 1 :]))
    found[(*before, new)] = values
    found[(*before, old + np.searchsorted(places[order], old, "right"))] = arr
    return found


def resize(a: Remote, new_shape: Any) -> Remote:
    shape = read_integers(new_shape)
    if min(shape, default=0) < 0:
        raise InvalidArgument(f"resize: the shape {shape} has a negative length")
    return cycled(a, prod(shape)).copy().reshape(shape) if a.size else zeros(shape, a.dtype, a)


def trim_zeros(filt: Remote, trim: str = "fb", axis: Axes = None) -> Remote:
    """Costs a round trip, for the bounds."""
    if (sides := trim.lower()) not in ("f", "b", "fb", "bf"):
        raise InvalidArgument(f"trim is {trim!r}; expected 'f', 'b' or 'fb'")
    if not (axes := read_axes(axis, filt.ndim)):
        return filt
    bounds = [0, 0] * len(axes)
    if filt.size:
        is_set = filt != 0
        profiles = [is_set.any(tuple(set(range(filt.ndim)) - {d})) for d in axes]
        ends = [end for x in profiles for end in (x.argmax(), (len(x) - x[::-1].argmax()) * x.any())]
        bounds = fetched(np.stack(ends))[0].tolist()
    for d, start, stop in zip(axes, bounds[::2], bounds[1::2], strict=True):
        filt = part(filt, d, start if "f" in sides else None, stop if "b" in sides or not stop else None)
    return filt
