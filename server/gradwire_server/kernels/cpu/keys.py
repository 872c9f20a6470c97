"""Sorting, merging and dividing keys, where NumPy and SciPy are several times as fast as torch."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.cpu.blocks import map_blocks
from gradwire_server.kernels.cpu.sparsetools import IN_FIRST, IN_SECOND

# The temporaries of a block fit in a core's cache.
_BLOCK_KEYS = 1 << 17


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


class _Block(NamedTuple):
    """The merge of a piece of each operand."""

    keys: Array
    marks: Array
    # Where the pieces start in their operands.
    starts: tuple[int, int]


def _merge_in_blocks(first: Tensor, second: Tensor) -> list[_Block]:
    """Cuts both arrays at the same keys, and merges the pieces on all cores."""
    a, b = first.numpy(), second.numpy()
    cuts = max(a, b, key=len)[_BLOCK_KEYS::_BLOCK_KEYS]
    edges = zip(*([0, *keys.searchsorted(cuts).tolist(), len(keys)] for keys in (a, b)), strict=True)

    def merge(span: tuple[tuple[int, ...], tuple[int, ...]]) -> _Block:
        (a_start, b_start), (a_stop, b_stop) = span
        return _Block(*sparsetools.merge(a[a_start:a_stop], b[b_start:b_stop]), (a_start, b_start))

    return map_blocks(merge, list(pairwise(edges)))


def union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    blocks = _merge_in_blocks(first, second)
    *offsets, count = accumulate((len(block.keys) for block in blocks), initial=0)
    keys, of_first, of_second = (np.empty(length, np.int64) for length in (count, len(first), len(second)))

    def place(placed: tuple[_Block, int]) -> None:
        block, offset = placed
        keys[offset : offset + len(block.keys)] = block.keys
        for positions, start, other in zip((of_first, of_second), block.starts, (IN_SECOND, IN_FIRST), strict=True):
            found = np.flatnonzero(block.marks != other)
            np.add(found, offset, out=positions[start : start + len(found)])

    map_blocks(place, list(zip(blocks, offsets, strict=True)))
    return torch.from_numpy(keys), torch.from_numpy(of_first), torch.from_numpy(of_second)


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    def shared(block: _Block) -> list[Array]:
        own_marks = (block.marks.take(np.flatnonzero(block.marks != other)) for other in (IN_SECOND, IN_FIRST))
        pairs = zip(own_marks, block.starts, strict=True)
        return [np.flatnonzero(marks == IN_FIRST + IN_SECOND) + start for marks, start in pairs]

    found = zip(*map_blocks(shared, _merge_in_blocks(first, second)), strict=True)
    in_first, in_second = (torch.from_numpy(np.concatenate(positions)) for positions in found)
    return first.index_select(0, in_first), in_first, in_second


def most_repeats(slots: Tensor) -> int:
    return int(np.bincount(slots.numpy()).max(initial=0))
