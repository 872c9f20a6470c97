"""Cosine and sine transforms. The gradient of each is the transform of the inverse type, with its ends weighed."""

from functools import partial
from math import isqrt, pi
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.fft import signal_lengths
from gradwire_server import backend, constants
from gradwire_server.backend import RealTransform
from gradwire_server.kernels.cpu.blocks import THREADS
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.signal import fft_usage, fourier
from gradwire_server.kernels.usage import Sizes, Use, elements

_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
# SciPy keeps the plans of its last transforms, where no limit counts them, so it gets only lines with small plans.
_LONGEST_FOR_SCIPY = 1 << 13


def _inverse_of(transform: RealTransform) -> RealTransform:
    return transform._replace(type=_INVERSE_TYPE[transform.type])


def _period(transform: RealTransform, length: int) -> int:
    """The length of the symmetric sequence that a line stands for."""
    return 2 * (length + (transform.type == 1) * (1 if transform.is_sine else -1))


def _single_ends(transform: RealTransform) -> tuple[int, ...]:
    """The values of a line that occur once in that sequence, where the others occur twice."""
    if transform.is_sine:
        return (-1,) if transform.type == 3 else ()
    return {1: (0, -1), 3: (0,)}.get(transform.type, ())


def _with_scaled_ends(x: Tensor, dims: list[int], ends: tuple[int, ...], factor: float) -> Tensor:
    x = x.clone() if ends else x
    for dim in dims:
        for end in ends:
            x.select(dim, end).mul_(factor)
    return x


