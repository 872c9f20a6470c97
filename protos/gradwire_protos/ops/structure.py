"""Ops that move or convert entries without changing their values."""

from math import prod

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import coo_spec, csr_spec
from gradwire_protos.ir.op import LINEAR, Entries
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.ops.common import entries_with, require, require_dense, require_index, require_sparse, wrap_dim
from gradwire_protos.ops.registry import op


@op("coalesce", reads=LINEAR, entries=Entries.KEPT)
def coalesce(x: Spec) -> Spec:
    require_sparse(x, "x")
    return x


def _with_sparse_dim(x: Spec, sparse_dim: int, layout: Layout) -> Spec:
    if not x.is_sparse:
        return Spec(x.dtype, x.shape, layout, sparse_dim)
    if sparse_dim == x.sparse_dim:
        return x._replace(layout=layout)
    return Spec(x.dtype, x.shape, layout, sparse_dim, entries_with(x, sparse_dim))


@op("transpose", reads=LINEAR, entries=Entries.MOVED)
def transpose(x: Spec, *, dim0: int, dim1: int) -> Spec:
    first, second = sorted((wrap_dim(dim0, x.ndim, "dim0"), wrap_dim(dim1, x.ndim, "dim1")))
    if first == second:
        return x
    if x.is_sparse and first < x.sparse_dim <= second:
        x = _with_sparse_dim(x, second + 1, x.layout)
    shape = list(x.shape)
    shape[first], shape[second] = shape[second], shape[first]
    return x._replace(shape=tuple(shape))


@op("t", reads=LINEAR, entries=Entries.MOVED)
def t(x: Spec) -> Spec:
    require(x.ndim <= 2, "x must have at most 2 dims; transpose takes more")
    return transpose(x, dim0=0, dim1=-1)


@op("sparse_mask", reads=LINEAR, entries=Entries.KEPT)
def sparse_mask(x: Spec, mask: Spec) -> Spec:
    require_sparse(mask, "mask")
    require(not x.is_sparse, "x must be dense; mul intersects two sparse tensors")
    require(x.shape == mask.shape, "x and mask must have the same shape")
    return mask.with_dtype(x.dtype)


@op("to_dense", reads=LINEAR)
def to_dense(x: Spec) -> Spec:
    return Spec(x.dtype, x.shape)


@op("to_sparse", entries=Entries.KEPT)
def to_sparse(x: Spec, *, sparse_dim: int | None = None) -> Spec:
    if sparse_dim is None:
        sparse_dim = x.sparse_dim if x.is_sparse else x.ndim
    else:
        lowest = min(x.ndim, 1)
        require(lowest <= sparse_dim <= x.ndim, f"sparse_dim is {sparse_dim}; expected {lowest} to {x.ndim}")
    return _with_sparse_dim(x, sparse_dim, Layout.COO)


@op("to_sparse_csr", entries=Entries.KEPT)
def to_sparse_csr(x: Spec) -> Spec:
    require(x.ndim in (2, 3), "x must be a matrix or a 3-D batch")
    return _with_sparse_dim(x, x.ndim, Layout.CSR)


@op("sparse.values", reads=LINEAR, entry_count="count")
def values(x: Spec, *, count: int | None = None) -> Spec:
    require_sparse(x, "x")
    count = x.nnz if count is None else count
    require(count is not None and count >= 0, f"count is {count}; expected the number of distinct positions")
    return Spec(x.dtype, (count or 0, *x.dense_shape))


@op("sparse.indices", entry_count="count")
def indices(x: Spec, *, count: int | None = None) -> Spec:
    """The positions of the entries, in the order of `sparse.values`."""
    return Spec(dtypes.INT64, (x.sparse_dim, values(x, count=count).shape[0]))


@op("sparse.with_values", reads=LINEAR, entries=Entries.KEPT)
def with_values(x: Spec, values: Spec) -> Spec:
    require_sparse(x, "x")
    require_dense(values, "values")
    fits = values.ndim and values.shape[1:] == x.dense_shape
    require(fits, f"values must have one block of shape {x.dense_shape} for each entry")
    return x._replace(dtype=values.dtype, nnz=values.shape[0])


@op("sparse.drop_zeros")
def drop_zeros(x: Spec) -> Spec:
    """Without the entries whose values are all zero, as SciPy gives sums and products."""
    require_sparse(x, "x")
    return x


@op("is_nonzero")
def is_nonzero(x: Spec) -> Spec:
    require(prod(x.shape) == 1, "x must have exactly one element")
    return Spec(dtypes.BOOL, ())


@op("coo", sparse=False)
def coo(indices: Spec, values: Spec, *, shape: Shape) -> Spec:
    require_index(indices, "indices")
    return coo_spec(indices.shape, values, shape)


@op("csr", sparse=False)
def csr(crow: Spec, col: Spec, values: Spec, *, shape: Shape) -> Spec:
    require_index(crow, "crow")
    require_index(col, "col")
    return csr_spec(crow.shape, col.shape, values, shape)
