"""Losses."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.lowerings.table import cast, lowers, overload, reshape
from gradwire.frontends.torch.device.recording import gradient, run, run_all

# ATen's codes for `reduction=`. The third is the sum.
_NONE, MEAN = 0, 1


def reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else run("mean" if reduction == MEAN else "sum", losses)


def _spread(cotangent: Tensor, x: Tensor, reduction: int) -> Tensor:
    """The cotangent of each term of a reduced loss, up to broadcasting."""
    return cotangent / x.numel() if reduction == MEAN else cotangent


def _batched(scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    return (reshape(scores, (1, -1)), reshape(target, (1,))) if scores.ndim == 1 else (scores, target)


def _nll_operands(x: Tensor, target: Tensor, weight: Tensor | None) -> list[Tensor]:
    scores, classes = _batched(x, target)
    if weight is not None and weight.shape != scores.shape[1:2]:
        raise RuntimeError(f"nll_loss: weight has shape {tuple(weight.shape)}; expected ({scores.shape[1]},)")
    operands = [scores, cast(classes, torch.int64) if classes.dtype is torch.uint8 else classes]
    return operands if weight is None else [*operands, weight]


def _nll_attributes(x: Tensor, reduction: int, ignore_index: int) -> dict[str, Any]:
    # Without a batch there is one loss, and no dim for it.
    names = ("none" if x.ndim > 1 else "sum", "mean", "sum")
    return {"ignore_index": ignore_index, "reduction": names[reduction]}


@lowers("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    attributes = _nll_attributes(x, reduction, ignore_index)
    loss, total = run_all("weighted_nll_loss", *_nll_operands(x, target, weight), **attributes)
    return loss, cast(total, x.dtype)


@lowers("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    cotangent: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total: Tensor,
) -> Tensor:
    """The total is found again, because in a half type it may have overflowed."""
    attributes = _nll_attributes(x, reduction, ignore_index)
    found = gradient("weighted_nll_loss", cotangent, *_nll_operands(x, target, weight), **attributes)
    return found if x.ndim > 1 else reshape(found, x.shape)


@lowers("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return reduced(run("pow", run("sub", x, target), p=2), reduction)


@lowers("mse_loss_backward")
def mse_loss_backward(cotangent: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 * _spread(cotangent, x, reduction))


@lowers("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1) -> Tensor:
    return reduced(run("huber_loss", x, target, delta=delta), reduction)


@lowers("huber_loss_backward")
def huber_loss_backward(cotangent: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return (x - target).clamp(-delta, delta) * _spread(cotangent, x, reduction)


@lowers("binary_cross_entropy_with_logits")
def logit_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    losses = run("logit_cross_entropy", x, target)
    if pos_weight is not None:
        losses = losses - (pos_weight - 1) * target * run("log_sigmoid", x)
    return reduced(losses if weight is None else losses * weight, reduction)


@lowers("binary_cross_entropy")
def probability_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN) -> Tensor:
    """torch's formula leaves out the check that its kernels make, and would take logits for probabilities."""
    is_valid = ((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)).all()
    checked = run("checked", x, is_valid, rule="all elements of input and target are between 0 and 1")
    losses: Tensor = private.DECOMPOSITIONS[overload("binary_cross_entropy")](checked, target, weight, reduction)
    return losses
