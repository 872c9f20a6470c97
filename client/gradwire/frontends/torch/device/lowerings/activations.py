"""Activations and their gradients."""

from functools import partial

from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import lowers
from gradwire.frontends.torch.device.recording import gradient, gradients, pointwise, run
from gradwire_protos.limits import ATTRIBUTE_BOUND

for _name in ("gelu", "silu", "mish", "hardswish", "hardsigmoid"):
    lowers(_name)(partial(pointwise, _name))
    lowers(f"{_name}_backward")(partial(gradient, _name))
for _name in ("sigmoid_backward", "tanh_backward"):
    lowers(_name)(partial(pointwise, _name))


@lowers("threshold_backward")
def threshold_backward(cotangent: Tensor, x: Tensor, threshold: float) -> Tensor:
    if cotangent.is_floating_point() and abs(threshold) < ATTRIBUTE_BOUND:
        return pointwise("threshold_backward", cotangent, x, threshold=threshold)
    return run("where", run("le", x, threshold), 0, cotangent)


@lowers("hardtanh_backward")
def hardtanh_backward(cotangent: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    if max(abs(low), abs(high)) < ATTRIBUTE_BOUND:
        return pointwise("hardtanh_backward", cotangent, x, low=low, high=high)
    return run("where", (x <= low) | (x >= high), 0, cotangent)


@lowers("hardshrink_backward", "softshrink_backward")
def shrink_backward(cotangent: Tensor, x: Tensor, width: float) -> Tensor:
    return run("where", x.abs() <= width, 0, cotangent)


@lowers("leaky_relu")
def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return pointwise("leaky_relu", x, negative_slope=slope)


@lowers("leaky_relu_backward")
def leaky_relu_backward(cotangent: Tensor, x: Tensor, slope: float, is_result: bool) -> Tensor:
    if is_result and slope < 0:
        raise RuntimeError("leaky_relu_ with a negative slope has no gradient, since its result hides the sign of x")
    return pointwise("leaky_relu_backward", cotangent, x, negative_slope=slope)


lowers("_prelu_kernel")(partial(pointwise, "prelu"))


@lowers("_prelu_kernel_backward")
def prelu_backward(cotangent: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    """Autograd expects a term of the weight's gradient for each element, and adds those up itself."""
    return tuple(gradients("prelu", cotangent, (x, weight.expand(x.shape)), (0, 1)))


@lowers("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return pointwise("elu", x, alpha=alpha, scale=scale, input_scale=input_scale)


@lowers("elu_backward")
def elu_backward(
    cotangent: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    return pointwise(
        "elu_backward", cotangent, x, alpha=alpha, scale=scale, input_scale=input_scale, is_result=is_result
    )


@lowers("softplus")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return pointwise("softplus", x, beta=beta, threshold=threshold)


@lowers("softplus_backward")
def softplus_backward(cotangent: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    return gradient("softplus", cotangent, x, beta=beta, threshold=threshold)


@lowers("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is scratch space for the CPU's backward, and is empty on CUDA too."""
    return pointwise("log_sigmoid", x), x.new_zeros(0)


@lowers("log_sigmoid_backward")
def log_sigmoid_backward(cotangent: Tensor, x: Tensor, scratch: Tensor) -> Tensor:
    return cotangent * run("sigmoid", -x)
