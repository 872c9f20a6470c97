"""`lgamma` and `digamma`, with higher derivatives that take bounded time.

torch's `polygamma` of order 2 or more steps from a negative argument up to 0, one by one, and cannot be interrupted.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _polygamma(order: int, x: Tensor) -> Tensor:
    """Order -1 is `lgamma`."""
    if order < 2:
        return torch.lgamma(x) if order < 0 else torch.polygamma(order, x)
    # By the reflection formula, f(x) - (-1)^order f(1 - x) has period 1. So an x below -1 can move up to [-1, 0).
    far = x.clamp(max=-1)
    near = far.remainder(1).sub_(1)
    mirrored = far.neg_().add_(1).polygamma_(order).sub_((1 - near).polygamma_(order))
    return torch.where(x < -1, near, x).polygamma_(order).add_(mirrored, alpha=(-1) ** order)


class _Polygamma(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, order: int, x: Tensor) -> Tensor:
        context.order = order
        context.save_for_backward(x)
        return _polygamma(order, x)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[None, Tensor]:
        return None, cotangent * _Polygamma.apply(context.order + 1, *context.saved_tensors)


def _of_order(order: int, plain: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, **options: _Polygamma.apply(order, x) if x.requires_grad else plain(x, **options)


FUNCTIONS = {"lgamma": _of_order(-1, torch.lgamma), "digamma": _of_order(0, torch.digamma)}
