"""Activations, normalisation, lookups and losses."""

from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse.sums import add_up, add_up_bytes, take
from gradwire_server.torch_types import workable


@kernel("silu", workspace=0.5)
def silu(context: Context, x: Tensor) -> Tensor:
    return functional.silu(x)


@kernel("log_sigmoid")
def log_sigmoid(context: Context, x: Tensor) -> Tensor:
    return functional.logsigmoid(x)


@kernel("softplus", workspace=0.5)
def softplus(context: Context, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return functional.softplus(x, beta, threshold)


@kernel("standardize", workspace=1.5)
def standardize(context: Context, x: Tensor, *, dim: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    # torch's fused normalisations take their moments for constants from the third derivative on.
    dims = reduced_dims(dim, x.ndim)
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    variance = centred.square().mean(dims, keepdim=True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _lookup_bytes(step: Step) -> int:
    return 24 * prod(step.operands[1].shape)


@kernel("embedding", promotes=False, workspace=0, extra_bytes=_lookup_bytes)
def embedding(context: Context, table: Tensor, index: Tensor) -> Tensor:
    rows = in_range(context, index, len(table)).reshape(-1)
    return take(workable(table), rows).reshape(context.result.shape)


def _segment_bytes(step: Step) -> int:
    x, result = step.operands[0], step.results[0]
    assert isinstance(step.node, Apply)
    # The mean divides its sums. The extremes compare each row with its segment's, and add up the winners.
    copies = {"sum": 0, "mean": prod(result.shape)}.get(
        step.node.params["reduce"], 3 * (prod(x.shape) + prod(result.shape))
    )
    others = 16 * result.shape[0] + copies * max(x.dtype.itemsize, 4)
    return add_up_bytes(prod(x.shape), prod(result.shape), max(x.dtype.itemsize, 4)) + others + _lookup_bytes(step)


@kernel("segment_reduce", promotes=False, workspace=0, extra_bytes=_segment_bytes)
def segment_reduce(context: Context, x: Tensor, segments: Tensor, *, count: int, reduce: str) -> Tensor:
    x, slots = workable(x), in_range(context, segments, count)
    if reduce == "sum":
        return add_up(x, slots, count)
    spare = (1,) * (x.ndim - 1)
    if reduce == "mean":
        sizes = add_up(torch.ones_like(slots), slots, count)
        return add_up(x, slots, count) / sizes.clamp(min=1).reshape(count, *spare)
    index = slots.reshape(len(slots), *spare).expand_as(x)
    extremes = x.new_zeros(context.result.shape).scatter_reduce_(0, index, x.detach(), reduce, include_self=False)
    if not x.requires_grad:
        return extremes
    wins = x.detach() == take(extremes, slots)
    # These terms are zero, and are there to carry the gradient to the rows that won.
    carriers = torch.where(wins & x.isfinite(), x - x.detach(), 0)
    return extremes + add_up(carriers, slots, count) / add_up(wins.to(x.dtype), slots, count).clamp(min=1)


@kernel("nll_loss", promotes=False, workspace=0, extra_bytes=lambda step: 3 * _lookup_bytes(step))
def nll_loss(context: Context, scores: Tensor, target: Tensor, *, ignore_index: int) -> Tensor:
    target = workable(target).long()
    is_ignored = target == ignore_index
    classes = in_range(context, target.masked_fill(is_ignored, 0), scores.shape[1])
    # No score is gathered twice, so the gradient adds nothing up and has the same bits in every run.
    return workable(scores).gather(1, classes.unsqueeze(1)).squeeze(1).neg().masked_fill(is_ignored, 0)


def _broadcast_bytes(step: Step) -> int:
    return 4 * max(step.results[0].dtype.itemsize, 4) * prod(step.results[0].shape)


@kernel("logit_cross_entropy", extra_bytes=_broadcast_bytes)
def logit_cross_entropy(context: Context, x: Tensor, target: Tensor) -> Tensor:
    return (1 - target) * x - functional.logsigmoid(x)


@kernel("huber_loss", workspace=0, extra_bytes=_broadcast_bytes)
def huber_loss(context: Context, x: Tensor, target: Tensor, *, delta: float) -> Tensor:
    error = x - target
    capped = error.clamp(-delta, delta)
    return capped * (error - capped / 2)


@kernel("checked", promotes=False, workspace=0)
def checked(context: Context, x: Tensor, holds: Tensor, *, rule: str) -> Tensor:
    context.expectations.expect(holds.all(), lambda: InvalidArgument(f"the data breaks the rule {rule[:200]!r}"))
    return x
