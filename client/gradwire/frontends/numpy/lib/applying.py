"""The functions that call one of the caller's own."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_axis, read_integers
from gradwire.frontends.numpy.core.primitives import Remote
from gradwire.frontends.numpy.lib.operands import arrays, converted, moved, zeros
from gradwire.frontends.numpy.standard import creation
from gradwire.graph.symbolic import NotLocal
from gradwire_protos.errors import InvalidArgument

# With `axis`, these do to all slices at once what they do to one.
_AXIS_NAMES = """all amax amin any argmax argmin argsort cumprod cumsum diff max mean median min nanmax nanmean
    nanmedian nanmin nanstd nansum nanvar prod ptp sort std sum var"""
_TAKING_AXIS = [np.linalg.norm, *[getattr(np, name) for name in _AXIS_NAMES.split()]]
# Each slice records its own ops, and a program must not grow with the data without bound.
_MOST_SLICES = 1000


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Remote, /, *args: Any, **kwargs: Any) -> Remote:
    axis = read_axis(axis, arr.ndim)
    slices = np.moveaxis(arr, axis, -1)
    outer = slices.shape[:-1]
    if 0 in outer:
        raise InvalidArgument(f"apply_along_axis: shape {arr.shape} has no slice along axis {axis}")
    if func1d in _TAKING_AXIS and not (args or kwargs):
        found = func1d(slices, axis=-1).copy()
    elif prod(outer) > _MOST_SLICES:
        raise NotLocal(
            f"numpy.apply_along_axis would record the function for each of {prod(outer)} slices, and takes at most "
            f"{_MOST_SLICES}; use the function's own axis=, or remote.scan, which loops on the server"
        )
    else:
        first, *others = [moved(func1d(slices[at], *args, **kwargs), arr).copy() for at in np.ndindex(outer)]
        rows = [first, *[np.broadcast_to(each.astype(first.dtype), first.shape) for each in others]]
        found = np.stack(rows).copy().reshape(*outer, *first.shape)
    own = range(len(outer), found.ndim)
    return np.moveaxis(found, own, range(axis, axis + len(own)))


def apply_over_axes(func: Callable[..., Any], a: Remote, axes: Any) -> Remote:
    for axis in read_integers(axes):
        axis += a.ndim * (axis < 0)
        found = func(a, axis)
        if found.ndim not in (a.ndim, a.ndim - 1):
            raise InvalidArgument(f"apply_over_axes: the function has turned shape {a.shape} into {found.shape}")
        a = found if found.ndim == a.ndim else np.expand_dims(found, axis)
    return a


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, device: Any, **kwargs: Any) -> Any:
    counts = [creation.arange(length, dtype=dtype, device=device) for length in shape]
    return function(*creation.meshgrid(*counts, indexing="ij"), **kwargs)


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], /, *args: Any, **kw: Any) -> Remote:
    """A function gets just the values of its piece, whose number costs a round trip. A constant costs none."""
    x = moved(x, condlist)
    is_single = np.isscalar(condlist) or getattr(condlist, "_is_scalar", False)
    if is_single or (x.ndim and not isinstance(condlist[0], list) and not np.ndim(condlist[0])):
        condlist = [condlist]
    conditions = [each.astype(bool) for each in arrays(*condlist, beside=x)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.stack(conditions).any(0))
    if len(funclist) != len(conditions):
        raise InvalidArgument(f"piecewise: there are {len(funclist)} functions for {len(conditions)} conditions")
    found = np.zeros_like(x) if x.ndim else zeros((), x.dtype, x)
    for holds, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            found[holds] = piece
        elif (values := x[holds]).size:
            found[holds] = converted(piece(values, *args, **kw), x.dtype, x)
    return found
