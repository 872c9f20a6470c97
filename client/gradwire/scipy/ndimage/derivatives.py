"""Filters that estimate derivatives. As in SciPy, every step has the type of the result, so integers may wrap round."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy.ndimage

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.frontends.numpy.standard import elementwise
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage.arguments import for_each_axis, read_arrays, require_sorted
from gradwire.scipy.ndimage.correlations import line_pass
from gradwire.scipy.ndimage.smoothing import gaussian_filter
from gradwire_protos.ir.spec import Shape


def _smoothed_difference(
    input: ArrayLike, axis: int, output: Any, mode: Any, cval: Any, smoothing: list[int]
) -> Symbolic:
    x, out = read_arrays(input, output, cval)
    axis, modes = read_axis(axis, x.ndim), dict(for_each_axis(tuple(range(x.ndim)), mode=mode))
    x = line_pass(x, np.array([-1, 0, 1]), axis, modes.pop(axis), cval, out.between_passes)
    for other, extension in modes.items():
        x = line_pass(x, np.array(smoothing), other, extension, cval, out.between_passes)
    return out.store(x)


@falls_back_to(scipy.ndimage)
def sobel(input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Symbolic:
    """The central difference along `axis`, weighted by 1, 2, 1 along each other axis."""
    return _smoothed_difference(input, axis, output, mode, cval, [1, 2, 1])


@falls_back_to(scipy.ndimage)
def prewitt(input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Symbolic:
    """The central difference along `axis`, added over three neighbours along each other axis."""
    return _smoothed_difference(input, axis, output, mode, cval, [1, 1, 1])


@falls_back_to(scipy.ndimage)
def laplace(
    input: ArrayLike, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Axes = None
) -> Symbolic:
    """The sum of the second differences along `axes`."""
    x, out = read_arrays(input, output, cval)
    rows = for_each_axis(read_axes(axes, x.ndim), mode=mode)
    terms = (line_pass(x, np.array([1, -2, 1]), axis, extension, cval, out.dtype) for axis, extension in rows)
    return out.store(reduce(elementwise.add, terms) if rows else x)


def _gaussian_derivatives(
    x: Symbolic, sigma: Any, order: int, axes: Shape, dtype: Any, mode: Any, cval: Any, options: dict[str, Any]
) -> Iterator[Symbolic]:
    """One along each of `axes`. `sigma` is for every dim, and an axis's mode serves all the passes of its term."""
    for axis, extension in for_each_axis(axes, mode=mode):
        orders = [order * (dim == axis) for dim in range(x.ndim)]
        yield gaussian_filter(x, sigma, orders, dtype, extension, cval, **options)


@falls_back_to(scipy.ndimage)
def gaussian_laplace(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Any,
) -> Symbolic:
    """The sum of the second Gaussian derivatives along `axes`. Other options go to `gaussian_filter`."""
    x, out = read_arrays(input, output, sigma, cval)
    dims = read_axes(axes, x.ndim)
    widths = dict(for_each_axis(dims, sigma=sigma))
    if len(dims) == x.ndim and len(set(widths.values())) > 1:
        require_sorted(dims)
    sigmas = [widths.get(dim, 0) for dim in range(x.ndim)]
    terms = _gaussian_derivatives(x, sigmas, 2, dims, out.dtype, mode, cval, kwargs)
    return out.store(reduce(elementwise.add, terms) if dims else x)


@falls_back_to(scipy.ndimage)
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Any,
) -> Symbolic:
    """The norm of the first Gaussian derivatives along `axes`. As in SciPy, every axis is smoothed."""
    x, out = read_arrays(input, output, sigma, cval)
    dims = read_axes(axes, x.ndim)
    terms = _gaussian_derivatives(x, sigma, 1, dims, out.dtype, mode, cval, kwargs)
    squares = (elementwise.multiply(term, term) for term in terms)
    return out.store(elementwise.sqrt(reduce(elementwise.add, squares)) if dims else x)
