"""Between the protocol's value types and torch's."""

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number

TORCH: dict[DType, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in dtypes.BY_NAME.items()}

# torch has few kernels for uint16, and sums in half precision lose most of their digits.
_WORKING = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.uint16: torch.int32}


def working_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which results of `dtype` are computed."""
    return _WORKING.get(dtype, dtype)


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    if values.dtype == dtype:
        return values
    if values.is_complex() and not dtype.is_complex and dtype != torch.bool:
        values = values.real
    return values.to(dtype)


def workable(values: Tensor) -> Tensor:
    return cast(values, working_type(values.dtype))


def is_inexact(values: Tensor) -> bool:
    return values.is_floating_point() or values.is_complex()


def scaled(values: Tensor, factor: Number) -> Tensor:
    if factor == 1:
        return values
    # A zero of any type is a valid factor, and must not promote the values.
    return values * (factor or False)
