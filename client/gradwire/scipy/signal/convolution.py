"""Convolution and correlation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.signal

from gradwire.frontends.numpy.core.axes import Axes, read_axes
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, cast, in_common_type, make, type_of
from gradwire.frontends.numpy.lib import convolution
from gradwire.frontends.numpy.standard import elementwise
from gradwire.frontends.numpy.standard.manipulation import flip
from gradwire.frontends.numpy.windows import correlation
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.ndimage import edges
from gradwire.scipy.operands import as_given, dense, require_local, truncated
from gradwire.scipy.signal import fft_convolution
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape

# As `scipy.ndimage` calls them.
_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "reflect"),
}
# An FFT's error grows with the logarithm of its length. This many bits more than cover that.
_FFT_ERROR_BITS = 8
# Up to this many integer weights, direct sums are cheaper than the many FFTs that an exact result takes.
_MOST_DIRECT_WEIGHTS = 4096


class _Box(NamedTuple):
    """The part of the full convolution that a mode keeps."""

    starts: Shape
    shape: Shape


def _pair(in1: ArrayLike, in2: ArrayLike) -> tuple[Symbolic, Symbolic]:
    x, y = dense(in1, in2), dense(in2, in1)
    if x.ndim != y.ndim:
        raise InvalidArgument(f"the shapes are {x.shape} and {y.shape}; expected the same dimensionality")
    return x, y


def _is_second_outer(mode: str, x: Shape, y: Shape, axes: Shape) -> bool:
    """In "valid" mode, the smaller operand slides within the larger."""
    if mode != "valid" or all(x[axis] >= y[axis] for axis in axes):
        return False
    if any(x[axis] > y[axis] for axis in axes):
        raise InvalidArgument(f"in 'valid' mode, one of {x} and {y} must be at least as large in every dimension")
    return True


def _box(mode: str, x: Shape, y: Shape, axes: Shape) -> _Box:
    if mode not in ("full", "same", "valid"):
        raise InvalidArgument(f"mode is {mode!r}; expected 'valid', 'same' or 'full'")
    if _is_second_outer(mode, x, y, axes):
        x, y = y, x
    full = [a + b - 1 if axis in axes else max(a, b) for axis, (a, b) in enumerate(zip(x, y, strict=True))]
    valid = [x[axis] - y[axis] + 1 if axis in axes else length for axis, length in enumerate(full)]
    shape = x if mode == "same" else tuple(valid if mode == "valid" else full)
    return _Box(tuple([(length - kept) // 2 for length, kept in zip(full, shape, strict=True)]), shape)


def _by_fft(method: Callable[..., Symbolic], x: Symbolic, y: Symbolic, mode: str, axes: Axes) -> Symbolic:
    if not x.ndim:
        return elementwise.multiply(x, y)
    if 0 in x.shape or 0 in y.shape:
        return make(x._graph, "full", shape=(0,), dtype=dtypes.FLOAT64)
    if not (listed := read_axes(axes, x.ndim)):
        raise InvalidArgument("axes cannot be empty")
    # Along an axis on which one operand has one element, a convolution is a broadcast product.
    long = [axis for axis in range(x.ndim) if 1 not in (x.shape[axis], y.shape[axis])]
    if any(x.shape[axis] != y.shape[axis] for axis in long if axis not in listed):
        raise InvalidArgument(f"the shapes {x.shape} and {y.shape} are incompatible outside the axes {listed}")
    dims = tuple([axis for axis in long if axis in listed])
    box = _box(mode, x.shape, y.shape, dims)
    return method(x, y, dims, *box) if dims else correlation.window(elementwise.multiply(x, y), *box)._row_major_copy()


@falls_back_to(scipy.signal)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Symbolic:
    """The convolution as a product of spectra."""
    return _by_fft(fft_convolution.whole, *_pair(in1, in2), mode, axes)


@falls_back_to(scipy.signal)
def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Symbolic:
    """The convolution by overlap-add, which suits operands of very different lengths."""
    return _by_fft(fft_convolution.overlap_add, *_pair(in1, in2), mode, axes)


def _direct(x: Symbolic, y: Symbolic, box: _Box, mode: str = "constant", fill: Any = 0) -> Symbolic:
    """For operands of one type. `x` is extended as in `scipy.ndimage`."""
    if 0 in x.shape or 0 in y.shape:
        raise InvalidArgument(f"the shapes are {x.shape} and {y.shape}; expected arrays that are not empty")
    rows = zip(x.shape, y.shape, *box, strict=True)
    widths = [(reach - 1 - start, start + count - length) for length, reach, start, count in rows]
    return correlation.correlate(edges.extended(x, widths, mode, fill), flip(y))._row_major_copy()


def _exactly_by_fft(x: Symbolic, y: Symbolic, mode: str) -> Symbolic:
    """SciPy reads the largest integers to see whether an FFT would be exact. In small digits, it always is."""
    norm_bits = math.ceil(math.log2(math.prod(x.shape) * math.prod(y.shape)) / 2)
    bits = (correlation.EXACT_BITS - _FFT_ERROR_BITS - norm_bits) // 2
    return correlation.by_digits(lambda a, b: fftconvolve(a, b, mode), x, y, bits)


def _rounded(x: Symbolic, dtype: np.dtype[Any]) -> Symbolic:
    if dtype.kind in "fc":
        return cast(x, dtype)
    return cast(elementwise.round(x), dtype) if dtype.kind == "b" else truncated(elementwise.round(x), dtype)


def _prefers_fft(x: Symbolic, y: Symbolic, mode: Any) -> bool:
    if 0 in x.shape or 0 in y.shape or type_of(x).kind == type_of(y).kind == "b":
        return False
    # For floats, SciPy chooses by the shapes alone.
    first, second = (np.broadcast_to(0.0, each.shape) for each in (x, y))
    return bool(scipy.signal.choose_conv_method(first, second, mode) == "fft")


@falls_back_to(scipy.signal)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Symbolic:
    """The convolution in any number of dims. For integers, "auto" and "direct" are exact."""
    x, y = _pair(in1, in2)
    if not x.ndim:
        return elementwise.multiply(x, y)
    if method not in ("auto", "direct", "fft"):
        raise InvalidArgument(f"method is {method!r}; expected 'auto', 'direct' or 'fft'")
    axes, dtype = tuple(range(x.ndim)), np.result_type(type_of(x), type_of(y))
    box = _box(mode, x.shape, y.shape, axes)
    is_second_larger = math.prod(y.shape) > math.prod(x.shape)
    # Which operand is padded shows where the other is not finite, so the choice is SciPy's.
    data, weights = (y, x) if mode != "same" and is_second_larger else (x, y)
    if method == "fft" or (method == "auto" and _prefers_fft(x, y, mode)):
        if method == "fft" or dtype.kind not in "iu":
            return _rounded(fftconvolve(x, y, mode), dtype)
        # Integers come out the same either way.
        if math.prod(weights.shape) > _MOST_DIRECT_WEIGHTS:
            return _exactly_by_fft(cast(x, dtype), cast(y, dtype), mode)
    if x.ndim == 1 and not (mode == "same" and is_second_larger):
        return convolution.convolve(as_given(in1, in2), as_given(in2, in1), mode)
    return _direct(cast(data, dtype), cast(weights, dtype), box)


def _as_convolution_kernel(given: ArrayLike, data: ArrayLike) -> Any:
    y = as_given(given, data)
    if not isinstance(y, Symbolic):
        return np.flip(y.conj() if y.dtype.kind == "c" else y)
    return flip(apply("conj", y) if y._spec.dtype.is_complex else y)


@falls_back_to(scipy.signal)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Symbolic:
    """The cross-correlation in any number of dims. `in2` is conjugated."""
    return convolve(in1, _as_convolution_kernel(in2, in1), mode, method)


def _fill_value(given: Any, dtype: np.dtype[Any]) -> Any:
    if np.size(given) != 1 or (np.iscomplexobj(given) and dtype.kind != "c"):
        raise InvalidArgument(f"fillvalue is {given!r}; expected one number that suits {dtype}")
    return np.asarray(given, dtype).item()


def _of_planes(x: Symbolic, y: Symbolic, mode: str, boundary: str, fillvalue: Any, *, rounds_up: bool) -> Symbolic:
    """`rounds_up` says which way "same" goes from the middle of `y`, along an axis of even length."""
    if x.ndim != 2:
        raise InvalidArgument(f"the shapes are {x.shape} and {y.shape}; expected two 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise InvalidArgument(f"boundary is {boundary!r}; expected 'fill', 'wrap' or 'symm'")
    box = _box(mode, x.shape, y.shape, (0, 1))
    if mode == "same" and rounds_up:
        box = box._replace(starts=tuple([length // 2 for length in y.shape]))
    x, y = in_common_type([y, x] if _is_second_outer(mode, x.shape, y.shape, (0, 1)) else [x, y])
    extension = _BOUNDARIES[boundary]
    return _direct(x, y, box, extension, _fill_value(fillvalue, type_of(x)) if extension == "constant" else 0)


@falls_back_to(scipy.signal)
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Symbolic:
    """The direct convolution of two matrices, with a choice of what lies beyond the first."""
    require_local(fillvalue=fillvalue)
    return _of_planes(*_pair(in1, in2), mode, boundary, fillvalue, rounds_up=False)


@falls_back_to(scipy.signal)
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Symbolic:
    """The direct cross-correlation of two matrices, with a choice of what lies beyond the first."""
    require_local(fillvalue=fillvalue)
    x, y = _pair(in1, _as_convolution_kernel(in2, in1))
    is_complex = x._spec.dtype.is_complex or y._spec.dtype.is_complex
    if is_complex and _is_second_outer(mode, x.shape, y.shape, tuple(range(x.ndim))):
        raise refusal("a complex 'valid' correlate2d with the larger in2, for which SciPy conjugates the wrong one,")
    return _of_planes(x, y, mode, boundary, fillvalue, rounds_up=True)
