"""Distances between all pairs of points."""

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import by_autograd, lowers


def _lengths(differences: Tensor, p: float) -> Tensor:
    if p == torch.inf and differences.requires_grad:
        # Each coordinate that ties for the largest gets the whole gradient, where a norm would share it.
        sizes = differences.abs()
        return sizes.masked_fill(sizes != sizes.amax(-1, keepdim=True), 0).sum(-1)
    lengths: Tensor = torch.linalg.vector_norm(differences, p, -1)
    return lengths


def _across(a: Tensor, b: Tensor, p: float) -> Tensor:
    return _lengths(a.unsqueeze(-2) - b.unsqueeze(-3), p)


def _within(x: Tensor, p: float) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return _lengths(x[first] - x[second], p) if x.numel() else x.new_zeros(len(first))


@lowers("_cdist_forward")
def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    """torch has acted on `compute_mode` already: where that asks for matrix products, this op is not called."""
    return _across(a, b, p)


@lowers("_cdist_backward")
def cdist_backward(cotangent: Tensor, a: Tensor, b: Tensor, p: float, result: Tensor) -> Tensor:
    return by_autograd(_across, cotangent, [a.expand(*result.shape[:-1], -1)], b, p)[0]


lowers("_pdist_forward")(lambda x, p=2: _within(x, p))


@lowers("_pdist_backward")
def pdist_backward(cotangent: Tensor, x: Tensor, p: float, result: Tensor) -> Tensor:
    return by_autograd(_within, cotangent, [x], p)[0] if x.numel() and p else torch.zeros_like(x)
