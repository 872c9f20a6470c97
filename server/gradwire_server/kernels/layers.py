"""Activations, normalisation, lookups and losses."""

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import (
    Form,
    Keeps,
    Sizes,
    Use,
    checking,
    copies,
    elements,
    one_pass,
    reducing,
    view,
    widening,
)
from gradwire_server.sparse.sums import add_up, take
from gradwire_server.torch_types import cast, workable


@kernel("silu", usage=one_pass(0, Keeps.OPERANDS, graph=4))
def silu(context: Context, x: Tensor) -> Tensor:
    return functional.silu(x)


@kernel("log_sigmoid", usage=copies(1, kept=1, keeps=Keeps.OPERANDS, second=4, form=Form.ROW_MAJOR))
def log_sigmoid(context: Context, x: Tensor) -> Tensor:
    return functional.logsigmoid(x)


@kernel("softplus", usage=one_pass(0, Keeps.OPERANDS, second=6.5))
def softplus(context: Context, x: Tensor, *, beta: float, threshold: float) -> Tensor:
    return functional.softplus(x, beta, threshold)


@kernel("standardize", usage=reducing(copies(1, 4, kept=1, keeps=Keeps.NOTHING, form=Form.ONE_PASS), 1, 0.5, kept=1))
def standardize(context: Context, x: Tensor, *, dim: Shape, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    # torch's fused normalisations take their moments for constants from the third derivative on.
    dims = reduced_dims(dim, x.ndim)
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    variance = centred.square().mean(dims, keepdim=True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _lookup_use(sizes: Sizes) -> Use:
    table, index = sizes.operands
    backward = sizes.adding(elements(index), elements(sizes.results[0]), elements(table))
    casts = widening(table, sizes.results[0])
    return Use(checking(index), backward, 8 * elements(index), form=Form.ROW_MAJOR, casts=casts)


@kernel("embedding", promotes=False, usage=_lookup_use)
def embedding(context: Context, table: Tensor, index: Tensor) -> Tensor:
    rows = in_range(context, index, len(table)).reshape(-1)
    return take(workable(table), rows).reshape(context.result.shape)


def _segment_use(sizes: Sizes) -> Use:
    (x, segments), result, reduce = sizes.operands, sizes.results[0], sizes.params["reduce"]
    adding, kept = sizes.adding(elements(segments), elements(x), elements(result)), 8 * elements(segments)
    if reduce == "sum":
        use = Use(adding, 0, kept)
    elif reduce == "mean":
        counts = (16 + sizes.itemsize) * result.shape[0]
        use = Use(adding + sizes.result + counts + kept, sizes.result, kept + counts)
    elif sizes.is_differentiated:
        # It compares each row with its segment's extreme, and adds up the winners.
        use = Use(
            adding + 2.25 * sizes.of(x) + 3 * sizes.result,
            sizes.of(x) + sizes.result,
            kept + elements(x) + sizes.result,
        )
    else:
        use = Use(32 * elements(segments))
    return use._replace(forward=checking(segments) + use.forward, form=Form.ROW_MAJOR, casts=sizes.casts(x, result))


@kernel("segment_reduce", promotes=False, usage=_segment_use)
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


def _nll_use(sizes: Sizes) -> Use:
    scores, target = sizes.operands
    forward = checking(target) + 9 * elements(target) + 2 * sizes.result
    # `gather` keeps the scores, though its gradient reads only their shape.
    kept = 9 * elements(target) + sizes.of(scores)
    return Use(forward, 2 * sizes.result, kept, form=Form.ONE_PASS, casts=sizes.casts(scores, sizes.results[0]))


@kernel("nll_loss", promotes=False, usage=_nll_use)
def nll_loss(context: Context, scores: Tensor, target: Tensor, *, ignore_index: int) -> Tensor:
    target = workable(target).long()
    is_ignored = target == ignore_index
    classes = in_range(context, target.masked_fill(is_ignored, 0), scores.shape[1])
    # No score is gathered twice, so the gradient adds nothing up and has the same bits in every run.
    return workable(scores).gather(1, classes.unsqueeze(1)).squeeze(1).neg().masked_fill(is_ignored, 0)


@kernel("logit_cross_entropy", usage=copies(4, 1, kept=2, keeps=Keeps.OPERANDS, second=6, form=Form.ROW_MAJOR))
def logit_cross_entropy(context: Context, x: Tensor, target: Tensor) -> Tensor:
    return (1 - target) * x - functional.logsigmoid(x)


@kernel("huber_loss", usage=copies(3, 1, kept=3, keeps=Keeps.NOTHING, form=Form.ONE_PASS))
def huber_loss(context: Context, x: Tensor, target: Tensor, *, delta: float) -> Tensor:
    error = x - target
    capped = error.clamp(-delta, delta)
    return capped * (error - capped / 2)


@kernel("checked", promotes=False, usage=view(Form.ALIAS))
def checked(context: Context, x: Tensor, holds: Tensor, *, rule: str) -> Tensor:
    context.expectations.expect(holds.all(), lambda: InvalidArgument(f"the data breaks the rule {rule[:200]!r}"))
    return x


@kernel("gelu", usage=copies(keeps=Keeps.OPERANDS, second=4.5, form=Form.ROW_MAJOR))
def gelu(context: Context, x: Tensor, *, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


@backward_of("gelu")
def gelu_backward(context: Context, cotangent: Tensor, x: Tensor, *, approximate: str) -> tuple[Tensor]:
    return (torch.ops.aten.gelu_backward(cotangent, cast(x, cotangent.dtype), approximate=approximate),)


@kernel("leaky_relu", usage=copies(1.25, 1.75, kept=0.25, form=Form.ONE_PASS))
def leaky_relu(context: Context, x: Tensor, *, negative_slope: float) -> Tensor:
    return torch.where(x > 0, x, x * negative_slope)
