"""`x[key]` and `x[key] = value`, as NumPy means them."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core import fast_path
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    as_result,
    cast,
    find_graph,
    is_local,
    is_number,
    lift,
    lifted,
    reshaped,
    type_of,
)
from gradwire.frontends.numpy.standard import creation, manipulation, searching
from gradwire.graph.indexing import BadIndex, Slicing, read_key
from gradwire.graph.symbolic import Symbolic
from gradwire.local import numpy_library, readers
from gradwire.local.array_likes import as_array
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import broadcast

_BASIC = frozenset((int, slice, type(None), type(Ellipsis)))


class _Selection(NamedTuple):
    """A key with arrays in it, split into its basic and its advanced part."""

    # What the slices and new axes make of the array, with the axes that arrays address moved to the front.
    view: Symbolic
    indices: list[Any]
    # Where NumPy puts the indices' own dims in the result.
    place: int

    @property
    def listed_shape(self) -> Shape:
        try:
            return broadcast(*[index.shape for index in self.indices])
        except InvalidArgument as error:
            raise BadIndex(f"the indices' {error}") from None


def as_index_array(item: Any) -> Any:
    """Bools or integers: on the server if they are there already, and otherwise in NumPy."""
    if not is_local(item):
        found: Any = item if isinstance(item, Symbolic) else lifted(item)[0]
        dtype = type_of(found)
        if dtype == np.uint8 and not _is_numpy(found):
            raise BadIndex("torch takes an index of uint8 for a mask; convert it to bool or to int64")
    else:
        found = as_array(item)
        # NumPy takes an empty list for floats.
        found = found.astype(int) if not found.size and not readers.is_tensor(item) else found
        dtype = found.dtype
    if dtype.kind not in "biu":
        raise BadIndex(f"an index of {dtype} is not valid; expected integers, bools, slices, None or '...'")
    return found


def _items(key: Any) -> list[Any]:
    items = key if isinstance(key, tuple) else (key,)
    return [x if type(x) in _BASIC else int(x) if isinstance(x, np.integer) else as_index_array(x) for x in items]


def _is_numpy(x: Symbolic) -> bool:
    return x._kind.home.library is numpy_library.LIBRARY


def _is_mask(item: Any) -> bool:
    return type(item) not in _BASIC and readers.spec_of(item).dtype is dtypes.BOOL


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _check_mask(mask: Any, lengths: Shape) -> None:
    if mask.shape != lengths:
        raise BadIndex(f"a mask of shape {mask.shape} does not match the lengths {lengths} that it indexes")


def checked_positions(x: Symbolic, index: Any, length: int) -> Any:
    """Local positions are checked here, so that the error comes at the caller's line."""
    if isinstance(index, Symbolic):
        return cast(lift(x._graph, index), dtypes.INT64)
    index = np.asarray(index)
    for extreme in (index.min(), index.max()) if index.size else ():
        if not -length <= int(extreme) < length:
            raise BadIndex(f"the index {extreme} is out of range for a dim of length {length}")
    return index.astype(np.int32 if length < 2**31 else np.int64)


def positions_of(x: Symbolic, mask: Any) -> list[Any]:
    if isinstance(mask, Symbolic):
        return list(searching.nonzero(reshaped(lift(x._graph, mask), mask.shape or (1,))))
    return list(np.atleast_1d(mask).nonzero())


def ix_(*sequences: Any) -> tuple[Symbolic, ...]:
    """Index arrays that select a block."""
    vectors = lifted(*map(as_index_array, sequences))
    if any(x.ndim != 1 for x in vectors):
        raise InvalidArgument(f"ix_ takes vectors, but the shapes are {[x.shape for x in vectors]}")
    listed = [positions_of(x, x)[0] if _is_mask(x) else x for x in vectors]
    return tuple([manipulation.expand_dims(x, set(range(len(listed))) - {at}) for at, x in enumerate(listed)])


def _select(x: Symbolic, items: list[Any]) -> _Selection:
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise BadIndex(f"there are too many indices for shape {x.shape}")
    basic: list[Any] = []
    indices: list[Any] = []
    axes: list[int] = []
    places_in_key, axis, dropped = [], 0, 0
    for at, item in enumerate(items):
        used = spare if item is Ellipsis else _axes_used(item)
        if item is None or item is Ellipsis or isinstance(item, slice):
            basic += [slice(None)] * spare if item is Ellipsis else [item]
        elif type(item) is int and not _is_numpy(x):
            # torch takes integers first, where NumPy counts them among the arrays.
            basic.append(item)
            dropped += 1
        else:
            if _is_mask(item):
                _check_mask(item, x.shape[axis : axis + used])
            indices += positions_of(x, item) if _is_mask(item) else [checked_positions(x, item, x.shape[axis])]
            places_in_key.append(at - dropped)
            # A mask without dims selects from a new axis.
            added: list[Any] = [slice(None)] * used or [None]
            axes += range(len(basic) - dropped, len(basic) - dropped + len(added))
            basic += added
        axis += used
    view = x if all(item == slice(None) for item in basic) else x._index(tuple(basic))
    if axes != list(range(len(axes))):
        view = manipulation.moveaxis(view, axes, range(len(axes)))
    are_together = places_in_key[-1] - places_in_key[0] == len(places_in_key) - 1
    return _Selection(view, indices, axes[0] if are_together else 0)


