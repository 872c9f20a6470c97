"""Joining arrays and splitting them, along the axes that NumPy has names for."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import along, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, array, lifted
from gradwire.frontends.numpy.lib.operands import arrays, fetched, moved
from gradwire.frontends.numpy.standard import manipulation
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def atleast_1d(a: ArrayLike, /) -> Symbolic:
    a = array(a)
    return a if a.ndim else manipulation.expand_dims(a, 0)


def atleast_2d(a: ArrayLike, /) -> Symbolic:
    a = atleast_1d(a)
    return a if a.ndim > 1 else manipulation.expand_dims(a, 0)


def atleast_3d(*arys: ArrayLike) -> Any:
    found = [x if x.ndim > 2 else np.atleast_2d(x)[:, :, None] for x in arrays(*arys)]
    return found[0] if len(found) == 1 else tuple(found)


def vstack(tup: Sequence[ArrayLike]) -> Symbolic:
    return manipulation.concat(list(map(atleast_2d, lifted(*tup))))


def hstack(tup: Sequence[ArrayLike]) -> Symbolic:
    parts = list(map(atleast_1d, lifted(*tup)))
    return manipulation.concat(parts, int(parts[0].ndim > 1))


def dstack(tup: Sequence[ArrayLike]) -> Remote:
    return np.concatenate(list(map(atleast_3d, arrays(*tup))), 2)


def column_stack(tup: Sequence[ArrayLike]) -> Symbolic:
    return manipulation.concat([x if x.ndim > 1 else manipulation.reshape(x, (-1, 1)) for x in lifted(*tup)], 1)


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


def split(ary: Symbolic, indices_or_sections: Any, axis: int = 0) -> list[Symbolic]:
    axis, cuts = read_axis(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        if cuts < 1 or ary.shape[axis] % cuts:
            raise InvalidArgument(f"split: a length of {ary.shape[axis]} has no {cuts} equal parts")
        cuts = [ary.shape[axis] // cuts * part for part in range(1, cuts)]
    return [along(ary, axis, slice(start, stop)) for start, stop in pairwise([None, *cuts, None])]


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
