"""For the commonest ops, the one torch call that their kernel comes to on plain operands.

A compiled plan makes that call itself. For a small tensor, the Python around it would take longer than the call.
"""

from collections.abc import Callable, Set
from functools import partial
from operator import attrgetter, itemgetter, methodcaller, mul
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.ops import OPS
from gradwire_server import backend
from gradwire_server.kernels.movement.shaping import forward_slices
from gradwire_server.kernels.nn import updates
from gradwire_server.kernels.pointwise import gamma
from gradwire_server.torch_types import TORCH

Call = Callable[..., Any]
aten = torch.ops.aten


def _slice(step: Step, **slicing: Any) -> Call | None:
    slices, reversed_dims = forward_slices(**slicing)
    return None if reversed_dims else itemgetter(slices)


def _permute(step: Step, dims: Shape) -> Call:
    return Tensor.t if dims == (1, 0) else methodcaller("permute", *dims or [()])


def _product(step: Step, alpha: float = 1, beta: float = 1, tf32: bool = False) -> Call | None:
    if alpha != 1 or beta != 1 or any(x.ndim != 2 for x in step.operands[:2]):
        return None
    return torch.mm if len(step.operands) == 2 else lambda a, b, addend: torch.addmm(addend, a, b)


def _sum(step: Step, dim: Shape, keepdim: bool) -> Call | None:
    return methodcaller("sum", dim or None, keepdim) if step.operands[0].ndim else None


def _relu_backward(step: Step, threshold: float) -> Call | None:
    return None if threshold else partial(aten.threshold_backward.default, threshold=0)


def _softmax_backward(function: Call, step: Step, dim: int) -> Call:
    dtype = TORCH[step.results[0].dtype]
    return lambda cotangent, result: function(cotangent, result, dim, dtype)


def _always(function: Call) -> Callable[..., Call]:
    return lambda step, **params: partial(function, **params) if params else function


def _arithmetic(function: Call) -> Callable[..., Call | None]:
    return lambda step, union, alpha=1: function if alpha == 1 else None


# Each takes the step and its attributes, and gives a function of the operands, or None. Views take any type.
_VIEWS: dict[str, Callable[..., Call | None]] = {
    "reshape": lambda step, shape: methodcaller("reshape", *step.results[0].shape or [()]),
    "permute": _permute,
    "expand": lambda step, shape: methodcaller("expand", *shape or [()]),
    "slice": _slice,
}
_FLOATING: dict[str, Any] = {
    **{op.name: _always(attrgetter(op.kernel)(torch)) for op in OPS.values() if op.kernel},
    **{name: _always(function) for name, function in gamma.FUNCTIONS.items()},
    **{name: _always(getattr(torch, name)) for name in ("neg", "sqrt", "tanh", "exp", "log", "relu", "log_softmax")},
    **{name: _always(getattr(functional, name)) for name in ("gelu", "silu")},
    **{f"{name}_backward": _always(getattr(aten, f"{name}_backward").default) for name in ("sigmoid", "tanh")},
    **{name: _arithmetic(getattr(torch, name)) for name in ("add", "sub", "mul", "div")},
    "threshold_backward": _relu_backward,
    "softmax_backward": partial(_softmax_backward, torch._softmax_backward_data),
    "log_softmax_backward": partial(_softmax_backward, torch._log_softmax_backward_data),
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
    takes_numbers = name in _WITH_HOST_NUMBERS or (name == "div" and not backend.active().is_cuda)
    is_taken = len(tensors) == len(step.operands) or (takes_numbers and tensors and computed_in.itemsize > 2)
    if name in _FLOATING and is_taken and _all_have(computed_in, result, *tensors):
        call: Call | None = _FLOATING[name](step, **step.node.params)
        return call
    return None


def _all_have(dtype: torch.dtype, *specs: Spec) -> bool:
    """Whether they are dense and of this floating type, and the first is not empty."""
    is_alike = all(x.layout is Layout.DENSE and TORCH[x.dtype] is dtype for x in specs)
    return dtype.is_floating_point and is_alike and 0 not in specs[0].shape


def _box(step: Step, starts: Shape, counts: Shape, steps: Shape) -> Call | None:
    """Indexing makes a view for each dim that it cuts. This makes the same in one go."""
    if set(steps) != {1}:
        return None

    def box(x: Tensor) -> Tensor:
        strides = x.stride()
        return x.as_strided(counts, strides, sum(map(mul, starts, strides), x.storage_offset()))

    return box


def _set_box(step: Step, **slicing: Any) -> Call | None:
    (x, part), box = step.operands, _box(step, **slicing)
    if box is None or part != x._replace(shape=slicing["counts"]):
        return None

    def set_box(x: Tensor, part: Tensor) -> Tensor:
        written = x.clone()
        box(written).copy_(part)
        return written

    return set_box


def _as_strided(step: Step, shape: Shape, strides: Shape, offset: int) -> Call:
    steps = [stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)]

    def picked(x: Tensor) -> Tensor:
        x = x.contiguous()
        return x.as_strided(shape, steps, x.storage_offset() + offset)

    return picked


