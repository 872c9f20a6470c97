"""Scaled dot-product attention as one op. On a device that it does not know, torch would store all the scores."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.differentiable import call_program, loops_over_batches, program_for
from gradwire.frontends.torch.device.geometry import strides_like
from gradwire.frontends.torch.device.lowerings.random_ops import new_seed
from gradwire.frontends.torch.device.lowerings.table import allows_tf32, composite, lowers, positions_of
from gradwire.frontends.torch.device.recording import run_all, runtime_among
from gradwire.frontends.torch.device.tensor import DeviceTensor, with_strides
from gradwire_protos.ir.program import gradient_of
from gradwire_protos.ops import OPS
from gradwire_protos.ops.common import broadcast

_NAME = "scaled_dot_product_attention"


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, attributes: dict[str, Any], *operands: Any) -> Tensor:
        query, key, value, ctx.seed, *bias = operands
        result, logsumexp = run_all("attention", *operands, **attributes)
        # As torch's fused kernels do, so that the heads can be joined by a view.
        result = with_strides(result, strides_like(query) if result.shape == query.shape else None)
        ctx.attributes = attributes
        ctx.save_for_backward(query, key, value, *bias, result, logsumexp)
        return result

    @staticmethod
    @loops_over_batches
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, result, logsumexp = ctx.saved_tensors
        operands, wanted = [*tensors[:3], ctx.seed, *tensors[3:]], positions_of(ctx.needs_input_grad[1:])
        runtime = runtime_among(operands)
        forward = program_for(runtime, "attention", operands, ctx.attributes)
        program = gradient_of(forward, wanted, (0,), OPS["attention"].saves)
        # A higher derivative flows through the operands, so the saved result is a constant.
        found = call_program(runtime, program, [*operands, result.detach(), logsumexp, cotangent])
        by_position = dict(zip(wanted, found, strict=True))
        return None, *map(by_position.get, range(len(operands)))


def _can_fuse(tensors: Sequence[Tensor], mask: Tensor | None, is_causal: bool, has_groups: bool) -> bool:
    """If not, torch's composite kernel computes the result or raises its own error."""
    query, key, value = tensors
    given = [*tensors, *([] if mask is None else [mask])]
    if private.is_transformed() or private.has_dual_level() or not all(type(x) is DeviceTensor for x in given):
        return False
    if any(x.ndim < 2 + has_groups or x.dtype is not query.dtype or not x.numel() for x in tensors):
        return False
    if has_groups and (query.shape[-3] % key.shape[-3] or query.shape[-3] % value.shape[-3]):
        return False
    fits = query.is_floating_point() and query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]
    return fits and (mask is None or (not is_causal and mask.dtype in (torch.bool, query.dtype)))


def _with_four_dims(x: Tensor, leading: Sequence[int]) -> Tensor:
    """All the `leading` dims but the last are the batch. Heads and a batch of one stay as they are, to broadcast."""
    x = x if x.ndim == len(leading) + 2 else x[(None,) * (len(leading) + 2 - x.ndim)]
    if x.ndim == 4:
        return x
    return (x if prod(x.shape[:-3]) == 1 else x.expand(*leading[:-1], -1, -1, -1)).flatten(0, -4)


@lowers(_NAME, above_autograd=True)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not _can_fuse((query, key, value), mask, is_causal, enable_gqa):
        return composite(_NAME)(query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=enable_gqa)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    shape = broadcast(*(tuple(x.shape[:-2]) for x in (query, key, value)))
    leading = (1, 1, *shape)[-max(len(shape), 2) :]
    tensors = [x if x.shape[:-2] == leading else x.expand(*leading, -1, -1) for x in (query, key, value)]
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    query, key, value, *bias = (_with_four_dims(x, leading) for x in (*tensors, *([] if mask is None else [mask])))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    attributes = {"is_causal": is_causal, "scale": scale, "dropout": dropout, "tf32": allows_tf32(query)}
    result = _Attention.apply(attributes, query, key, value, new_seed() if dropout else 0, *bias)
    return result if len(shape) == 2 else result.reshape(*shape, *result.shape[2:])
