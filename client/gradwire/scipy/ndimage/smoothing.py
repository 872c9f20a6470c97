"""The Gaussian and the uniform filter, each one pass for each axis."""

import numbers
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply
from gradwire.frontends.numpy.windows.reductions import combined
from gradwire.frontends.numpy.windows.sliding import Dim
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage.arguments import BadFilter, for_each_axis, read_arrays
from gradwire.scipy.ndimage.correlations import line_pass
from gradwire.scipy.ndimage.edges import extended_along
from gradwire.scipy.ndimage.passes import in_doubles
from gradwire.scipy.operands import require_local

# SciPy leaves an axis with no larger a sigma as it is.
_NO_WIDTH = 1e-15


def _gaussian_weights(sigma: float, order: int, truncate: float, radius: int | None) -> Any:
    """SciPy's own to the last bit, as its response to an impulse."""
    require_local(sigma=sigma, order=order, truncate=truncate, radius=radius)
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    if not isinstance(radius, numbers.Integral) or radius < 0:
        raise BadFilter(f"the radius is {radius}; expected a nonnegative integer")
    impulse = np.zeros(2 * int(radius) + 1)
    impulse[radius] = 1
    return scipy.ndimage.gaussian_filter1d(impulse, sigma, order=order, mode="constant", radius=radius)[::-1]


@falls_back_to(scipy.ndimage)
def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Symbolic:
    """The convolution along `axis` with a Gaussian, or with its derivative of this `order`."""
    weights = _gaussian_weights(sigma, order, truncate, radius)
    x, out = read_arrays(input, output, cval)
    return out.store(line_pass(x, weights, read_axis(axis, x.ndim), mode, cval, out.dtype))


@falls_back_to(scipy.ndimage)
def gaussian_filter(
    input: ArrayLike,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Axes = None,
) -> Symbolic:
    """As `gaussian_filter1d`, along each of `axes`. `sigma`, `order`, `mode` and `radius` may differ between them."""
    x, out = read_arrays(input, output, sigma, cval)
    rows = for_each_axis(read_axes(axes, x.ndim), sigma=sigma, order=order, mode=mode, radius=radius)
    for axis, width, derivative, extension, reach in rows:
        if width > _NO_WIDTH:
            weights = _gaussian_weights(width, derivative, truncate, reach)
            x = line_pass(x, weights, axis, extension, cval, out.between_passes)
    return out.store(x)


def _means(x: Symbolic, cval: float, *, axis: int, size: int, origin: int, mode: str) -> Symbolic:
    padded = extended_along(x, axis, size, origin, mode, cval)
    return apply("div", combined("add", padded, [Dim(axis, 1, int(size))]), int(size))


@falls_back_to(scipy.ndimage)
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Symbolic:
    """The mean of each window along `axis`. A NaN reaches only the windows that hold it."""
    x, out = read_arrays(input, output, size, cval)
    means = partial(_means, axis=read_axis(axis, x.ndim), size=size, origin=origin, mode=mode)
    return out.store(in_doubles(means, x, cval, out.dtype))


@falls_back_to(scipy.ndimage)
def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """As `uniform_filter1d`, along each of `axes`. `size`, `mode` and `origin` may differ between them."""
    x, out = read_arrays(input, output, size, cval)
    for axis, length, shift, extension in for_each_axis(read_axes(axes, x.ndim), size=size, origin=origin, mode=mode):
        if length > 1:
            means = partial(_means, axis=axis, size=int(length), origin=shift, mode=extension)
            x = in_doubles(means, x, cval, out.between_passes)
    return out.store(x)
