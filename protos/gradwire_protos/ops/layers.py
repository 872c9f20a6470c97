"""Lookups and losses."""

from typing import Literal

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    require,
    require_index,
    require_real,
    require_real_floating,
    single_or_wider,
)
from gradwire_protos.ops.registry import op, pointwise


@op("embedding", reads={0: (1,)}, sparse=False)
def embedding(table: Spec, index: Spec) -> Spec:
    """The row of `table` for each element of `index`."""
    require_index(index)
    require(table.ndim, "table must have a dim")
    return Spec(table.dtype, index.shape + table.shape[1:])


@op("segment_reduce", sparse=False)
def segment_reduce(
    x: Spec, segments: Spec, *, count: int, reduce: Literal["sum", "mean", "amax", "amin"] = "sum"
) -> Spec:
    """`count` rows, each combining the rows of `x` whose entry in `segments` names it, or zero if none does.

    Rows that tie for an extreme share its gradient equally.
    """
    require_index(segments, "segments")
    require(x.ndim and segments.shape == x.shape[:1], "segments must have one entry for each row of x")
    require(count >= 0, f"count is {count}; expected 0 or more")
    require(x.dtype.is_inexact, "x must be floating")
    if reduce in ("amax", "amin"):
        require_real(x)
    return Spec(x.dtype, (count, *x.shape[1:]))


@op("nll_loss", reads={0: (1,)}, sparse=False)
def nll_loss(scores: Spec, target: Spec, *, ignore_index: int = -100) -> Spec:
    """For each target, minus the score of its class, or 0 if it is ignored. Classes run along dim 1 of the scores."""
    require_index(target, "target")
    require_real_floating(scores, "scores")
    fits = scores.ndim > 1 and target.shape == scores.shape[:1] + scores.shape[2:]
    require(fits, "target must have the shape of scores without dim 1")
    return Spec(scores.dtype, target.shape)


@op("weighted_nll_loss", results=2, sparse=False)
def weighted_nll_loss(
    scores: Spec,
    target: Spec,
    *weight: Spec,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Spec, Spec]:
    """`nll_loss` times any weight of each target's class, and the sum of those weights, by which a mean divides."""
    losses = nll_loss(scores, target)
    require(
        weight in ((), (Spec(scores.dtype, scores.shape[1:2]),)), "weight must be like scores, with one for each class"
    )
    return losses if reduction == "none" else Spec(scores.dtype, ()), Spec(single_or_wider(scores.dtype), ())


@pointwise("logit_cross_entropy", sparse=False)
def pointwise_loss(x: Spec, target: Spec) -> Spec:
    require_real(x)
    require_real(target, "target")
    return Spec(dtypes.inexact(arithmetic_type(x, target)), broadcast(x.shape, target.shape))


@pointwise("huber_loss", sparse=False)
def huber_loss(x: Spec, target: Spec, *, delta: float = 1.0) -> Spec:
    require(0 < delta < ATTRIBUTE_BOUND, f"delta is {delta}; expected a finite number above 0")
    return pointwise_loss(x, target)


@op("checked", reads={0: (1,)}, sparse=False)
def checked(x: Spec, holds: Spec, *, rule: str = "") -> Spec:
    """`x`, or an error that quotes the rule unless all of `holds` is true. It spares a client reading `holds`."""
    require(holds.dtype is dtypes.BOOL, "holds must be bool")
    return x
