"""Ops that move or convert entries without changing their values."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Layout, Shape
from gradwire_protos.ops.common import wrap_dim
from gradwire_server import derived
from gradwire_server.kernels.pointwise.elementwise import sampling_use
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, view, widening
from gradwire_server.kernels.workspaces import packs_keys, sorting
from gradwire_server.sparse import listing
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.tensor import Sparse, Value, dense_form, map_values, sample, values_of
from gradwire_server.torch_types import TORCH, converted, movable, workable

# For each entry that `to_sparse` finds: its key, and as much again for the search.
_BYTES_PER_ENTRY = 16


@kernel("coalesce", promotes=False, usage=one_pass(casts=0))
def unchanged(context: Context, x: Value) -> Value:
    """The executor coalesces every operand before a kernel sees it."""
    return x


def _conversion_use(sizes: Sizes) -> Use:
    if sizes.x.dtype is sizes.dtype:
        return view(Form.ALIAS)(sizes)
    # The gradient of a complex operand is converted first, and then made complex.
    return Use(backward=sizes.x.values_bytes // 2 * sizes.is_complex, form=Form.ONE_PASS, casts=0)


@kernel("to", promotes=False, usage=_conversion_use)
def to(context: Context, x: Value, *, dtype: DType) -> Value:
    return map_values(x, lambda values: converted(values, TORCH[dtype]))


@kernel("detach", promotes=False, usage=view(Form.ALIAS))
def detach(context: Context, x: Value) -> Value:
    return map_values(x, Tensor.detach)


def _regrouping_bytes(sizes: Sizes) -> int:
    """The temporaries of `with_sparse_dim`, which has work to do only if it is to give fewer."""
    return 40 * (sizes.x.nnz or 0) * (sizes.results[0].sparse_dim < sizes.x.sparse_dim)


def _transpose_use(sizes: Sizes) -> Use:
    if not sizes.is_sparse:
        return view(Form.PERMUTED_VIEW)(sizes)
    count = sizes.results[0].nnz or 0
    # Packed keys are sorted within the transposed pattern and its order, which are counted as derived forms.
    is_packed = sizes.x.ndim == 2 and packs_keys(count, prod(sizes.x.shape))
    forward = (4 * count if is_packed else 24 * count + sorting(count)) + _regrouping_bytes(sizes)
    return Use(forward, kept=8 * count, casts=sizes.moving_casts(), derives_forms=True)


@kernel("transpose", "t", promotes=False, usage=_transpose_use)
def transpose(context: Context, x: Value, *, dim0: int = 0, dim1: int = -1) -> Value:
    first, second = sorted(wrap_dim(dim, context.result.ndim) for dim in (dim0, dim1))
    if first == second:
        return x
    if isinstance(x, Tensor):
        return x.transpose(first, second)
    x = x.with_values(movable(x.values)).with_sparse_dim(context.result.sparse_dim)
    if first >= x.sparse_dim:
        return x.with_values(x.values.transpose(first - x.sparse_dim + 1, second - x.sparse_dim + 1))
    dims = list(range(x.sparse_dim))
    dims[first], dims[second] = second, first
    pattern, order = x.pattern.permuted(tuple(dims))
    return Sparse(pattern, x.values.index_select(0, order))


def _mask_use(sizes: Sizes) -> Use:
    x, mask = sizes.operands
    return sampling_use(sizes, x, mask)._replace(casts=widening(x, sizes.results[0]))


@kernel("sparse_mask", promotes=False, usage=_mask_use)
def sparse_mask(context: Context, x: Tensor, mask: Sparse) -> Sparse:
    return mask.with_values(sample(workable(x), mask.pattern, x.ndim))


def _to_dense_use(sizes: Sizes) -> Use:
    if not sizes.is_sparse:
        return Use(form=Form.ALIAS, passes_cotangent=True)
    count = sizes.x.nnz or 0
    return Use(16 * count, kept=8 * count + sizes.of(sizes.x), form=Form.ONE_PASS)


@kernel("to_dense", usage=_to_dense_use)
def to_dense(context: Context, x: Value) -> Tensor:
    return dense_form(x)


def _to_sparse_use(sizes: Sizes) -> Use:
    """The entries of a dense operand are left out: the kernel reserves their memory once it has counted them."""
    forward = _regrouping_bytes(sizes) if sizes.x.is_sparse else 2 * elements(sizes.x)
    return Use(forward, kept=8 * (sizes.x.nnz or sizes.results[0].nnz or 0))


@kernel("to_sparse", "to_sparse_csr", usage=_to_sparse_use, claims_for_results=True)
def to_sparse(context: Context, x: Value, **params: object) -> Sparse:
    result = context.result
    if isinstance(x, Sparse):
        return x.with_sparse_dim(result.sparse_dim)
    if not x.numel():
        keys = patterns.arange(0, x)
        return Sparse(Pattern(result.sparse_shape, keys), x.reshape(0, *result.dense_shape))
    blocks = x.reshape(prod(result.sparse_shape), *result.dense_shape)
    is_stored = (blocks != 0).reshape(len(blocks), -1).any(1)
    entry_bytes = _BYTES_PER_ENTRY + blocks[0].numel() * blocks.element_size()
    context.budget.reserve(int(is_stored.count_nonzero()) * entry_bytes)
    keys = is_stored.nonzero().squeeze(1)
    return Sparse(Pattern(result.sparse_shape, keys), blocks.index_select(0, keys))


@kernel("sparse.values", promotes=False, usage=one_pass(casts=0))
def stored_values(context: Context, x: Sparse, *, count: int | None) -> Tensor:
    if len(x.pattern) != context.result.shape[0]:
        raise InvalidArgument(f"count is {context.result.shape[0]}, but x stores {len(x.pattern)} positions")
    return x.values


def _drop_zeros_use(sizes: Sizes) -> Use:
    count = sizes.x.nnz or 0
    return Use(2 * elements(sizes.x) + 16 * count, kept=8 * count, casts=sizes.moving_casts())


@kernel("sparse.drop_zeros", promotes=False, usage=_drop_zeros_use)
def drop_zeros(context: Context, x: Sparse) -> Sparse:
    is_stored = (workable(x.values) != 0).reshape(len(x.values), prod(x.values.shape[1:])).any(1)
    kept = is_stored.nonzero().squeeze(1)
    if len(kept) == len(x.values):
        return x
    return Sparse(Pattern(x.pattern.shape, x.pattern.keys[kept]), movable(x.values).index_select(0, kept))


def _indices_use(sizes: Sizes) -> Use:
    return Use(sizes.results[0].values_bytes + 8 * (sizes.x.nnz or 0), form=Form.ONE_PASS, casts=0)


@kernel("sparse.indices", promotes=False, usage=_indices_use)
def stored_indices(context: Context, x: Sparse, *, count: int | None) -> Tensor:
    if len(x.pattern) != context.result.shape[1]:
        raise InvalidArgument(f"count is {context.result.shape[1]}, but x stores {len(x.pattern)} positions")
    rows = [x.pattern.coordinate(dim) for dim in range(x.sparse_dim)]
    return torch.stack(rows) if rows else x.pattern.keys.new_zeros(context.result.shape)


@kernel("is_nonzero", promotes=False, usage=lambda sizes: Use(9 * elements(sizes.x)))
def is_nonzero(context: Context, x: Value) -> Tensor:
    return (workable(values_of(x)) != 0).sum() > 0


def _listing_of(index: Sequence[Tensor], shape: Shape) -> listing.Listing:
    """Pinned indices are checked and sorted once: the last of them remembers the listing for the latest shape."""
    memos = [derived.memo_of(part) for part in index]
    first, last = memos[0], memos[-1]
    # A pinned `col` may be paired with another `crow` next time. A token names each `crow` without keeping it alive.
    made_for = (shape, first.derive("token", object) if first else None)
    if last and (known := last.peek("listing")) and known[0] == made_for:
        found: listing.Listing = known[1]
        return found
    listing.check(index, shape)
    found = listing.read([part.detach() for part in index], shape, index[0].device)
    if first and last:
        last.remember("listing", (made_for, found))
    return found


def _assemble_use(sizes: Sizes) -> Use:
    """It covers sorting the indices, and adding up any duplicates when the result is first read."""
    count, values = sizes.results[0].nnz or 0, elements(sizes.results[0])
    rows = 24 * elements(sizes.x) * (sizes.results[0].layout is Layout.CSR)
    forward = rows + 8 * count + max(32 * count + sorting(count), sizes.adding(count, values, values))
    return Use(forward, kept=8 * count, casts=sizes.casts(*sizes.results, *sizes.results))


@kernel("coo", "csr", promotes=False, usage=_assemble_use)
def assemble(context: Context, *parts: Tensor, shape: Shape) -> Sparse:
    *index, values = parts
    index = [workable(part) for part in index]
    pattern, slots = _listing_of(index, context.result.sparse_shape)
    return Sparse(pattern, values, slots)
