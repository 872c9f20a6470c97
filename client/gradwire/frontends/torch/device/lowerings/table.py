"""The table of lowerings, and the helpers that the families share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.torch_dense import FITS_ANY_FLOAT, dtype_of
from gradwire.graph.watching import setting
from gradwire_protos.ir.dtypes import Number

F = TypeVar("F", bound=Callable[..., Any])
Ints = Sequence[int]
TensorOrNumber = Tensor | Number


LOWERINGS: dict[Any, Callable[..., Any]] = {}
# The ops that were registered with `as_kernel`, and with `above_autograd`.
BACKEND_KERNELS: list[Any] = []
AUTOGRAD_KERNELS: list[Any] = []


def overload(name: str) -> Any:
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


def composite(name: str) -> Callable[..., Any]:
    """torch's own kernel for an overload, which calls other ops."""
    kernel = private.composite_kernel(overload(name))
    assert kernel, f"torch has no composite kernel for {name}"
    return kernel


def decomposition(name: str) -> Callable[..., Tensor]:
    return private.DECOMPOSITIONS[overload(name)]


def lowers(*names: str, as_kernel: bool = False, above_autograd: bool = False) -> Callable[[F], F]:
    """Registers a function for ATen overloads, named as in "add.Tensor" or "relu".

    `as_kernel` also makes it the device's kernel in torch's dispatcher. An op needs that if it can reach the device
    without a device tensor, as a factory does by `device=`. With `above_autograd`, autograd records the ops that the
    function calls, so there is no backward op to lower.
    """

    def register(lowering: F) -> F:
        for each in map(overload, names):
            LOWERINGS[each] = lowering
            if as_kernel:
                BACKEND_KERNELS.append(each)
            if above_autograd:
                AUTOGRAD_KERNELS.append(each)
        return lowering

    return register


def cast(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """`x` itself, if it has this type already or none is asked for."""
    return x if dtype is None or x.dtype is dtype else run("to", x, dtype=dtype_of(dtype))


def check_same_type(name: str, x: Tensor, other: Any) -> None:
    if isinstance(other, Tensor) and other.dtype is not x.dtype:
        raise RuntimeError(f"{name}: the operands are {x.dtype} and {other.dtype}; expected one type")


def reshape(x: Tensor, shape: Ints) -> Tensor:
    return run("reshape", x, shape=tuple(shape))


def element(value: Number, dtype: torch.dtype) -> Number:
    """A number as torch would store it in a tensor of this type."""
    if dtype.is_floating_point and type(value) in (int, float) and abs(value) < FITS_ANY_FLOAT:
        return float(value.real)
    return torch.full((), value, dtype=dtype, device="cpu").item()


PRODUCT_PRECISION = partial(getattr, torch.backends.cuda.matmul, "fp32_precision")
CONVOLUTION_PRECISION = partial(getattr, torch.backends.cudnn.conv, "fp32_precision")  # type: ignore[attr-defined]


def allows_tf32(x: Tensor, precision: Callable[[], str] = PRODUCT_PRECISION) -> bool:
    """Whether this process's flags would allow TF32 on CUDA. The op carries the answer to the server."""
    return x.dtype in (torch.float32, torch.complex64) and setting(precision) == "tf32"


def positions_of(mask: Sequence[bool]) -> list[int]:
    return [position for position, is_set in enumerate(mask) if is_set]


def by_autograd(
    forward: Callable[..., Tensor], cotangent: Tensor, operands: Sequence[Tensor], *args: Any
) -> tuple[Tensor, ...]:
    """The gradients of the operands, for a backward op whose forward pass is made of other ops."""
    with private.autograd_within_dispatch():
        leaves = [each.detach().requires_grad_() for each in operands]
        return torch.autograd.grad(
            forward(*leaves, *args), leaves, cotangent, allow_unused=True, materialize_grads=True
        )
