"""Between a pattern and the index arrays in which a client lists entries: (indices,) for COO, (crow, col) for CSR."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir.indices import check_index
from gradwire_protos.ir.spec import Shape
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Compressed, Pattern


class Listing(NamedTuple):
    pattern: Pattern
    # The entry that each listed value adds to. None if the entries were listed in order, each once.
    slots: Tensor | None


def read(index: Sequence[Tensor], shape: Shape, device: torch.device) -> Listing:
    """The listing of checked index arrays, on `device`. Arrays that are on the host are looked through there."""
    if len(index) == 1:
        keys = patterns.ravel(index[0].unbind(0), shape, like=index[0])
        is_canonical = bool((keys[1:] > keys[:-1]).all())
        keys = keys.to(device)
        return Listing(Pattern(shape, keys), None) if is_canonical else Listing(*patterns.sorted_out(keys, shape))
    crow, col = index
    if len(shape) == 3:
        lengths = crow.reshape(-1, shape[-2] + 1).diff(dim=1).reshape(-1)
        crow = functional.pad(lengths.cumsum(0), (1, 0))
    # A column must be above the one before it, unless it starts a row.
    rises = torch.ones(len(col) + 1, dtype=torch.bool, device=col.device)
    torch.gt(col[1:], col[:-1], out=rises[1:-1])
    is_canonical = bool(rises.index_fill_(0, crow.long(), True).all())
    rows = Compressed.narrowed(crow.to(device), col.to(device), shape[-1])
    if is_canonical:
        return Listing(Pattern(shape, rows), None)
    return Listing(*patterns.sorted_out(rows.keys(shape[-1]), shape))


def check(index: Sequence[Tensor], shape: Shape) -> None:
    """Checks index arrays where they are. Only a faulty one comes to the host, to have its fault named."""
    ranges = list(zip(index[0].unbind(0), shape, strict=True)) if len(index) == 1 else [(index[1], shape[-1])]
    holds = []
    for positions, length in ranges:
        if positions.numel():
            least, most = positions.aminmax()
            holds += [least >= 0, most.long() < length]
    if len(index) == 2:
        crow = index[0].reshape(-1, shape[-2] + 1)
        # Summed as floats, which cannot wrap round to the right total.
        counted = crow[:, -1].sum(dtype=torch.float64)
        holds += [(crow[:, 0] == 0).all(), (crow[:, 1:] >= crow[:, :-1]).all(), counted == len(index[1])]
    if holds and not torch.stack(holds).all():
        check_index(tuple(part.numpy(force=True) for part in index), shape)


def coo_index(pattern: Pattern, dtype: torch.dtype) -> tuple[Tensor]:
    rest = pattern.keys
    indices = rest.new_empty(len(pattern.shape), len(pattern), dtype=dtype)
    for dim in reversed(range(len(pattern.shape))):
        rest, indices[dim] = patterns.divide(rest, pattern.shape[dim]) if dim else (rest, rest)
    return (indices,)


def csr_index(pattern: Pattern, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    *batch, rows, _ = pattern.shape
    crow, col = pattern.compressed
    if batch:
        crow = functional.pad(crow.diff().reshape(prod(batch), rows).cumsum(1), (1, 0)).reshape(-1)
    return crow.to(dtype), col.to(dtype)
