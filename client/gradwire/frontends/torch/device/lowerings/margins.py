"""The hinge losses over classes. torch's decomposition serves for the forward pass of `multi_margin_loss`."""

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.losses import MEAN, reduced
from gradwire.frontends.torch.device.lowerings.table import cast, lowers, reshape
from gradwire.frontends.torch.device.recording import run


def _rows(x: Tensor) -> Tensor:
    """One for each sample, in single precision at least."""
    return cast(torch.atleast_2d(x), torch.promote_types(x.dtype, torch.float32))


def _scaled(slopes: Tensor, cotangent: Tensor, x: Tensor, reduction: int) -> Tensor:
    samples, classes = slopes.shape
    gradient = slopes * reshape(cotangent, (-1, 1)) / (classes * (samples if reduction == MEAN else 1))
    return reshape(cast(gradient, x.dtype), x.shape)


@lowers("multi_margin_loss_backward")
def multi_margin_loss_backward(
    cotangent: Tensor,
    x: Tensor,
    target: Tensor,
    p: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    scores = _rows(x)
    labels = reshape(target, (len(scores), 1))
    is_label = torch.arange(scores.shape[1], device=x.device) == labels
    gaps = margin - scores.gather(1, labels) + scores
    slopes = torch.where((gaps > 0) & ~is_label, 2 * gaps if p == 2 else torch.ones_like(gaps), 0)
    slopes = slopes if weight is None else slopes * weight[labels]
    return _scaled(torch.where(is_label, -slopes.sum(1, keepdim=True), slopes), cotangent, x, reduction)


def _hinges(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The terms by sample, label and other class; the labels; and which classes are labels.

    A row's labels end at its first negative one. A label that is listed twice counts twice.
    """
    scores = _rows(x)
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
    return cast(reduced(losses, reduction), x.dtype), reshape(cast(is_label, x.dtype), target.shape)


@lowers("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    cotangent: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    terms, labels, _ = _hinges(x, target)
    is_hinged = terms > 0
    slopes = is_hinged.sum(1).scatter_add(1, labels, -is_hinged.sum(2))
    return _scaled(cast(slopes, terms.dtype), cotangent, x, reduction)
