"""The handlers of torch's functions of sparse tensors, by name.

A handler's parameters have the names of torch's own, since callers may pass them by keyword.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gradwire.frontends.torch.device import private

F = TypeVar("F", bound=Callable[..., Any])

# These are built from differentiable calls of our ops, and replace torch's function along with its gradient.
ABOVE_AUTOGRAD: dict[str, Callable[..., Any]] = {}
# These run below autograd, because torch's own gradient is right or there is none.
BELOW_AUTOGRAD: dict[str, Callable[..., Any]] = {}


def is_tracked(x: torch.Tensor) -> bool:
    """Whether autograd follows it here. A handler may also run below autograd."""
    return x.requires_grad and torch.is_grad_enabled() and private.is_autograd_on()


def handles(*names: str, table: dict[str, Callable[..., Any]] = ABOVE_AUTOGRAD) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update(dict.fromkeys(names, function))
        return function

    return register
