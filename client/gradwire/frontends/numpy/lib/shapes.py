"""An array's shape, and its values in another shape or orientation."""

import math
from collections.abc import Sequence

import numpy as np

from gradwire.frontends.numpy import sparse
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.axes import Axes, BadAxis, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, array
from gradwire.frontends.numpy.standard import manipulation
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def shape(a: Symbolic) -> tuple[int, ...]:
    return a.shape


def ndim(a: Symbolic) -> int:
    return a.ndim


def size(a: Symbolic, axis: Axes = None) -> int:
    if axis is None and classes.is_scipy(a):
        return sparse.count_entries(a)
    return math.prod(a.shape if axis is None else [a.shape[d] for d in read_axes(axis, a.ndim)])


def copy(a: Symbolic) -> Symbolic:
    return a._copy()


def ravel(a: ArrayLike, order: str = "C") -> Symbolic:
    """Unlike `reshape`, NumPy's gives a view only of an array whose elements follow each other in memory."""
    a = array(a)
    flat = manipulation.reshape(a, math.prod(a.shape), order)
    if len(flat) <= 1 or flat._cell is not a._cell or flat._strides() == (1,):
        return flat
    return flat._copy() if flat._strides() else a._maybe_view(flat)


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Symbolic:
    a = array(a)
    return a._view("transpose", dim0=read_axis(axis1, a.ndim), dim1=read_axis(axis2, a.ndim))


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
