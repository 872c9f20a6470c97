"""The kernels of the Fourier transforms and of the shifts."""

from functools import partial

from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_protos.ops.fft import halved, resized, signal_lengths
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.signal.fft_usage import transform_use
from gradwire_server.kernels.signal.fourier import (
    ADJOINT_NORM,
    complex_transform,
    from_half,
    from_half_adjoint,
    resize,
    to_half,
    to_half_adjoint,
)
from gradwire_server.kernels.usage import Form, Sizes, Use
from gradwire_server.torch_types import TORCH, cast


def _empty(context: Context, x: Tensor) -> Tensor:
    # MKL refuses an empty batch.
    return x.new_zeros(context.result.shape, dtype=TORCH[context.result.dtype])


@kernel("fft.c2c", usage=transform_use)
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


@kernel("fft.r2c", promotes=False, usage=transform_use)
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
    return (resize(to_half_adjoint(cotangent, signal, norm, forward), x.shape),)


@kernel("fft.c2r", promotes=False, usage=partial(transform_use, is_from_half=True))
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
    return (resize(from_half_adjoint(cotangent, signal, norm, forward), x.shape),)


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
