"""Differences and integrals of sampled values."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, is_local, is_number
from gradwire.frontends.numpy.lib.operands import arrays, moved, part, unmoved
from gradwire_protos.errors import InvalidArgument


def _along(vector: ArrayLike, axis: int, ndim: int) -> ArrayLike:
    return vector.reshape(len(vector), *[1] * (ndim - axis - 1))


def _combined(f: Remote, axis: int, weights: tuple[Any, Any, Any]) -> Remote:
    """The weighted sum of each three neighbours."""
    before, own, after = weights
    return before * part(f, axis, None, -2) + own * part(f, axis, 1, -1) + after * part(f, axis, 2, None)


def _central(f: Remote, axis: int, step: Any) -> Remote:
    return (part(f, axis, 2, None) - part(f, axis, None, -2)) / (2.0 * step)


def _even_slopes(f: Remote, axis: int, step: Any, edge_order: int) -> list[Remote]:
    """The derivatives at the first point, at the inner ones and at the last, for a constant step."""
    head, tail = part(f, axis, None, edge_order + 1), part(f, axis, -edge_order - 1, None)
    if edge_order == 1:
        first, last = (np.diff(end, axis=axis) / step for end in (head, tail))
    else:
        first = _combined(head, axis, (-1.5 / step, 2.0 / step, -0.5 / step))
        last = _combined(tail, axis, (0.5 / step, -2.0 / step, 1.5 / step))
    return [first, _central(f, axis, step), last]


def _parabola_weights(steps: Remote, at: int) -> tuple[Remote, Remote, Remote]:
    """The weights that give the slope of the parabola through three neighbours, at neighbour 0, 1 or 2."""
    left, right = steps[:-1], steps[1:]
    both = left + right
    tops = [(-(left + both), both, -left), (-right, right - left, left), (right, -both, right + both)][at]
    return tops[0] / (left * both), tops[1] / (left * right), tops[2] / (right * both)


def _uneven_slopes(f: Remote, axis: int, steps: Remote, edge_order: int) -> list[Remote]:
    head, tail = part(f, axis, None, edge_order + 1), part(f, axis, -edge_order - 1, None)
    steps = _along(steps, axis, f.ndim)
    if edge_order == 1:
        first, last = np.diff(head, axis=axis) / steps[:1], np.diff(tail, axis=axis) / steps[-1:]
    else:
        first = _combined(head, axis, _parabola_weights(steps[:2], 0))
        last = _combined(tail, axis, _parabola_weights(steps[-2:], 2))
    return [first, _combined(f, axis, _parabola_weights(steps, 1)), last]


def _slopes(f: Remote, axis: int, spacing: ArrayLike, edge_order: int) -> list[Remote]:
    if f.shape[axis] <= edge_order:
        raise InvalidArgument(f"gradient: axis {axis} of shape {f.shape} has fewer than edge_order + 1 values")
    spacing = spacing if is_number(spacing) else unmoved(spacing)
    if not np.ndim(spacing):
        return _even_slopes(f, axis, spacing, edge_order)
    if spacing.shape != (f.shape[axis],):
        raise InvalidArgument(f"gradient: coordinates of shape {spacing.shape} do not fit axis {axis} of {f.shape}")
    steps = np.diff(spacing.astype(float) if spacing.dtype.kind in "iu" else spacing)
    is_even = (steps == steps[0]).all()
    if is_local(steps) and is_even:
        return _even_slopes(f, axis, steps[0], edge_order)
    first, inner, last = _uneven_slopes(f, axis, moved(steps, f), edge_order)
    if not is_local(steps):
        # For equal steps NumPy takes central differences, which skip a NaN in the middle and cancel an offset.
        # Only the general formula has the right derivative in the coordinates.
        inner = apply("set_data", inner, np.where(is_even, _central(f, axis, steps[0]), inner))
    return [first, inner, last]


def gradient(f: ArrayLike, *spacings: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Any:
    f = moved(f, spacings)
    axes = read_axes(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not unmoved(spacings[0]).ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: there are {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise InvalidArgument(f"edge_order is {edge_order}; expected 1 or 2")
    f = f.astype(float) if f.dtype.kind in "iu" else f
    dtype = np.result_type(f.dtype, 1.0)
    found = [
        np.concatenate([each.astype(dtype) for each in _slopes(f, d, spacing, edge_order)], d)
        for d, spacing in zip(axes, spacings, strict=True)
    ]
    return found[0] if len(found) == 1 else tuple(found)


def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Remote:
    y, x = arrays(y, x)
    own = read_axis(axis, y.ndim)
    if x is not None:
        dx = _along(np.diff(x), own, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    return (dx * (part(y, own, 1, None) + part(y, own, None, -1)) / 2.0).sum(axis)


# Its name before NumPy 2.
trapz = trapezoid


def unwrap(p: Remote, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Remote:
    axis = read_axis(axis, p.ndim)
    jumps = np.diff(p, axis=axis)
    dtype = np.result_type(jumps, period)
    is_integer = dtype.kind in "iu"
    half = period // 2 if is_integer else period / 2
    lowest = -half
    wrapped = (jumps - lowest) % period + lowest
    # A jump of just half a period keeps its direction. An odd period of integers has no such jump.
    is_tie = (wrapped == lowest) & (jumps > 0) & (period % 2 == 0 if is_integer else True)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    corrections = np.where(is_small, 0, np.where(is_tie, half, wrapped) - jumps)
    later = part(p, axis, 1, None) + corrections.cumsum(axis)
    return np.concatenate([part(p, axis, None, 1).astype(dtype), later.astype(dtype)], axis)


def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Remote:
    ary, to_end, to_begin = arrays(ary, to_end, to_begin)
    flat = ary.ravel()
    parts = [each for each in (to_begin, flat[1:] - flat[:-1], to_end) if each is not None]
    return np.concatenate(parts, None, dtype=ary.dtype)
