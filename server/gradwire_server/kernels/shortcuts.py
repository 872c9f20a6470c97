"""For the commonest ops, the one torch call that their kernel comes to on plain operands.

A compiled plan makes that call itself. For a small tensor, the Python around it would take longer than the call.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Layout, Shape
from gradwire_protos.ops import OPS
from gradwire_server.kernels.shaping import forward_slices
from gradwire_server.torch_types import TORCH

Call = Callable[..., Tensor]
aten = torch.ops.aten


def _slice(step: Step, **slicing: Any) -> Call | None:
    slices, reversed_dims = forward_slices(**slicing)
    return None if reversed_dims else itemgetter(slices)


def _product(step: Step, alpha: float = 1, beta: float = 1, tf32: bool = False) -> Call | None:
    if alpha != 1 or beta != 1 or any(x.ndim != 2 for x in step.operands[:2]):
        return None
    return torch.mm if len(step.operands) == 2 else lambda a, b, addend: torch.addmm(addend, a, b)


def _sum(step: Step, dim: Shape, keepdim: bool) -> Call | None:
    return methodcaller("sum", dim or None, keepdim) if step.operands[0].ndim else None


def _relu_backward(step: Step, threshold: float) -> Call | None:
    return None if threshold else partial(aten.threshold_backward.default, threshold=0)


def _always(function: Call) -> Callable[..., Call]:
    return lambda step, **params: partial(function, **params) if params else function


def _arithmetic(function: Call) -> Callable[..., Call | None]:
    return lambda step, union, alpha=1: function if alpha == 1 else None


# Each takes the step and its attributes, and gives a function of the operands, or None. Views take any type.
_VIEWS: dict[str, Callable[..., Call | None]] = {
    "reshape": lambda step, shape: methodcaller("reshape", *step.results[0].shape or [()]),
    "permute": lambda step, dims: methodcaller("permute", *dims or [()]),
    "expand": lambda step, shape: methodcaller("expand", *shape or [()]),
    "slice": _slice,
}
_FLOATING: dict[str, Any] = {
    **{op.name: _always(attrgetter(op.kernel)(torch)) for op in OPS.values() if op.kernel},
    **{name: _always(getattr(torch, name)) for name in ("neg", "sqrt", "tanh", "exp", "log", "relu", "log_softmax")},
    **{name: _always(getattr(functional, name)) for name in ("gelu", "silu")},
    **{f"{name}_backward": _always(getattr(aten, f"{name}_backward").default) for name in ("sigmoid", "tanh")},
    **{name: _arithmetic(getattr(torch, name)) for name in ("add", "sub", "mul", "div")},
    "threshold_backward": _relu_backward,
    "sum": _sum,
    "matmul": _product,
    "addmm": _product,
}
# CUDA reads these ops' numbers from the host, as arguments of the launch.
_WITH_HOST_NUMBERS = ("add", "sub", "mul")


def shortcut_of(step: Step, computed_in: torch.dtype) -> Call | None:
    """A function of the operands, of which any number must be given as a tensor on the host, in the result's type."""
    assert isinstance(step.node, Apply)
    name, result = step.node.name, step.results[0]
    if 0 in result.shape or any(x.is_sparse for x in step.operands):
        return None
    if name in _VIEWS:
        return _VIEWS[name](step, **step.node.params)
    tensors = [x for x in step.operands if x.layout is not Layout.SCALAR]
    is_plain = computed_in.is_floating_point and all(TORCH[x.dtype] is computed_in for x in (result, *tensors))
    takes_numbers = name in _WITH_HOST_NUMBERS and tensors and computed_in.itemsize > 2
    if name in _FLOATING and is_plain and (takes_numbers or len(tensors) == len(step.operands)):
        call: Call | None = _FLOATING[name](step, **step.node.params)
        return call
    return None
