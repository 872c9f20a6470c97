"""Convolution as a product of spectra, of the whole operands or of blocks of them."""

import math
from collections.abc import Mapping

import numpy as np
import scipy.fft
import scipy.special

from gradwire.frontends.numpy.core.primitives import apply, cast, reshaped, type_of
from gradwire.frontends.numpy.windows.correlation import window, window_along, zero_padded
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir.spec import Shape


def _in_transform_type(x: Symbolic, y: Symbolic) -> list[Symbolic]:
    """SciPy transforms integers in double precision, and half precision in single."""
    dtype = np.result_type(*[type_of(each) if each._spec.dtype.is_inexact else float for each in (x, y)], np.float32)
    return [cast(each, dtype) for each in (x, y)]


def _circular(x: Symbolic, y: Symbolic, lengths: Mapping[int, int]) -> Symbolic:
    """The convolution with these periods along these axes. The transforms pad their operands themselves."""
    x, y = _in_transform_type(x, y)
    there, back = ("fft.c2c", "fft.c2c") if x._spec.dtype.is_complex else ("fft.r2c", "fft.c2r")
    over = {"dim": tuple(lengths), "lengths": tuple(lengths.values())}
    return apply(back, apply("mul", apply(there, x, **over), apply(there, y, **over)), forward=False, **over)


def _fast_length(least: int) -> int:
    """Even, since a real transform is then a complex one of half the length."""
    return 2 * scipy.fft.next_fast_len(math.ceil(least / 2), real=True)


def whole(x: Symbolic, y: Symbolic, axes: Shape, starts: Shape, shape: Shape) -> Symbolic:
    """This box of the full convolution along `axes`, which must not be empty. The other axes broadcast."""
    lengths = {}
    for axis in sorted(axes):
        full = x.shape[axis] + y.shape[axis] - 1
        # The end may wrap round onto the outputs before the box.
        lengths[axis] = _fast_length(max(full - starts[axis], starts[axis] + shape[axis], x.shape[axis], y.shape[axis]))
    return window(_circular(x, y, lengths), starts, shape)


def _block_length(long: int, short: int) -> int | None:
    """The transform length that costs least for each output, or None if blocks would not pay.

    For an overlap m, n * log(2 * n) / (n - m) is least at n = -m * W(-1 / (2 * e * m)), on W's lower branch. SciPy
    takes the same length, so a NaN spoils the same block.
    """
    if 2 * short >= long:
        return None
    overlap = short - 1
    best = -overlap * scipy.special.lambertw(-1 / (2 * math.e * overlap), -1).real
    length = scipy.fft.next_fast_len(math.ceil(best))
    return length if length < long else None


def _widths(x: Symbolic, given: Mapping[int, tuple[int, int]]) -> list[tuple[int, int]]:
    return [given.get(axis, (0, 0)) for axis in range(x.ndim)]


def _in_blocks(x: Symbolic, axis: int, step: int) -> Symbolic:
    """With the axis as two: the blocks, and the places within one."""
    x = zero_padded(x, _widths(x, {axis: (0, -x.shape[axis] % step)}))
    return reshaped(x, (*x.shape[:axis], x.shape[axis] // step, step, *x.shape[axis + 1 :]))


def _overlapped(blocks: Symbolic, axis: int, step: int) -> Symbolic:
    """Joins the two axes again. What a block has beyond `step` is added to the start of the next."""
    overlap = blocks.shape[axis + 1] - step
    own = zero_padded(window_along(blocks, axis + 1, 0, step), _widths(blocks, {axis: (0, 1)}))
    spilled = window_along(blocks, axis + 1, step, overlap)
    total = apply("add", own, zero_padded(spilled, _widths(blocks, {axis: (1, 0), axis + 1: (0, step - overlap)})))
    return reshaped(total, (*total.shape[:axis], total.shape[axis] * step, *total.shape[axis + 2 :]))


def overlap_add(x: Symbolic, y: Symbolic, axes: Shape, starts: Shape, shape: Shape) -> Symbolic:
    """As `whole`, but the longer operand goes in blocks along each axis on which the other is much shorter."""
    pairs = {axis: sorted((x.shape[axis], y.shape[axis]), reverse=True) for axis in sorted(axes)}
    blocks = {axis: length for axis, pair in pairs.items() if (length := _block_length(*pair))}
    if not blocks:
        return whole(x, y, axes, starts, shape)
    steps = {axis: length - pairs[axis][1] + 1 for axis, length in blocks.items()}
    for axis, step in reversed(steps.items()):
        x, y = (_in_blocks(each, axis, min(step, each.shape[axis])) for each in (x, y))
    # Each cut has put an axis of blocks before its own.
    lengths = {
        axis + sum([cut <= axis for cut in blocks]): blocks.get(axis) or _fast_length(sum(pair) - 1)
        for axis, pair in pairs.items()
    }
    result = _circular(x, y, lengths)
    for axis, step in steps.items():
        result = _overlapped(result, axis, step)
    return window(result, starts, shape)
