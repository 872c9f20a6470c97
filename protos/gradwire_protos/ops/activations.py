"""Activations, and the gradients that torch's autograd asks for by name, so that each is one pass over memory."""

from math import isfinite

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import arithmetic_type, broadcast, require, require_real, wrap_dim
from gradwire_protos.ops.functions import real_floating
from gradwire_protos.ops.registry import keeping_zero, op, pointwise


def _require_finite(**attributes: float) -> None:
    is_finite = all(abs(value) < ATTRIBUTE_BOUND for value in attributes.values())
    require(is_finite, f"{' and '.join(attributes)} must be finite in float32")


pointwise("log_sigmoid", "hardsigmoid", sparse=False)(real_floating)


@pointwise("softplus", sparse=False)
def softplus(x: Spec, *, beta: float = 1.0, threshold: float = 20.0) -> Spec:
    _require_finite(beta=beta, threshold=threshold)
    return real_floating(x)


def gelu(x: Spec, *, approximate: str = "none") -> Spec:
    require(approximate in ("none", "tanh"), f"approximate is {approximate!r}; expected 'none' or 'tanh'")
    return real_floating(x)


# These have a fused gradient, which takes dense cotangents alone. So a sparse operand goes to an op of its own.
for _name, _rule in (("gelu", gelu), ("silu", real_floating), ("mish", real_floating), ("hardswish", real_floating)):
    pointwise(_name, sparse=False, for_sparse=f"sparse.{_name}")(_rule)
    keeping_zero(f"sparse.{_name}")(_rule)


@keeping_zero("leaky_relu")
def leaky_relu(x: Spec, *, negative_slope: float = 0.01) -> Spec:
    require(not x.is_sparse or isfinite(negative_slope), "negative_slope must be finite, so that zeros stay zero")
    return real_floating(x)


@pointwise("prelu", sparse=False)
def prelu(x: Spec, weight: Spec) -> Spec:
    """`x` where it is positive, and elsewhere `weight * x`."""
    require_real(x)
    require_real(weight, "weight")
    return Spec(dtypes.inexact(arithmetic_type(x, weight)), broadcast(x.shape, weight.shape))


@keeping_zero("elu")
def elu(x: Spec, *, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Spec:
    """`scale * x` where `x` is positive, and elsewhere `scale * alpha * expm1(input_scale * x)`."""
    _require_finite(alpha=alpha, scale=scale, input_scale=input_scale)
    return real_floating(x)


@pointwise("sigmoid_backward", "tanh_backward", sparse=False)
def gradient_by_result(cotangent: Spec, result: Spec) -> Spec:
    return Spec(dtypes.inexact(arithmetic_type(cotangent, result)), broadcast(cotangent.shape, result.shape))


def _real_gradient(cotangent: Spec, x: Spec, **attributes: float) -> Spec:
    require_real(cotangent, "cotangent")
    require_real(x)
    _require_finite(**attributes)
    return gradient_by_result(cotangent, x)


@pointwise("threshold_backward", sparse=False)
def threshold_backward(cotangent: Spec, x: Spec, *, threshold: float = 0.0) -> Spec:
    """Zero where `x` is at most the threshold, and elsewhere the cotangent."""
    return _real_gradient(cotangent, x, threshold=threshold)


@pointwise("leaky_relu_backward", sparse=False)
def leaky_relu_backward(cotangent: Spec, x: Spec, *, negative_slope: float = 0.01) -> Spec:
    return _real_gradient(cotangent, x, negative_slope=negative_slope)


@pointwise("hardtanh_backward", sparse=False)
def hardtanh_backward(cotangent: Spec, x: Spec, *, low: float = -1.0, high: float = 1.0) -> Spec:
    """The cotangent where `x` lies strictly between the bounds, and elsewhere zero."""
    return _real_gradient(cotangent, x, low=low, high=high)


@pointwise("elu_backward", sparse=False)
def elu_backward(
    cotangent: Spec,
    x: Spec,
    *,
    alpha: float = 1.0,
    scale: float = 1.0,
    input_scale: float = 1.0,
    is_result: bool = False,
) -> Spec:
    """With `is_result`, `x` is what `elu` gave."""
    require(not (is_result and alpha < 0), "with a negative alpha, the result hides the sign of the operand")
    return _real_gradient(cotangent, x, alpha=alpha, scale=scale, input_scale=input_scale)


@op("softmax_backward", "log_softmax_backward", sparse=False)
def softmax_backward(cotangent: Spec, result: Spec, *, dim: int) -> Spec:
    require(cotangent.shape == result.shape, "cotangent and result must have one shape")
    wrap_dim(dim, result.ndim)
    return _real_gradient(cotangent, result)


@pointwise("masked_scale", reads={0: (1,)}, sparse=False)
def masked_scale(x: Spec, mask: Spec, *, scale: float = 1.0) -> Spec:
    """`x * mask * scale`, which is the gradient of dropout."""
    require(mask.dtype is dtypes.BOOL and mask.shape == x.shape, "mask must be bool, and of the shape of x")
    _require_finite(scale=scale)
    return real_floating(x)
