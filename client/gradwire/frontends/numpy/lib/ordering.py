"""Partial sorts, and sorts by several keys."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import flat_unless, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote
from gradwire.frontends.numpy.lib.operands import arrays, checked, unmoved
from gradwire.frontends.numpy.standard import sorting
from gradwire_protos.errors import InvalidArgument


def _partitioned(a: Remote, kth: ArrayLike, axis: int | None, kind: str) -> list[Remote]:
    """NumPy leaves the order on each side of `kth` open, so a sorted array is partitioned at every position."""
    (a, axis), kth = flat_unless(a, axis), unmoved(kth)
    if kth.dtype.kind not in "iu":
        raise (InvalidArgument if kth.dtype == bool else TypeError)(f"kth is of {kth.dtype}; expected integers")
    if kind != "introselect" or kth.ndim > 1:
        raise InvalidArgument("a partition takes the kind 'introselect', and a number or a vector for kth")
    is_within = (kth >= -a.shape[axis]) & (kth < a.shape[axis]) if a.size else True
    return [checked(each, is_within, "kth is within the bounds of the axis") for each in sorting.ordered(a, axis)]


def partition(a: Remote, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect") -> Remote:
    if axis is not None:
        read_axis(axis, a.ndim)
    return _partitioned(a, kth, axis, kind)[0]


def argpartition(a: Remote, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect") -> Remote:
    return _partitioned(a, kth, axis, kind)[1]


def lexsort(keys: Any, axis: int = -1) -> Remote:
    listed = arrays(*keys) if isinstance(keys, tuple | list) else None
    if not len(keys):
        raise TypeError("lexsort needs at least one key")
    if listed and len({key.shape for key in listed}) > 1:
        raise InvalidArgument(f"lexsort: the keys have shapes {[key.shape for key in listed]}; expected one shape")
    shape = listed[0].shape if listed else keys.shape[1:]
    if not shape:
        return np.zeros_like(listed[0] if listed else keys[0], np.int64)[()]
    axis = read_axis(axis, len(shape))
    turned = [np.moveaxis(key, axis, -1) for key in listed] if listed else np.moveaxis(keys, axis + 1, -1)
    order: Remote = sorting.lexicographic_order(turned[::-1])
    return np.moveaxis(order, -1, axis).copy()


def sort_complex(a: Remote) -> Remote:
    read_axis(-1, a.ndim)
    return np.sort(a).astype(a.dtype if a.dtype.kind == "c" else np.complex64 if a.dtype.char in "bhBH" else complex)
