"""Finds the two middle values of each slice, ignoring NaN, as a stable sort would."""

from itertools import product
from math import prod

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape
from gradwire_server.backend import Middles
from gradwire_server.kernels.cpu.blocks import THREADS, map_blocks
from gradwire_server.kernels.host_arrays import array_of
from gradwire_server.torch_types import workable, working_type

# A block of rows fits in a core's cache.
_BLOCK_ELEMENTS = 1 << 18
# From this length on, selecting row by row beats sorting the block.
_LONG_ROW = 1 << 13


def find_middles(slices: Tensor, with_positions: bool) -> Middles:
    """NumPy's vectorised sort and selection are several times as fast as torch's."""
    outer, length, inner = slices.shape
    source = slices.resolve_neg().mT
    values = np.empty((outer, inner, 2), torch.empty(0, dtype=working_type(source.dtype)).numpy().dtype)
    positions = np.empty((outer, inner, 2), np.int64) if with_positions else None
    rows = max(_BLOCK_ELEMENTS // length, 1)
    outer_step = max(rows // inner, 1)

    def select(corner: tuple[int, int]) -> None:
        part = slice(corner[0], corner[0] + outer_step), slice(corner[1], corner[1] + rows)
        block = array_of(workable(source[part])).reshape(-1, length)
        count = _count_numbers(block)
        ranks = np.maximum(count - 1, 0) >> 1, count >> 1
        found = values[part].reshape(-1, 2)
        (_partition if length >= _LONG_ROW else _sort)(np.array(block, order="C"), ranks, found)
        if positions is not None:
            for side in (0, 1):
                positions[part].reshape(-1, 2)[:, side] = _locate(block, found[:, side], ranks[side])

    map_blocks(select, list(product(range(0, outer, outer_step), range(0, inner, rows))))
    located = None if positions is None else torch.from_numpy(positions).flatten(0, 1)
    return Middles(torch.from_numpy(values).flatten(0, 1), located)


def workspace(shape: Shape, itemsize: int, with_positions: bool) -> int:
    """Each thread holds a block: a copy to sort, a mask, and a few numbers for each row."""
    length = shape[1]
    block = max(_BLOCK_ELEMENTS, length)
    # Values of two bytes may be widened first, and a block that spans several outer slices is gathered first.
    copies = 8 if itemsize == 2 else itemsize
    held = min(prod(shape), THREADS * block)
    gathered = min(held, THREADS * _BLOCK_ELEMENTS) * (max(itemsize, 4) + 16 * with_positions)
    if length > _BLOCK_ELEMENTS:
        # A longer row is a block by itself, and its ties are listed a piece at a time.
        gathered = held // length * _BLOCK_ELEMENTS * 8 * with_positions
    return held * (copies + 1 + with_positions) + gathered + held // length * (96 if with_positions else 72)


def _count(mask: Array) -> Array:
    if mask.shape[1] >= _LONG_ROW:
        return np.array([np.count_nonzero(row) for row in mask])
    counts: Array = mask.view(np.uint8).sum(1, dtype=np.uint16)
    return counts.astype(np.int64)


def _count_numbers(block: Array) -> Array:
    return _count(block == block) if block.dtype.kind == "f" else np.full(len(block), block.shape[1])


def _sort(block: Array, ranks: tuple[Array, Array], found: Array) -> None:
    block.sort(axis=1)
    starts = np.arange(0, block.size, block.shape[1])
    for side in (0, 1):
        found[:, side] = block.take(starts + ranks[side])


def _partition(block: Array, ranks: tuple[Array, Array], found: Array) -> None:
    for row, low, high, pair in zip(block, *ranks, found, strict=True):
        row.partition(high)
        pair[:] = row[high] if low == high else row[:high].max(), row[high]


def _locate(block: Array, middle: Array, rank: Array) -> Array:
    """Of the values equal to the middle, a stable sort puts at `rank` the one after `rank - smaller` others."""
    equal = block == middle[:, None]
    earlier = rank - _count(block < middle[:, None])
    if block.shape[1] > _BLOCK_ELEMENTS:
        return np.array([_nth_true(equal[0], int(earlier[0]))])
    ties = _count(equal)
    chosen = np.append(np.flatnonzero(equal), 0)[np.cumsum(ties) - ties + earlier]
    return np.where(ties > 0, chosen - np.arange(0, block.size, block.shape[1]), -1)


def _nth_true(mask: Array, earlier: int) -> int:
    """A piece at a time, because the positions of all the ties in a long row could take more memory than the row."""
    for start in range(0, len(mask), _BLOCK_ELEMENTS):
        found = np.flatnonzero(mask[start : start + _BLOCK_ELEMENTS])
        if earlier < len(found):
            return start + int(found[earlier])
        earlier -= len(found)
    return -1
