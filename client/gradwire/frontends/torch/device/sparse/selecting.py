"""Picks parts of sparse tensors. How many entries a part has depends on the indices, and takes a read."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.dispatch import refuse
from gradwire.frontends.torch.device.parts import parts_of
from gradwire.frontends.torch.device.sparse.conversions import in_layout_of
from gradwire.frontends.torch.device.sparse.handlers import handles
from gradwire.frontends.torch.device.sparse.joining import unsqueeze
from gradwire.frontends.torch.device.sparse.listing import Listing, is_row_major
from gradwire.frontends.torch.device.tensor import SparseTensor


def _matches(lines: Tensor, index: Tensor, length: int, *, is_sorted: bool) -> tuple[Tensor, Tensor]:
    """All pairs of an entry and a place in `index` that name the same line, in the order of the places."""
    is_valid = ((index >= -length) & (index < length)).all()
    wanted = torch.where(index < 0, index + length, index)
    lines, order = (lines, None) if is_sorted else lines.sort(stable=True)
    ends = torch.searchsorted(lines, wanted, right=True)
    counts = ends - torch.searchsorted(lines, wanted)
    if (total := int(torch.where(is_valid, counts.sum(), -1))) < 0:
        raise IndexError(f"index_select(): an index is out of range for a dim of length {length}")
    pairs, totals = torch.arange(total, device=index.device), counts.cumsum(0)
    places = torch.searchsorted(totals, pairs, right=True)
    entries = pairs + (ends - totals)[places]
    return entries if order is None else order[entries], places


@handles("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if (
        not isinstance(input, SparseTensor)
        or index.layout is not torch.strided
        or index.ndim != 1
        or index.dtype is not torch.int64
    ):
        raise IndexError("index_select() argument index must be 1-D strided (non-sparse) long-tensor")
    d, whole = private.wrap_dim(input.ndim, dim), Listing.of(input)
    if d >= whole.sparse_dim:
        part = whole.with_blocks(whole.values.index_select(d - whole.sparse_dim + 1, index))
        return part._replace(indices=part.indices.clone()).built()
    entries, places = _matches(whole.indices[d], index, whole.shape[d], is_sorted=d == 0 and is_row_major(input))
    return in_layout_of(input, whole.picked(entries).spliced(d, 1, places, len(index)).built())


@handles("narrow_copy")
def narrow_copy(input: SparseTensor, dim: int, start: int, length: int) -> Tensor:
    if not 0 <= dim < input.ndim:
        raise RuntimeError(f"Dimension {dim} out of range. Expecting 0 <= dim < {input.ndim}.")
    if not 0 <= start <= start + length <= input.shape[dim]:
        raise RuntimeError(f"Invalid range to narrow: {length} from {start} on, in a dim of length {input.shape[dim]}")
    whole, is_coalesced = Listing.of(input), input.is_sparse and input._held.is_coalesced
    if dim >= whole.sparse_dim:
        part = whole.with_blocks(whole.values.narrow(dim - whole.sparse_dim + 1, start, length).clone())
        return part._replace(indices=part.indices.clone()).built(is_coalesced=is_coalesced)
    lines = whole.indices[dim]
    part = whole.picked(((lines >= start) & (lines < start + length)).nonzero()[:, 0])
    return in_layout_of(input, part.spliced(dim, 1, part.indices[dim] - start, length).built(is_coalesced=is_coalesced))


def _line_of_matrix(x: SparseTensor, dim: int, index: int) -> Tensor:
    """As in torch, its values are a view of those of `x` if they lie at even distances there."""
    whole = Listing.of(x)
    entries = (whole.indices[dim] == index).nonzero()[:, 0]
    part = whole.picked(entries)
    if count := len(entries):
        steps = entries.diff() if count > 1 else entries.new_ones(1)
        first, step, longest = torch.stack([entries[0], steps.min(), steps.max()]).tolist()
        if step == longest:
            part = part._replace(values=whole.values[first : first + (count - 1) * step + 1 : step])
    return part.spliced(dim, 1).built(is_coalesced=True)


def _matrix_of_batch(x: SparseTensor, index: int) -> Tensor:
    compressed, plain = (part.tensor()[index] for part in parts_of(x)[:-1])
    values = Listing.of(x).values.view(len(x), len(plain))[index]
    return torch.sparse_compressed_tensor(
        compressed, plain, values, x.shape[1:], layout=x.layout, device=x.device, check_invariants=False
    )


@handles("select")
def select(input: SparseTensor, dim: int, index: int) -> Tensor:
    d = private.wrap_dim(input.ndim, dim)
    if not -input.shape[d] <= index < input.shape[d]:
        raise IndexError(
            f"select(): index {index} out of range for tensor of size {list(input.shape)} at dimension {d}"
        )
    index = int(index) % input.shape[d]
    if not input.is_sparse:
        if input.ndim == 2:
            return _line_of_matrix(input, d, index)
        return _matrix_of_batch(input, index) if d == 0 else refuse("select along a sparse dim of a batch")
    whole = Listing.of(input)
    if d >= whole.sparse_dim:
        return whole.with_blocks(whole.values.select(d - whole.sparse_dim + 1, index)).built()
    is_picked = whole.indices[d] == index
    if whole.sparse_dim == 1:
        terms = torch.where(is_picked.view(-1, *[1] * (input.ndim - 1)), whole.values, False)
        return terms.sum(0, dtype=input.dtype)
    return whole.picked(is_picked.nonzero()[:, 0]).spliced(d, 1).built()


@handles("select_copy")
def select_copy(input: SparseTensor, dim: int, index: int) -> Tensor:
    return select(input, dim, index).clone()


@handles("unbind")
def unbind(input: SparseTensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple([select(input, dim, index) for index in range(input.shape[private.wrap_dim(input.ndim, dim)])])


@handles("__getitem__")
def subscript(x: Tensor, key: Any) -> Tensor:
    """torch takes integers, None and whole dims. Anything else would have to be a view."""
    keys, dim = key if isinstance(key, tuple) else (key,), 0
    named = sum(each is not None and each is not ... for each in keys)
    if named > x.ndim:
        raise IndexError(f"too many indices for tensor of dimension {x.ndim}")
    spanned = x.ndim - named
    for each in keys:
        is_integer = hasattr(each, "__index__") and not getattr(each, "ndim", 0)
        if each is ... or (isinstance(each, slice) and each.indices(x.shape[dim]) == (0, x.shape[dim], 1)):
            dim += spanned if each is ... else 1
        elif each is None:
            x, dim = unsqueeze(x, dim) if isinstance(x, SparseTensor) else x.unsqueeze(dim), dim + 1
        elif is_integer and not isinstance(each, bool) and getattr(each, "dtype", None) is not torch.bool:
            x = select(x, dim, each.__index__()) if isinstance(x, SparseTensor) else x.select(dim, each)
        elif isinstance(x, SparseTensor) or not isinstance(each, slice):
            refuse("indexing a sparse tensor by slices, masks or lists, unlike narrow_copy and index_select,")
        else:
            x, dim = x[(*[slice(None)] * dim, each)], dim + 1
    return x
