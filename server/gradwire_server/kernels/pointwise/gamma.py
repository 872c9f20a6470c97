"""`lgamma`, its derivatives and Hurwitz's zeta function, in bounded time.

torch's `zeta`, and so its `polygamma` of order 2 or more, steps from a negative argument up to 0, one by one, and
cannot be interrupted.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _reflection(x: Tensor) -> tuple[Tensor, Tensor]:
    """For an `x` below -1: it moved up by whole steps to [-1, 0), and `1 - x`. Infinity counts as whole."""
    far = x.clamp(max=-1)
    return far.remainder(1).nan_to_num_(0).sub_(1), far.neg_().add_(1)


def _polygamma(order: int, x: Tensor) -> Tensor:
    """Order -1 is `lgamma`."""
    if order < 2:
        return torch.lgamma(x) if order < 0 else torch.polygamma(order, x)
    # By the reflection formula, f(x) - (-1)^order f(1 - x) has period 1. So an x below -1 can move up to [-1, 0).
    near, mirror = _reflection(x)
    mirrored = mirror.polygamma_(order).sub_((1 - near).polygamma_(order))
    # Where both terms overflow, so does the one that they correct.
    return torch.where(x < -1, near, x).polygamma_(order).add_(mirrored.nan_to_num_(0, 0, 0), alpha=(-1) ** order)


def zeta(s: Tensor, q: Tensor) -> Tensor:
    """The sum of `(q + k)^-s`. Its terms below -1 are, up to their sign, a stretch of the sum from above 1."""
    near, mirror = _reflection(q)
    stretch: Tensor = torch.special.zeta(s, 1 - near).sub_(torch.special.zeta(s, mirror))
    # Where it has no value, the other terms decide: they are infinite or NaN.
    stretch.mul_(s.remainder(2).mul_(-2).add_(1)).nan_to_num_(0, 0, 0)
    return stretch.add_(torch.special.zeta(s, torch.where(q < -1, near, q)))


class _Polygamma(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, order: int, x: Tensor) -> Tensor:
        ctx.order = order
        ctx.save_for_backward(x)
        return _polygamma(order, x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor]:
        return None, cotangent * _Polygamma.apply(ctx.order + 1, *ctx.saved_tensors)


def polygamma(order: int, x: Tensor) -> Tensor:
    found: Tensor = _Polygamma.apply(order, x)
    return found


def _of_order(order: int, plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, **options: polygamma(order, x) if x.requires_grad else plain(x, **options)


FUNCTIONS = {"lgamma": _of_order(-1, torch.lgamma), "digamma": _of_order(0, torch.digamma)}
