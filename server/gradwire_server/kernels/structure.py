"""Ops that move or convert entries without changing their values."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import wrap_dim
from gradwire_server import derived
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse import listing
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.tensor import Sparse, Value, dense_form, map_values, sample, values_of
from gradwire_server.torch_types import TORCH, converted, movable, workable

_BYTES_PER_ENTRY = 48


@kernel("coalesce", promotes=False, workspace=0)
def unchanged(context: Context, x: Value) -> Value:
    """The executor has coalesced x."""
    return x


@kernel("to", promotes=False, workspace=0)
def to(context: Context, x: Value, *, dtype: DType) -> Value:
    return map_values(x, lambda values: converted(values, TORCH[dtype]))


@kernel("detach", promotes=False, workspace=0)
def detach(context: Context, x: Value) -> Value:
    return map_values(x, Tensor.detach)


@kernel("transpose", "t", promotes=False)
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


@kernel("sparse_mask", promotes=False)
def sparse_mask(context: Context, x: Tensor, mask: Sparse) -> Sparse:
    return mask.with_values(sample(workable(x), mask.pattern, x.ndim))


@kernel("to_dense", workspace=0)
def to_dense(context: Context, x: Value) -> Tensor:
    return dense_form(x)


@kernel("to_sparse", "to_sparse_csr")
def to_sparse(context: Context, x: Value, **params: object) -> Sparse:
    result = context.result
    if isinstance(x, Sparse):
        return x.with_sparse_dim(result.sparse_dim)
    if not x.numel():
        keys = patterns.arange(0, x)
        return Sparse(Pattern(result.sparse_shape, keys), x.reshape(0, *result.dense_shape))
    blocks = x.reshape(prod(result.sparse_shape), *result.dense_shape)
    is_stored = (blocks != 0).reshape(len(blocks), -1).any(1)
    entry_bytes = _BYTES_PER_ENTRY + 8 * result.sparse_dim + blocks[0].numel() * blocks.element_size()
    context.budget.reserve(int(is_stored.count_nonzero()) * entry_bytes)
    keys = is_stored.nonzero().squeeze(1)
    return Sparse(Pattern(result.sparse_shape, keys), blocks.index_select(0, keys))


@kernel("sparse.values", promotes=False, workspace=0)
def stored_values(context: Context, x: Sparse, *, count: int | None) -> Tensor:
    if len(x.pattern) != context.result.shape[0]:
        raise InvalidArgument(f"count is {context.result.shape[0]}, but x stores {len(x.pattern)} positions")
    return x.values


@kernel("sparse.indices", promotes=False)
def stored_indices(context: Context, x: Sparse, *, count: int | None) -> Tensor:
    if len(x.pattern) != context.result.shape[1]:
        raise InvalidArgument(f"count is {context.result.shape[1]}, but x stores {len(x.pattern)} positions")
    rows = [x.pattern.coordinate(dim) for dim in range(x.sparse_dim)]
    return torch.stack(rows) if rows else x.pattern.keys.new_zeros(context.result.shape)


@kernel("is_nonzero", promotes=False)
def is_nonzero(context: Context, x: Value) -> Tensor:
    return (workable(values_of(x)) != 0).sum() > 0


def _crow_bytes(step: Step) -> int:
    return 24 * prod(step.operands[0].shape)


def _listing_of(index: Sequence[Tensor], shape: Shape) -> listing.Listing:
    """Pinned indices are checked and sorted once: the last of them remembers the listing for the latest shape."""
    memos = [derived.memo_of(part) for part in index]
    first, last = memos[0], memos[-1]
    # A pinned `col` may be paired with another `crow` next time. The token tells them apart, and holds neither.
    made_for = (shape, first.derive("token", object) if first else None)
    if last and (known := last.peek("listing")) and known[0] == made_for:
        found: listing.Listing = known[1]
        return found
    listing.check(index, shape)
    found = listing.read([part.detach() for part in index], shape, index[0].device)
    if first and last:
        last.remember("listing", (made_for, found))
    return found


@kernel("coo", "csr", promotes=False, extra_bytes=_crow_bytes)
def assemble(context: Context, *parts: Tensor, shape: Shape) -> Sparse:
    *index, values = parts
    index = [workable(part) for part in index]
    pattern, slots = _listing_of(index, context.result.sparse_shape)
    return Sparse(pattern, values, slots)
