"""Sums, norms and softmax."""

from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims, wrap_dim
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.sums import add_up, take
from gradwire_server.sparse.tensor import Sparse, Value, values_of


def _sum(x: Tensor, dims: Shape) -> Tensor:
    # To torch, no dims means all of them.
    return x.sum(dims) if dims else x


@kernel("sum", workspace=0)
def total(context: Context, x: Value, *, dim: Shape, keepdim: bool) -> Tensor:
    dims = reduced_dims(dim, len(x.shape))
    if isinstance(x, Tensor):
        return _sum(x, dims).reshape(context.result.shape)
    values = _sum(x.values, tuple(d - x.sparse_dim + 1 for d in dims if d >= x.sparse_dim))
    kept = [d for d in range(x.sparse_dim) if d not in dims]
    if not kept:
        return values.sum(0).reshape(context.result.shape)
    return add_up(values, x.pattern.keys_over(kept), prod(x.shape[d] for d in kept)).reshape(context.result.shape)


@kernel("nansum")
def nansum(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    return total(context, torch.where(x.isnan(), 0, x), dim=dim, keepdim=keepdim)


@kernel("mean", workspace=0)
def mean(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    count = prod(x.shape[d] for d in reduced_dims(dim, x.ndim))
    return total(context, x, dim=dim, keepdim=keepdim) / count


@kernel("nanmean", workspace=3)
def nanmean(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    count = total(context, (~x.isnan()).long(), dim=dim, keepdim=keepdim)
    # Dividing by a count of 0 would put NaN into higher derivatives too.
    return torch.where(count > 0, nansum(context, x, dim=dim, keepdim=keepdim) / count.clamp(min=1), torch.nan)


@kernel("norm", workspace=1.5)
def norm(context: Context, x: Value, *, p: float) -> Tensor:
    values = values_of(x)
    if not values.numel():
        return values.abs().sum()
    # Scaled to at most 1, no power overflows, and the largest does not underflow.
    largest = values.detach().abs().amax()
    # Complex division takes a reciprocal, which overflows below the smallest normal number.
    scale = torch.where(largest.isfinite() & (largest > 0), largest.clamp(min=torch.finfo(largest.dtype).tiny), 1)
    return torch.linalg.vector_norm(values / scale, p) * scale  # type: ignore[no-any-return]


@kernel("sparse.softmax", workspace=3)
def softmax(context: Context, x: Sparse, *, dim: int) -> Sparse:
    dim = wrap_dim(dim, len(x.shape))
    if dim >= x.sparse_dim:
        return x.with_values(x.values.softmax(dim - x.sparse_dim + 1 if x.shape else 0))
    others = [d for d in range(x.sparse_dim) if d != dim]

    def group_entries() -> tuple[int, Tensor]:
        groups, group_of = patterns.grouped(x.pattern.keys_over(others), tuple(x.shape[d] for d in others))
        return len(groups), group_of

    count, group_of = x.pattern.derive(("groups", dim), group_entries)
    index = group_of.reshape(-1, *[1] * len(x.dense_shape)).expand_as(x.values)
    largest = x.values.new_zeros(count, *x.dense_shape)
    largest.scatter_reduce_(0, index, x.values.detach(), "amax", include_self=False)
    weights = (x.values - take(largest, group_of)).exp()
    return x.with_values(weights / take(add_up(weights, group_of, count), group_of))


@kernel("log_softmax")
def log_softmax(context: Context, x: Tensor, *, dim: int) -> Tensor:
    return x.log_softmax(dim)
