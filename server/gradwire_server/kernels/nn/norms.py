"""Normalisations: torch's fused kernels, and under autograd their formulas.

The fused kernels' own derivatives take the moments for constants from the third order on.
"""

from collections.abc import Callable, Sequence
from math import prod
from operator import add, mul
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server import backend
from gradwire_server.kernels.registry import Context, F, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies, elements, reducing, working_bytes
from gradwire_server.torch_types import cast, workable, working_type

aten = torch.ops.aten
Gradients = tuple[Tensor | None, ...]


@kernel("standardize", usage=reducing(copies(1, 4, kept=1, keeps=Keeps.NOTHING, form=Form.ONE_PASS), 1, 0.5, kept=1))
def standardize(context: Context, x: Tensor, *, dim: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    dims = reduced_dims(dim, x.ndim)
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    variance = centred.square().mean(dims, keepdim=True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _needs_formula(x: Tensor, *others: Tensor) -> bool:
    return not x.numel() or any(each.requires_grad for each in (x, *others))


def _affine(unit: Tensor, affine: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """`shape` is that in which the weight and the bias broadcast."""
    for combine, parameter in zip((mul, add), affine, strict=False):
        unit = combine(unit, cast(parameter, unit.dtype).reshape(shape))
    return unit


def _weight_and_bias(affine: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor | None]:
    return [*(cast(each, dtype).contiguous() for each in affine), None, None][:2]


def _wanted(context: Context, *positions: int) -> list[bool]:
    return [position in context.wanted for position in positions]


def _norm_use(sizes: Sizes) -> Use:
    x, moments = sizes.x, 8 * elements(sizes.results[1])
    parameters = 8 * sum(map(elements, sizes.operands[1:]))
    # Partial sums: for each sample and channel, or of the parameters' gradients for each thread or block of rows.
    partial_sums = 16 * prod(x.shape[:2]) if "groups" in sizes.params else min(parameters << 8, 6 * working_bytes(x))
    casts, unit = sizes.casts(x, x) + parameters, working_bytes(x)
    by_formula = unit * (3 + 2 * sizes.is_half)
    # Only CUDA has a fused kernel for the root mean square.
    is_unfused = len(sizes.results) == 2 and not backend.active().is_cuda
    # `Keeps.NOTHING` below hides from the prediction that the rule reads `x`, so its wide copy is counted here.
    rule = partial_sums + 2 * moments + 3 * unit * is_unfused + sizes.casts(x)
    if not sizes.is_differentiated:
        # A factor and an offset: for each sample and channel, or for each channel and thread or block.
        for_channels = (
            partial_sums // 2 * (x.ndim > 2) if "groups" in sizes.params else min(partial_sums, parameters << 5)
        )
        factors = for_channels * ("rank" not in sizes.params)
        return Use(2 * moments + unit * is_unfused + factors, casts=casts)
    kept = unit * (2 + sizes.is_half) + 2 * moments
    return Use(by_formula, by_formula + unit + moments, kept, Keeps.NOTHING, 4 * unit, 4 * unit, casts=casts, rule=rule)


def _norm_kernel(name: str, **facts: Any) -> Callable[[F], F]:
    return kernel(name, promotes=False, usage=_norm_use, halves=Halves.ALWAYS, **facts)


def _row_type(context: Context, affine: Sequence[Tensor]) -> torch.dtype:
    """CUDA's kernels for rows and groups take a half type only if the parameters have it too."""
    return context.dtype if all(each.dtype == context.dtype for each in affine) else working_type(context.dtype)


@_norm_kernel("layer_norm")
def layer_norm(context: Context, x: Tensor, *affine: Tensor, rank: int, eps: float) -> tuple[Tensor, ...]:
    shape, dtype = x.shape[-rank:], _row_type(context, affine)
    if _needs_formula(x, *affine):
        unit, mean, variance = standardize(context, workable(x), dim=tuple(range(-rank, 0)), eps=eps)
        return _affine(unit, affine, shape), mean, (variance + eps).rsqrt()
    weight, bias = _weight_and_bias(affine, dtype)
    return torch.native_layer_norm(cast(x, dtype), shape, weight, bias, eps)


@backward_of("layer_norm", is_fused=True)
def layer_norm_backward(
    context: Context, cotangent: Tensor, x: Tensor, *rest: Tensor, rank: int, eps: float
) -> Gradients:
    *affine, mean, rstd = rest
    if not x.numel():
        return None, None, None
    dtype = _row_type(context, affine)
    found: Gradients = aten.native_layer_norm_backward.default(
        *(cast(cotangent, dtype), cast(x, dtype), x.shape[-rank:], mean.contiguous(), rstd.contiguous()),
        *(*_weight_and_bias(affine, dtype), _wanted(context, 0, 1, 2)),
    )
    return found


@_norm_kernel("rms_norm")
def rms_norm(context: Context, x: Tensor, *weight: Tensor, rank: int, eps: float) -> tuple[Tensor, ...]:
    shape, dtype = x.shape[-rank:], _row_type(context, weight)
    if _needs_formula(x, *weight) or not backend.active().is_cuda:
        x = workable(x)
        rstd = (x.square().mean(tuple(range(-rank, 0)), keepdim=True) + eps).rsqrt()
        return _affine(x * rstd, weight, shape), rstd
    return tuple(aten._fused_rms_norm.default(cast(x, dtype), shape, _weight_and_bias(weight, dtype)[0], eps))


@backward_of("rms_norm", is_fused=True)
def rms_norm_backward(
    context: Context, cotangent: Tensor, x: Tensor, *rest: Tensor, rank: int, eps: float
) -> Gradients:
    *weight, rstd = rest
    if not x.numel():
        return None, None
    shape, dtype = x.shape[-rank:], _row_type(context, weight)
    cotangent, x = cast(cotangent, dtype), cast(x, dtype)
    if backend.active().is_cuda:
        arguments = shape, rstd.contiguous(), _weight_and_bias(weight, dtype)[0], _wanted(context, 0, 1)
        return tuple(aten._fused_rms_norm_backward.default(cotangent, x, *arguments))
    unit, inner = x * rstd, _affine(cotangent, weight, shape)
    overlap = (inner * unit).mean(tuple(range(-rank, 0)), keepdim=True)
    for_x = torch.addcmul(inner, unit, overlap, value=-1).mul_(rstd)
    return for_x, unit.mul_(cotangent).sum_to_size(shape) if weight else None


def _grouping(x: Tensor, groups: int) -> tuple[int, int, int, int]:
    return x.shape[0], x.shape[1], prod(x.shape[2:]), groups


@_norm_kernel("group_norm")
def group_norm(context: Context, x: Tensor, *affine: Tensor, groups: int, eps: float) -> tuple[Tensor, ...]:
    (batch, channels, places, _), dtype = _grouping(x, groups), _row_type(context, affine)
    if _needs_formula(x, *affine):
        grouped = workable(x).reshape(batch, groups, channels // groups, places)
        unit, mean, variance = standardize(context, grouped, dim=(2, 3), eps=eps)
        result = _affine(unit, affine, (groups, channels // groups, 1)).reshape(x.shape)
        return result, mean.flatten(1), (variance + eps).rsqrt().flatten(1)
    arguments = *_weight_and_bias(affine, dtype), *_grouping(x, groups), eps
    return tuple(aten.native_group_norm.default(cast(x, dtype).contiguous(), *arguments))


@backward_of("group_norm", is_fused=True)
def group_norm_backward(
    context: Context, cotangent: Tensor, x: Tensor, *rest: Tensor, groups: int, eps: float
) -> Gradients:
    *affine, mean, rstd = rest
    if not x.numel():
        return None, None, None
    dtype = _row_type(context, affine)
    found: Gradients = aten.native_group_norm_backward.default(
        *(cast(each, dtype).contiguous() for each in (cotangent, x, mean, rstd)),
        *(_weight_and_bias(affine, dtype)[0], *_grouping(x, groups), _wanted(context, 0, 1, 2)),
    )
    return found


def _running_positions(params: Params, arity: int) -> range:
    return range(arity - 2 * (params["running"] and params["training"]), arity)


def _batch_norm_by_formula(
    context: Context,
    x: Tensor,
    momentum: float,
    affine: Sequence[Tensor],
    moments: Sequence[Tensor],
    training: bool,
    eps: float,
) -> tuple[Tensor, ...]:
    shape, moments = (x.shape[1], *[1] * (x.ndim - 2)), [cast(each.detach(), x.dtype) for each in moments]
    if not training:
        mean, variance = (each.reshape(shape) for each in moments)
        return _affine((x - mean) * (variance + eps).rsqrt(), affine, shape), x.new_empty(0), x.new_empty(0)
    unit, mean, variance = standardize(context, x, dim=(0, *range(2, x.ndim)), eps=eps)
    mean, variance, count = mean.flatten(), variance.flatten(), x.shape[0] * prod(x.shape[2:])
    targets = mean.detach(), variance.detach() * (count / max(count - 1, 1))
    moved = [old + momentum * (target - old) if count else old for old, target in zip(moments, targets, strict=False)]
    return _affine(unit, affine, shape), mean, (variance + eps).rsqrt(), *moved


@_norm_kernel("batch_norm", takes_numbers=True, updates=_running_positions)
def batch_norm(
    context: Context, x: Tensor, momentum: float, *others: Tensor, running: bool, training: bool, eps: float
) -> tuple[Tensor, ...]:
    first = len(others) - 2 * running
    if _needs_formula(x, *others):
        return _batch_norm_by_formula(context, workable(x), momentum, others[:first], others[first:], training, eps)
    # Beside a half type, CUDA takes parameters of that type or of float32.
    dtype = _row_type(context, others)
    moments = [
        each.to(dtype, copy=training and position not in context.donated).contiguous()
        for position, each in enumerate(others[first:], 2 + first)
    ]
    result, mean, rstd = aten.native_batch_norm.default(
        cast(x, context.dtype),
        *_weight_and_bias(others[:first], dtype),
        *(moments or (None, None)),
        training,
        momentum,
        eps,
    )
    return (result, mean, rstd, *moments) if training else (result, mean[:0], rstd[:0])


@backward_of("batch_norm", is_fused=True)
def batch_norm_backward(
    context: Context,
    cotangent: Tensor,
    x: Tensor,
    momentum: float,
    *rest: Tensor,
    running: bool,
    training: bool,
    eps: float,
) -> Gradients:
    *others, mean, rstd = rest
    if not x.numel():
        return (None,) * len(context.operands)
    first, dtype = len(others) - 2 * running, _row_type(context, others)
    moments = [None, None] if training else [cast(each, dtype).contiguous() for each in others[first:]]
    wanted = [0 in context.wanted, *(position < 2 + first and position in context.wanted for position in (2, 3))]
    for_x, *for_affine = aten.native_batch_norm_backward.default(
        *(cotangent, cast(x, context.dtype), _weight_and_bias(others[:first], dtype)[0], *moments),
        *(mean.contiguous(), rstd.contiguous(), training, eps, wanted),
    )
    return for_x, None, *for_affine[:first], None, None
