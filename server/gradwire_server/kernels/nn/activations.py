"""Activations and their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ops import OPS
from gradwire_server import backend
from gradwire_server.kernels.direct import on_stored_values, unless_empty
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Usage, Use, always, by_type, copies, one_pass
from gradwire_server.torch_types import cast, within_range, working_type

aten = torch.ops.aten


def _call(function: Callable[..., Tensor], context: Context, x: Tensor, **params: Any) -> Tensor:
    return function(x, **params)


def _gradient(function: Callable[..., Tensor], context: Context, cotangent: Tensor, x: Tensor, **params: Any) -> Any:
    return (function(cotangent, cast(x, cotangent.dtype), **params),)


def _hardsigmoid(x: Tensor) -> Tensor:
    # torch has no second derivative of its own function.
    return functional.relu6(x + 3) / 6 if x.requires_grad else functional.hardsigmoid(x)


def _hardsigmoid_backward(cotangent: Tensor, x: Tensor) -> Any:
    # torch's own has a slope in single precision, even for doubles.
    return aten.hardtanh_backward.default(cotangent, x, -3, 3).div_(6)


def _hardsigmoid_use(sizes: Sizes) -> Use:
    return copies(2 * sizes.is_differentiated, 1, kept=1, form=Form.ONE_PASS)(sizes)


# Those whose gradient torch makes from the operand, in one pass.
_BY_OPERAND: dict[str, tuple[Callable[..., Tensor], Usage]] = {
    "gelu": (functional.gelu, copies(keeps=Keeps.OPERANDS, second=4.5, form=Form.ROW_MAJOR)),
    "silu": (functional.silu, one_pass(0, Keeps.OPERANDS, graph=4)),
    "mish": (functional.mish, one_pass(0, Keeps.OPERANDS, graph=10, second=6)),
    "softplus": (functional.softplus, one_pass(0, Keeps.OPERANDS, second=6.5)),
    "hardswish": (functional.hardswish, one_pass(0, Keeps.OPERANDS)),
    "hardsigmoid": (_hardsigmoid, _hardsigmoid_use),
}
for _name, (_function, _usage) in _BY_OPERAND.items():
    kernel(_name, usage=_usage, halves=Halves.ALWAYS)(partial(_call, _function))
    if _for_sparse := OPS[_name].for_sparse:
        kernel(_for_sparse, usage=_usage, halves=Halves.ALWAYS)(on_stored_values(partial(_call, _function)))
    _backward = _hardsigmoid_backward if _name == "hardsigmoid" else getattr(aten, f"{_name}_backward").default
    backward_of(_name, is_fused=True)(partial(_gradient, _backward))

_LOG_SIGMOID = copies(1, kept=1, keeps=Keeps.OPERANDS, second=4, form=Form.ROW_MAJOR)
kernel("log_sigmoid", usage=_LOG_SIGMOID, halves=Halves.FORWARD)(partial(_call, functional.logsigmoid))
kernel("elu", usage=one_pass(0, Keeps.OPERANDS, second=3.5), halves=Halves.FORWARD)(
    on_stored_values(partial(_call, aten.elu.default))
)


@kernel("leaky_relu", usage=one_pass(0, Keeps.OPERANDS, second=1), halves=Halves.FORWARD, in_place=always)
@on_stored_values
def leaky_relu(context: Context, x: Tensor, *, negative_slope: float) -> Tensor:
    return functional.leaky_relu(x, within_range(negative_slope, working_type(x.dtype)), inplace=context.out is x)


class _Prelu(torch.autograd.Function):
    """torch's own second derivative fails if only the weight's gradient is differentiated, or if `x` broadcasts."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch._prelu_kernel(x, weight)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        return _prelu_gradients(cotangent, *ctx.saved_tensors)


