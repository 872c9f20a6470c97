"""Finds the two middle values of each row, ignoring NaN, as a stable sort would."""

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.backend import Middles
from gradwire_server.kernels.cpu.blocks import map_blocks
from gradwire_server.torch_types import workable

# A block of rows fits in a core's cache.
_BLOCK_ELEMENTS = 1 << 18
# From this length on, selecting row by row beats sorting the block.
_LONG_ROW = 1 << 13


def find_middles(slices: Tensor, with_positions: bool) -> Middles:
    """NumPy's vectorised sort and selection are several times as fast as torch's."""
    source = workable(slices).resolve_neg().mT.flatten(0, 1).numpy()
    values = np.empty((len(source), 2), source.dtype)
    positions = np.empty((len(source), 2), np.int64) if with_positions else None
    step = max(_BLOCK_ELEMENTS // source.shape[1], 1)

    def select(start: int) -> None:
        block = source[start : start + step]
        count = _count_numbers(block)
        ranks = np.maximum(count - 1, 0) >> 1, count >> 1
        found = values[start : start + step]
        (_partition if block.shape[1] >= _LONG_ROW else _sort)(np.array(block, order="C"), ranks, found)
        if positions is not None:
            for side in (0, 1):
                positions[start : start + step, side] = _locate(block, found[:, side], ranks[side])

    map_blocks(select, range(0, len(source), step))
    return Middles(torch.from_numpy(values), None if positions is None else torch.from_numpy(positions))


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
    ties = _count(equal)
    matches = np.append(np.flatnonzero(equal), 0)
    chosen = matches[np.cumsum(ties) - ties + rank - _count(block < middle[:, None])]
    return np.where(ties > 0, chosen - np.arange(0, block.size, block.shape[1]), -1)
