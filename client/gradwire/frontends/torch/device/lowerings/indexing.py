"""Reading and writing at positions that a tensor lists."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import transfer
from gradwire.frontends.torch.device.lowerings.table import (
    Ints,
    TensorOrNumber,
    cast,
    check_same_type,
    element,
    lowers,
    reshape,
)
from gradwire.frontends.torch.device.recording import run
from gradwire.graph.views import inverse
from gradwire_protos.ops.common import broadcast, wrap_dim

Indices = Sequence[Tensor | None]
_MASK_TYPES = (torch.bool, torch.uint8)


@lowers("nonzero")
def nonzero(x: Tensor) -> Tensor:
    # The runtime remembers this read, so a mask that has not changed costs no second round trip.
    count = int(run("sum", cast(x, torch.bool)))
    return run("nonzero", x, count=count)


def _by_dim(x: Tensor, indices: Indices) -> dict[int, Tensor]:
    """The integer index of each indexed dim. A mask stands for the positions at which it is true."""
    found: dict[int, Tensor] = {}
    dim = 0
    for index in indices:
        if index is None:
            dim += 1
        elif index.dtype in _MASK_TYPES:
            if index.shape != x.shape[dim : dim + index.ndim]:
                raise IndexError(f"a mask of shape {tuple(index.shape)} does not fit {tuple(x.shape)} at dim {dim}")
            # A local mask is the caller's own data, so its positions are known without asking the server.
            found.update(enumerate(transfer.to_device_of(index.nonzero(), x).unbind(1), dim))
            dim += index.ndim
        else:
            found[dim] = transfer.to_device_of(index, x)
            dim += 1
    if not found:
        raise IndexError("there is no index, or only a mask without dims; give that mask a dim of length 1")
    if dim > x.ndim:
        raise IndexError(f"there are {dim} indices for {x.ndim} dims")
    return found


def _permuted(x: Tensor, dims: Ints) -> Tensor:
    return x if list(dims) == list(range(len(dims))) else run("permute", x, dims=dims)


def _arrangement(x: Tensor, indices: dict[int, Tensor]) -> tuple[list[int], list[int]]:
    """Our ops index leading dims. Gives the permutation that moves the indexed dims there, and that of the result."""
    dims = list(indices)
    others = [d for d in range(x.ndim) if d not in indices]
    rank = max(index.ndim for index in indices.values())
    # The indexed dims' place in the result is their own if they are adjacent, and otherwise the front.
    before = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    return dims + others, [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(others))]


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, given: Indices) -> Tensor:
    indices = _by_dim(x, given)
    leading, placed = _arrangement(x, indices)
    return _permuted(run("index", _permuted(x, leading), *indices.values()), placed)


def _sole_mask(x: Tensor, given: Indices) -> Tensor | None:
    """If the only index is a mask, that mask in a shape that broadcasts to `x`."""
    *before, mask = given
    if mask is None or mask.dtype is not torch.bool or any(each is not None for each in before):
        return None
    stop = len(before) + mask.ndim
    fits = mask.shape == x.shape[len(before) : stop]
    return reshape(transfer.to_device_of(mask, x), mask.shape + (1,) * (x.ndim - stop)) if fits else None


@lowers("index_put", "_unsafe_index_put")
def index_put(x: Tensor, given: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    values = values if values.ndim else transfer.to_device_of(values, x)
    if values.numel() == 1 and not accumulate and (mask := _sole_mask(x, given)) is not None:
        # One value fills all that the mask selects, so no round trip has to count that.
        return run("where", mask, cast(reshape(values, ()), x.dtype), x)
    check_same_type("index_put", x, values)
    indices = _by_dim(x, given)
    leading, placed = _arrangement(x, indices)
    if values.ndim != len(placed):
        spare = max(values.ndim - len(placed), 0)
        values = reshape(values, (1,) * (len(placed) - values.ndim) + values.shape[spare:])
    operands = (_permuted(x, leading), _permuted(values, inverse(placed)), *indices.values())
    return _permuted(run("index_put", *operands, accumulate=accumulate), inverse(leading))


@lowers("_index_put_impl")
def index_put_impl(x: Tensor, given: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    """`unsafe` permits skipping the check of the indices, which we make regardless."""
    return index_put(x, given, values, accumulate)


def _as_vector(index: Tensor, dim: int, x: Tensor) -> Tensor | None:
    """The vector that an index only repeats along every other dim of `x`, as those of graph libraries do."""
    if index.ndim < 2 or index.ndim != x.ndim or not index.numel():
        return None
    for d, (length, stride) in enumerate(zip(index.shape, index.stride(), strict=True)):
        if d != dim and (length != x.shape[d] or (stride and length > 1)):
            return None
    return index.as_strided((index.shape[dim],), (index.stride(dim),))


lowers("index_select")(lambda x, dim, index: run("index_select", x, index, dim=dim))


@lowers("gather")
def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """`sparse_grad` matters only to autograd, which has seen it already."""
    if not index.numel():
        return x.new_zeros(index.shape)
    vector = _as_vector(index, wrap_dim(dim, x.ndim), x)
    return run("gather", x, index, dim=dim) if vector is None else run("index_select", x, vector, dim=dim)


@lowers("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    check_same_type("index_add", x, source)
    return run("index_add", x, index, source, dim=dim, alpha=element(alpha, x.dtype) if alpha != 1 else 1)


@lowers("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: TensorOrNumber, reduce: str, *, include_self: bool = True
) -> Tensor:
    if not index.numel():
        return x.clone()
    check_same_type("scatter_reduce", x, source)
    return run("scatter_reduce", x, index, source, dim=dim, reduce=reduce, include_self=include_self)


@lowers("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    vector = _as_vector(index, wrap_dim(dim, x.ndim), x) if index.shape == source.shape else None
    return scatter_reduce(x, dim, index, source, "sum") if vector is None else index_add(x, dim, vector, source)


@lowers("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(x: Tensor, dim: int, index: Tensor, source: TensorOrNumber, *, reduce: str | None = None) -> Tensor:
    source = source if isinstance(source, Tensor) else element(source, x.dtype)
    if reduce is not None:
        return scatter_reduce(x, dim, index, source, {"add": "sum", "multiply": "prod"}.get(reduce, reduce))
    if not index.numel():
        return x.clone()
    check_same_type("scatter", x, source)
    return run("scatter", x, index, source, dim=dim)


@lowers("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    shape = [-1 if d == wrap_dim(dim, x.ndim) else 1 for d in range(source.ndim)]
    return scatter_reduce(x, dim, reshape(index, shape).expand(source.shape), source, reduce, include_self=include_self)


@lowers("take")
def take(x: Tensor, index: Tensor) -> Tensor:
    return run("index", reshape(x, (x.numel(),)), index)


@lowers("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat = [reshape(each, (each.numel(),)) for each in (x, source, index)]
    return reshape(run("index_put", *flat, accumulate=accumulate), x.shape)


def _masked_positions(mask: Tensor, shape: Ints) -> Tensor:
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"mask is {mask.dtype}; expected bool")
    return nonzero(mask.expand(shape).flatten())[:, 0]


@lowers("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast(tuple(x.shape), tuple(mask.shape))
    return take(x.expand(shape), _masked_positions(mask, shape))


@lowers("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = broadcast(tuple(x.shape), tuple(mask.shape))
    positions = _masked_positions(mask, shape)
    if len(positions) > source.numel():
        raise RuntimeError(f"masked_scatter: mask selects {len(positions)} elements, but source has {source.numel()}")
    return put(x.expand(shape), positions, source.flatten()[: len(positions)])


@lowers("embedding")
def embedding(
    table: Tensor, index: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """The options shape only the gradient, and autograd passes them on to that."""
    if table.ndim != 2:
        raise RuntimeError(f"embedding: weight has shape {tuple(table.shape)}; expected 2 dims")
    return run("embedding", table, index)


@lowers("embedding_dense_backward")
def embedding_backward(cotangent: Tensor, index: Tensor, count: int, padding: int, scale_by_freq: bool) -> Tensor:
    slots = reshape(index, (index.numel(),))
    rows = reshape(cotangent, (len(slots), cotangent.shape[-1]))
    if padding >= 0:
        rows = rows.masked_fill((slots == padding).unsqueeze(1), 0)
    return run("segment_reduce", rows, slots, count=count, reduce="mean" if scale_by_freq else "sum")


@lowers("one_hot", above_autograd=True)
def one_hot(labels: Tensor, count: int = -1) -> Tensor:
    """For a subclass, torch's own formula compares, and so gives zeros for a class that is out of range."""
    if labels.dtype is not torch.int64 or count < -1 or (count < 1 and not labels.numel()):
        raise RuntimeError("one_hot takes int64 labels, and a number of classes unless the labels show it")
    count = int(labels.max()) + 1 if count == -1 else count
    return labels.new_zeros((*labels.shape, count)).scatter(-1, labels.unsqueeze(-1), 1)


@lowers("nonzero_static")
def nonzero_static(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Unlike `nonzero`, it reads no count."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: size is {size}; expected 0 or more")
    if not x.ndim or not x.numel():
        return x.new_full((size, x.ndim), fill_value, dtype=torch.int64)
    flat = run("searchsorted", (x != 0).flatten().cumsum(0), torch.arange(size, device=x.device), right=True)
    positions = [flat // x.shape[d + 1 :].numel() % length for d, length in enumerate(x.shape)]
    return torch.stack(positions, 1).masked_fill((flat == x.numel())[:, None], fill_value)
