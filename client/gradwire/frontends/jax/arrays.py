"""JAX's arrays that have data. They are read as NumPy's, and only a finished result becomes JAX's again."""

from typing import Any

import jax
import numpy as np

from gradwire.containers import CONTAINER
from gradwire.local import readers
from gradwire.local.array_likes import as_array
from gradwire.local.library import Home
from gradwire.local.numpy_library import NumPyLibrary
from gradwire.local.operand import Kind, Operand
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.indices import Array


def narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    """In the type that JAX has for it. An integer that would wrap round is refused, since it may be a position."""
    if dtype != array.dtype and dtype.kind in "iu" and array.size:
        bounds = np.iinfo(dtype)
        if wide := [end for end in (int(array.min()), int(array.max())) if not bounds.min <= end <= bounds.max]:
            raise InvalidArgument(f"a result holds {wide[0]}, which does not fit in {dtype}; set jax_enable_x64")
    return array.astype(dtype, copy=False)


class JaxLibrary(NumPyLibrary):
    # Beside a torch tensor, an array is a constant, as NumPy's is.
    rank = 0
    own_sparse_form = CONTAINER
    is_immutable = True

    @property
    def prefers_double(self) -> bool:  # type: ignore[override]
        return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)

    def to_host(self, values: Any) -> Array:
        return super().to_host(np.asarray(values))

    def hand_over(self, values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        # Under jit it would become a tracer, and the indices of a sparse result would then be unknown.
        with jax.ensure_compile_time_eval():
            return jax.device_put(narrowed(np.asarray(values), jax.dtypes.canonicalize_dtype(values.dtype)))


LIBRARY = JaxLibrary()
_KIND = Kind(Home(LIBRARY))


def _to_operand(x: Any) -> Operand:
    return readers.to_operand(as_array(x))


def _to_argument(x: Any) -> Operand:
    plain = _to_operand(x)
    return Operand(plain.spec, plain.values, _KIND)


READER = readers.Reader(_to_operand, id, LIBRARY, to_argument=_to_argument)
