"""`F.linear` as one op each way. torch would decompose it into a dozen, mostly views, each dispatched to Python."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private, repeating
from gradwire.frontends.torch.device.lowerings.table import composite, lowers, overload
from gradwire.frontends.torch.device.tensor import DeviceTensor

_LINEAR, _BACKWARD = overload("linear"), overload("linear_backward")
_composite = composite("linear")
lowers("linear")(_composite)


def _can_fuse(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """torch's derivative for the whole op saves both operands. On the CPU that happens only if both need gradients."""
    if type(x) is not DeviceTensor or type(weight) is not DeviceTensor or private.is_intercepted():
        return False
    if torch.is_grad_enabled() and not (x.requires_grad and weight.requires_grad):
        return False
    is_plain = x.ndim > 1 and weight.ndim == 2 and x.is_floating_point() and x.is_contiguous() and x.numel() > 0
    return is_plain and (bias is None or (type(bias) is DeviceTensor and bias.shape == weight.shape[:1]))


@private.never_compiled
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if _can_fuse(x, weight, bias):
        return private.with_own_formula(_LINEAR, x, weight, bias)
    return _composite(x, weight, bias)


def _gradients(x: Tensor, cotangent: Tensor, weight: Tensor, wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    # A sparse cotangent has no reshape.
    rows = cotangent if cotangent.ndim == 2 else cotangent.reshape(x.numel() // x.shape[-1], len(weight))
    return (
        rows.mm(weight).view(x.shape) if wanted[0] else None,
        rows.t().mm(x.view(-1, x.shape[-1])) if wanted[1] else None,
        rows.sum(0) if wanted[2] else None,
    )


@private.never_compiled
def _linear_backward(*args: Any) -> Any:
    # For a higher derivative, autograd has to see the products.
    if torch.is_grad_enabled() or private.is_intercepted():
        return _gradients(*args)
    return repeating.call(_gradients, args, {})


def install() -> None:
    private.register_kernel(_LINEAR, _linear, private.ABOVE_AUTOGRAD)
    private.register_kernel(_BACKWARD, _linear_backward, private.ABOVE_AUTOGRAD)
