"""Sorting, merging and dividing keys, where NumPy and SciPy are several times as fast as torch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.cpu.blocks import map_blocks
from gradwire_server.kernels.cpu.sparsetools import IN_FIRST, IN_SECOND

# The temporaries of a block fit in a core's cache.
_BLOCK_KEYS = 1 << 16


def quotient(keys: Tensor, divisor: int) -> Tensor:
    # NumPy divides by a constant with vector multiplications.
    return torch.from_numpy(keys.numpy() // divisor)


def sort_keys(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    bits = len(keys).bit_length()
    if bound << bits > 2**63:
        return torch.sort(keys.long(), stable=True)
    # With its position in the low bits, each key can go through NumPy's vectorised sort of plain values.
    packed = np.left_shift(keys.numpy(), bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return torch.from_numpy(packed), torch.from_numpy(order)


def offsets(sorted_rows: Tensor, count: int) -> Tensor:
    crow = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(sorted_rows.numpy(), minlength=count), out=crow[1:])
    return torch.from_numpy(crow)


def _unite(first: Array, second: Array) -> tuple[Array, Array, Array]:
    keys, marks = sparsetools.merge(first, second)
    return keys, np.flatnonzero(marks != IN_SECOND), np.flatnonzero(marks != IN_FIRST)


def _intersect(first: Array, second: Array) -> tuple[Array, Array, Array]:
    _, marks = sparsetools.merge(first, second)
    in_first, in_second = (
        np.flatnonzero(marks.take(np.flatnonzero(marks != other)) == IN_FIRST + IN_SECOND)
        for other in (IN_SECOND, IN_FIRST)
    )
    return first.take(in_first), in_first, in_second


def _in_blocks(
    first: Tensor, second: Tensor, combine: Callable[[Array, Array], tuple[Array, Array, Array]]
) -> tuple[Tensor, Tensor, Tensor]:
    """Cuts both arrays at the same keys, and combines the pieces on all cores."""
    keys = first.numpy(), second.numpy()
    cuts = max(keys, key=len)[_BLOCK_KEYS::_BLOCK_KEYS]
    pieces = [np.split(each, each.searchsorted(cuts)) for each in keys]
    combined, *positions = zip(*map_blocks(lambda pair: combine(*pair), list(zip(*pieces, strict=True))), strict=True)
    # Positions count from the start of their block: of the union, or else of their own operand.
    of_first, of_second = map(_joined, positions, [combined] * 2 if combine is _unite else pieces)
    return torch.from_numpy(np.concatenate(combined)), of_first, of_second


def _joined(positions: tuple[Array, ...], within: list[Array] | tuple[Array, ...]) -> Tensor:
    joined = np.empty(sum(map(len, positions)), np.int64)
    filled = start = 0
    for block, piece in zip(positions, within, strict=True):
        np.add(block, start, out=joined[filled : filled + len(block)])
        filled, start = filled + len(block), start + len(piece)
    return torch.from_numpy(joined)


def union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _in_blocks(first, second, _unite)


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _in_blocks(first, second, _intersect)


def most_repeats(slots: Tensor) -> int:
    return int(np.bincount(slots.numpy()).max(initial=0))
