"""NumPy, whose arrays are also what the wire reads and writes."""

from functools import cache
from typing import Any

import numpy as np

from gradwire.local.library import Home, Library
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape

# A long sum in a narrow type drifts, and in half precision stops growing.
_SUMMED_AS = {"float16": np.float64, "bfloat16": np.float64, "float32": np.float64, "complex64": np.complex128}


@cache
def dtype_of(dtype: np.dtype[Any]) -> DType:
    return dtypes.by_name(dtype.name)


class NumPyLibrary(Library):
    rank = -1
    prefers_double = True

    def native_type(self, dtype: DType) -> np.dtype[Any]:
        if dtype is not dtypes.BFLOAT16:
            return dtype.storage
        try:
            import ml_dtypes
        except ImportError:
            raise InvalidArgument("NumPy holds bfloat16 only with the ml_dtypes package; install it") from None
        native: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return native

    def to_host(self, values: Array) -> Array:
        return values.view(np.uint16) if values.dtype.kind == "V" else values

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        return np.empty(shape, dtype.storage)

    def from_host(self, array: Array, dtype: DType, device: str) -> Array:
        return array.view(self.native_type(dtype)) if dtype is dtypes.BFLOAT16 else array

    def copy_of(self, array: Array, dtype: DType, device: str) -> Array:
        return self.from_host(np.array(array, dtype.storage), dtype, device)

    def cast(self, values: Array, dtype: DType) -> Array:
        return values.astype(self.native_type(dtype), copy=False)

    def can_overwrite(self, x: Any) -> bool:
        return isinstance(x, np.ndarray) and x.flags.writeable

    def overwrite(self, x: Array, values: Any) -> None:
        x[...] = values if isinstance(values, np.ndarray) else values.numpy(force=True)

    def overlaps(self, x: Array, other: Any) -> bool:
        return isinstance(other, np.ndarray) and np.shares_memory(x, other)

    def add_up(self, values: Array, rows: Array, count: int) -> Array:
        used, places = np.unique(rows, return_inverse=True)
        terms = values.astype(_SUMMED_AS.get(values.dtype.name, values.dtype), copy=False)
        sums = np.zeros((len(used), *values.shape[1:]), terms.dtype)
        np.add.at(sums, places, terms)
        total = np.zeros((count, *values.shape[1:]), values.dtype)
        total[used] = sums
        return total


LIBRARY = NumPyLibrary()
HOME = Home(LIBRARY)
# Of the placeholders for JAX's arrays, which are NumPy's but for `+=`. Like a device, it passes on to results.
IMMUTABLE_HOME = Home(LIBRARY, "immutable")
