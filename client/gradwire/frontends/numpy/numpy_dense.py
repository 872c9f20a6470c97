"""NumPy arrays."""

from functools import cache
from typing import Any

import numpy as np

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array


def as_array(value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgument("a masked array would lose its mask; pass x.filled(nan) instead")
    try:
        array = np.asarray(value)
    except InvalidArgument:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgument(f"this {type(value).__name__} is not a tensor: {error}") from None
    if array.dtype.kind in "OUS":
        raise InvalidArgument(f"this {type(value).__name__} is not a tensor of numbers")
    return array


@cache
def dtype_of(dtype: np.dtype[Any]) -> DType:
    return dtypes.by_name(dtype.name)


def native_type(dtype: DType) -> np.dtype[Any]:
    if dtype is not dtypes.BFLOAT16:
        return dtype.storage
    try:
        import ml_dtypes
    except ImportError:
        raise InvalidArgument("NumPy holds bfloat16 only with the ml_dtypes package; install it") from None
    native: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return native


def to_host(values: Array) -> Array:
    return values.view(np.uint16) if values.dtype.kind == "V" else values


def from_host(array: Array, dtype: DType) -> Array:
    return array.view(native_type(dtype)) if dtype is dtypes.BFLOAT16 else array


def add_up(values: Array, slots: Array, count: int) -> Array:
    """`count` rows, each the sum of the values that name it."""
    # As on the server, since a long sum in half precision stops growing.
    terms = values.astype(np.float32) if values.dtype.name in ("float16", "bfloat16") else values
    total = np.zeros((count, *values.shape[1:]), terms.dtype)
    np.add.at(total, slots, terms)
    return total.astype(values.dtype, copy=False)