def read(x: Symbolic, key: Any) -> Symbolic:
    items = _items(key)
    if _BASIC.issuperset(map(type, items)):
        found = x._item_or_view(tuple(items))
        return found if found._views else as_result(found)
    selection = _select(x, items)
    listed, place = len(selection.listed_shape), selection.place
    found = apply("index", selection.view, *selection.indices)
    if place and listed:
        found = manipulation.moveaxis(found, range(listed), range(place, place + listed))._copy()
    return as_result(found)


def _fitted(x: Symbolic, value: ArrayLike, ndim: int) -> Any:
    """A value to write, without the leading dims of length 1 that NumPy ignores."""
    if is_number(value):
        if x._spec.dtype is dtypes.BFLOAT16 or (type(value) is float and x._spec.dtype is dtypes.FLOAT64):
            return value
        # NumPy refuses a number that the type cannot hold.
        held = np.asarray(value, type_of(x))
        return lift(x._graph, held) if x._spec.dtype is dtypes.UINT64 else held.item()
    if isinstance(value, list | tuple) and _is_numpy(x) and not find_graph(value):
        # Read in the array's own type, since by way of float64 a large integer would lose its last bits.
        value = creation.from_python(value, type_of(x))
    found = lift(x._graph, value)
    extra = max(found.ndim - ndim, 0)
    return reshaped(found, found.shape[extra:]) if prod(found.shape[:extra]) == 1 else found


def _fill_under_mask(x: Symbolic, mask: Any, value: ArrayLike) -> bool:
    """If every selected part gets the same value, the count does not matter, and no round trip is needed."""
    part = x.shape[mask.ndim :]
    value = _fitted(x, value, len(part))
    if isinstance(value, Symbolic) and value.ndim > len(part):
        return False
    _check_mask(mask, x.shape[: mask.ndim])
    if isinstance(value, Symbolic):
        value = apply("expand", cast(value, x._spec.dtype), shape=part)
    holds = reshaped(lift(x._graph, mask), mask.shape + (1,) * len(part))
    x._assign(apply("where", holds, value, x))
    return True


def _fill_under_whole_mask(x: Symbolic, key: Any, value: ArrayLike) -> bool:
    """The fast path for `x[x < 0] = 0`. False unless the key is a mask of the same shape, and the value a number."""
    runtime = is_number(value) and not is_number(key) and fast_path.runtime_for((x, key))
    if not runtime or key._spec.dtype is not dtypes.BOOL or key._spec.shape != x._spec.shape:
        return False
    x._assign(fast_path.record(runtime, fast_path.WHERE, (key, _fitted(x, value, 0), x)))
    return True


def write(x: Symbolic, key: Any, value: ArrayLike, *, accumulate: bool = False) -> None:
    # The whole value is read and replaced, so another thread's write in between would be lost.
    with x._graph.lock:
        if accumulate or not _fill_under_whole_mask(x, key, value):
            _write(x, _items(key), value, accumulate)


@lru_cache(1024)
def _slice_writer(key: tuple[Any, ...], shape: Shape) -> tuple[Apply, Slicing]:
    """`key` has a tuple in place of each slice, since slices have no hash before Python 3.12."""
    slicing = read_key(tuple([slice(*item) if type(item) is tuple else item for item in key]), shape)
    return fast_path.node_of("set_slice", starts=slicing.starts, counts=slicing.counts, steps=slicing.steps), slicing


def _write_without_view(x: Symbolic, items: list[Any], value: ArrayLike) -> bool:
    """Writes a number, or an Array of just the selected shape, to a basic key. False if it takes more than that."""
    runtime = fast_path.runtime_for((x, value))
    if not runtime or x._views:
        return False
    key = []
    for item in items:
        key.append((item.start, item.stop, item.step) if type(item) is slice else item)
        if type(item) is slice and not _BASIC.issuperset(map(type, key[-1])):
            return False
    node, (_, counts, _, shape) = _slice_writer(tuple(key), x._spec.shape)
    if counts == x._spec.shape:
        # Writing all of x must not read it, since it may have failed.
        return False
    if is_number(value):
        value = _fitted(x, value, 0)
    elif value._spec.shape != shape or value._cell is x._cell:
        # `x[i] += 1` ends by assigning a view of x to itself, which the general way sees and skips.
        return False
    elif counts != (1,) * (len(counts) - len(shape)) + shape:
        value = reshaped(value, counts)
    x._cell.write(fast_path.record(runtime, node, (x, value))._cell.ref)
    return True


def _write(x: Symbolic, items: list[Any], value: ArrayLike, accumulate: bool) -> None:
    if _BASIC.issuperset(map(type, items)):
        if not accumulate and _write_without_view(x, items, value):
            return
        view = x._index(tuple(items))
        value = _fitted(x, value, view.ndim)
        view._assign(apply("add", view, value) if accumulate else value)
        return
    if len(items) == 1 and _is_mask(items[0]) and not accumulate and _fill_under_mask(x, items[0], value):
        return
    selection = _select(x, items)
    view, indices, place = selection
    listed = len(selection.listed_shape)
    ndim = listed + view.ndim - len(indices)
    value = _fitted(x, value, ndim)
    if place and isinstance(value, Symbolic) and value.ndim:
        value = reshaped(value, (1,) * (ndim - value.ndim) + value.shape)
        value = manipulation.moveaxis(value, range(place, place + listed), range(listed))
    view._assign(apply("index_put", view, value, *indices, accumulate=accumulate))
