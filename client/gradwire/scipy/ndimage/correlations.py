"""Correlation and convolution with the caller's weights, which may be on the server."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

from gradwire.frontends.numpy.core.axes import Axes, read_axes, read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, cast
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage import weighted_sums
from gradwire.scipy.ndimage.arguments import BadFilter, overhangs, place_window, read_arrays
from gradwire.scipy.ndimage.edges import extended, extended_along
from gradwire.scipy.ndimage.passes import joined, real_parts
from gradwire.scipy.ndimage.weighted_sums import Weights
from gradwire.scipy.operands import as_given

# Up to this many weights, adding in SciPy's order costs little, and so even sums above 2^53 are rounded as there.
_ALWAYS_STRICT = 64


def _is_whole(x: Any) -> bool:
    return not x._spec.dtype.is_inexact if isinstance(x, Symbolic) else bool((x == np.round(x)).all())


def _is_strict(x: Symbolic, weights: Any, cval: Any, dtype: np.dtype[Any]) -> bool:
    """Whether to add in SciPy's order. Sums of whole numbers are exact in any order, up to 2^53."""
    if dtype.kind not in "biu":
        return False
    return math.prod(weights.shape) <= _ALWAYS_STRICT or not all(map(_is_whole, (x, weights, np.asarray(cval))))


def _linear_pass(
    function: Callable[[Symbolic, Weights, float], Symbolic], x: Symbolic, weights: Any, cval: Any, dtype: Any
) -> Symbolic:
    """Extends a function of a float64 array, float64 weights and `cval` to all types."""
    if 0 in x.shape:
        return cast(x, dtype)
    factors = [each.astype(float) for each in ((weights.real, weights.imag) if np.iscomplexobj(weights) else [weights])]
    products = [function(part, factor, fill) for part, fill in real_parts(x, cval) for factor in factors]
    if len(products) == 4:
        products = [apply("sub", products[0], products[3]), apply("add", products[1], products[2])]
    return joined(products, dtype)


def line_pass(x: Symbolic, weights: Any, axis: int, mode: str, cval: Any, dtype: Any, origin: int = 0) -> Symbolic:
    """Correlates with a vector along one axis. Nothing is conjugated."""

    def of_part(part: Symbolic, factor: Weights, fill: float) -> Symbolic:
        padded = extended_along(part, axis, len(factor), origin, mode, fill)
        return weighted_sums.along_axis(padded, factor, axis, is_strict=_is_strict(x, weights, cval, dtype))

    return _linear_pass(of_part, x, weights, cval, dtype)


def _for_correlation(weights: Any, *, convolves: bool) -> Any:
    if convolves:
        return np.flip(weights)
    return np.conj(weights) if np.iscomplexobj(weights) else weights


def _mirrored(origin: int, size: int) -> int:
    """The origin that stays at the same weight when the weights are reversed."""
    return overhangs(size, origin)[1] - size // 2


def _along_axis(
    input: ArrayLike, given: ArrayLike, axis: int, output: Any, mode: str, cval: Any, origin: int, *, convolves: bool
) -> Symbolic:
    weights = as_given(given, input, output)
    x, out = read_arrays(input, output, weights, cval, is_complex=np.iscomplexobj(weights))
    if weights.ndim != 1 or not len(weights):
        raise BadFilter(f"the filter weights have shape {weights.shape}; expected a vector that is not empty")
    origin = _mirrored(origin, len(weights)) if convolves else origin
    weights = _for_correlation(weights, convolves=convolves)
    return out.store(line_pass(x, weights, read_axis(axis, x.ndim), mode, cval, out.dtype, origin))


def _over_axes(
    input: ArrayLike, given: ArrayLike, output: Any, mode: str, cval: Any, origin: Any, axes: Axes, *, convolves: bool
) -> Symbolic:
    weights = as_given(given, input, output)
    x, out = read_arrays(input, output, weights, cval, is_complex=np.iscomplexobj(weights))
    shape, origins = place_window(x.ndim, read_axes(axes, x.ndim), weights.shape, origin, is_full=False)
    widths = [pair[::-1] if convolves else pair for pair in map(overhangs, shape, origins)]

    def of_part(part: Symbolic, factor: Weights, fill: float) -> Symbolic:
        is_strict, is_finite = _is_strict(x, weights, cval, out.dtype), _is_whole(x) and math.isfinite(fill)
        return weighted_sums.in_all_dims(
            extended(part, widths, mode, fill), factor, is_strict=is_strict, is_finite=is_finite
        )

    oriented = _for_correlation(weights, convolves=convolves).reshape(shape)
    return out.store(_linear_pass(of_part, x, oriented, cval, out.dtype))


@falls_back_to(scipy.ndimage)
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Symbolic:
    """The correlation of each line along `axis` with a vector, which is conjugated."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, convolves=False)


@falls_back_to(scipy.ndimage)
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Symbolic:
    """The convolution of each line along `axis` with a vector."""
    return _along_axis(input, weights, axis, output, mode, cval, origin, convolves=True)


@falls_back_to(scipy.ndimage)
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """The correlation with weights that have a dim for each of `axes`, and are conjugated."""
    return _over_axes(input, weights, output, mode, cval, origin, axes, convolves=False)


@falls_back_to(scipy.ndimage)
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Symbolic:
    """The convolution with weights that have a dim for each of `axes`."""
    return _over_axes(input, weights, output, mode, cval, origin, axes, convolves=True)
