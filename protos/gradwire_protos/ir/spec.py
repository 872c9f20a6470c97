"""All that is known of a tensor without its data."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from math import prod
from typing import NamedTuple

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import DType

Shape = tuple[int, ...]


class Layout(StrEnum):
    DENSE = "dense"
    COO = "COO"
    CSR = "CSR"
    SCALAR = "number"


_SPARSE = frozenset((Layout.COO, Layout.CSR))


class Spec(NamedTuple):
    dtype: DType
    shape: Shape
    layout: Layout = Layout.DENSE
    sparse_dim: int = 0
    # An upper bound on the stored entries; None where only the kernel can tell.
    nnz: int | None = None
    # Whether `nnz` is the exact length of the values, as it is for a tensor that was sent.
    listed: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_sparse(self) -> bool:
        return self.layout in _SPARSE

    @property
    def sparse_shape(self) -> Shape:
        return self.shape[: self.sparse_dim]

    @property
    def dense_shape(self) -> Shape:
        return self.shape[self.sparse_dim :]

    @property
    def values_shape(self) -> Shape:
        return (self.nnz or 0, *self.dense_shape) if self.is_sparse else self.shape

    @property
    def values_bytes(self) -> int:
        return prod(self.values_shape) * self.dtype.itemsize

    def values_spec(self) -> "Spec":
        return Spec(self.dtype, self.values_shape)

    def with_dtype(self, dtype: DType) -> "Spec":
        return self if dtype is self.dtype else self._replace(dtype=dtype)

    def __str__(self) -> str:
        if self.layout is Layout.SCALAR:
            return "a number"
        return f"{self.layout.value} {self.dtype} of shape {self.shape}"


@lru_cache(1024)
def row_major(shape: Shape) -> Shape:
    """The strides of a new tensor, in elements."""
    return tuple(prod(max(length, 1) for length in shape[dim + 1 :]) for dim in range(len(shape)))


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > limits.MAX_RANK:
        raise LimitExceeded(f"a shape has {len(shape)} dims; the limit is {limits.MAX_RANK}")
    if shape and min(shape) < 0:
        raise InvalidArgument(f"shape {tuple(shape)} has a negative length")
    # Zeros are left out, because the strides of an empty tensor must fit in int64 too.
    if prod(filter(None, shape)) > limits.MAX_ELEMENTS:
        raise InvalidArgument(f"shape {tuple(shape)} has more than 2^63 - 1 elements")


def check_spec(spec: Spec) -> Spec:
    check_shape(spec.shape)
    if not spec.is_sparse:
        if 0 in spec.shape:
            _check_strides(spec.shape)
        return spec
    if spec.layout is Layout.CSR and (spec.ndim not in (2, 3) or spec.sparse_dim != spec.ndim):
        raise InvalidArgument(f"CSR is 2-D, or 3-D when batched, but the shape is {spec.shape}")
    if not 0 <= spec.sparse_dim <= min(spec.ndim, limits.MAX_SPARSE_DIM):
        raise InvalidArgument(
            f"shape {spec.shape} cannot have {spec.sparse_dim} sparse dims; "
            f"expected 0 to {min(spec.ndim, limits.MAX_SPARSE_DIM)}"
        )
    if spec.nnz is not None and spec.nnz < 0:
        raise InvalidArgument(f"nnz is {spec.nnz}; expected 0 or more")
    if 0 in spec.values_shape:
        _check_strides(spec.values_shape)
    if spec.layout is Layout.CSR and spec.shape[:-2] == (0,):
        # Without a batch there is no `crow`, but it is still read as a row of offsets for each.
        _check_strides((0, spec.shape[1] + 1))
    return spec


def _check_strides(empty_shape: Shape) -> None:
    # NumPy counts strides in bytes, of which a value has up to 16. Admission stops arrays that are not empty.
    if prod(filter(None, empty_shape)) > limits.MAX_ELEMENTS // 16:
        raise InvalidArgument(f"an empty array of shape {empty_shape} has strides too large for int64")
