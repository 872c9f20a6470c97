"""Between the protocol's value types and torch's."""

from math import copysign, inf
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number

N = TypeVar("N", bound=Number)

TORCH: dict[DType, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in dtypes.BY_NAME.items()}

# By their size in bytes.
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

# torch has few kernels for the wide unsigned types, and sums in half precision lose most of their digits.
_WORKING = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
}
WORKING_ITEMSIZE = {dtype: _WORKING.get(theirs, theirs).itemsize for dtype, theirs in TORCH.items()}


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which results of `dtype` are computed."""
    return _WORKING.get(dtype, dtype)


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The values in the type that an op computes in. int64 stands in for uint64 only where it means the same."""
    if values.dtype == torch.uint64 and dtype == torch.int64 and bool((values.view(dtype) < 0).any()):
        raise InvalidArgument("a uint64 value is above 2^63 - 1, which this op cannot take; convert it to float64")
    return converted(values, dtype)


def converted(values: Tensor, dtype: torch.dtype) -> Tensor:
    """The values in a type that the caller asked for. Integers wrap round."""
    if values.dtype == dtype:
        return values
    if values.is_complex() and not dtype.is_complex and dtype != torch.bool:
        values = values.real
    return values.to(dtype)


def workable(values: Tensor) -> Tensor:
    return cast(values, working_type(values.dtype))


def movable(values: Tensor) -> Tensor:
    """The values in a type that torch can index, for an op that only moves them. Converting back restores them."""
    return values if is_inexact(values) else converted(values, working_type(values.dtype))


def is_inexact(values: Tensor) -> bool:
    return values.is_floating_point() or values.is_complex()


def number_in(x: Tensor | Number) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def scaled(values: Tensor, factor: Number) -> Tensor:
    if factor == 1:
        return values
    # A zero of any type is a valid factor, and must not promote the values.
    return values * (factor or False)


def within_range(number: N, dtype: torch.dtype) -> N | float:
    """torch refuses an argument that overflows a floating type. As a value of that type, it would be infinite."""
    is_beyond = isinstance(number, float) and abs(number) > torch.finfo(dtype).max
    return copysign(inf, number.real) if is_beyond else number
