"""The product ops: vectors, batches and scaling, on top of the matrix kernels."""

from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.planning import Step
from gradwire_protos.ops.products import product_shape
from gradwire_server.kernels.elementwise import combine
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import PIECE, Matrix, matrix_of, multiply, sample_product, stacked
from gradwire_server.sparse.product import sparse_times_sparse
from gradwire_server.sparse.tensor import Sparse, Value, map_values
from gradwire_server.torch_types import scaled


def _as_matrix(x: Value, vector_axis: int) -> Value:
    """`x` without dense dims if it is sparse, and with a dim of 1 at `vector_axis` if it is a vector."""
    if isinstance(x, Tensor):
        return x.unsqueeze(vector_axis) if x.ndim == 1 else x
    x = x.fully_sparse()
    if x.sparse_dim > 1:
        return x
    shape = (*x.shape, 1) if vector_axis else (1, *x.shape)
    return Sparse(x.pattern.reshaped(shape), x.values)


def _sparse_times_dense(a: Sparse, b: Tensor, *, transposed: bool, skip: bool) -> Tensor:
    """`a @ b`, or the same with each matrix of `a` transposed."""
    rows, width = a.shape[-1 if transposed else -2], b.shape[-1]
    batch = a.shape[:-2] or tuple(b.shape[:-2])
    if not len(a.pattern) or not b.numel():
        # crow could be far longer than any operand, and there is nothing to multiply.
        return b.new_zeros(*batch, rows, width)
    if a.sparse_dim < b.ndim:
        side_by_side = b.transpose(0, 1).flatten(1)
        product = multiply(matrix_of(a.pattern), a.values, side_by_side, transposed=transposed, skip=skip)
        return product.reshape(rows, *batch, width).transpose(0, 1)
    diagonal = bool(batch) and (b.ndim == 3 or transposed)
    if diagonal:
        b = b.expand(*batch, *b.shape[-2:]).flatten(0, 1)
    product = multiply(matrix_of(a.pattern, diagonal=diagonal), a.values, b, transposed=transposed, skip=skip)
    return product.reshape(*batch, rows, width)


def _repeated_dense_bytes(step: Step) -> int:
    """A dense matrix that meets every batch of a sparse operand may be copied for each."""
    a, b = step.operands[-2:]
    shared = [prod(x.shape) for x in (a, b) if not x.is_sparse and x.ndim < 3]
    is_needed = not a.is_sparse and max(a.ndim, b.ndim) == 3
    return 16 * sum(shared) * step.results[0].shape[0] if is_needed else 0


def _piece_bytes(step: Step) -> int:
    """A long row is multiplied in pieces, each of which gives a row as wide as the dense operand."""
    a, b = step.operands[-2:]
    sparse, dense = (a, b) if a.is_sparse else (b, a)
    if dense.is_sparse or max(sparse.shape) <= PIECE:
        return 0
    inner = a.shape[-1] * (dense.shape[0] if sparse.ndim == dense.ndim == 3 else 1)
    width = prod(dense.shape) // max(inner, 1)
    return prod(sparse.values_shape) // PIECE * width * max(step.results[0].dtype.itemsize, 4)


def _product_bytes(step: Step) -> int:
    return _repeated_dense_bytes(step) + _piece_bytes(step)


@kernel("sparse.mm", extra_bytes=_product_bytes)
def mm(context: Context, a: Value, b: Value) -> Value:
    shape = product_shape(*context.operands[-2:])
    a, b = _as_matrix(a, 0), _as_matrix(b, 1)
    if isinstance(a, Tensor):
        assert isinstance(b, Sparse)
        return _sparse_times_dense(b, a.mT, transposed=True, skip=context.graph_only).mT.reshape(shape)
    if isinstance(b, Tensor):
        return _sparse_times_dense(a, b, transposed=False, skip=context.graph_only).reshape(shape)
    product = sparse_times_sparse(context, a, b, (*(a.shape[:-2] or b.shape[:-2]), a.shape[-2], b.shape[-1]))
    return Sparse(product.pattern.reshaped(shape), product.values) if shape else product.values.sum()


def _add_scaled(c: Value, product: Value, beta: Number, alpha: Number) -> Value:
    # Multiplying by zero would keep the NaNs of c.
    c = map_values(c, lambda values: scaled(values, beta) if beta else torch.zeros_like(values))
    return combine(c, map_values(product, lambda values: scaled(values, alpha)), torch.add)


@kernel("sparse.addmm", workspace=2, extra_bytes=_product_bytes)
def addmm(context: Context, c: Tensor, a: Value, b: Value, *, beta: Number, alpha: Number) -> Value:
    return _add_scaled(c, mm(context, a, b), beta, alpha)


@kernel("hspmm", extra_bytes=_piece_bytes)
def hspmm(context: Context, a: Sparse, b: Tensor) -> Sparse:
    a = a.fully_sparse()
    columns = tuple(b.shape[-1:]) if b.ndim > 1 else ()
    row, col, (_, inner) = stacked(a.pattern, diagonal=b.ndim == 3)
    used, row = patterns.grouped(row, a.shape[:-1])
    matrix = Matrix.of_sorted(row, col, (len(used), inner))
    values = multiply(matrix, a.values, b.reshape(inner, prod(columns)), skip=context.graph_only)
    return Sparse(used, values.reshape(len(used), *columns))


@kernel("smm", extra_bytes=_piece_bytes)
def smm(context: Context, a: Sparse, b: Tensor) -> Sparse:
    return hspmm(context, a, b).fully_sparse()


@kernel("sspaddmm", workspace=2, extra_bytes=_piece_bytes)
def sspaddmm(context: Context, c: Sparse, a: Sparse, b: Tensor, *, beta: Number, alpha: Number) -> Value:
    return _add_scaled(c, smm(context, a, b), beta, alpha)


def _for_each_batch(x: Sparse, batches: int) -> Sparse:
    keys, values = x.pattern.keys, x.values
    if len(keys):
        keys = (patterns.arange(batches, keys)[:, None] * prod(x.pattern.shape) + keys).reshape(-1)
        values = values.expand(batches, *values.shape).flatten(0, 1)
    return Sparse(patterns.Pattern((batches, *x.pattern.shape), keys), values)


def _sampled_bytes(step: Step) -> int:
    """The gradients are products with the mask, whose long rows are multiplied in pieces."""
    c, a, _ = step.operands
    pieces = prod(step.results[0].values_shape) // PIECE if max(c.shape) > PIECE else 0
    return _repeated_dense_bytes(step) + pieces * a.shape[-1] * max(step.results[0].dtype.itemsize, 4)


@kernel("sparse.sampled_addmm", workspace=2, extra_bytes=_sampled_bytes)
def sampled_addmm(context: Context, c: Sparse, a: Tensor, b: Tensor, *, beta: Number, alpha: Number) -> Value:
    if len(c.shape) < context.result.ndim:
        c = _for_each_batch(c, context.result.shape[0])
    values = torch.zeros_like(c.values)
    if a.numel() and b.numel():
        matrix = matrix_of(c.fully_sparse().pattern, diagonal=b.ndim == 3)
        left = a.expand(*c.shape[:-2], *a.shape[-2:]).flatten(0, -2)
        values = sample_product(matrix, left, b.mT.flatten(0, -2), skip=context.graph_only).reshape(values.shape)
    return _add_scaled(c, c.with_values(values), beta, alpha)
