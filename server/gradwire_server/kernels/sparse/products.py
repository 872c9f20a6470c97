"""The product ops: vectors, batches and scaling, on top of the matrix kernels."""

from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.products import product_shape
from gradwire_server import backend
from gradwire_server.kernels.pointwise.elementwise import combine, combining_bytes
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, bilinear, elements
from gradwire_server.kernels.workspaces import packs_keys, sorting
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import INTEGER_BLOCK, PIECE, Matrix, matrix_of, multiply, sample_product, stacked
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


def _repeated_dense_bytes(sizes: Sizes) -> int:
    """A dense matrix that meets every batch of a sparse operand may be copied for each."""
    a, b = sizes.operands[-2:]
    shared = [prod(x.shape) for x in (a, b) if not x.is_sparse and x.ndim < 3]
    is_needed = not a.is_sparse and max(a.ndim, b.ndim) == 3
    return 2 * sizes.itemsize * sum(shared) * sizes.results[0].shape[0] if is_needed else 0


def _piece_bytes(sizes: Sizes) -> int:
    """A long row is multiplied in pieces, each of which gives a row as wide as the dense operand."""
    a, b = sizes.operands[-2:]
    sparse, dense = (a, b) if a.is_sparse else (b, a)
    if dense.is_sparse or max(sparse.shape) <= PIECE:
        return 0
    inner = a.shape[-1] * (dense.shape[0] if sparse.ndim == dense.ndim == 3 else 1)
    width = prod(dense.shape) // max(inner, 1)
    return prod(sparse.values_shape) // PIECE * width * sizes.itemsize


def _sorting_keys(entries: int, a: Spec, b: Spec) -> int:
    return 0 if packs_keys(entries, max(prod(a.shape), prod(b.shape))) else sorting(entries)


def product_use(sizes: Sizes) -> Use:
    """For a product of the last two operands. Two sparse ones ask for what their terms take once they are counted."""
    a, b = sizes.operands[-2:]
    entries = sum([elements(x) for x in (a, b) if x.is_sparse])
    # Transposing sorts the entries, and an operand with dense dims first makes an entry of each element.
    transposing = (24 + sizes.itemsize) * entries + _sorting_keys(entries, a, b)
    unfolded = sum([28 * elements(x) for x in (a, b) if x.is_sparse and x.dense_shape])
    if a.is_sparse and b.is_sparse:
        # A backend's own kernel for compressed rows lists no terms, but serves only matrices that have enough entries.
        has_kernel = backend.active().multiply_sparse and max(a.ndim, b.ndim) < 3 and max(a.shape + b.shape) <= entries
        listing = (24 if has_kernel and not sizes.is_differentiated else 64) * entries + unfolded
        return bilinear(listing, 32 * entries, 32 * entries + unfolded, derives_forms=True)
    dense = b if a.is_sparse else a
    result = sizes.result if sizes.results[0].is_sparse else sizes.itemsize * prod(product_shape(a, b))
    # The library makes zeros before the result, and a dense operand on the left or in a batch is rearranged first.
    is_plain = a.is_sparse and max(a.ndim, b.ndim) < 3
    rearranged = 0 if is_plain else sizes.of(dense) + result + _repeated_dense_bytes(sizes)
    common = _piece_bytes(sizes) + rearranged + unfolded
    if not sizes.dtype.is_inexact:
        # Integers are multiplied a block of terms at a time, while the block before is still held.
        width = max(dense.shape, default=1)
        common += 32 * min(entries * width, max(INTEGER_BLOCK, width))
    forward = common + result + (16 * entries if is_plain else transposing)
    backward = common + max(transposing, sizes.of(dense) + sizes.itemsize * entries)
    form = Form.ROW_MAJOR if is_plain else Form.UNKNOWN
    return bilinear(forward, backward, unfolded + _repeated_dense_bytes(sizes), form=form, derives_forms=True)


@kernel("sparse.mm", usage=product_use)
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


def _addmm_use(sizes: Sizes) -> Use:
    use, scalings = product_use(sizes), sum([sizes.params[name] != 1 for name in ("alpha", "beta")])
    dense = sizes.result * all(x.is_sparse for x in sizes.operands[1:])
    return use._replace(
        forward=use.forward + dense + scalings * sizes.result, backward=use.backward + scalings * sizes.result
    )


