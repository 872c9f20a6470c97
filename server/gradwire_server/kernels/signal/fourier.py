"""Fourier transforms of tensors, for the kernels to build on. The gradient of each is one in the other direction."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, constants
from gradwire_server.kernels.cpu import bluestein

# cuFFT transforms at most three dims at once.
DIMS_AT_ONCE = 3
# The adjoint of a transform has the other sign but the same scale.
ADJOINT_NORM = {"": "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
# Both libraries have direct algorithms for lengths made of these factors.
_SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13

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
    """Whether it has a prime factor above 13, and so divides no power of the product of the smaller ones."""
    return pow(_SMALL_PRIMES, 63, length) != 0


def goes_by_lines(lengths: Iterable[int]) -> bool:
    """At a long and awkward length, MKL's memory can be foreseen only for one dim, with each line in one piece."""
    return not backend.active().is_for_gpu and any(n > bluestein.SHORT_LINE and is_awkward(n) for n in lengths)


def _by_lines(function: Callable[..., Tensor], x: Tensor, length: int | None, dim: int, norm: str) -> Tensor:
    return function(x.movedim(dim, -1).contiguous(), length, -1, norm or None).movedim(-1, dim)


def complex_transform(x: Tensor, dims: list[int], norm: str, forward: bool) -> Tensor:
    is_complex = x.is_complex()
    # Along a dim of length 1, a transform would only copy.
    dims = [dim for dim in dims if x.shape[dim] > 1] if is_complex else dims

    def transform(x: Tensor) -> Tensor:
        if goes_by_lines([x.shape[dim] for dim in dims]):
            for dim in dims:
                x = _by_lines(torch.fft.fft if forward else torch.fft.ifft, x, None, dim, norm)
            return x
        function = torch.fft.fftn if forward else torch.fft.ifftn
        for start in range(0, len(dims), DIMS_AT_ONCE):
            x = function(x, dim=dims[start : start + DIMS_AT_ONCE], norm=norm or None)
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
        if goes_by_lines(signal.values()):
            half = _by_lines(torch.fft.rfft if forward else torch.fft.ihfft, x, None, last, norm)
            return complex_transform(half, others, norm, forward)
        if not others:
            half = (torch.fft.rfft if forward else torch.fft.ihfft)(x, None, last, norm or None)
            return half
        function = torch.fft.rfftn if forward else torch.fft.ihfftn
        half = function(x, dim=[*others[1 - DIMS_AT_ONCE :], last], norm=norm or None)
        return complex_transform(half, others[: 1 - DIMS_AT_ONCE], norm, forward)

    return linear(x, transform, lambda cotangent: to_half_adjoint(cotangent, signal, norm, forward))


def to_half_adjoint(cotangent: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    """A transform back to real values counts each bin with a mirror image twice, where the adjoint counts it once."""
    return from_half(_reweigh(cotangent, signal, 0.5), signal, ADJOINT_NORM[norm], not forward)


def from_half(half: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
    *others, last = signal

    def transform(half: Tensor) -> Tensor:
        half = complex_transform(half, others, norm, forward)
        if backend.active().needs_hermitian_input:
            half = _without_unpaired_imaginary_parts(half, last, signal[last])
        function = torch.fft.hfft if forward else torch.fft.irfft
        if goes_by_lines([signal[last]]):
            return _by_lines(function, half, signal[last], last, norm)
        result: Tensor = function(half, signal[last], last, norm or None)
        return result

    return linear(half, transform, lambda cotangent: from_half_adjoint(cotangent, signal, norm, forward))


def from_half_adjoint(cotangent: Tensor, signal: Signal, norm: str, forward: bool) -> Tensor:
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
