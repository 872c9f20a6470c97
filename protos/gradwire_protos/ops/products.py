"""Matrix products with a sparse operand or result."""

import math

from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import BILINEAR, Entries, Reads
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.ops.common import (
    arithmetic_type,
    broadcast,
    entries_with,
    require,
    require_dense,
    require_factor,
    require_sparse,
)
from gradwire_protos.ops.registry import op

_ADDMM_READS: Reads = {1: (2,), 2: (1,)}


def product_shape(a: Spec, b: Spec) -> Shape:
    """Matrices or batches of them. A dense operand may be a vector, and one matrix may serve a whole batch."""
    for name, spec in (("a", a), ("b", b)):
        require(1 <= spec.ndim <= 3, f"{name} must be a vector, a matrix or a 3-D batch")
    inner = b.shape[-2] if b.ndim > 1 else b.shape[0]
    require(a.shape[-1] == inner, f"a has {a.shape[-1]} columns but b has {inner} rows")
    if a.ndim == b.ndim == 3:
        require(a.shape[0] == b.shape[0], f"a has {a.shape[0]} batches but b has {b.shape[0]}")
    return (a.shape[:-2] or b.shape[:-2]) + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())


def _scaled_type(c: Spec, a: Spec, b: Spec, beta: Number, alpha: Number) -> DType:
    dtype = arithmetic_type(c, a, b)
    require_factor(beta, "beta", dtype)
    require_factor(alpha, "alpha", dtype)
    return dtype


@op("sparse.mm", reads=BILINEAR)
def mm(a: Spec, b: Spec) -> Spec:
    require(a.is_sparse or b.is_sparse, "a or b must be sparse; matmul multiplies dense tensors")
    shape, dtype = product_shape(a, b), arithmetic_type(a, b)
    if a.is_sparse and b.is_sparse and shape:
        return Spec(dtype, shape, a.layout if len(shape) > 1 else Layout.COO, len(shape))
    return Spec(dtype, shape)


@op("sparse.addmm", reads=_ADDMM_READS)
def addmm(c: Spec, a: Spec, b: Spec, *, beta: Number = 1, alpha: Number = 1) -> Spec:
    require(not c.is_sparse, "c must be dense; sspaddmm adds a sparse c")
    shape = mm(a, b).shape
    require(broadcast(c.shape, shape) == shape, f"c does not broadcast to the product's shape {shape}")
    return Spec(_scaled_type(c, a, b, beta, alpha), shape)


def _rows_used(a: Spec, b: Spec) -> tuple[Shape, int | None]:
    require_sparse(a, "a")
    require_dense(b, "b")
    require(a.ndim >= max(b.ndim, 2), "a must be a matrix, and batched if b is")
    return product_shape(a, b), entries_with(a, a.ndim - 1)


@op("smm", reads=BILINEAR)
def smm(a: Spec, b: Spec) -> Spec:
    shape, rows = _rows_used(a, b)
    nnz = None if rows is None else rows * math.prod(shape[a.ndim - 1 :])
    return Spec(arithmetic_type(a, b), shape, a.layout if len(shape) > 1 else Layout.COO, len(shape), nnz)


@op("hspmm", reads=BILINEAR)
def hspmm(a: Spec, b: Spec) -> Spec:
    shape, rows = _rows_used(a, b)
    return Spec(arithmetic_type(a, b), shape, Layout.COO, a.ndim - 1, rows)


@op("sspaddmm", reads=_ADDMM_READS)
def sspaddmm(c: Spec, a: Spec, b: Spec, *, beta: Number = 1, alpha: Number = 1) -> Spec:
    require_sparse(c, "c")
    product, stored = smm(a, b), entries_with(c, c.ndim)
    require(c.shape == product.shape, f"c must have the product's shape {product.shape}")
    nnz = None if stored is None or product.nnz is None else stored + product.nnz
    return Spec(_scaled_type(c, a, b, beta, alpha), c.shape, c.layout, c.ndim, nnz)


@op("sparse.sampled_addmm", reads=_ADDMM_READS, entries=Entries.KEPT)
def sampled_addmm(c: Spec, a: Spec, b: Spec, *, beta: Number = 1, alpha: Number = 1) -> Spec:
    require_sparse(c, "c")
    require_dense(a, "a")
    require_dense(b, "b")
    require(a.ndim > 1 and b.ndim > 1, "a and b must be matrices or batches of them")
    shape = product_shape(a, b)
    if len(shape) == 3 and c.shape == shape[1:]:
        c = c._replace(shape=shape, sparse_dim=c.sparse_dim + 1, nnz=c.nnz and c.nnz * shape[0])
    require(c.shape == shape, f"c must have the product's shape {shape}, or that of one of its matrices")
    return c.with_dtype(_scaled_type(c, a, b, beta, alpha))