@kernel("sparse.addmm", usage=_addmm_use)
def addmm(context: Context, c: Tensor, a: Value, b: Value, *, beta: Number, alpha: Number) -> Value:
    return _add_scaled(c, mm(context, a, b), beta, alpha)


def _rows_use(sizes: Sizes) -> Use:
    """Each call makes a matrix of its own, of the rows that are used."""
    use, entries = product_use(sizes), elements(sizes.operands[-2])
    return use._replace(forward=use.forward + 24 * entries, kept=use.kept + 20 * entries, derives_forms=False)


@kernel("hspmm", usage=_rows_use)
def hspmm(context: Context, a: Sparse, b: Tensor) -> Sparse:
    a = a.fully_sparse()
    columns = tuple(b.shape[-1:]) if b.ndim > 1 else ()
    row, col, (_, inner) = stacked(a.pattern, diagonal=b.ndim == 3)
    used, row = patterns.grouped(row, a.shape[:-1])
    matrix = Matrix.of_sorted(row, col, (len(used), inner))
    values = multiply(matrix, a.values, b.reshape(inner, prod(columns)), skip=context.graph_only)
    return Sparse(used, values.reshape(len(used), *columns))


@kernel("smm", usage=_rows_use)
def smm(context: Context, a: Sparse, b: Tensor) -> Sparse:
    return hspmm(context, a, b).fully_sparse()


def _sspaddmm_use(sizes: Sizes) -> Use:
    use, result = _rows_use(sizes), sizes.results[0]
    positions = 8 * (result.nnz or 0)
    adding = sizes.result + positions + combining_bytes(sizes, result)
    return use._replace(
        forward=max(use.forward, adding), backward=use.backward + 2 * sizes.result, kept=use.kept + positions
    )


@kernel("sspaddmm", usage=_sspaddmm_use)
def sspaddmm(context: Context, c: Sparse, a: Sparse, b: Tensor, *, beta: Number, alpha: Number) -> Value:
    return _add_scaled(c, smm(context, a, b), beta, alpha)


def _for_each_batch(x: Sparse, batches: int) -> Sparse:
    keys, values = x.pattern.keys, x.values
    if len(keys):
        keys = (patterns.arange(batches, keys)[:, None] * prod(x.pattern.shape) + keys).reshape(-1)
        values = values.expand(batches, *values.shape).flatten(0, 1)
    return Sparse(patterns.Pattern((batches, *x.pattern.shape), keys), values)


def _sampled_use(sizes: Sizes) -> Use:
    """The gradients are products with the mask, whose long rows are multiplied in pieces."""
    (c, a, b), entries = sizes.operands, elements(sizes.results[0])
    pieces = entries // PIECE * a.shape[-1] * sizes.itemsize if max(c.shape) > PIECE else 0
    # b is transposed, and a mask that is repeated or has dense dims gets a pattern of its own.
    kept = sizes.of(b) + _repeated_dense_bytes(sizes) + 28 * entries * (entries != c.nnz)
    forward = kept + 4 * sizes.result + 24 * entries
    backward = pieces + max(sizes.of(a), sizes.of(b)) + 2 * sizes.result + 24 * entries + _sorting_keys(entries, a, b)
    return bilinear(forward, backward + _repeated_dense_bytes(sizes), kept, derives_forms=True)


@kernel("sparse.sampled_addmm", usage=_sampled_use)
def sampled_addmm(context: Context, c: Sparse, a: Tensor, b: Tensor, *, beta: Number, alpha: Number) -> Value:
    if len(c.shape) < context.result.ndim:
        c = _for_each_batch(c, context.result.shape[0])
    values = torch.zeros_like(c.values)
    if a.numel() and b.numel():
        matrix = matrix_of(c.fully_sparse().pattern, diagonal=b.ndim == 3)
        left = a.expand(*c.shape[:-2], *a.shape[-2:]).flatten(0, -2)
        values = sample_product(matrix, left, b.mT.flatten(0, -2), skip=context.graph_only).reshape(values.shape)
    return _add_scaled(c, c.with_values(values), beta, alpha)
