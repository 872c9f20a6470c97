"""Ops whose position or exponent is an operand, such as `slice_at`.

Each checks the number by the shape rule of the op that takes it as an attribute, and then runs that op's kernel.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops import OPS
from gradwire_protos.ops.varying import VARYING
from gradwire_server.kernels.movement import shaping, strides, writing
from gradwire_server.kernels.pointwise import elementwise
from gradwire_server.kernels.registry import KERNELS, Context
from gradwire_server.torch_types import TORCH


def _slice_at(context: Context, x: Tensor, *starts: int, **slicing: Shape) -> Tensor:
    OPS["slice"].rule(context.operands[0], starts=starts, **slicing)
    return shaping.strided_slice(context, x, starts=starts, **slicing)


def _set_slice_at(context: Context, x: Tensor, y: Tensor | Number, *starts: int, **slicing: Shape) -> Tensor:
    OPS["slice"].rule(context.operands[0], starts=starts, **slicing)
    if not isinstance(y, Tensor):
        is_rounded = context.dtype.is_floating_point and not isinstance(y, complex)
        y = context.tensor(y, context.dtype if is_rounded else TORCH[dtypes.of_number(y)])
    return writing.set_slice(context, x, y, starts=starts, **slicing)


def _as_strided_at(context: Context, x: Tensor, offset: int, **picking: Shape) -> Tensor:
    OPS["as_strided"].rule(context.operands[0], offset=offset, **picking)
    return strides.as_strided(context, x, offset=offset, **picking)


def _pow_by(context: Context, x: Tensor, p: Number) -> Any:
    return elementwise.power(context, x, p=p)


_FORWARD: dict[str, Callable[..., Any]] = {
    "slice": _slice_at,
    "set_slice": _set_slice_at,
    "as_strided": _as_strided_at,
    "pow": _pow_by,
}
for _name, (_, _varying) in VARYING.items():
    KERNELS[_varying] = replace(KERNELS[_name], forward=_FORWARD[_name], takes_numbers=True)
