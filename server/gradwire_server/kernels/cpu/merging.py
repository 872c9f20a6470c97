"""Unions, intersections and sums of sparse vectors, by SciPy's merging loops, a block at a time on all cores.

Those loops give keys and values only, and drop the values that are zero. So each function here gives them values that
cannot come to zero, and from which it can read what it wants to know.
"""

from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from gradwire_protos.ir.indices import Array
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.cpu.blocks import joined, map_blocks
from gradwire_server.kernels.cpu.sparsetools import SparseVector

# The temporaries of a block fit in a core's cache.
_BLOCK_KEYS = 1 << 16
_IN_FIRST, _IN_SECOND = 1, 2
_FIRST_MARKS, _SECOND_MARKS = (np.full(_BLOCK_KEYS, mark, np.uint8) for mark in (_IN_FIRST, _IN_SECOND))
# In 64 bits, (1 + (i << 24)) * (1 + (j << 44)) is 1 + (i << 24) + (j << 44), since the term in i * j overflows to 0.
# So the product of two such tags holds the positions of a key in both operands.
_FIRST_SHIFT, _SECOND_SHIFT = 24, 44
_FIRST_TAGS, _SECOND_TAGS = (
    1 + (np.arange(_BLOCK_KEYS, dtype=np.uint64) << by) for by in (_FIRST_SHIFT, _SECOND_SHIFT)
)

# The part of each operand that falls in one range of keys.
Block = tuple[slice, slice]


def _blocks(first: Array, second: Array) -> list[Block]:
    """Cuts both arrays at the same keys, so that no part of either is longer than `_BLOCK_KEYS`."""
    cuts = np.union1d(first[_BLOCK_KEYS::_BLOCK_KEYS], second[_BLOCK_KEYS::_BLOCK_KEYS])
    edges = ([0, *keys.searchsorted(cuts).tolist(), len(keys)] for keys in (first, second))
    of_first, of_second = ([slice(*span) for span in pairwise(each)] for each in edges)
    return list(zip(of_first, of_second, strict=True))


def _labelled(keys: Array, labels: Array) -> SparseVector:
    return SparseVector(keys, labels[: len(keys)])


def union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    a, b = first.numpy(), second.numpy()
    blocks = _blocks(a, b)

    def merge(block: Block) -> SparseVector:
        return sparsetools.plus(_labelled(a[block[0]], _FIRST_MARKS), _labelled(b[block[1]], _SECOND_MARKS))

    merged = map_blocks(merge, blocks)
    *offsets, count = accumulate((len(each.keys) for each in merged), initial=0)
    keys, of_first, of_second = (np.empty(length, np.int64) for length in (count, len(a), len(b)))

    def place(number: int) -> None:
        (block_keys, marks), offset = merged[number], offsets[number]
        keys[offset : offset + len(marks)] = block_keys
        for positions, part, other in zip((of_first, of_second), blocks[number], (_IN_SECOND, _IN_FIRST), strict=True):
            np.add(np.flatnonzero(marks != other), offset, out=positions[part])

    map_blocks(place, range(len(blocks)))
    return torch.from_numpy(keys), torch.from_numpy(of_first), torch.from_numpy(of_second)


def intersection(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    a, b = first.numpy(), second.numpy()

    def shared(block: Block) -> tuple[Array, Array, Array]:
        keys, products = sparsetools.times(_labelled(a[block[0]], _FIRST_TAGS), _labelled(b[block[1]], _SECOND_TAGS))
        tags = products.view(np.int64)
        in_first, in_second = (tags >> _FIRST_SHIFT) & (_BLOCK_KEYS - 1), tags >> _SECOND_SHIFT
        # The keys are copied, or they would hold on to room for both operands.
        return keys.copy(), in_first + block[0].start, in_second + block[1].start

    keys, in_first, in_second = map(joined, zip(*map_blocks(shared, _blocks(a, b)), strict=True))
    return keys, in_first, in_second


def _never_zero(keys: Array, values: Array, imaginary_part: int) -> SparseVector:
    pairs = np.empty(len(values), np.result_type(values, np.complex64))
    pairs.real, pairs.imag = values, imaginary_part
    return SparseVector(keys, pairs)


def add_sparse(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], subtracts: bool) -> tuple[Tensor, Tensor]:
    a, x, b, y = (part.numpy(force=True) for part in (*first, *second))
    combine = sparsetools.minus if subtracts else sparsetools.plus

    def add(block: Block) -> tuple[Array, Array]:
        of_a, of_b = block
        keys, sums = combine(_never_zero(a[of_a], x[of_a], _IN_FIRST), _never_zero(b[of_b], y[of_b], _IN_SECOND))
        return keys, sums.real.copy()

    keys, values = map(joined, zip(*map_blocks(add, _blocks(a, b)), strict=True))
    return keys, values
