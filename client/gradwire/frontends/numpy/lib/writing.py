"""The functions that write to an array in place. None costs a round trip."""

import math
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, is_number, lifted
from gradwire.frontends.numpy.lib.operands import checked, converted, cycled, integers, moved
from gradwire.frontends.numpy.standard import indexing, subscripts
from gradwire.graph.indexing import BadIndex
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def _require_target(x: Any, name: str) -> None:
    options.target(x, f"numpy.{name}")
    if x._is_scalar:
        raise TypeError(f"numpy.{name} cannot write to a scalar")


def _require_cast(source: Any, dtype: Any, casting: Any) -> None:
    if not np.can_cast(source, dtype, casting):
        raise TypeError(f"values of {source} cannot be cast to {dtype} by the rule {casting!r}; astype converts them")


def copyto(dst: Remote, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True) -> None:
    _require_target(dst, "copyto")
    if is_number(src):
        # NumPy knows which Python numbers a type takes.
        np.copyto(held := np.empty((), dst.dtype), src, casting)
        src = held
    src = moved(src, dst)
    _require_cast(src.dtype, dst.dtype, casting)
    with dst._graph.lock:
        if where is not True:
            if hasattr(where, "dtype"):
                _require_cast(where.dtype, bool, "safe")
            (written := dst.copy())[...] = src
            src = np.where(np.broadcast_to(moved(where, dst), dst.shape), written, dst)
        dst[...] = src


def put(a: Remote, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    _require_target(a, "put")
    positions = integers(ind).ravel()
    if positions.size and not a.size:
        raise BadIndex("put: an empty array has no positions")
    a.flat[indexing.by_mode(positions, a.size, mode)] = v


def _mask_and_values(a: Remote, mask: ArrayLike, values: ArrayLike, name: str) -> tuple[Remote, Remote]:
    """Both as vectors."""
    _require_target(a, name)
    mask = moved(mask, a)
    if mask.size != a.size:
        raise InvalidArgument(f"{name}: the mask has {mask.size} values; expected the array's {a.size}")
    if isinstance(values, np.ndarray | Symbolic) and not getattr(values, "_is_scalar", False):
        _require_cast(values.dtype, a.dtype, "safe")
    return mask.astype(bool).ravel(), converted(values, a.dtype, a).ravel()


def _write_where(a: Remote, mask: Remote, values: Remote) -> None:
    with a._graph.lock:
        a[...] = np.where(mask.reshape(a.shape), values.reshape(a.shape), a)


def putmask(a: Remote, /, mask: ArrayLike, values: ArrayLike) -> None:
    mask, values = _mask_and_values(a, mask, values, "putmask")
    if values.size:
        _write_where(a, mask, cycled(values, a.size))


def place(arr: Remote, mask: ArrayLike, vals: ArrayLike) -> None:
    mask, values = _mask_and_values(arr, mask, vals, "place")
    if values.size:
        _write_where(arr, mask, values[(mask.cumsum() - 1) % len(values)])
    else:
        _write_where(arr, mask, checked(arr, ~mask, "place has values to insert"))


def fill_diagonal(a: Remote, val: ArrayLike, wrap: bool = False) -> None:
    _require_target(a, "fill_diagonal")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InvalidArgument(f"fill_diagonal takes a matrix, or equal lengths, but the shape is {a.shape}")
    side = a.shape[-1]
    a.flat[: None if wrap else side**a.ndim : sum(side**d for d in range(a.ndim))] = val


def put_along_axis(arr: Symbolic, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    target, indices = lifted(arr, indices)
    if target is not arr:
        raise TypeError("numpy.put_along_axis would change a local array; remote.put it first")
    if axis is None:
        arr, axis = arr._view("reshape", shape=(math.prod(arr.shape),)), 0
    subscripts.write(arr, indexing.along_axis(arr, indices, read_axis(axis, arr.ndim)), values)
