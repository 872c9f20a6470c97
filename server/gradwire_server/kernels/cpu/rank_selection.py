"""Selects, in every window of sorted tiles, the value that has a given number of others before it.

A window is a set of its tile's ranks, and 64 ranks fit in a word. So the work is to find the word that holds the
wanted rank, and then the bit. Along one dim a wavelet matrix finds the word in a logarithm of steps. With more dims,
a window's set is the intersection of one slab for each dim, and its words are counted in turn.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from math import ceil, log2, prod

import numpy as np

from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape

_WORD = 64
_BITS = np.uint64(1) << np.arange(_WORD, dtype=np.uint64)
_LOW_OF_BYTES, _HIGH_OF_BYTES = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
# At 8 b + n, where the byte b has its set bit number n.
_BIT_IN_BYTE = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), kind="stable").astype(np.uint8).ravel()

# Nanoseconds, roughly: to rank one value of a tile, for one level of the wavelet matrix, and to count one word.
_RANKING, _LEVEL, _COUNTING = 30, 12, 1.5
# The sets of a tile's slabs take a byte of each value for every four windows along a dim.
_LONGEST_EXTENT = 128


def _words(count: int) -> int:
    return -(-count // _WORD)


def cost(extents: Shape, size: Shape) -> float:
    """The nanoseconds for a tile with so many windows along each dim."""
    values = prod([extent + length - 1 for extent, length in zip(extents, size, strict=True)])
    if len(size) == 1:
        return values * (_RANKING + _LEVEL * ceil(log2(_words(values))))
    return values * _RANKING + prod(extents) * _words(values) * _COUNTING


@lru_cache(256)
def tile_extents(windows: Shape, size: Shape) -> Shape:
    """Larger tiles share more of the sorting, and smaller ones have fewer ranks to select among."""
    choices: list[Shape]
    if len(size) == 1:
        shortest = max(size[0].bit_length(), _WORD.bit_length() - 1)
        choices = [(min((1 << bits) - size[0] + 1, windows[0]),) for bits in range(shortest, shortest + 3)]
    else:
        choices = [
            tuple(
                [
                    min(ceil(1.15**step * length), count, _LONGEST_EXTENT)
                    for length, count in zip(size, windows, strict=True)
                ]
            )
            for step in range(-20, 12)
        ]

    def total(extents: Shape) -> float:
        return cost(extents, size) * prod([-(-count // each) for count, each in zip(windows, extents, strict=True)])

    return min(choices, key=total)


def _nth_bit(words: Array, earlier: Array) -> Array:
    """Where each word has the set bit that follows `earlier` others."""
    earlier = earlier.astype(np.uint64)
    # Each byte counts the set bits up to its own end.
    totals = np.bitwise_count(words.view(np.uint8)).view(np.uint64) * _LOW_OF_BYTES
    passed = np.bitwise_count(((earlier * _LOW_OF_BYTES | _HIGH_OF_BYTES) - totals) & _HIGH_OF_BYTES) << 3
    shift = passed.astype(np.uint64)
    earlier -= totals << 8 >> shift & 0xFF
    earlier += (words >> shift & 0xFF) << 3
    found: Array = _BIT_IN_BYTE.take(earlier.view(np.int64)) + passed
    return found


def _along_one_dim(order: Array, length: int, wanted: list[Array]) -> Iterator[Array]:
    """Each level moves the ranks with its bit set to the back, and a window follows the part that it wants."""
    count = order.shape[1]
    firsts = np.arange(0, order.size, count, dtype=np.int32)[:, None]
    ranks = np.empty(order.size, np.int32)
    ranks[order + firsts] = np.arange(count, dtype=np.int32)
    starts = firsts + np.arange(count - length + 1, dtype=np.int32)
    # For each side: the two ends of each window, how many of its ranks to pass, and the word so far.
    searches = [(np.stack([starts, starts + length]), each + 0 * starts, np.zeros_like(starts)) for each in wanted]
    clear_before = np.zeros(order.size + 1, np.int32)
    for level in reversed(range((_words(count) - 1).bit_length())):
        is_clear = ranks & (_WORD << level) == 0
        np.cumsum(is_clear, out=clear_before[1:])
        for ends, earlier, word in searches:
            in_front = clear_before.take(ends)
            clear = in_front[1] - in_front[0]
            # A mask of all bits, since arithmetic is several times as fast as `where`.
            goes_back = (clear - earlier - 1) >> 31
            earlier -= clear & goes_back
            word += goes_back & (_WORD << level)
            ends += clear_before[-1] - 2 * in_front
            ends &= goes_back
            ends += in_front
        ranks = np.concatenate([ranks.compress(is_clear), ranks.compress(~is_clear)])
    # What is left of a window is a run of distinct ranks of one word, so the sum of their bits is their set.
    bits_before = np.zeros(order.size + 1, np.uint64)
    np.cumsum(_BITS.take(ranks & (_WORD - 1)), out=bits_before[1:])
    for ends, earlier, word in searches:
        start, stop = bits_before.take(ends)
        yield firsts + word + _nth_bit(stop - start, earlier)


def _slabs(order: Array, tile_shape: Shape, dim: int, length: int) -> Array:
    """The set of ranks in each slab of `length` along `dim`, with the shape (slabs, words, tiles)."""
    tiles, count = order.shape
    starts = np.arange(tile_shape[dim] - length + 1)
    # Layers between two neighbouring ends of slabs belong to the same slabs.
    ends = np.union1d(starts, starts + length)
    layers = ends.searchsorted(np.arange(tile_shape[dim]), "right") * (_words(count) * tiles)
    slots = np.broadcast_to(layers.reshape(-1, *[1] * (len(tile_shape) - dim - 1)), tile_shape).ravel().take(order)
    slots += np.arange(count) // _WORD * tiles
    slots += np.arange(tiles)[:, None]
    before = np.zeros((len(ends), _words(count), tiles), np.uint64)
    np.add.at(before.reshape(-1), slots.reshape(-1), np.tile(np.resize(_BITS, count), tiles))
    np.cumsum(before, 0, out=before)
    slabs: Array = before[len(ends) - len(starts) :] - before[: len(starts)]
    return slabs


def _along_several_dims(order: Array, tile_shape: Shape, size: Shape, wanted: list[Array]) -> Iterator[Array]:
    tiles, count = order.shape
    # For each dim, its slabs as (words, tiles, *extents), which broadcast along the other dims.
    slabs = []
    for dim, length in enumerate(size):
        own = np.ascontiguousarray(np.moveaxis(_slabs(order, tile_shape, dim, length), 0, -1))
        slabs.append(np.expand_dims(own, [2 + other for other in range(len(size)) if other != dim]))
    windows = prod([each[0, 0].size for each in slabs])
    signed, unsigned = (np.int16, np.uint16) if count < 1 << 15 else (np.int32, np.uint32)
    # For each side: how many ranks are still to pass, the last such number that was not negative, and its word.
    searches: list[tuple[Array, Array, Array]] = []
    for each in wanted:
        to_pass: Array = np.broadcast_to(each, (tiles, windows)).astype(signed, order="C")
        searches.append((to_pass, to_pass.astype(unsigned), np.zeros_like(to_pass)))
    for at in range(_words(count) - 1):
        held = np.bitwise_count(reduce(np.bitwise_and, [each[at] for each in slabs])).reshape(tiles, windows)
        for to_pass, earlier, word in searches:
            to_pass -= held
            np.minimum(earlier, to_pass.view(unsigned), out=earlier)
            word += to_pass >= 0
    for _, earlier, word in searches:
        words = word.astype(np.int64)
        shaped = words.reshape(np.broadcast_shapes(*[each.shape[1:] for each in slabs]))
        parts = [each.take(shaped * each[0].size + np.arange(each[0].size).reshape(each[0].shape)) for each in slabs]
        bits = _nth_bit(reduce(np.bitwise_and, parts).reshape(tiles, windows), earlier)
        yield words * _WORD + bits + np.arange(0, order.size, count)[:, None]


def select(order: Array, tile_shape: Shape, size: Shape, wanted: list[Array]) -> Iterator[Array]:
    """For each array of `wanted`, where in the flattened `order` the value is, with the shape (tiles, windows).

    A row of `order` lists a tile's flat positions by rank.
    """
    if len(size) == 1:
        return _along_one_dim(order, size[0], wanted)
    return _along_several_dims(order, tile_shape, size, wanted)


def workspace(tile_shape: Shape, size: Shape, sides: int) -> int:
    """The bytes of `select`, for each tile."""
    extents = [count - length + 1 for count, length in zip(tile_shape, size, strict=True)]
    values, windows = prod(tile_shape), prod(extents)
    if len(size) == 1:
        return 32 * values + (80 + 20 * sides) * windows
    building = 24 * values + 3 * 8 * _words(values) * max(extents)
    return 8 * _words(values) * sum(extents) + max(building, (64 + 12 * sides + 12 * len(size)) * windows)
