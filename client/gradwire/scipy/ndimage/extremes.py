"""The minimum and the maximum filter."""

from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.ndimage

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, cast, type_of
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable
from gradwire.frontends.numpy.windows.correlation import window
from gradwire.frontends.numpy.windows.reductions import combined
from gradwire.frontends.numpy.windows.sliding import Dim
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage.arguments import for_each_axis, overhangs, place_window, read_arrays
from gradwire.scipy.ndimage.edges import extended, extended_along
from gradwire.scipy.ndimage.footprints import cval_as_element, orderable, ordered_cval, read_footprint
from gradwire.scipy.operands import truncated
from gradwire_protos.ir import dtypes

_NO_NAN = "the input of minimum_filter or maximum_filter has no NaN; np.nan_to_num replaces it"


def _line_pass(op: str, x: Symbolic, axis: int, size: int, origin: int, mode: str, cval: Any, dtype: Any) -> Symbolic:
    if 0 in x.shape:
        return cast(x, dtype)
    number = ordered_cval(mode, cval)
    with np.errstate(all="ignore"):
        fill = np.array(number).astype(type_of(x)).item()
    if fill != number:
        # SciPy compares doubles here, so `cval` may be one that the input cannot hold, such as an infinity.
        x, fill = cast(x, dtypes.FLOAT64), number
    padded = comparable(extended_along(x, axis, size, origin, mode, fill))
    return truncated(from_comparable(combined(op, padded, [Dim(axis, 1, int(size))]), x._spec.dtype), dtype)


def _along_axis(
    op: str, input: ArrayLike, size: int, axis: int, output: Any, mode: str, cval: Any, origin: int
) -> Symbolic:
    x, out = read_arrays(input, output, size, cval)
    return out.store(
        _line_pass(op, orderable(x, _NO_NAN), read_axis(axis, x.ndim), size, origin, mode, cval, out.dtype)
    )


def _over_axes(
    op: str, input: ArrayLike, size: Any, footprint: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Axes
) -> Symbolic:
    mask = read_footprint(size, footprint)
    x, out = read_arrays(input, output, cval)
    x, dims = orderable(x, _NO_NAN), read_axes(axes, x.ndim)
    if mask is None or mask.all():
        rows = for_each_axis(dims, size=size if mask is None else mask.shape, origin=origin, mode=mode)
        for axis, length, shift, extension in rows:
            if length > 1:
                x = _line_pass(op, x, axis, int(length), shift, extension, cval, out.between_passes)
        return out.store(x)
    shape, origins = place_window(x.ndim, dims, mask.shape, origin, is_full=False)
    widths, fill = list(map(overhangs, shape, origins)), cval_as_element(x, mode, cval)
    if 0 in x.shape:
        return out.store(x)
    padded = comparable(extended(x, widths, mode, fill))
    shifted = (window(padded, at, x.shape) for at in np.argwhere(mask.reshape(shape)).tolist())
    return out.store(truncated(from_comparable(reduce(partial(apply, op), shifted), x._spec.dtype), out.dtype))


@falls_back_to(scipy.ndimage)
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Symbolic:
    """The smallest value of each window along `axis`. NaN is refused when the result is read."""
    return _along_axis("minimum", input, size, axis, output, mode, cval, origin)


@falls_back_to(scipy.ndimage)
def minimum_filter(
    input: ArrayLike,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """The smallest value of each box or footprint. NaN is refused when the result is read."""
    return _over_axes("minimum", input, size, footprint, output, mode, cval, origin, axes)


@falls_back_to(scipy.ndimage)
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Symbolic:
    """The largest value of each window along `axis`. NaN is refused when the result is read."""
    return _along_axis("maximum", input, size, axis, output, mode, cval, origin)


@falls_back_to(scipy.ndimage)
def maximum_filter(
    input: ArrayLike,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """The largest value of each box or footprint. NaN is refused when the result is read."""
    return _over_axes("maximum", input, size, footprint, output, mode, cval, origin, axes)
