"""Normalisations."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, cast, lowers, reshape
from gradwire.frontends.torch.device.recording import run, run_all

MaybeTensor = Tensor | None


def _wide(x: Tensor) -> Tensor:
    """Moments are kept in single precision at least, as on CUDA. In half, a deviation of 256 has no variance."""
    return cast(x, torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def _affine(x: Tensor, weight: MaybeTensor, bias: MaybeTensor, shape: Ints) -> Tensor:
    """`shape` is that in which the weight and the bias broadcast."""
    scaled = x if weight is None else x * reshape(weight, shape)
    return scaled if bias is None else scaled + reshape(bias, shape)


def _gradients(
    cotangent: Tensor,
    unit: Tensor,
    rstd: Tensor,
    weight: MaybeTensor,
    shape: Ints,
    dims: list[int] | None,
    wanted: Sequence[bool],
) -> list[MaybeTensor]:
    """Those of x, weight and bias, which autograd casts to their types.

    `unit` is x standardized: by its own moments over `dims`, or if that is None, by the running ones.
    """
    found: list[MaybeTensor] = [None, None, None]
    cotangent = _wide(cotangent)
    if wanted[0]:
        inner = _affine(cotangent, weight, None, shape)
        if dims is not None:
            inner = torch.addcmul(inner - inner.mean(dims, True), unit, (inner * unit).mean(dims, True), value=-1)
        found[0] = inner * rstd
    if wanted[1]:
        found[1] = (cotangent * unit).sum_to_size(*shape)
    if wanted[2]:
        found[2] = cotangent.sum_to_size(*shape).clone()
    return found


def _shaped(found: list[MaybeTensor], x: Tensor, parameter_shape: Ints) -> list[MaybeTensor]:
    shapes = (x.shape, parameter_shape, parameter_shape)
    return [None if each is None else reshape(each, shape) for each, shape in zip(found, shapes, strict=True)]


@lowers("native_layer_norm")
def layer_norm(x: Tensor, shape: Ints, weight: MaybeTensor, bias: MaybeTensor, eps: float) -> tuple[Tensor, ...]:
    shapes = [x.shape[-len(shape) :], *(each.shape for each in (weight, bias) if each is not None)]
    if not shape or any(each != tuple(shape) for each in shapes):
        raise RuntimeError(f"layer_norm: normalized_shape is {list(shape)}, but the operands end in {shapes}")
    unit, mean, variance = run_all("standardize", _wide(x), dim=list(range(-len(shape), 0)), eps=eps)
    return cast(_affine(unit, weight, bias, shape), x.dtype), mean, (variance + eps).rsqrt()


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    wanted: list[bool],
) -> list[MaybeTensor]:
    return _gradients(cotangent, (x - mean) * rstd, rstd, weight, shape, list(range(-len(shape), 0)), wanted)


@lowers("native_group_norm")
def group_norm(
    x: Tensor, weight: MaybeTensor, bias: MaybeTensor, batch: int, channels: int, places: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    grouped = reshape(x, (batch, groups, channels // groups, places))
    unit, mean, variance = run_all("standardize", _wide(grouped), dim=(2, 3), eps=eps)
    result = cast(_affine(unit, weight, bias, (groups, channels // groups, 1)), x.dtype)
    return reshape(result, x.shape), reshape(mean, (batch, groups)), reshape((variance + eps).rsqrt(), (batch, groups))


@lowers("native_group_norm_backward")
def group_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: MaybeTensor,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    wanted: list[bool],
) -> list[MaybeTensor]:
    shape = (batch, groups, channels // groups, places)
    mean, rstd = (reshape(each, (batch, groups, 1, 1)) for each in (mean, rstd))
    unit = (reshape(x, shape) - mean) * rstd
    found = _gradients(reshape(cotangent, shape), unit, rstd, weight, (*shape[1:3], 1), [2, 3], wanted)
    return _shaped(found, x, (channels,))


def _by_channel(x: Tensor) -> tuple[list[int], tuple[int, ...]]:
    """The dims that batch normalisation reduces, and the shape in which one value for each channel broadcasts."""
    return [0, *range(2, x.ndim)], (x.shape[1], *[1] * (x.ndim - 2))


@lowers("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    dims, shape = _by_channel(x)
    if not is_training:
        if running_mean is None or running_variance is None:
            raise RuntimeError("batch_norm needs running_mean and running_var when it is not training")
        unit = (_wide(x) - reshape(running_mean, shape)) * reshape((_wide(running_variance) + eps).rsqrt(), shape)
        return cast(_affine(unit, weight, bias, shape), x.dtype), x.new_zeros(0), x.new_zeros(0)
    unit, mean, variance = run_all("standardize", _wide(x), dim=dims, eps=eps)
    mean, variance = reshape(mean, shape[:1]), reshape(variance, shape[:1])
    count = prod(x.shape[d] for d in dims)
    for running, moment in ((running_mean, mean), (running_variance, variance * count / (count - 1))):
        if running is not None:
            running.copy_(run("lerp", running, moment, momentum))
    return cast(_affine(unit, weight, bias, shape), x.dtype), mean, (variance + eps).rsqrt()


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    weight: MaybeTensor,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    rstd: Tensor,
    is_training: bool,
    eps: float,
    wanted: list[bool],
) -> list[MaybeTensor]:
    dims, shape = _by_channel(x)
    moments = (mean, rstd) if is_training else (_wide(running_mean), (_wide(running_variance) + eps).rsqrt())
    mean, rstd = (reshape(each, shape) for each in moments)
    found = _gradients(cotangent, (x - mean) * rstd, rstd, weight, shape, dims if is_training else None, wanted)
    return _shaped(found, x, shape[:1])


@lowers("_weight_norm_interface_backward")
def weight_norm_backward(cotangent: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    for_g = (cotangent * v).sum_to_size(*g.shape) / norms
    return (cotangent - v * (for_g / norms)) * (g / norms), for_g


@lowers("embedding_renorm")
def embedding_renorm(table: Tensor, index: Tensor, largest: float, p: float) -> Tensor:
    rows = table[index.flatten()]
    norms = torch.linalg.vector_norm(rows, p, 1, keepdim=True)
    return table.index_put([index.flatten()], torch.where(norms > largest, rows * (largest / (norms + 1e-7)), rows))
