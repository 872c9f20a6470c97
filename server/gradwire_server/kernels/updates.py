"""The steps of optimizers."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Layout
from gradwire_server import derived
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.torch_types import TORCH, cast, working_type

_LARGEST_FLOAT32 = torch.finfo(torch.float32).max


def _prepared(context: Context, *operands: Tensor) -> list[Any]:
    """The operands in the working type. The last stays a number if it is one, which torch folds into its one pass."""
    dtype, factor = working_type(TORCH[context.result.dtype]), operands[-1]
    if context.operands[-1].layout is Layout.SCALAR:
        number = derived.of_tensor(factor, "number", factor.item)
        # torch refuses a number that overflows the type, and a bool.
        if abs(number.real) + abs(number.imag) < _LARGEST_FLOAT32:
            return [*(cast(x, dtype) for x in operands[:-1]), number + 0.0]
    return [cast(x, dtype) for x in operands]


def _product_bytes(step: Step) -> int:
    result = step.results[0]
    return 0 if not step.operands[-1].shape else max(result.dtype.itemsize, 4) * prod(result.shape)


@kernel("add_scaled", promotes=False, workspace=0)
def add_scaled(context: Context, *operands: Tensor) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        return torch.addcmul(x, y, factor, out=context.out)
    return torch.add(x, y, alpha=factor, out=context.out)


@kernel("lerp", promotes=False, workspace=0)
def lerp(context: Context, *operands: Tensor) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    return torch.lerp(x, y, factor, out=context.out)


@kernel("addcmul", promotes=False, workspace=0.25, extra_bytes=_product_bytes)
def addcmul(context: Context, *operands: Tensor) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcmul(x, y, z, value=factor, out=context.out)


@kernel("addcdiv", promotes=False, workspace=0.25, extra_bytes=_product_bytes)
def addcdiv(context: Context, *operands: Tensor) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcdiv(x, y, z, value=factor, out=context.out)
