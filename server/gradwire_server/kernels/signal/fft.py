"""Fourier transforms. The gradient of each is a transform in the other direction."""

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_protos.ops.fft import halved, resized, signal_lengths
from gradwire_server import backend, constants
from gradwire_server.kernels.cpu import bluestein
from gradwire_server.kernels.cpu.blocks import THREADS
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.torch_types import TORCH, cast

# cuFFT transforms at most three dims at once.
_DIMS_AT_ONCE = 3
# The adjoint of a transform has the other sign but the same scale.
ADJOINT_NORM = {"": "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}

# Both libraries have direct algorithms for lengths made of these factors.
_SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13
_LINES_AT_ONCE = 8

Map = Callable[[Tensor], Tensor]
# The length of each transformed dim.
Signal = dict[int, int]


def resize(x: Tensor, shape: Shape) -> Tensor:
    """Crops, and pads with zeros, at the end of each dim."""
    if x.shape == shape:
        return x
    kept = tuple(slice(length) for length in map(min, x.shape, shape))
    if all(new <= old for old, new in zip(x.shape, shape, strict=True)):
        return x[kept]
    padded = x.new_zeros(shape)
    padded[kept] = x[kept]
    return padded


class _Linear(torch.autograd.Function):
    """A linear map with a given adjoint. torch's own gradient would transform without the backend's lock."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Map, adjoint: Map) -> Tensor:
        ctx.adjoint = adjoint
        return function(x.detach())

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.adjoint(cotangent), None, None


def linear(x: Tensor, function: Map, adjoint: Map) -> Tensor:
    with backend.active().fft_lock:
        result: Tensor = _Linear.apply(x, function, adjoint) if x.requires_grad else function(x)
    return result


def is_awkward(length: int) -> bool:
    return pow(_SMALL_PRIMES, 63, length) != 0


def _goes_by_lines(lengths: Iterable[int]) -> bool:
    """At a long and awkward length, MKL's memory can be foreseen only for one dim, with each line in one piece."""
    return not backend.active().defers_checks and any(n > bluestein.SHORT_LINE and is_awkward(n) for n in lengths)


def _by_lines(function: Callable[..., Tensor], x: Tensor, length: int | None, dim: int, norm: str) -> Tensor:
    return function(x.movedim(dim, -1).contiguous(), length, -1, norm or None).movedim(-1, dim)


def complex_transform(x: Tensor, dims: list[int], norm: str, forward: bool) -> Tensor:
    is_complex = x.is_complex()
    # Along a dim of length 1, a transform would only copy.
    dims = [dim for dim in dims if x.shape[dim] > 1] if is_complex else dims

    def transform(x: Tensor) -> Tensor:
        if _goes_by_lines([x.shape[dim] for dim in dims]):
            for dim in dims:
                x = _by_lines(torch.fft.fft if forward else torch.fft.ifft, x, None, dim, norm)
            return x
        function = torch.fft.fftn if forward else torch.fft.ifftn
        for start in range(0, len(dims), _DIMS_AT_ONCE):
            x = function(x, dim=dims[start : start + _DIMS_AT_ONCE], norm=norm or None)
        return x

    def adjoint(cotangent: Tensor) -> Tensor:
        gradient = complex_transform(cotangent, dims, ADJOINT_NORM[norm], not forward)
        return gradient if is_complex else gradient.real

    return linear(x, transform, adjoint) if dims else x


def to_half(x: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    """From real values to the bins of the last dim that are not mirror images of others."""
    *others, last = signal

    def transform(x: Tensor) -> Tensor:
        half: Tensor
        if _goes_by_lines(signal.values()):
            half = _by_lines(torch.fft.rfft if forward else torch.fft.ihfft, x, None, last, norm)
            return complex_transform(half, others, norm, forward)
        if not others:
            half = (torch.fft.rfft if forward else torch.fft.ihfft)(x, None, last, norm or None)
            return half
        function = torch.fft.rfftn if forward else torch.fft.ihfftn
        half = function(x, dim=[*others[1 - _DIMS_AT_ONCE :], last], norm=norm or None)
        return complex_transform(half, others[: 1 - _DIMS_AT_ONCE], norm, forward)

    return linear(x, transform, lambda cotangent: _to_half_adjoint(cotangent, signal, norm, forward))


def _to_half_adjoint(cotangent: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    """A transform back to real values counts each bin with a mirror image twice, where the adjoint counts it once."""
    return from_half(_reweigh(cotangent, signal, 0.5), signal, ADJOINT_NORM[norm], not forward)


def from_half(half: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    *others, last = signal

    def transform(half: Tensor) -> Tensor:
        half = complex_transform(half, others, norm, forward)
        if backend.active().needs_hermitian_input:
            half = _without_unpaired_imaginary_parts(half, last, signal[last])
        function = torch.fft.hfft if forward else torch.fft.irfft
        if _goes_by_lines([signal[last]]):
            return _by_lines(function, half, signal[last], last, norm)
        result: Tensor = function(half, signal[last], last, norm or None)
        return result

    return linear(half, transform, lambda cotangent: _from_half_adjoint(cotangent, signal, norm, forward))


def _from_half_adjoint(cotangent: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    """A bin with a mirror image was used twice, so its gradient is doubled."""
    return _reweigh(to_half(cotangent, signal, ADJOINT_NORM[norm], not forward), signal, 2)


def _unpaired_bins(length: int) -> slice:
    """The bins without a mirror image: the first, and for an even length the last."""
    return slice(0, 1) if length % 2 else slice(0, None, length // 2)


def _without_unpaired_imaginary_parts(half: Tensor, dim: int, length: int) -> Tensor:
    """NumPy and torch's CPU kernels ignore these. cuFFT leaves the result undefined unless they are zero."""
    unpaired, cleared = (*[slice(None)] * dim, _unpaired_bins(length)), half.clone()
    cleared[unpaired] = half[unpaired].real
    return cleared


def _bin_weights(length: int, paired: float, later_dims: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    weights = torch.full((length // 2 + 1, *[1] * later_dims), paired, dtype=dtype, device=device)
    weights[_unpaired_bins(length)] = 1
    return weights


def _reweigh(half: Tensor, signal: Signal, paired: float) -> Tensor:
    """Scales the bins that also stand for their mirror image."""
    last, length = next(reversed(signal.items()))
    return half * constants.table(
        length // 2, _bin_weights, length, paired, half.ndim - last - 1, half.dtype, half.device
    )


def library_bytes(signal: Signal, spectrum: int, itemsize: int, *, is_real: bool, onesided: bool = True) -> int:
    """What MKL or cuFFT takes for lengths with a large prime factor. `is_real` is about the last dim."""
    side = backend.active()
    if side.defers_checks:
        return side.fft_workspace(spectrum, itemsize * max(filter(is_awkward, signal.values()), default=0))
    most, last = 0, [*signal][-1:]
    for dim, length in signal.items():
        is_halved = is_real and dim in last
        count = spectrum // itemsize // (length // 2 + 1 if is_halved and onesided else length)
        line, at_once = bluestein.convolved(length, count, itemsize, is_real=is_halved)
        most = max(most, side.fft_workspace(itemsize * line * at_once, itemsize * line))
    return most


def _transform_use(sizes: Sizes, *, is_from_half: bool = False) -> Use:
    """Copies of the spectrum, and what MKL or cuFFT takes for itself."""
    x, result, params = sizes.x, sizes.results[0], sizes.params
    if not prod(x.shape) or not prod(result.shape):
        return Use()
    side, signal = backend.active(), signal_lengths(x.shape, params["dim"], params["lengths"], from_half=is_from_half)
    fitted = resized(x.shape, halved(signal) if is_from_half else signal)
    itemsize = TORCH[result.dtype].to_complex().itemsize
    spectrum = itemsize * prod(fitted if is_from_half else result.shape)
    rank = 1 + sum([length > 1 for length in [*signal.values()][:-1]])
    # torch copies the operand if the dims that it does not transform cannot be seen as one.
    gathered: int = x.ndim > 2 and sorted(signal) != list(range(x.ndim - len(signal), x.ndim))
    if _goes_by_lines(signal.values()):
        # A dim's lines are gathered, unless they lie so already, while the result of the dim before is still held.
        is_spread = any(prod(fitted[dim + 1 :]) > 1 for dim in signal)
        gathered = is_spread + (rank > 1 + is_from_half) + (rank > 2)
    # Each of these is a copy: padding, a second round of dims, and a conjugate that torch first only notes.
    copies = gathered + (fitted != x.shape) + 2 * (len(signal) > _DIMS_AT_ONCE) + (params["forward"] == is_from_half)
    # A whole spectrum of real values is filled in from a half.
    copies += not params.get("onesided", True)
    if is_from_half:
        # The other dims are transformed first, and cuFFT overwrites a copy of an input that has been made Hermitian.
        copies += (rank > 1) + 2 * side.needs_hermitian_input
    line = itemsize * max(signal.values(), default=0)
    form = {"is_real": is_from_half or "onesided" in params, "onesided": params.get("onesided", True)}
    library = 2 * line + library_bytes(signal, spectrum, itemsize, **form)
    if is_from_half and not side.needs_hermitian_input:
        # Each of MKL's threads unpacks a few lines at a time.
        library += min(spectrum, _LINES_AT_ONCE * THREADS * line)
    forward = int(copies) * spectrum + library
    # A real operand of a real transform needs only the precision of the result.
    is_real = "onesided" in params
    needed = itemsize // 2 if is_real else itemsize
    casts = (
        (prod(fitted) if is_from_half else elements(x))
        * needed
        * (x.dtype.itemsize != needed or x.dtype.is_complex == is_real)
    )
    # The adjoint weighs the bins and transforms them back, and its result is cropped or padded.
    backward = forward + spectrum * (1 + is_real * (1 + (len(signal) > 1) + side.needs_hermitian_input))
    if is_from_half and not side.needs_hermitian_input:
        # Nothing is padded before the transform, and the library has given its memory back before the weighing.
        backward = max(backward - spectrum * (fitted != x.shape), 3 * spectrum + line)
        if casts:
            # The operand is padded before it is converted, and the weighed bins are its gradient's converted copy.
            forward -= max(spectrum - x.dtype.itemsize * prod(fitted), 0) * (fitted != x.shape)
            backward -= min(casts, spectrum)
    return Use(forward, backward, casts=casts + sizes.casts(result))


def _empty(context: Context, x: Tensor) -> Tensor:
    # MKL refuses an empty batch.
    return x.new_zeros(context.result.shape, dtype=TORCH[context.result.dtype])


@kernel("fft.c2c", usage=_transform_use)
def c2c(context: Context, x: Tensor, *, dim: Shape, lengths: Shape, norm: str, forward: bool) -> Tensor:
    if not x.numel():
        return _empty(context, x)
    signal = signal_lengths(x.shape, dim, lengths)
    return complex_transform(resize(x, context.result.shape), list(signal), norm, forward)


@backward_of("fft.c2c")
def c2c_backward(
    context: Context, cotangent: Tensor, x: Tensor, *, dim: Shape, lengths: Shape, norm: str, forward: bool
) -> tuple[Tensor | None]:
    if not x.numel():
        return (None,)
    dims = list(signal_lengths(x.shape, dim, lengths))
    return (resize(complex_transform(cotangent, dims, ADJOINT_NORM[norm], not forward), x.shape),)


@kernel("fft.r2c", promotes=False, usage=_transform_use)
def r2c(context: Context, x: Tensor, *, dim: Shape, lengths: Shape, norm: str, forward: bool, onesided: bool) -> Tensor:
    if not x.numel():
        return _empty(context, x)
    signal = signal_lengths(x.shape, dim, lengths)
    x = resize(cast(x, TORCH[context.result.dtype].to_real()), resized(x.shape, signal))
    return to_half(x, signal, norm, forward) if onesided else complex_transform(x, list(signal), norm, forward)


@backward_of("fft.r2c")
def r2c_backward(
    context: Context,
    cotangent: Tensor,
    x: Tensor,
    *,
    dim: Shape,
    lengths: Shape,
    norm: str,
    forward: bool,
    onesided: bool,
) -> tuple[Tensor | None]:
    if not onesided or not x.numel():
        return c2c_backward(context, cotangent, x, dim=dim, lengths=lengths, norm=norm, forward=forward)
    signal = signal_lengths(x.shape, dim, lengths)
    return (resize(_to_half_adjoint(cotangent, signal, norm, forward), x.shape),)


@kernel("fft.c2r", promotes=False, usage=partial(_transform_use, is_from_half=True))
def c2r(context: Context, x: Tensor, *, dim: Shape, lengths: Shape, norm: str, forward: bool) -> Tensor:
    if not x.numel():
        return _empty(context, x)
    signal = signal_lengths(x.shape, dim, lengths, from_half=True)
    half = resize(x, resized(x.shape, halved(signal)))
    dtype = TORCH[context.result.dtype].to_complex()
    return from_half(half.to(dtype), signal, norm, forward)


@backward_of("fft.c2r")
def c2r_backward(
    context: Context, cotangent: Tensor, x: Tensor, *, dim: Shape, lengths: Shape, norm: str, forward: bool
) -> tuple[Tensor | None]:
    if not x.numel():
        return (None,)
    signal = signal_lengths(x.shape, dim, lengths, from_half=True)
    return (resize(_from_half_adjoint(cotangent, signal, norm, forward), x.shape),)


def _roll(x: Tensor, dim: Shape, sign: int) -> Tensor:
    dims = reduced_dims(dim, x.ndim)
    return x.roll([sign * (x.shape[d] // 2) for d in dims], dims) if dims else x


def _shift_use(sizes: Sizes) -> Use:
    between = sizes.result * (len(reduced_dims(sizes.params["dim"], sizes.x.ndim)) > 1)
    return Use(between, between, form=Form.ROW_MAJOR)


@kernel("fft.fftshift", usage=_shift_use)
def fftshift(context: Context, x: Tensor, *, dim: Shape) -> Tensor:
    return _roll(x, dim, 1)


@kernel("fft.ifftshift", usage=_shift_use)
def ifftshift(context: Context, x: Tensor, *, dim: Shape) -> Tensor:
    return _roll(x, dim, -1)