def _phases(count: int, first: float, step: float, scale: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`scale exp(i pi (first + k step))`, as products from two short tables, since sines are slow."""
    root = isqrt(count) + 1
    steps = torch.arange(root, dtype=torch.float64, device=device) * (pi * step)
    coarse, fine = scale * (1j * (root * steps + pi * first)).exp(), (1j * steps).exp()
    return torch.outer(coarse.to(dtype), fine.to(dtype)).view(-1)[:count]


def _twiddles(lines: Tensor, count: int, first: float, step: float, scale: float = 1) -> Tensor:
    return constants.table(count, _phases, count, first, step, scale, lines.dtype.to_complex(), lines.device)


def _first_type(lines: Tensor, is_sine: bool, scale: float) -> Tensor:
    last, length = lines.ndim - 1, lines.shape[-1]
    if is_sine:
        padded = torch.nn.functional.pad(lines, (1, length + 1))
        return fourier.to_half(padded, {last: 2 * length + 2}, "", True).imag[..., 1:-1] * (-2 * scale)
    extended = torch.cat([lines, lines[..., 1:-1].flip(-1)], -1)
    return fourier.to_half(extended, {last: 2 * length - 2}, "", True).real * scale


def _second_type(lines: Tensor, scale: float) -> Tensor:
    """Makhoul's method: a real transform of the even values followed by the odd ones in reverse."""
    length = lines.shape[-1]
    half = fourier.to_half(
        torch.cat([lines[..., ::2], lines[..., 1::2].flip(-1)], -1), {lines.ndim - 1: length}, "", True
    )
    half *= _twiddles(lines, length // 2 + 1, 0, -0.5 / length, 2 * scale)
    return torch.cat([half.real, half.imag[..., 1 : (length + 1) // 2].flip(-1).neg_()], -1)


def _third_type(lines: Tensor, scale: float) -> Tensor:
    """The steps of the second type, backwards."""
    length = lines.shape[-1]
    bins, evens = length // 2 + 1, (length + 1) // 2
    half = lines[..., :bins].to(lines.dtype.to_complex(), memory_format=torch.contiguous_format)
    torch.neg(lines[..., evens:].flip(-1), out=half.imag[..., 1:])
    half *= _twiddles(lines, bins, 0, 0.5 / length, scale)
    shuffled = fourier.from_half(half, {lines.ndim - 1: length}, "forward", False)
    del half
    result = torch.empty_like(shuffled)
    result[..., ::2], result[..., 1::2] = shuffled[..., :evens], shuffled[..., evens:].flip(-1)
    return result


def _fourth_type(lines: Tensor, scale: float) -> Tensor:
    length = lines.shape[-1]
    values = torch.cat([lines[..., ::2], lines[..., 1::2].flip(-1).neg_()], -1)
    values = values * _twiddles(lines, length, 0, -1 / length)
    values = fourier.complex_transform(values, [lines.ndim - 1], "", True)
    return values.mul_(_twiddles(lines, length, -0.25 / length, -0.5 / length, 2 * scale)).real.contiguous()


def _by_fourier(x: Tensor, dim: int, transform: RealTransform) -> Tensor:
    is_sine, kind, norm, is_orthogonal = transform
    scale = _period(transform, x.shape[dim]) ** {"backward": 0, "ortho": -0.5, "forward": -1}[norm]
    lines = (_with_scaled_ends(x, [dim], _single_ends(transform), 2**0.5) if is_orthogonal else x).movedim(dim, -1)
    if kind == 1:
        lines = _first_type(lines, is_sine, scale)
    elif not is_sine:
        lines = {2: _second_type, 3: _third_type, 4: _fourth_type}[kind](lines, scale)
    elif kind == 2:
        # A sine transform is a cosine transform with one side reversed, and alternating signs on the other.
        lines = lines.clone()
        lines[..., 1::2].neg_()
        lines = _second_type(lines, scale).flip(-1)
    else:
        lines = (_third_type if kind == 3 else _fourth_type)(lines.flip(-1), scale)
        lines[..., 1::2].neg_()
    for end in _single_ends(_inverse_of(transform)) if is_orthogonal else ():
        lines[..., end].mul_(0.5**0.5)
    return lines.movedim(-1, dim)


def _split(shape: Shape, dims: list[int]) -> tuple[list[int], list[int]]:
    """The dims that the backend transforms by itself, and those that go through a Fourier transform."""
    own = [dim for dim in dims if backend.active().real_transform and shape[dim] <= _LONGEST_FOR_SCIPY]
    return own, [dim for dim in dims if dim not in own]


def _transform(x: Tensor, dims: list[int], transform: RealTransform) -> Tensor:
    def function(x: Tensor) -> Tensor:
        if x.is_complex():
            return torch.view_as_complex(function(torch.view_as_real(x.resolve_conj())).contiguous())
        own, others = _split(x.shape, dims)
        if own and (run := backend.active().real_transform):
            x = run(x, own, transform)
        for dim in others:
            x = _by_fourier(x, dim, transform)
        return x

    return fourier.linear(x, function, partial(_adjoint, dims=dims, transform=transform))


def _adjoint(cotangent: Tensor, dims: list[int], transform: RealTransform) -> Tensor:
    inverse = _inverse_of(transform)
    if transform.is_orthogonal:
        return _transform(cotangent, dims, inverse)
    gradient = _transform(_with_scaled_ends(cotangent, dims, _single_ends(inverse), 2), dims, inverse)
    return _with_scaled_ends(gradient, dims, _single_ends(transform), 0.5)


def _described(is_sine: bool, type: int, norm: str, inverse: bool, orthogonalize: bool | None) -> RealTransform:
    norm = norm or "backward"
    transform = RealTransform(is_sine, type, norm, norm == "ortho" if orthogonalize is None else orthogonalize)
    return _inverse_of(transform)._replace(norm=fourier.ADJOINT_NORM[norm]) if inverse else transform


def _transform_use(sizes: Sizes, *, is_sine: bool) -> Use:
    x, result, params = sizes.x, sizes.results[0], sizes.params
    if not elements(x) or not elements(result):
        return Use()
    transform = _described(is_sine, params["type"], params["norm"], params["inverse"], params["orthogonalize"])
    own, others = _split(result.shape, list(signal_lengths(x.shape, params["dim"], params["lengths"])))
    is_padded = any(new > old for old, new in zip(x.shape, result.shape, strict=True))
    itemsize, whole = sizes.computed_in.to_complex().itemsize, sizes.result
    lengths = {
        dim: _period(transform, result.shape[dim]) if transform.type == 1 else result.shape[dim] for dim in own + others
    }
    # SciPy's threads each take a few lines at a time, and longer ones if the length has a large prime factor.
    forward = THREADS * max(
        [lengths[dim] * (256 if fourier.is_awkward(lengths[dim]) else 64) for dim in own], default=0
    )
    for dim in others:
        length = lengths[dim]
        spectrum = whole * (2 if transform.type in (1, 4) else 1)
        library = fft_usage.library_bytes({dim: length}, spectrum, itemsize, is_real=transform.type != 4)
        copies = 2 * spectrum + whole * (is_sine + transform.is_orthogonal + (len(own) + len(others) > 1))
        copies += 2 * whole * (transform.type in (2, 3) and backend.active().needs_hermitian_input)
        forward = max(forward, copies + library + 2 * itemsize * length)
    weighing = whole * (not transform.is_orthogonal and transform.type != 4 and (transform.type, is_sine) != (1, True))
    return Use(forward + whole * is_padded, forward + weighing + whole * (x.shape != result.shape))


def _register(name: str, is_sine: bool) -> None:
    @kernel(name, usage=partial(_transform_use, is_sine=is_sine))
    def forward(context: Context, x: Tensor, *, dim: Shape, lengths: Shape, **params: Any) -> Tensor:
        x, dims = fourier.resize(x, context.result.shape), list(signal_lengths(x.shape, dim, lengths))
        return _transform(x, dims, _described(is_sine, **params)) if x.numel() else x.clone()

    @backward_of(name)
    def backward(
        context: Context, cotangent: Tensor, x: Tensor, *, dim: Shape, lengths: Shape, **params: Any
    ) -> tuple[Tensor | None]:
        if not x.numel():
            return (None,)
        dims = list(signal_lengths(x.shape, dim, lengths))
        return (fourier.resize(_adjoint(cotangent, dims, _described(is_sine, **params)), x.shape),)


_register("fft.dct", is_sine=False)
_register("fft.dst", is_sine=True)
