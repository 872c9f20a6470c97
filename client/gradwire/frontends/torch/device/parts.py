"""Gives the parts of a sparse tensor, its indices and values, in the order in which torch would list them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gradwire.frontends.torch.device.entries import Entries, Part
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.tensor import SparseTensor, wrap
from gradwire.graph.refs import Ref
from gradwire_protos.ir.spec import Layout


def _sorted_parts(ref: Ref, is_csc: bool, index_type: torch.dtype) -> list[Part]:
    """Lazy parts of a sorted value. Making one takes a round trip if only the server knows the number of entries."""
    spec = ref.value.spec

    def listed(name: str) -> Tensor:
        return run(name, run("transpose", wrap(ref), dim0=-2, dim1=-1) if is_csc else wrap(ref))

    if spec.layout is Layout.COO:
        return [Part(lambda: listed("sparse.indices")), Part(lambda: listed("sparse.values"))]

    def by_batch(flat: Tensor) -> Tensor:
        """torch gives the parts of batched CSR a row for each batch, so all batches must have as many entries."""
        if spec.ndim == 2:
            return flat
        each = len(flat) // max(spec.shape[0], 1)
        is_even = listed("sparse.indices")[0] == torch.arange(len(flat), device=flat.device) // max(each, 1)
        checked = run("checked", flat, is_even, rule="all batches of CSR have equally many entries")
        return run("reshape", checked, shape=(spec.shape[0], each))

    def compressed() -> Tensor:
        owners = by_batch(listed("sparse.indices")[-2])
        lines = torch.arange(spec.shape[-1 if is_csc else -2] + 1, device=owners.device).expand(*spec.shape[:-2], -1)
        return torch.searchsorted(owners, lines).to(index_type)

    def plain() -> Tensor:
        return by_batch(listed("sparse.indices")[-1]).to(index_type, copy=True)

    return [Part(compressed), Part(plain), Part(lambda: by_batch(listed("sparse.values")))]


def parts_of(x: Tensor) -> Sequence[Part]:
    assert isinstance(x, SparseTensor)
    entries = x._held
    with x._runtime.lock:
        if entries.parts is None:
            index_type = torch.int64 if entries._kind.wide_index else torch.int32
            entries.list_in(_sorted_parts(entries._ref(), entries.is_csc, index_type), is_sorted=True)
    assert entries.parts is not None
    return entries.parts


def has_own_order(entries: Entries) -> bool:
    """Whether the parts may be in another order than the sorted one, or repeat a position."""
    # This reassembles the value after a write to the indices, which updates the flag.
    entries._ref()
    return not entries.is_sorted


def listed_like(x: Tensor, result: Tensor, values: Callable[[Tensor], Tensor]) -> Tensor:
    """Gives `result`, which has the pattern of `x`, the order of `x` too. `values` maps those of `x` to its own."""
    assert isinstance(x, SparseTensor) and isinstance(result, SparseTensor)
    result._held.is_coalesced, result._held._kind = x._held.is_coalesced, x._held._kind
    if has_own_order(x._held):
        *index, own = parts_of(x)
        with torch.no_grad():
            parts = [*[part.copy() for part in index], Part.of(values(own.tensor()))]
        result._held.list_in(parts, is_sorted=False)
    return result


def coordinates(x: Tensor) -> Tensor:
    """The position of each listed entry, as COO has it."""
    tensors = [part.tensor() for part in parts_of(x)[:-1]]
    if len(tensors) == 1:
        found: Tensor = tensors[0]
        return found
    compressed, plain = (each.long() for each in tensors)
    entries = torch.arange(plain.shape[-1], device=x.device).expand(plain.shape)
    lines = [torch.searchsorted(compressed[..., 1:], entries, right=True), plain]
    batches = [torch.arange(len(plain), device=x.device).unsqueeze(1).expand(plain.shape)] if x.ndim == 3 else []
    return torch.stack([*batches, *(lines[::-1] if x.layout is torch.sparse_csc else lines)]).flatten(1)