def _prelu_gradients(cotangent: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if torch.is_grad_enabled() and any(each.requires_grad for each in (cotangent, x, weight)):
        is_positive = x > 0
        for_x = cotangent * torch.where(is_positive, 1, weight)
        for_weight = torch.where(is_positive, 0, cotangent * x)
    else:
        for_x, for_weight = aten._prelu_kernel_backward.default(cotangent, x, weight)
    return for_x.sum_to_size(x.shape), for_weight.sum_to_size(weight.shape)


# torch makes both gradients at the result's size, and then sums them down to their operands'.
@kernel("prelu", usage=one_pass(2, Keeps.OPERANDS, second=5), halves=Halves.ALWAYS)
def prelu(context: Context, x: Tensor, weight: Tensor) -> Tensor:
    result: Tensor = (
        _Prelu.apply(x, weight) if x.requires_grad or weight.requires_grad else torch._prelu_kernel(x, weight)
    )
    return result


@backward_of("prelu", is_fused=True)
def prelu_backward(context: Context, cotangent: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _prelu_gradients(cotangent, cast(x, context.dtype), cast(weight, context.dtype))


def _in_one_pass(context: Context, op: Any, *arguments: Any) -> Tensor:
    is_new = context.out is None
    gradient: Tensor = op.default(*arguments) if is_new else op.grad_input(*arguments, grad_input=context.out)
    return gradient


def _in_one_pass_kernel(name: str, backward: float, graph: float, second: float) -> Callable[[Any], Any]:
    real = one_pass(backward, Keeps.OPERANDS, graph=graph, second=second)
    usage = by_type(real, complex=one_pass(backward + 1, Keeps.OPERANDS, graph=graph + 2, second=second + 1))
    return kernel(name, usage=usage, halves=Halves.FORWARD, in_place=always)


# For a half type, CUDA rounds within these two, as it does for torch code at home.
@_in_one_pass_kernel("sigmoid_backward", 2, 2, 3)
def sigmoid_backward(context: Context, cotangent: Tensor, result: Tensor) -> Tensor:
    return _in_one_pass(context, aten.sigmoid_backward, cotangent, result)


@_in_one_pass_kernel("tanh_backward", 2, 2, 3)
def tanh_backward(context: Context, cotangent: Tensor, result: Tensor) -> Tensor:
    return _in_one_pass(context, aten.tanh_backward, cotangent, result)


@_in_one_pass_kernel("threshold_backward", 0, 0, 1)
def threshold_backward(context: Context, cotangent: Tensor, x: Tensor, *, threshold: float) -> Tensor:
    return _in_one_pass(context, aten.threshold_backward, cotangent, x, within_range(threshold, x.dtype))


@_in_one_pass_kernel("leaky_relu_backward", 0, 0, 1)
def leaky_relu_backward(context: Context, cotangent: Tensor, x: Tensor, *, negative_slope: float) -> Tensor:
    return _in_one_pass(context, aten.leaky_relu_backward, cotangent, x, negative_slope, False)


@_in_one_pass_kernel("hardtanh_backward", 0, 0, 1)
def hardtanh_backward(context: Context, cotangent: Tensor, x: Tensor, *, low: float, high: float) -> Tensor:
    return _in_one_pass(context, aten.hardtanh_backward, cotangent, x, low, high)


@_in_one_pass_kernel("elu_backward", 3, 3, 3)
def elu_backward(
    context: Context, cotangent: Tensor, x: Tensor, *, alpha: float, scale: float, input_scale: float, is_result: bool
) -> Tensor:
    return _in_one_pass(context, aten.elu_backward, cotangent, alpha, scale, input_scale, is_result, x)


@unless_empty
def _softmax_backward(context: Context, cotangent: Tensor, result: Tensor, *, op: Any, dim: int) -> Tensor:
    gradient: Tensor = op(cotangent, result, dim, result.dtype)
    return gradient


def _softmax_backward_use(for_result: float, sizes: Sizes) -> Use:
    """Its own gradient has two sums along the dim, and `for_result` temporaries if that operand is differentiated."""
    temporaries = for_result if 1 in sizes.wanted else 2.5
    use = copies(0, temporaries, keeps=Keeps.OPERANDS, graph=2, second=temporaries, form=Form.ROW_MAJOR)(sizes)
    sums = 2 * sizes.result // max(sizes.x.shape[sizes.params["dim"]] if sizes.x.shape else 1, 1)
    # CUDA first multiplies the cotangent by the result.
    forward = sizes.result * backend.active().is_cuda
    return use._replace(forward=forward, backward=use.backward + sums, second=(use.second or 0) + sums)


for _name, _for_result in (("softmax", 6), ("log_softmax", 2.5)):
    _forward = partial(_softmax_backward, op=getattr(aten, f"_{_name}_backward_data").default)
    kernel(f"{_name}_backward", usage=partial(_softmax_backward_use, _for_result), halves=Halves.FORWARD)(_forward)


def _masked_scale_use(sizes: Sizes) -> Use:
    # A CPU converts the mask, and multiplies twice.
    between = 2 * sizes.result * (not backend.active().is_cuda)
    return Use(
        between,
        between,
        sizes.operands[1].values_bytes,
        form=Form.ONE_PASS,
        casts=sizes.casts(sizes.x, sizes.results[0]),
    )


@kernel("masked_scale", promotes=False, usage=_masked_scale_use, halves=Halves.ALWAYS)
def masked_scale(context: Context, x: Tensor, mask: Tensor, *, scale: float) -> Tensor:
    scaled: Tensor = aten.native_dropout_backward.default(cast(x, context.dtype), mask, scale)
    return scaled
