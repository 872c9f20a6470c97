"""Joining arrays and splitting them, along the axes that NumPy has names for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.frontends.numpy.lib.operands import Remote, arrays, fetched, moved
from gradwire_protos.errors import InvalidArgument


def atleast_3d(*arys: ArrayLike) -> Any:
    found = [x if x.ndim > 2 else np.atleast_2d(x)[:, :, None] for x in arrays(*arys)]
    return found[0] if len(found) == 1 else tuple(found)


def dstack(tup: Sequence[ArrayLike]) -> Remote:
    return np.concatenate(list(map(atleast_3d, arrays(*tup))), 2)


def _leaves(nested: Any, depth: int = 0) -> list[tuple[Any, int]]:
    """Each with the number of lists around it."""
    if isinstance(nested, tuple):
        raise TypeError("block takes nested lists, and no tuples")
    if not isinstance(nested, list):
        return [(nested, depth)]
    if not nested:
        raise InvalidArgument("block takes no empty list")
    return [leaf for each in nested for leaf in _leaves(each, depth + 1)]


def block(nested: Any) -> Remote:
    leaves, depths = zip(*_leaves(nested), strict=True)
    if len(set(depths)) > 1:
        raise InvalidArgument(f"block: the lists are nested to different depths, {sorted(set(depths))}")
    blocks = arrays(*leaves)
    ndim, remaining = max(depths[0], *[x.ndim for x in blocks]), iter(blocks)

    def joined(node: Any, depth: int) -> Remote:
        if depth:
            return np.concatenate([joined(each, depth - 1) for each in node], -depth)
        x = next(remaining)
        return np.expand_dims(x, tuple(range(ndim - x.ndim)))

    return joined(nested, depths[0]).copy("K")


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Remote]:
    ary, (cuts,) = moved(ary, indices_or_sections), fetched(indices_or_sections)
    if not np.ndim(cuts):
        if (count := int(cuts)) < 1:
            raise InvalidArgument(f"array_split: the number of sections is {cuts}; expected 1 or more")
        length, longer = divmod(ary.shape[read_axis(axis, ary.ndim)], count)
        cuts = [section * length + min(section, longer) for section in range(1, count)]
    return np.split(ary, cuts, axis)


def _split(name: str, ary: ArrayLike, cuts: Any, axis: int, least_ndim: int) -> list[Remote]:
    if np.ndim(ary) < least_ndim:
        raise InvalidArgument(f"{name} takes an array of {least_ndim} or more dims, but the shape is {np.shape(ary)}")
    return np.split(moved(ary, cuts), fetched(cuts)[0], axis)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Remote]:
    return _split("hsplit", ary, indices_or_sections, int(np.ndim(ary) > 1), 1)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Remote]:
    return _split("vsplit", ary, indices_or_sections, 0, 2)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Remote]:
    return _split("dsplit", ary, indices_or_sections, 2, 3)
