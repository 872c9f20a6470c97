"""Median filters with zeros beyond the edges."""

from typing import Any

import numpy as np
import scipy.signal

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core.primitives import ArrayLike, reshaped, type_of
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage import median_filter
from gradwire.scipy.operands import dense, require_local
from gradwire_protos.errors import InvalidArgument


def _zero_padded_median(x: Symbolic, kernel_size: Any, *, warns: bool) -> Symbolic:
    require_local(kernel_size=kernel_size)
    if type_of(x).kind not in "iu" and type_of(x) not in (np.float32, np.float64):
        raise InvalidArgument(f"dtype={type_of(x)} is not supported by medfilt")
    given = 3 if kernel_size is None else kernel_size
    sizes = np.asarray(given).tolist() if np.ndim(given) else [given] * x.ndim
    if any(size % 2 != 1 for size in sizes):
        raise InvalidArgument(f"kernel_size is {kernel_size!r}; each element should be odd")
    if warns and any(size > length for size, length in zip(sizes, x.shape, strict=False)):
        warn_caller("kernel_size exceeds volume extent: the volume will be zero-padded.")
    return median_filter(x, sizes, mode="constant")


@falls_back_to(scipy.signal)
def medfilt(volume: ArrayLike, kernel_size: Any = None) -> Symbolic:
    """The median of each window, with zeros beyond the edges. NaN is refused when the result is read."""
    x = dense(volume, kernel_size)
    return _zero_padded_median(reshaped(x, x.shape or (1,)), kernel_size, warns=True)


@falls_back_to(scipy.signal)
def medfilt2d(input: ArrayLike, kernel_size: Any = 3) -> Symbolic:
    """As `medfilt`, of a matrix."""
    x = dense(input, kernel_size)
    if type_of(x) not in (np.uint8, np.float32, np.float64):
        return medfilt(x, kernel_size)
    if x.ndim != 2:
        raise InvalidArgument(f"medfilt2d: the shape is {x.shape}; expected a 2-D array")
    return _zero_padded_median(x, kernel_size, warns=False)
