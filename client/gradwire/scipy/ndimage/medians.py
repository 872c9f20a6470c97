"""The median filter."""

from math import ceil, prod
from typing import Any

import numpy as np
import scipy.ndimage

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_integers
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, reshaped
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable
from gradwire.frontends.numpy.windows.correlation import valid_shape, window_along
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage.arguments import for_each_axis, overhangs, place_window, read_arrays
from gradwire.scipy.ndimage.edges import extended, read_mode
from gradwire.scipy.ndimage.extremes import maximum_filter
from gradwire.scipy.ndimage.footprints import cval_as_element, orderable, read_footprint
from gradwire.scipy.operands import truncated
from gradwire_protos.ir.spec import row_major

_NO_NAN = "the input of median_filter or medfilt has no NaN; remote.nanmedian_filter skips it"
# The windows of a footprint are copied out in groups of about so many elements, unless that takes too many groups.
_GROUP_ELEMENTS = 1 << 20
_MOST_GROUPS = 256


def _of_footprint(padded: Symbolic, mask: Any) -> Symbolic:
    shape = valid_shape(padded.shape, mask.shape)
    axis, kept = int(np.argmax(shape)), np.flatnonzero(mask)
    step = ceil(shape[axis] / min(ceil(prod(shape) * mask.size / _GROUP_ELEMENTS), _MOST_GROUPS))
    from_top = ceil(len(kept) / 2)

    def of_group(start: int) -> Symbolic:
        group = (*shape[:axis], min(step, shape[axis] - start), *shape[axis + 1 :])
        part = window_along(padded, axis, start, group[axis] + mask.shape[axis] - 1)
        boxes = apply("as_strided", part, shape=group + mask.shape, strides=row_major(part.shape) * 2)
        windows = apply("index_select", reshaped(boxes, (prod(group), mask.size)), kept, dim=1)
        largest, _ = apply("topk", windows, k=from_top)
        # Unlike a slice, a reduction does not keep the whole group alive.
        return reshaped(apply("amin", largest, dim=1), group)

    return apply("cat", *map(of_group, range(0, shape[axis], step)), dim=axis)


@falls_back_to(scipy.ndimage)
def median_filter(
    input: ArrayLike,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """The middle value of each box or footprint, and the upper of two. NaN is refused when the result is read."""
    mask = read_footprint(size, footprint)
    x, out = read_arrays(input, output, cval)
    x, dims = orderable(x, _NO_NAN), read_axes(axes, x.ndim)
    lengths = read_integers([row[1] for row in for_each_axis(dims, size=size)]) if mask is None else mask.shape
    is_box = mask is None or bool(mask.all())
    shape, origins = place_window(x.ndim, dims, lengths, origin, is_full=is_box)
    widths = list(map(overhangs, shape, origins))
    if is_box and prod(shape) <= 2:
        # SciPy does the same, and its maximum takes `cval` in another way.
        return maximum_filter(x, lengths, None, output, mode, cval, origin, axes=dims)
    fill = cval_as_element(x, mode, cval)
    if 0 in x.shape:
        return out.store(x)
    if is_box:
        options = {"size": shape, "origin": origins, "mode": read_mode(mode), "cval": fill}
        found = apply("nanmedian_filter", x, middle="upper", **options)
    else:
        padded = comparable(extended(x, widths, mode, fill))
        found = from_comparable(_of_footprint(padded, mask.reshape(shape)), x._spec.dtype)
    return out.store(truncated(found, out.dtype))
