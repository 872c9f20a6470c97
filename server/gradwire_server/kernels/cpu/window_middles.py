"""Finds the middles of all windows of a block without building them.

The block is cut into overlapping tiles, and each tile is sorted once. That gives every value a rank of its own, with
ties in the order of their positions and NaN last. What remains is to select among the ranks that a window holds.
"""

from math import prod

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape
from gradwire_server.backend import WindowTask
from gradwire_server.kernels.cpu import rank_selection
from gradwire_server.kernels.cpu.blocks import THREADS, map_blocks
from gradwire_server.kernels.host_arrays import array_of

# The tiles that a thread takes at once have about this many values, so that its arrays stay in a core's cache.
_GROUP = 1 << 16
# More threads would mostly wait for the interpreter, and each takes some 8 MiB.
_THREADS = min(THREADS, 8)
BLOCK = max(2 * _THREADS, 8) * _GROUP


def _keys_of(values: Array) -> Array:
    """Unsigned integers in the order of the values, the smallest of which is 0. NaN is last, and -0 ties with 0."""
    if values.dtype.kind == "f":
        bits = values.view(f"i{values.itemsize}")
        sign = bits >> (8 * values.itemsize - 1)
        keys = ((bits & np.iinfo(bits.dtype).max) ^ sign) - sign
        if (is_nan := np.isnan(values)).any():
            keys[is_nan] = keys.flat[is_nan.argmin()]
            keys[is_nan] = keys.max() + (not is_nan.all())
        values = keys
    shifted: Array = np.subtract(values, values.min(), dtype=np.int64).view(np.uint64)
    return shifted


def _stable_order(values: Array) -> Array:
    """Of each row. With its position in the low bits, each key can go through NumPy's vectorised sort."""
    keys, length = _keys_of(values), values.shape[1]
    bits = (length - 1).bit_length()
    dropped = max(int(keys.max()).bit_length() + bits - 64, 0)
    packed = keys >> np.uint64(dropped)
    packed <<= np.uint64(bits)
    packed |= np.arange(length, dtype=np.uint64)
    packed.sort(axis=1)
    packed &= np.uint64((1 << bits) - 1)
    order: Array = packed.view(np.int64)
    if dropped:
        # Keys that differ only in the bits that were dropped may be out of order.
        ordered = keys.take(order + np.arange(0, keys.size, length)[:, None])
        for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(1)):
            order[row] = order[row, ordered[row].argsort(kind="stable")]
    return order


def _counts(tiles: Array, size: Shape) -> Array:
    """How many numbers each window has. Its shape is (tiles, windows), or broadcasts to that."""
    if tiles.dtype.kind != "f" or (is_number := tiles == tiles).all():
        return np.full((1, 1), prod(size), np.int32)
    counts: Array = is_number
    for axis, length in enumerate(size, 1):
        totals = np.moveaxis(counts.cumsum(axis, np.int32), axis, 0)
        within = totals[length - 1 :].copy("K")
        within[1:] -= totals[:-length]
        counts = np.moveaxis(within, 0, axis)
    return counts.reshape(len(tiles), -1)


def _tiling(shape: Shape, size: Shape) -> tuple[Shape, Shape, Shape]:
    """Along each dim after the batch: the windows of the block, those of a tile, and the values of a tile."""
    windows = tuple([length - each + 1 for length, each in zip(shape[1:], size, strict=True)])
    extents = rank_selection.tile_extents(windows, size)
    return windows, extents, tuple([extent + each - 1 for extent, each in zip(extents, size, strict=True)])


def find_window_middles(task: WindowTask) -> list[Tensor]:
    block, size = array_of(task.block), task.size
    axes = tuple(range(1, block.ndim))
    windows, extents, tile_shape = _tiling(block.shape, size)
    # A last tile ends with the block, and so repeats some windows of the tile before it.
    starts = [np.minimum(np.arange(0, count, step), count - step) for count, step in zip(windows, extents, strict=True)]
    corners = [each.ravel() for each in np.meshgrid(np.arange(len(block)), *starts, indexing="ij")]
    tiles = sliding_window_view(block, tile_shape, axes)
    corner_offsets = np.ravel_multi_index(corners, block.shape)[:, None]
    offsets = np.ravel_multi_index((0, *np.indices(tile_shape, sparse=True)), block.shape).ravel()
    # Both middles are one where every window has an odd count.
    has_nan = block.dtype.kind == "f" and np.isnan(block.min())
    sides = task.sides if has_nan or prod(size) % 2 == 0 else task.sides[:1]
    found = np.empty((len(sides), len(block), *windows), np.int64)
    targets = [sliding_window_view(each, extents, axes, writeable=True) for each in found]
    step = max(_GROUP // prod(tile_shape), 1)

    def select(start: int) -> None:
        task.check()
        group = tuple([each[start : start + step] for each in corners])
        values = tiles[group]
        order, counts = _stable_order(values.reshape(len(values), -1)), _counts(values, size)
        wanted = [counts >> 1 if side else np.maximum(counts - 1, 0) >> 1 for side in sides]
        for target, ranks in zip(targets, rank_selection.select(order, tile_shape, size, wanted), strict=True):
            within = order.take(ranks)
            within = offsets.take(within) if len(size) > 1 else within
            within += corner_offsets[start : start + step]
            target[group] = within.reshape(-1, *extents)

    groups = range(0, len(corner_offsets), step)
    map_blocks(lambda first: list(map(select, groups[first::_THREADS])), range(min(_THREADS, len(groups))))
    return list(torch.from_numpy(found))


def workspace(shape: Shape, size: Shape, itemsize: int, sides: int) -> int:
    windows, extents, tile_shape = _tiling(shape, size)
    tiles = shape[0] * prod([-(-count // extent) for count, extent in zip(windows, extents, strict=True)])
    held = min(tiles, _THREADS * max(_GROUP // prod(tile_shape), 1))
    selecting = rank_selection.workspace(tile_shape, size, sides)
    listing = 8 * (tiles * (len(shape) + 1) + prod(tile_shape))
    return listing + held * (prod(tile_shape) * (3 * itemsize + 4) + max(selecting, 32 * prod(tile_shape)))
