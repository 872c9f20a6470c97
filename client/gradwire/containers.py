"""Sparse tensors that need neither torch nor SciPy, and whose values are an ordinary dense array."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from gradwire.local import dense, matching, numpy_library, readers
from gradwire.local.array_likes import as_array
from gradwire.local.operand import Kind, Operand, SparseForm, StandIn, joint_kind
from gradwire.local.pattern import Pattern
from gradwire.local.torch_modes import not_compiled
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import as_integers
from gradwire_protos.ir.indices import coo_spec, crow_length, csr_spec
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec

_UNSIGNED = ("uint32", "uint64")


def _as_part(part: Any, *, is_index: bool = False) -> Any:
    if isinstance(part, StandIn) or readers.library_of(part) is not numpy_library.LIBRARY:
        return part
    array = as_array(part)
    # NumPy takes an empty list for floats.
    is_empty_list = not array.size and array is not part
    return array.astype(np.int64) if is_index and is_empty_list else array


def _part_spec(part: Any, name: str) -> Spec:
    spec = readers.spec_of(part)
    if spec.is_sparse or (name != "values" and spec.dtype.name not in ("int32", "int64", *_UNSIGNED)):
        raise InvalidArgument(f"{name} is {spec}; expected dense{'' if name == 'values' else ' int32 or int64'}")
    return spec


def _read_shape(shape: Sequence[int]) -> Shape:
    try:
        return as_integers(shape)
    except TypeError:
        raise InvalidArgument(f"shape is {shape!r}; expected integers that fit in int64") from None


def _zeros(shape: Shape, dtype: Any, like: Any = None) -> Any:
    """Zeros of `dtype`, in the library that the type `like` belongs to, or else `dtype` itself."""
    library = readers.library_of_type(like or dtype)
    wanted = dense.read_dtype(dtype)
    return library.hand_over(library.copy_of(np.zeros(shape, wanted.storage), wanted, "cpu"))


def introduce_to_jax() -> None:
    """Makes containers pytrees, in a program that uses JAX. One may meet `jax.jit` before it meets any call of ours."""
    if sys.modules.get("jax"):
        import_module("gradwire.frontends.jax.pytrees")


def _leave_product_to(other: Any) -> Any:
    if isinstance(other, StandIn):
        return NotImplemented
    raise TypeError("a Coo or Csr belongs to no client, so it has no @ of its own; write remote.sparse.mm(a, b)")


class SparseContainer:
    # Makes `ndarray @ container` come here, and not take the container for a 0-d array of objects.
    __array_ufunc__ = None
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
        if self._has_traced_index():
            raise InvalidArgument("to_dense: the indices are tracers, which have no data here; use remote.to_dense")
        operand = self._to_argument()
        if isinstance(self.values, StandIn):
            operand = operand.with_values(self.values._kind.home.copy_of(operand.values, operand.spec.dtype))
        return operand.kind.home.library.hand_over(matching.dense_form(operand))

    @property
    def _spec(self) -> Spec:
        return self._read_spec()

    def _has_traced_index(self) -> bool:
        return any(readers.library_of(part).is_traced for part in self._index())

    def _is_symbolic(self) -> bool:
        """Whether a part has no local data, so that an op must assemble the tensor on the server."""
        return any(isinstance(part, StandIn) for part in (*self._index(), self.values)) or self._has_traced_index()

    def _to_argument(self) -> Operand:
        return self._to_operand(readers.to_argument)

    def _to_operand(self, read: Callable[[Any], Operand] = readers.to_operand) -> Operand:
        spec, values = self._read_spec(), read(self.values)
        index = [read(part) for part in self._index()]
        pattern = Pattern.snapshot(spec.sparse_shape, tuple(dense.to_host(part.values) for part in index))
        home = joint_kind(part.kind for part in (values, *index)).home
        return Operand(spec, values.values, Kind(home, CONTAINER, index[-1].spec.dtype.itemsize == 8), pattern)

    def _stamp(self) -> Hashable:
        parts = [readers.to_argument(part) for part in (*self._index(), self.values)]
        return self.shape, id(self.values), *((part.spec, dense.fingerprint(part.values)) for part in parts)

    def __matmul__(self, other: Any) -> Any:
        return _leave_product_to(other)

    __rmatmul__ = __matmul__

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype})"


class Coo(SparseContainer):
    """A sparse tensor as coordinates and values. Entries may come in any order, and duplicates add up.

    `indices` has the shape (sparse dims, nnz), and `values` has (nnz, dense dims...). Each may be a NumPy or JAX
    array, a torch tensor, a pin or a placeholder. `shape` defaults to the smallest that holds all indices.
    """

    @not_compiled
    def __init__(self, indices: Any, values: Any, shape: Sequence[int] | None = None) -> None:
        self.indices = _as_part(indices, is_index=True)
        self.values = _as_part(values)
        self.shape = self._smallest_shape() if shape is None else _read_shape(shape)
        self._read_spec()
        introduce_to_jax()

    def _smallest_shape(self) -> Shape:
        if _part_spec(self.indices, "indices").ndim != 2:
            raise InvalidArgument(f"indices has shape {tuple(self.indices.shape)}; expected (sparse dims, nnz)")
        if self._has_traced_index():
            raise InvalidArgument("indices is a tracer, whose largest value is not known; give the shape")
        rows = dense.to_host(readers.to_operand(self.indices).values)
        return (*(max(int(row.max()) + 1, 0) if row.size else 0 for row in rows), *self.values.shape[1:])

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
    """A sparse matrix, or a 3-D batch of them, in compressed rows. Columns may repeat and come in any order.

    `crow` holds the offset of each row in `col` and `values`. For a batch it is flat, `batch * (rows + 1)` long, and
    restarts at 0 for each matrix. Each part may be a NumPy or JAX array, a torch tensor, a pin or a placeholder.
    """

    @not_compiled
    def __init__(self, crow: Any, col: Any, values: Any, shape: Sequence[int]) -> None:
        self.crow = _as_part(crow, is_index=True)
        self.col = _as_part(col, is_index=True)
        self.values = _as_part(values)
        self.shape = _read_shape(shape)
        self._read_spec()
        introduce_to_jax()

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


def _build(result: Operand) -> Coo | Csr:
    assert result.pattern is not None
    index_type = result.pattern.index_type(result.kind.wide_index)
    home = result.kind.home
    index = [home.library.hand_over(home.copy_of(part, index_type)) for part in result.pattern.index]
    values = home.library.hand_over(result.values)
    if result.pattern.layout is Layout.COO:
        return Coo(index[0], values, result.spec.shape)
    return Csr(index[0], index[1], values, result.spec.shape)


CONTAINER = SparseForm("container", _build)
READER = readers.Reader(SparseContainer._to_operand, SparseContainer._stamp, to_argument=SparseContainer._to_argument)


def to_caller(result: Operand, kind: Kind) -> Any:
    """A result as the kind of tensor that the caller gave, or as a `Coo` or `Csr` if that kind cannot hold it."""
    if result.pattern is None:
        values = kind.home.library.hand_over(result.values)
        is_matrix = kind.is_matrix and isinstance(values, np.ndarray) and result.spec.ndim == 2
        return values.view(np.matrix) if is_matrix else values
    result = Operand(result.spec, result.values, kind, result.pattern)
    form = kind.form if kind.form == CONTAINER else kind.home.library.own_sparse_form or kind.form
    built = form.build(result) if form else None
    return _build(result) if built is None else built
