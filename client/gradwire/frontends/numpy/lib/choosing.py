"""Choosing values by conditions and by indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, arange, promoted
from gradwire.frontends.numpy.lib.operands import arrays, checked, integers, moved, scalar_if_0d, unmoved
from gradwire.frontends.numpy.standard import indexing, searching
from gradwire_protos.errors import InvalidArgument


def where(condition: ArrayLike, /, *choices: ArrayLike) -> Any:
    return searching.where(condition, *choices) if choices else searching.nonzero(condition)


def choose(a: ArrayLike, choices: Any, mode: str = "raise") -> Remote:
    if not len(choices):
        raise InvalidArgument("choose needs at least one choice")
    if unmoved(a).dtype.kind not in "biu":
        raise TypeError(f"choose: the indices are of {unmoved(a).dtype}; expected integers")
    is_listed = isinstance(choices, list | tuple)
    stacked = np.stack(np.broadcast_arrays(*promoted(*choices, beside=a))) if is_listed else moved(choices, a)
    picks = indexing.by_mode(integers(a), len(stacked), mode)
    picks = checked(picks, (picks >= 0) & (picks < len(stacked)), "each index of choose names one of the choices")
    np.broadcast_shapes(picks.shape, stacked.shape[1:])
    positions = np.ix_(*[arange(length, stacked) for length in stacked.shape[1:]])
    return scalar_if_0d(stacked[(moved(picks, stacked), *positions)])


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Remote:
    a, condition = moved(a, condition), unmoved(condition)
    if condition.ndim != 1:
        raise InvalidArgument(f"compress: the condition has shape {condition.shape}; expected a vector")
    return np.take(a, np.flatnonzero(condition), axis).copy()


def extract(condition: ArrayLike, arr: ArrayLike) -> Remote:
    return compress(unmoved(condition).ravel(), moved(arr, condition))


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Remote:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidArgument(f"select: there are {len(condlist)} conditions for {len(choicelist)} choices")
    conditions = arrays(*condlist, beside=(choicelist, default))
    if any(each.dtype != bool for each in conditions):
        raise TypeError(f"select: the conditions are of {[str(each.dtype) for each in conditions]}; expected bools")
    *choices, found = promoted(*choicelist, default, beside=conditions)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        found = np.where(condition, choice, found)
    return found.copy()
