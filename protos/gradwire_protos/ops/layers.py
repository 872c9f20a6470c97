"""The parts of neural networks that have no sliding window: activations, normalisation, lookups and losses."""

from typing import Literal

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import arithmetic_type, broadcast, reduced_dims, require, require_index, require_real
from gradwire_protos.ops.functions import real_floating
from gradwire_protos.ops.registry import op, pointwise

pointwise("silu", "log_sigmoid", sparse=False)(real_floating)


@pointwise("softplus", sparse=False)
def softplus(x: Spec, *, beta: float = 1.0, threshold: float = 20.0) -> Spec:
    require(abs(beta) < 1e38 and abs(threshold) < 1e38, "beta and threshold must be finite in float32")
    return real_floating(x)


@op("standardize", results=3, sparse=False)
def standardize(x: Spec, *, dim: Shape, eps: float = 1e-5) -> tuple[Spec, Spec, Spec]:
    """`(x - mean) / sqrt(variance + eps)`, the mean and the biased variance, which both keep their dims.

    Layer, batch, group and instance normalisation differ only in the dims.
    """
    require(x.dtype.category is Category.FLOAT, "x must be real and floating")
    require(abs(eps) < 1e38, f"eps is {eps}; expected a finite number")
    dims = reduced_dims(dim, x.ndim)
    moment = Spec(x.dtype, tuple(1 if d in dims else length for d, length in enumerate(x.shape)))
    return x, moment, moment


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
    require(scores.dtype.category is Category.FLOAT, "scores must be real and floating")
    fits = scores.ndim > 1 and target.shape == scores.shape[:1] + scores.shape[2:]
    require(fits, "target must have the shape of scores without dim 1")
    return Spec(scores.dtype, target.shape)


@pointwise("logit_cross_entropy", sparse=False)
def pointwise_loss(x: Spec, target: Spec) -> Spec:
    require_real(x)
    require_real(target, "target")
    return Spec(dtypes.inexact(arithmetic_type(x, target)), broadcast(x.shape, target.shape))


@pointwise("huber_loss", sparse=False)
def huber_loss(x: Spec, target: Spec, *, delta: float = 1.0) -> Spec:
    require(0 < delta < 1e38, f"delta is {delta}; expected a finite number above 0")
    return pointwise_loss(x, target)


@op("checked", reads={0: (1,)}, sparse=False)
def checked(x: Spec, holds: Spec, *, rule: str = "") -> Spec:
    """`x`, or an error that quotes the rule unless all of `holds` is true. It spares a client reading `holds`."""
    require(holds.dtype is dtypes.BOOL, "holds must be bool")
    return x


@pointwise("gelu", sparse=False)
def gelu(x: Spec, *, approximate: str = "none") -> Spec:
    require(approximate in ("none", "tanh"), f"approximate is {approximate!r}; expected 'none' or 'tanh'")
    return real_floating(x)


@pointwise("leaky_relu", sparse=False)
def leaky_relu(x: Spec, *, negative_slope: float = 0.01) -> Spec:
    return real_floating(x)
