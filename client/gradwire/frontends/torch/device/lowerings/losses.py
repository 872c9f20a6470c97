"""Losses. torch's decompositions serve for the others, and for the forward pass of `multi_margin_loss`."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import cast, decomposition, lowers, reshape
from gradwire.frontends.torch.device.recording import gradient, run, run_all

# ATen's codes for `reduction=`. The third is the sum.
_NONE, _MEAN = 0, 1


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else run("mean" if reduction == _MEAN else "sum", losses)


def _term_cotangent(cotangent: Tensor, x: Tensor, reduction: int) -> Tensor:
    """The cotangent of each term of a reduced loss, up to broadcasting."""
    return cotangent / x.numel() if reduction == _MEAN else cotangent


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
    """The total weight is computed again, because in a half type it may have overflowed."""
    attributes = _nll_attributes(x, reduction, ignore_index)
    found = gradient("weighted_nll_loss", cotangent, *_nll_operands(x, target, weight), **attributes)
    return found if x.ndim > 1 else reshape(found, x.shape)


@lowers("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced(run("pow", run("sub", x, target), p=2), reduction)


@lowers("mse_loss_backward")
def mse_loss_backward(cotangent: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 * _term_cotangent(cotangent, x, reduction))


@lowers("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    return _reduced(run("huber_loss", x, target, delta=delta), reduction)


@lowers("huber_loss_backward")
def huber_loss_backward(cotangent: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return (x - target).clamp(-delta, delta) * _term_cotangent(cotangent, x, reduction)


@lowers("binary_cross_entropy_with_logits")
def logit_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    losses = run("logit_cross_entropy", x, target)
    if pos_weight is not None:
        losses = losses - (pos_weight - 1) * target * run("log_sigmoid", x)
    return _reduced(losses if weight is None else losses * weight, reduction)


@lowers("binary_cross_entropy")
def probability_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    """torch's formula leaves out the check that its kernels make, and would take logits for probabilities."""
    is_valid = ((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)).all()
    checked = run("checked", x, is_valid, rule="all elements of input and target are between 0 and 1")
    return decomposition("binary_cross_entropy")(checked, target, weight, reduction)


def _sample_rows(x: Tensor) -> Tensor:
    """The scores as a matrix with a row for each sample, in single precision at least."""
    return cast(torch.atleast_2d(x), torch.promote_types(x.dtype, torch.float32))


def _margin_gradient(slopes: Tensor, cotangent: Tensor, x: Tensor, reduction: int) -> Tensor:
    samples, classes = slopes.shape
    gradient = slopes * reshape(cotangent, (-1, 1)) / (classes * (samples if reduction == _MEAN else 1))
    return reshape(cast(gradient, x.dtype), x.shape)


@lowers("multi_margin_loss_backward")
def multi_margin_loss_backward(
    cotangent: Tensor,
    x: Tensor,
    target: Tensor,
    p: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    scores = _sample_rows(x)
    labels = reshape(target, (len(scores), 1))
    is_label = torch.arange(scores.shape[1], device=x.device) == labels
    gaps = margin - scores.gather(1, labels) + scores
    slopes = torch.where((gaps > 0) & ~is_label, 2 * gaps if p == 2 else torch.ones_like(gaps), 0)
    slopes = slopes if weight is None else slopes * weight[labels]
    return _margin_gradient(torch.where(is_label, -slopes.sum(1, keepdim=True), slopes), cotangent, x, reduction)


def _hinges(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The terms by sample, label and other class; the labels; and which classes are labels.

    A row's labels end at its first negative one. A label that is listed twice counts twice.
    """
    scores = _sample_rows(x)
    labels = reshape(target, scores.shape)
    is_listed = (labels < 0).cumsum(1) == 0
    labels = labels.masked_fill(~is_listed, 0)
    is_label = torch.zeros_like(labels).scatter_add(1, labels, cast(is_listed, labels.dtype)) > 0
    gaps = 1 - scores.gather(1, labels)[:, :, None] + scores[:, None]
    return gaps.where((gaps > 0) & is_listed[:, :, None] & ~is_label[:, None], 0), labels, is_label


@lowers("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """torch's decomposition goes on counting after the end of a row's labels."""
    if x.ndim > 2 or x.shape[-1:] == (0,) or torch.atleast_1d(x).shape != torch.atleast_1d(target).shape:
        raise RuntimeError(
            f"multilabel_margin_loss: the shapes are {tuple(x.shape)} and {tuple(target.shape)}; "
            "expected one shape of at most 2 dims, with a class or more"
        )
    if target.dtype is not torch.int64:
        raise RuntimeError(f"multilabel_margin_loss: target is {target.dtype}; expected torch.int64")
    terms, _, is_label = _hinges(x, run("checked", target, target >= -1, rule="no label is below -1"))
    losses = reshape(terms.sum((1, 2)) / terms.shape[2], x.shape[:-1])
    return cast(_reduced(losses, reduction), x.dtype), reshape(cast(is_label, x.dtype), target.shape)


@lowers("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    cotangent: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    terms, labels, _ = _hinges(x, target)
    is_hinged = terms > 0
    slopes = is_hinged.sum(1).scatter_add(1, labels, -is_hinged.sum(2))
    return _margin_gradient(cast(slopes, terms.dtype), cotangent, x, reduction)
