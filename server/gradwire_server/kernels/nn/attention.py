"""Attention: a fused kernel where the device has one for the operands, and otherwise matrix products in blocks."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Spec
from gradwire_server import backend
from gradwire_server.backend import Attention, AttentionForm, FusedAttention
from gradwire_server.kernels.plain import attention as plain
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Keeps, Sizes, Use, widening, working_bytes
from gradwire_server.torch_types import cast, number_in, working_type

_BIAS = 4


def _form(operands: tuple[Spec, ...], dtype: torch.dtype, dropout: float) -> AttentionForm:
    (batch, heads, _, features), value_features = operands[0].shape, operands[2].shape[3]
    return AttentionForm(dtype, batch, heads, features, value_features, len(operands) > _BIAS, dropout > 0)


def _fused(context: Context, task: Attention, *, for_bias: bool = False) -> FusedAttention | None:
    fused, form = backend.active().fused_attention, _form(context.operands, context.dtype, task.dropout)
    return fused if fused and task.dropout < 1 and fused.serves(form, for_bias=for_bias) else None


def _task(context: Context, operands: tuple[Any, ...], is_causal: bool, scale: float, dropout: float) -> Attention:
    query, key, value, *bias = (cast(x, context.dtype) for x in (*operands[:3], *operands[_BIAS:]))
    settings = is_causal, scale, dropout, number_in(operands[3]), context.budget.check
    return Attention(query, key, value, bias[0] if bias else None, *settings)


def _attention_use(sizes: Sizes) -> Use:
    tensors, result = (*sizes.operands[:3], *sizes.operands[_BIAS:]), sizes.results[0]
    (batch, heads, queries, _), keys, dropout = sizes.x.shape, sizes.operands[1].shape[2], sizes.params["dropout"]
    itemsize, fused = working_type(sizes.computed_in).itemsize, backend.active().fused_attention
    scores, sides = itemsize * batch * heads * queries * keys, sum(map(working_bytes, (*tensors[:3], result)))
    # A block has its scores, their softmax, and masks.
    layers = 2.5 + bool(tensors[3:]) + 2 * bool(dropout)
    block = min(scores, itemsize * max(plain.block_scores(), heads * keys))
    widened = widening(*tensors, result) * sizes.is_half
    forward = (layers + 1) * block + 3 * working_bytes(result) + working_bytes(sizes.x) + widened
    rule = (layers + 3) * block + sides + 2 * widened
    form, for_bias = _form(sizes.operands, sizes.computed_in, dropout), _BIAS in sizes.wanted
    if fused and dropout < 1 and fused.suits(form, for_bias=for_bias):
        is_cuda = backend.active().is_cuda
        # CUDA's kernel pads the bias, and keeps its sums in float32. A CPU's has a few tiles for each thread.
        padded = sum([sizes.itemsize * prod(x.shape[:3]) * (keys + 16) for x in tensors[3:]]) * is_cuda
        tiles = min(2 * scores, torch.get_num_threads() << 21) * (not is_cuda)
        rounded = itemsize * batch * heads * 128 * (256 + sizes.x.shape[3] + result.shape[3]) * is_cuda
        rule = padded + tiles + rounded + 3 * sides + for_bias * sizes.itemsize * batch * heads * queries * (keys + 16)
        if not sizes.is_differentiated:
            forward = padded + tiles + (working_bytes(result) + 128 * batch * heads) * is_cuda
    if not sizes.is_differentiated:
        return Use(forward)
    kept = layers * scores + sides + widened
    forward += scores * bool(dropout)
    return Use(forward, 3 * block + sides, kept, Keeps.OPERANDS, graph=3 * scores, second=6 * block + sides, rule=rule)


@kernel("attention", promotes=False, usage=_attention_use, halves=Halves.ALWAYS, takes_numbers=True, multiplies=True)
def attention(
    context: Context, *operands: Tensor | Number, is_causal: bool, scale: float, dropout: float, tf32: bool
) -> tuple[Tensor, Tensor]:
    task = _task(context, operands, is_causal, scale, dropout)
    if _is_empty(task):
        return task.query.new_zeros(context.result.shape), task.query.new_zeros(context.results[1].shape)
    fused = _fused(context, task)
    if fused and not any(x is not None and x.requires_grad for x in task[:4]):
        return fused.forward(task)
    return plain.forward(task, fused.dropout_mask(task) if fused and dropout else None)


def _is_empty(task: Attention) -> bool:
    return not (task.query.shape[:3].numel() and task.value.numel())


@backward_of("attention", is_fused=True)
def attention_backward(
    context: Context, cotangent: Tensor, *rest: Any, is_causal: bool, scale: float, dropout: float, tf32: bool
) -> tuple[Tensor | None, ...]:
    task, for_bias = _task(context, rest[:-2], is_causal, scale, dropout), _BIAS in context.wanted
    if _is_empty(task):
        return (None,) * len(context.operands)
    if fused := _fused(context, task, for_bias=for_bias):
        found: Any = fused.backward(task, cast(rest[-2], context.dtype), rest[-1], cotangent, for_bias)
    else:
        found = plain.backward(task, cotangent, for_bias)
    return *found[:3], None, found[3].sum_to_size(context.operands[_BIAS].shape) if for_bias else None
