"""The same cotangent for every contestant."""

from typing import Any

import torch
from torch import Tensor


class GivenCotangent(torch.autograd.Function):
    """A loss that costs nothing. Distributed autograd can start only from a scalar."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, cotangent: Tensor) -> Tensor:
        ctx.cotangent = cotangent
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.cotangent, None


def with_gradient(x: Tensor, result: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
    return result, torch.autograd.grad(GivenCotangent.apply(result, cotangent), x)[0]
