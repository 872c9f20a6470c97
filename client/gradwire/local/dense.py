"""Dense values of any library."""

from typing import Any

import numpy as np

from gradwire.local.readers import library_of
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array


def to_host(values: Any) -> Array:
    return library_of(values).to_host(values)


def add_up(values: Any, rows: Array, count: int) -> Any:
    return library_of(values).add_up(values, rows, count)


def rounded(values: Array, dtype: DType) -> Array:
    """In the type's storage. That of bfloat16 is its bits, which are the upper half of a float32's."""
    if dtype is not dtypes.BFLOAT16:
        return values.astype(dtype.storage)
    bits = values.astype(np.float32).view(np.uint32)
    return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def widened(values: Array, dtype: DType) -> Array:
    """The reverse of `rounded`: as numbers that NumPy can compute with."""
    return (values.astype(np.uint32) << 16).view(np.float32) if dtype is dtypes.BFLOAT16 else values


def snapshot(values: Any) -> Array:
    array = to_host(values)
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def fingerprint(values: Any) -> int:
    return library_of(values).fingerprint(values)


def read_dtype(dtype: Any) -> DType:
    """A type as torch or NumPy spells it."""
    if isinstance(dtype, DType):
        return dtype
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.by_name(name if name in dtypes.BY_NAME or name != str(dtype) else np.dtype(dtype).name)
    except TypeError:
        raise InvalidArgument(f"dtype is {dtype!r}; expected a torch or NumPy type") from None
