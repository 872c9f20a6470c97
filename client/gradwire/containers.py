"""Sparse tensors that need neither torch nor SciPy, and whose values are an ordinary dense array."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwire.frontends.numpy import numpy_dense
from gradwire.graph.symbolic import Symbolic
from gradwire.local import dense, matching
from gradwire.local.operand import Kind, Operand, is_torch, joint_kind
from gradwire.local.pattern import Pattern
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import as_integers
from gradwire_protos.ir.indices import coo_spec, crow_length, csr_spec
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec


def _as_part(part: Any, *, is_index: bool = False) -> Any:
    if isinstance(part, Symbolic) or is_torch(part):
        return part
    array = numpy_dense.as_array(part)
    # NumPy takes an empty list for floats.
    return array.astype(np.int64) if is_index and not array.size and array is not part else array


def _part_spec(part: Any, name: str) -> Spec:
    spec = part._spec if isinstance(part, Symbolic) else dense.to_operand(part).spec
    if spec.is_sparse or (name != "values" and spec.dtype not in dtypes.INDEX_TYPES):
        raise InvalidArgument(f"{name} is {spec}; expected dense{'' if name == 'values' else ' int32 or int64'}")
    return spec


def _part_operand(part: Any) -> Operand:
    return part._to_operand() if isinstance(part, Symbolic) else dense.to_operand(part)


def _read_shape(shape: Sequence[int]) -> Shape:
    try:
        return as_integers(shape)
    except TypeError:
        raise InvalidArgument(f"shape is {shape!r}; expected integers that fit in int64") from None


def _zeros(shape: Shape, dtype: Any, like: Any = None) -> Any:
    """In torch if the type `like`, or else `dtype`, is torch's."""
    kind = Kind("cpu" if str(like or dtype).startswith("torch.") else None)
    native = dense.native_type(dense.read_dtype(dtype), kind)
    return dense.torch_library().torch.zeros(shape, dtype=native) if kind.device else np.zeros(shape, native)


class SparseContainer(ABC):
    values: Any
    shape: Shape

    @abstractmethod
    def _index(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def _read_spec(self) -> Spec: ...

    @property
    def nnz(self) -> int:
        """The number of entries as listed, duplicates included."""
        return int(self.values.shape[0])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @not_compiled
    def to_dense(self) -> Any:
        """The dense form, computed locally in the library of `values`. Autograd follows it."""
        operand = self._to_operand()
        values, dtype = operand.values, operand.spec.dtype
        if isinstance(self.values, Symbolic):
            device = self.values._kind.device
            values = (
                dense.torch_library().copy_of(values, dtype, device) if device else numpy_dense.from_host(values, dtype)
            )
        return matching.dense_form(operand.with_values(values))

    def _is_symbolic(self) -> bool:
        return any(isinstance(part, Symbolic) for part in (*self._index(), self.values))

    def _to_operand(self) -> Operand:
        spec, values = self._read_spec(), _part_operand(self.values)
        index = [_part_operand(part) for part in self._index()]
        pattern = Pattern.snapshot(spec.sparse_shape, tuple(dense.to_host(part.values) for part in index))
        device = joint_kind(part.kind for part in (values, *index)).device
        return Operand(spec, values.values, Kind(device, "container", index[-1].spec.dtype is dtypes.INT64), pattern)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype})"


class Coo(SparseContainer):
    """Entries in any order, where duplicates add up.

    `indices` has the shape (sparse dims, nnz), and `values` (nnz, dense dims...). Each may be a NumPy
    array, a torch tensor, a pin or a placeholder. Without `shape`, the smallest that fits is taken.
    """

    @not_compiled
    def __init__(self, indices: Any, values: Any, shape: Sequence[int] | None = None) -> None:
        self.indices = _as_part(indices, is_index=True)
        self.values = _as_part(values)
        self.shape = self._smallest_shape() if shape is None else _read_shape(shape)
        self._read_spec()

    def _smallest_shape(self) -> Shape:
        if _part_spec(self.indices, "indices").ndim != 2:
            raise InvalidArgument(f"indices has shape {tuple(self.indices.shape)}; expected (sparse dims, nnz)")
        largest = dense.to_host(_part_operand(self.indices).values).max(axis=1, initial=-1)
        return (*(int(index) + 1 for index in largest), *self.values.shape[1:])

    def _index(self) -> tuple[Any, ...]:
        return (self.indices,)

    def _read_spec(self) -> Spec:
        return coo_spec(_part_spec(self.indices, "indices").shape, _part_spec(self.values, "values"), self.shape)

    @classmethod
    def zeros(cls, shape: Sequence[int], dtype: Any = "float32", *, sparse_dim: int | None = None) -> "Coo":
        """A tensor with no entries. A torch `dtype` gives torch parts."""
        lengths = _read_shape(shape)
        spec = check_spec(Spec(dtypes.BOOL, lengths, Layout.COO, len(lengths) if sparse_dim is None else sparse_dim))
        return cls(_zeros((spec.sparse_dim, 0), "int64", dtype), _zeros(spec.values_shape, dtype), lengths)


class Csr(SparseContainer):
    """A matrix, or a 3-D batch of them, in compressed rows. Columns may repeat and come in any order.

    `crow` is flat, `batch * (rows + 1)` long, and restarts at 0 for each batch. Each part may be a
    NumPy array, a torch tensor, a pin or a placeholder.
    """

    @not_compiled
    def __init__(self, crow: Any, col: Any, values: Any, shape: Sequence[int]) -> None:
        self.crow = _as_part(crow, is_index=True)
        self.col = _as_part(col, is_index=True)
        self.values = _as_part(values)
        self.shape = _read_shape(shape)
        self._read_spec()

    def _index(self) -> tuple[Any, ...]:
        return self.crow, self.col

    def _read_spec(self) -> Spec:
        crow, col = _part_spec(self.crow, "crow"), _part_spec(self.col, "col")
        return csr_spec(crow.shape, col.shape, _part_spec(self.values, "values"), self.shape)

    @classmethod
    def zeros(cls, shape: Sequence[int], dtype: Any = "float32") -> "Csr":
        """A tensor with no entries. A torch `dtype` gives torch parts."""
        lengths = _read_shape(shape)
        check_spec(Spec(dtypes.BOOL, lengths, Layout.CSR, len(lengths)))
        crow, col = _zeros((crow_length(lengths),), "int64", dtype), _zeros((0,), "int64", dtype)
        return cls(crow, col, _zeros((0,), dtype), lengths)
