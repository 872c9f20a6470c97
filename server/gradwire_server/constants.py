"""Numbers and small tables that kernels need on the device, put there once and never written to."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from math import copysign
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_server import cuda_streams
from gradwire_server.torch_types import TORCH, converted

T = TypeVar("T")

# Admission does not count the tables, so all together must stay at a few MiB.
_LONGEST_TABLE = 1 << 12
_TABLES = 48


def on_host(number: Number, dtype: torch.dtype) -> Tensor:
    """Converted as a tensor would be, where torch's factories would refuse what overflows."""
    if type(number) is float and dtype in (torch.float32, torch.float64) and abs(number) < ATTRIBUTE_BOUND:
        return torch.scalar_tensor(number, dtype=dtype, device="cpu")
    return converted(torch.tensor(number, dtype=TORCH[dtypes.of_number(number)], device="cpu"), dtype)


_remembered_on_host = lru_cache(1024, typed=True)(on_host)


def real_on_host(number: float, dtype: torch.dtype) -> Tensor:
    # To the cache, 0.0 and -0.0 would be one.
    return _remembered_on_host(number, dtype) if number or copysign(1, number) > 0 else on_host(number, dtype)


def on_device(number: Number, dtype: torch.dtype, device: torch.device) -> Tensor:
    # Unlike equality, `repr` tells 0.0 from -0.0.
    return _uploaded(repr(number), number, dtype, device, cuda_streams.on_priority_stream())


@lru_cache(1024)
def _uploaded(text: str, number: Number, dtype: torch.dtype, device: torch.device, on_priority_stream: bool) -> Tensor:
    """CUDA takes its copy of a few bytes at once, so this neither launches a kernel nor waits."""
    return on_host(number, dtype).to(device, non_blocking=True)


def table(length: int, make: Callable[..., T], *arguments: Hashable) -> T:
    """`make(*arguments)`, remembered if it has few enough entries."""
    if length > _LONGEST_TABLE:
        return make(*arguments)
    made: T = _table(make, arguments, cuda_streams.on_priority_stream())
    return made


@lru_cache(_TABLES)
def _table(make: Callable[..., Any], arguments: tuple[Hashable, ...], on_priority_stream: bool) -> Any:
    return make(*arguments)
