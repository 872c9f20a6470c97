"""The steps of optimizers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Layout
from gradwire_server import derived
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies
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


def _update_use(sizes: Sizes, *, scales: bool, formula: float, graph: float) -> Use:
    """With `scales`, a factor that is a tensor is first multiplied into the second operand.

    A second derivative keeps `graph` copies for each operand but the first, whose gradient is simple.
    """
    scaled = int(scales and sizes.operands[-1].layout is not Layout.SCALAR)
    factors = len({*sizes.wanted} - {0})
    facts = {"graph": graph * max(factors, 1), "second": min(1 + factors, 3), "form": Form.ONE_PASS}
    return copies(scaled, formula if factors else 1, kept=scaled, keeps=Keeps.OPERANDS, **facts)(sizes)


@kernel("add_scaled", promotes=False, usage=partial(_update_use, scales=False, formula=0.5, graph=1))
def add_scaled(context: Context, *operands: Tensor) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        return torch.addcmul(x, y, factor, out=context.out)
    return torch.add(x, y, alpha=factor, out=context.out)


@kernel("lerp", promotes=False, usage=partial(_update_use, scales=False, formula=1, graph=1))
def lerp(context: Context, *operands: Tensor) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    return torch.lerp(x, y, factor, out=context.out)


@kernel("addcmul", promotes=False, usage=partial(_update_use, scales=True, formula=1, graph=1))
def addcmul(context: Context, *operands: Tensor) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcmul(x, y, z, value=factor, out=context.out)


@kernel("addcdiv", promotes=False, usage=partial(_update_use, scales=True, formula=3, graph=2.5))
def addcdiv(context: Context, *operands: Tensor) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcdiv(x, y, z, value=factor, out=context.out)
