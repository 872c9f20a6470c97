"""Mirrored and turned views."""

from collections.abc import Sequence

import numpy as np

from gradwire.frontends.numpy.core.axes import BadAxis, read_axes, read_axis
from gradwire.frontends.numpy.lib.operands import Remote
from gradwire_protos.errors import InvalidArgument


def flipud(m: Remote) -> Remote:
    return np.flip(m, 0)


def fliplr(m: Remote) -> Remote:
    return np.flip(m, 1)


def rot90(m: Remote, k: int = 1, axes: Sequence[int] = (0, 1)) -> Remote:
    if len(axes) != 2:
        raise InvalidArgument(f"rot90: axes is {axes}; expected two")
    first, second = read_axes(axes, m.ndim)
    mirrored = np.flip(m, [(), (second,), (first, second), (first,)][int(k % 4)])
    return mirrored.swapaxes(first, second) if k % 2 else mirrored


def rollaxis(a: Remote, axis: int, start: int = 0) -> Remote:
    if not -a.ndim <= start <= a.ndim:
        raise BadAxis(f"start {start} is out of bounds for an array of {a.ndim} dims")
    axis, start = read_axis(axis, a.ndim), start + a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))
