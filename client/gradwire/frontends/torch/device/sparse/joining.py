"""Joins sparse tensors, and adds or reorders their dims. All entries stay, in their order."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.sparse.conversions import in_layout_of
from gradwire.frontends.torch.device.sparse.handlers import handles
from gradwire.frontends.torch.device.sparse.listing import Listing
from gradwire.frontends.torch.device.tensor import SparseTensor


def _coo_listing(name: str, x: Tensor) -> Listing:
    if not (isinstance(x, SparseTensor) and x.is_sparse):
        refuse(f"{name}, for a tensor of {x.layout} where sparse ones must be COO,")
    return Listing.of(x)


@handles("unsqueeze")
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    d, whole = private.wrap_dim(input.ndim + 1, dim), _coo_listing("unsqueeze", input)
    if d > whole.sparse_dim:
        return whole.with_blocks(whole.values.unsqueeze(d - whole.sparse_dim + 1)).built()
    return whole.spliced(d, 0, whole.indices.new_zeros(len(whole.values)), 1).built()


@handles("permute")
def permute(input: SparseTensor, *listed: Any, dims: Sequence[int] | None = None) -> Tensor:
    given = dims if dims is not None else listed[0] if listed and isinstance(listed[0], Sequence) else listed
    order, whole = [private.wrap_dim(input.ndim, d) for d in given], _coo_listing("permute", input)
    sparse, dense = order[: whole.sparse_dim], order[whole.sparse_dim :]
    if sorted(sparse) + sorted(dense) != list(range(input.ndim)):
        raise RuntimeError(f"permute: {order} must name each of {input.ndim} dims once, the sparse ones first")
    is_in_order = sparse == sorted(sparse)
    return whole._replace(
        indices=whole.indices if is_in_order else torch.stack([whole.indices[d] for d in sparse]),
        values=whole.values.permute(0, *[d - whole.sparse_dim + 1 for d in dense]),
        shape=tuple([whole.shape[d] for d in order]),
    ).built(is_coalesced=is_in_order and input._held.is_coalesced)


@handles("movedim", "moveaxis")
def movedim(input: SparseTensor, source: Any, destination: Any) -> Tensor:
    # On a meta tensor whose dim d has length d, the shape after the move is the permutation.
    return permute(input, torch.empty(tuple(range(input.ndim)), device="meta").movedim(source, destination).shape)


def _check_joinable(tensors: Sequence[Tensor], dim: int) -> list[SparseTensor]:
    first = tensors[0]
    for position, x in enumerate(tensors):
        if not isinstance(x, SparseTensor) or x.layout is not first.layout or x.device != first.device:
            raise RuntimeError(
                f"sparse tensors can be joined only with others of their layout and device, but tensor 0 is "
                f"{first.layout} on {first.device} and tensor {position} is {x.layout} on {x.device}"
            )
        shapes = [(each.ndim, each.sparse_dim(), each.shape[:dim], each.shape[dim + 1 :]) for each in (first, x)]
        if shapes[0] != shapes[1]:
            raise RuntimeError(
                f"All tensors must have the same shape, except in dim {dim}, and as many sparse dims, but tensor 0 has "
                f"{tuple(first.shape)} with {first.sparse_dim()} and tensor {position} has {tuple(x.shape)} with "
                f"{x.sparse_dim()}"
            )
    return [x for x in tensors if isinstance(x, SparseTensor)]


@handles("cat", "concat", "concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    d = private.wrap_dim(tensors[0].ndim, dim)
    joined = _check_joinable(tensors, d)
    parts, starts = [Listing.of(x) for x in joined], [0, *accumulate(x.shape[d] for x in joined)]
    sparse_dim, length = parts[0].sparse_dim, starts.pop()
    for position, (part, start) in enumerate(zip(parts, starts, strict=True)):
        if d < sparse_dim:
            parts[position] = part.spliced(d, 1, part.indices[d] + start, length)
        else:
            widths = (*[0, 0] * (len(part.shape) - 1 - d), start, length - start - part.shape[d])
            parts[position] = part.with_blocks(functional.pad(part.values, widths))
    dtype = reduce(torch.promote_types, [x.dtype for x in joined])
    whole = Listing(
        torch.cat([part.indices for part in parts], 1),
        torch.cat([part.values.to(dtype) for part in parts]),
        parts[0].shape,
        d < sparse_dim and all(part.is_distinct for part in parts),
    )
    return in_layout_of(joined[0], whole.built())


@handles("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if any(x.shape != tensors[0].shape for x in tensors):
        raise RuntimeError(
            f"stack expects each tensor to be equal size, but got {[tuple(x.shape) for x in tensors[:8]]}"
        )
    return cat([unsqueeze(x, dim) for x in tensors], dim)


def _at_least(x: Tensor, *added: int) -> Tensor:
    """With as many of the `added` dims as it takes to have one dim for each."""
    for dim in added[x.ndim :]:
        x = unsqueeze(x, dim)
    return x


handles("hstack")(lambda tensors: cat([_at_least(x, 0) for x in tensors], int(tensors[0].ndim > 1)))
handles("vstack", "row_stack")(lambda tensors: cat([_at_least(x, 0, 0) for x in tensors]))
handles("dstack")(lambda tensors: cat([_at_least(x, 0, 0, -1) for x in tensors], 2))
