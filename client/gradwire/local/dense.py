"""Dense values of either library."""

from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import xxhash

from gradwire.frontends.numpy import numpy_dense
from gradwire.local.operand import NUMPY, Kind, Operand, is_torch
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Spec, check_spec
from gradwire_protos.wire import framing

_TORCH_CPU = Kind("cpu")


@cache
def torch_library() -> ModuleType:
    from gradwire.frontends.torch import torch_dense

    return torch_dense


def _library(values: Any) -> ModuleType:
    return numpy_dense if isinstance(values, np.ndarray) else torch_library()


def to_host(values: Any) -> Array:
    """The values' memory if it is on the host, or else a copy."""
    array: Array = _library(values).to_host(values)
    return array


def add_up(values: Any, slots: Array, count: int) -> Any:
    return _library(values).add_up(values, slots, count)


def snapshot(values: Any) -> Array:
    array = to_host(values)
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def fingerprint(values: Any) -> int:
    hasher = xxhash.xxh3_64()
    for piece in framing.pieces(to_host(values)):
        hasher.update(piece)
    return hasher.intdigest()


@lru_cache(256)
def _dense_spec(dtype: DType, shape: tuple[int, ...]) -> Spec:
    return check_spec(Spec(dtype, tuple(shape)))


def to_operand(value: Any) -> Operand:
    if not is_torch(value):
        array = numpy_dense.as_array(value)
        return Operand(_dense_spec(numpy_dense.dtype_of(array.dtype), array.shape), array, NUMPY)
    library = torch_library()
    library.check_plain(value)
    if value.layout is not library.torch.strided:
        raise InvalidArgument(f"expected a dense tensor, but this one has the layout {value.layout}")
    spec = _dense_spec(library.dtype_of(value.dtype), value.shape)
    return Operand(spec, value, _TORCH_CPU if value.is_cpu else Kind(str(value.device)))


def read_dtype(dtype: Any) -> DType:
    """A type as torch or NumPy spells it."""
    if isinstance(dtype, DType):
        return dtype
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.by_name(name if name in dtypes.BY_NAME or name != str(dtype) else np.dtype(dtype).name)
    except TypeError:
        raise InvalidArgument(f"dtype is {dtype!r}; expected a torch or NumPy type") from None


def native_type(dtype: DType, kind: Kind) -> Any:
    return (torch_library() if kind.device else numpy_dense).native_type(dtype)
