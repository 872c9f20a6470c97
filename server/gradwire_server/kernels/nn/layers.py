"""Lookups and losses."""

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import InvalidArgument
from gradwire_server import backend
from gradwire_server.kernels.indices import host_range, in_range
from gradwire_server.kernels.movement.indexing import select_use
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies, elements, view, widening
from gradwire_server.kernels.workspaces import checking, remembering
from gradwire_server.sparse.sums import add_up, take
from gradwire_server.torch_types import cast, movable, workable, working_type

# In the order of torch's codes for them.
_REDUCTIONS = ("none", "mean", "sum")
# A float32 holds each count up to this.
_EXACT_COUNT = 1 << 24


@kernel("embedding", promotes=False, usage=select_use)
def embedding(context: Context, table: Tensor, index: Tensor) -> Tensor:
    rows = in_range(context, index, len(table)).reshape(-1)
    return take(movable(table), rows).reshape(context.result.shape)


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
    casts = sizes.moving_casts() if reduce == "sum" and backend.active().is_cuda else sizes.casts(x, result)
    use = use._replace(forward=checking(segments) + use.forward, form=Form.ROW_MAJOR)
    return use._replace(casts=casts, remembered=remembering(elements(segments)))


@kernel("segment_reduce", promotes=False, usage=_segment_use)
def segment_reduce(context: Context, x: Tensor, segments: Tensor, *, count: int, reduce: str) -> Tensor:
    slots = in_range(context, segments, count)
    if reduce == "sum":
        return add_up(x, slots, count)
    x, spare = workable(x), (1,) * (x.ndim - 1)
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
    scores, target, *weight = sizes.operands
    count, is_weighted = elements(target), len(sizes.results) > 1
    each = max(sizes.itemsize, 4) * count
    forward = checking(target) + 9 * count + (2 + 2 * is_weighted) * each
    backward = (2 + is_weighted) * each + sum([sizes.adding(count, count, elements(x)) for x in weight])
    # On a CPU, scattering into a half type goes through a float32 copy of the whole gradient.
    backward += 0 if backend.active().is_cuda else widening(scores)
    # `gather` keeps the scores, though its gradient reads only their shape. On a CPU it may widen a half type.
    kept, casts = 9 * count + scores.values_bytes + 2 * each * is_weighted, 4 * count * (scores.dtype.itemsize < 4)
    keeps, rule = Keeps.NOTHING if weight else None, forward + backward
    return Use(forward, backward, kept, keeps, graph=0, second=backward, form=Form.ROW_MAJOR, casts=casts, rule=rule)


def _classes(context: Context, target: Tensor, count: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each target's class, with a dim for the classes, and whether it is ignored."""
    target = workable(target).long()
    is_ignored = target == ignore_index
    return in_range(context, target.masked_fill(is_ignored, 0), count).unsqueeze(1), is_ignored


def _picked(scores: Tensor, classes: Tensor, is_ignored: Tensor) -> Tensor:
    # No score is gathered twice, so the gradient adds nothing up and has the same bits in every run.
    return workable(scores.gather(1, classes)).squeeze(1).neg().masked_fill_(is_ignored, 0)


@kernel("nll_loss", promotes=False, usage=_nll_use)
def nll_loss(context: Context, scores: Tensor, target: Tensor, *, ignore_index: int) -> Tensor:
    return _picked(scores, *_classes(context, target, scores.shape[1], ignore_index))


def _target_weights(context: Context, classes: Tensor, is_ignored: Tensor, *weight: Tensor) -> Tensor:
    zero, one = (context.tensor(number, working_type(context.dtype)) for number in (0, 1))
    each = take(workable(weight[0]), classes.reshape(-1)).reshape(is_ignored.shape) if weight else one
    return torch.where(is_ignored, zero, each)


def _unweighted_total(scores: Tensor, target: Tensor, weight: tuple[Tensor, ...], ignore_index: int) -> Tensor | None:
    """The number of targets, if each has a weight of 1 and is known to be a class. Nothing then needs a mask."""
    if weight or scores.ndim != 2 or scores.dtype.itemsize < 4 or scores.requires_grad or len(target) > _EXACT_COUNT:
        return None
    least, most = host_range(target) or (-1, -1)
    if least < 0 or most >= scores.shape[1] or least <= ignore_index <= most:
        return None
    return scores.new_full((), len(target))


@kernel("weighted_nll_loss", promotes=False, usage=_nll_use, halves=Halves.ALWAYS)
def weighted_nll_loss(
    context: Context, scores: Tensor, target: Tensor, *weight: Tensor, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor]:
    if (total := _unweighted_total(scores, target, weight, ignore_index)) is not None:
        # torch's own reduction adds in another order.
        losses = functional.nll_loss(scores, target, ignore_index=ignore_index, reduction="none")
    else:
        classes, is_ignored = _classes(context, target, scores.shape[1], ignore_index)
        losses, weights = _picked(scores, classes, is_ignored), _target_weights(context, classes, is_ignored, *weight)
        losses, total = losses * weights if weight else losses, weights.sum()
    return losses if reduction == "none" else losses.sum() / total if reduction == "mean" else losses.sum(), total


@backward_of("weighted_nll_loss", is_fused=True)
def weighted_nll_loss_backward(
    context: Context,
    cotangent: Tensor,
    scores: Tensor,
    target: Tensor,
    *weight: Tensor,
    ignore_index: int,
    reduction: str,
) -> tuple[Tensor | None, ...]:
    if (total := _unweighted_total(scores, target, weight, ignore_index)) is not None:
        arguments = None, _REDUCTIONS.index(reduction), ignore_index, total
        return (torch.ops.aten.nll_loss_backward.default(cotangent, scores, target, *arguments),)
    classes, is_ignored = _classes(context, target, scores.shape[1], ignore_index)
    weights, cotangent = _target_weights(context, classes, is_ignored, *weight), workable(cotangent)
    share = cotangent / weights.sum() if reduction == "mean" else cotangent
    picked = cast((weights * share).neg_().masked_fill_(is_ignored, 0), scores.dtype)
    for_scores = scores.new_zeros(scores.shape).scatter_(1, classes, picked.unsqueeze(1))
    if 2 not in context.wanted:
        return (for_scores,)
    losses = _picked(scores, classes, is_ignored)
    if reduction == "mean":
        losses -= (losses * weights).sum() / weights.sum()
    terms = (losses * share).masked_fill_(is_ignored, 0)
    return for_scores, None, add_up(terms.reshape(-1), classes.reshape(-1), scores.shape[1])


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