def _layer_norm(step: Step, rank: int, eps: float) -> Call | None:
    shape = step.operands[0].shape[-rank:]

    def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        return torch.native_layer_norm(x, shape, weight.contiguous(), bias.contiguous(), eps)

    return layer_norm if len(step.operands) == 3 else None


_UNTRACKED_MOVES: dict[str, Callable[..., Call | None]] = {
    "slice": _box,
    "set_slice": _set_box,
    "as_strided": _as_strided,
}


def untracked_shortcut_of(step: Step, computed_in: torch.dtype, temporaries: Set[int]) -> Call | None:
    """As `shortcut_of`, for a step that autograd does not follow. It may have several results, and overwrite operands
    that are among the `temporaries`.
    """
    assert isinstance(step.node, Apply)
    name, specs = step.node.name, (*step.operands, *step.results)
    if name in _UNTRACKED_MOVES and all(x.layout is Layout.DENSE and 0 not in x.shape for x in specs):
        return _UNTRACKED_MOVES[name](step, **step.node.params)
    tensors = [x for x in specs if x.layout is not Layout.SCALAR]
    if name == "foreach" and (count := len(step.results)) > 1 and _all_have(computed_in, *tensors):
        in_place = all(number in temporaries for number in step.node.inputs[:count])
        return updates.foreach_call(step.operands, step.node.params["function"], count, in_place=in_place)
    if name == "layer_norm" and _all_have(computed_in, *specs):
        return _layer_norm(step, **step.node.params)
    return None


def _activation_rule(function: Call, step: Step, wanted: Shape, **params: Any) -> Call:
    return lambda x, cotangent: (function(cotangent, x, **params),)


def _layer_norm_rule(step: Step, wanted: Shape, rank: int, eps: float) -> Call | None:
    shape, mask = step.operands[0].shape[-rank:], [position in wanted for position in range(3)]
    function = aten.native_layer_norm_backward.default

    def rule(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, rstd: Tensor, cotangent: Tensor) -> Any:
        others = mean.contiguous(), rstd.contiguous(), weight.contiguous(), bias.contiguous()
        return function(cotangent, x, shape, *others, mask)

    return rule if len(step.operands) == 3 else None


_RULES: dict[str, Callable[..., Call | None]] = {
    "gelu": partial(_activation_rule, aten.gelu_backward.default),
    "silu": partial(_activation_rule, aten.silu_backward.default),
    "layer_norm": _layer_norm_rule,
}


def rule_shortcut_of(step: Step, computed_in: torch.dtype) -> Call | None:
    """For a Vjp that has a rule: a function from its operands to the gradients of its op's, by their positions."""
    assert isinstance(step.node, Vjp) and step.inner is not None
    op_step = step.inner.steps[0]
    assert isinstance(op_step.node, Apply)
    if op_step.node.name in _RULES and _all_have(computed_in, *step.operands):
        return _RULES[op_step.node.name](op_step, step.node.wanted, **op_step.node.params)
    return None
