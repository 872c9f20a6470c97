"""Cuts a convolution on the CPU into tiles whose workspace is small beside the operands, whatever the method.

oneDNN copies its operands into blocks of channels or unfolds every window, by rules that vary with the processor,
and torch unfolds doubles itself. The second can take a hundred times the first, so only a bound on both can be
both safe and close. Tiles cost time, so the common shapes, for which the method is known, stay whole.
"""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from math import prod
from typing import NamedTuple

import torch

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.windows import Window
from gradwire_server.kernels.cpu.blocks import ONE_THREAD_MULTIPLICATIONS, THREADS

# oneDNN lays channels out in blocks of this many.
_CHANNEL_BLOCK = 8 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 16
_HAS_DIRECT_KERNELS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
# torch does without oneDNN for one sample with up to this many elements in its first four dims.
_MOST_WITHOUT_ONEDNN = 20_480
# The most that BLAS packs of a product's factors, for each thread.
_PACKED_BYTES = 6 << 20
# So much workspace is never worth a cut.
_FREE_BYTES = 3 << 19
# Where there are cuts anyway, they leave some of the allowance unused.
_SHARE_FOR_TILES = 7 / 8


class Role(Enum):
    """Each of these three is a bilinear function of the other two."""

    # A convolution's operand, and a transposed one's result.
    WIDE = auto()
    # The side that has one place for each window.
    NARROW = auto()
    WEIGHT = auto()


_LARGEST_DIRECT_WINDOW = {Role.WIDE: 7, Role.NARROW: 15, Role.WEIGHT: 11}


class Tile(NamedTuple):
    """Lengths along every axis that can be cut, from the cheapest cut to the dearest. Channels are those of a group."""

    samples: int
    groups: int
    places: Shape
    narrow_channels: int
    wide_channels: int


class Geometry(NamedTuple):
    whole: Tile
    wide_lengths: Shape
    window: Window
    dtype: torch.dtype

    def shape(self, role: Role, tile: Tile | None = None) -> Shape:
        """With a dim for the groups. The wide side of a tile is all that its windows cover."""
        samples, groups, places, narrow, wide = tile or self.whole
        if role is Role.WEIGHT:
            return (groups, narrow, wide, *self.window.size)
        if role is Role.NARROW:
            return (samples, groups, narrow, *places)
        return (samples, groups, wide, *(self.covered(places) if tile else self.wide_lengths))

    def covered(self, places: Shape) -> Shape:
        window = self.window
        return tuple(
            [(n - 1) * step + reach for n, step, reach in zip(places, window.stride, window.reach, strict=True)]
        )

    @property
    def uncovered(self) -> Shape:
        """What lies beyond the last window, padding included."""
        rows = zip(self.wide_lengths, self.window.padding, self.covered(self.whole.places), strict=True)
        return tuple([length + 2 * padding - covered for length, padding, covered in rows])

    def pads_itself(self, tile: Tile) -> bool:
        """Whether torch can be given the wide side as it is, with the window's padding."""
        fits = all(rest < step for rest, step in zip(self.uncovered, self.window.stride, strict=True))
        return fits and tile.places == self.whole.places

    def of_tile(self, tile: Tile) -> "Geometry":
        """That of the convolution which torch is given for it."""
        if self.pads_itself(tile):
            return self._replace(whole=tile)
        unpadded = self.window._replace(padding=(0,) * len(tile.places))
        return Geometry(tile, self.covered(tile.places), unpadded, self.dtype)


class Tiling(NamedTuple):
    tile: Tile
    is_whole: bool
    workspace_bytes: int


def in_blocks(channels: int) -> int:
    return channels + -channels % _CHANNEL_BLOCK


def even_cuts(length: int, most: int) -> list[slice]:
    count = -(-length // most)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def _uses_onednn(geometry: Geometry) -> bool:
    return geometry.dtype is torch.float32 and torch.backends.mkldnn.is_available()


def _surely_uses_onednn(geometry: Geometry) -> bool:
    samples, wide, narrow = geometry.whole.samples, prod(geometry.shape(Role.WIDE)), prod(geometry.shape(Role.NARROW))
    # With the dim of the groups, these five are the four that torch counts.
    counted = min([prod(geometry.shape(role)[:5]) for role in (Role.WIDE, Role.NARROW)])
    is_large = samples > 1 or geometry.whole.groups > 1 or counted > _MOST_WITHOUT_ONEDNN
    # On one thread, torch takes a few samples with windows of one place as a matrix product.
    is_threaded = (
        THREADS > 1
        and min(wide * geometry.whole.narrow_channels, narrow * geometry.whole.wide_channels)
        > ONE_THREAD_MULTIPLICATIONS
    )
    return _uses_onednn(geometry) and is_large and (prod(geometry.window.size) > 1 or samples >= 16 or is_threaded)


def _is_direct(geometry: Geometry, made: Role) -> bool:
    """Whether oneDNN has a kernel that unfolds nothing. Its log, under ONEDNN_VERBOSE, names the one that it takes."""
    (_, groups, places, narrow, wide), window = geometry.whole, geometry.window
    is_common = all(
        dilation == 1 and stride <= max(size, 2) and (not padding or 2 * padding <= size <= min(count, 7))
        for count, size, stride, padding, dilation in zip(places, *window, strict=True)
    )
    if not (_HAS_DIRECT_KERNELS and is_common and _surely_uses_onednn(geometry)):
        return False
    if max(window.size) > _LARGEST_DIRECT_WINDOW[made]:
        return False
    if groups == 1 or narrow % _CHANNEL_BLOCK == wide % _CHANNEL_BLOCK == 0:
        return made is not Role.WEIGHT or len(places) < 3
    is_depthwise = narrow == wide == 1 and len(places) < 3
    return is_depthwise and (made is not Role.WEIGHT or (set(window.size) == {3} and max(window.stride) <= 2))


def _blocked(geometry: Geometry, made: Role, tile: Tile, plane: int) -> tuple[int, int, int]:
    """The elements of both sides in blocks of channels, and those of the weights with their partial sums."""
    samples, groups, places, narrow, wide = tile
    channels = in_blocks(narrow) * in_blocks(wide) if groups == 1 else in_blocks(groups) * narrow * wide
    # Each thread sums a gradient of the weights of its own.
    copies = 1 + min(THREADS, samples * prod(places[:-2])) * (made is Role.WEIGHT)
    weights = copies * channels * prod(geometry.window.size)
    return samples * in_blocks(groups * wide) * plane, samples * in_blocks(groups * narrow) * prod(places), weights


def _direct_workspace(geometry: Geometry, made: Role) -> int:
    whole, window = geometry.whole, geometry.window
    wide, narrow, weights = _blocked(geometry, made, whole, prod(geometry.wide_lengths))
    if made is Role.WIDE:
        # The result is copied twice on its way back to torch's layout, and with strides the operand has a buffer.
        return wide + narrow + weights + max(prod(geometry.shape(made)), narrow * (max(window.stride) > 1))
    # For windows of one place, the places that strides pick are copied together.
    return wide + narrow + weights + wide * (prod(window.size) == 1) * (max(window.stride) > 1)


def _least(tile: Tile, whole: Tile) -> Tile:
    """The smallest tile beside this one. Each axis is shared out evenly."""
    samples, *places = (
        n // -(-n // most) for n, most in zip((whole.samples, *whole.places), (tile.samples, *tile.places), strict=True)
    )
    return tile._replace(samples=samples, places=tuple(places))


def _workspace(geometry: Geometry, made: Role, tile: Tile) -> int:
    """The most elements that any method takes for one tile."""
    samples, groups, places, narrow, wide = tile
    pads_itself, taps = geometry.pads_itself(tile), prod(geometry.window.size)
    covered = geometry.covered(places)
    plane = prod(map(sum, zip(covered, geometry.uncovered, strict=True)) if pads_itself else covered)
    sizes = {role: prod(geometry.shape(role, tile)) for role in Role} | {Role.WIDE: samples * groups * wide * plane}
    unfolded = wide * taps * prod(places)
    packed = min(unfolded + narrow * (wide * taps + prod(places)), THREADS * _PACKED_BYTES // geometry.dtype.itemsize)
    if tile[3:] == geometry.whole[3:] and _is_direct(geometry.of_tile(_least(tile, geometry.whole)), made):
        own = _direct_workspace(geometry.of_tile(tile), made)
    elif _uses_onednn(geometry):
        *planes, weights = _blocked(geometry, made, tile, plane)
        unfolding = sizes[Role.WIDE] + sizes[Role.NARROW] + min(THREADS, samples * groups) * unfolded + packed
        # One side may be copied twice: into a buffer of the method's own, or on its way back to torch's layout.
        own = max(sum(planes), unfolding) + max(planes) + weights
    else:
        # torch takes the groups in turn, from copies.
        own = samples * groups * unfolded + packed + (sum(sizes.values()) if groups > 1 else sizes[Role.WEIGHT])
    if tile == geometry.whole and pads_itself:
        return own
    # The tile's result, and copies of its operands unless it has whole samples.
    has_whole_samples = pads_itself and tile[1:] == geometry.whole[1:]
    return own + (sizes[made] if has_whole_samples else sum(sizes.values()))


def _half(length: int) -> int:
    return -(-length // 2)


def _halves(tile: Tile) -> Iterator[Tile]:
    yield tile._replace(samples=_half(tile.samples))
    # A lone group at the end would be padded to a block, so all tiles have as many.
    yield tile._replace(groups=next((tile.groups // n for n in range(2, 64) if tile.groups % n == 0), 1))
    for dim, length in enumerate(tile.places):
        yield tile._replace(places=(*tile.places[:dim], _half(length), *tile.places[dim + 1 :]))
    yield tile._replace(narrow_channels=_half(tile.narrow_channels))
    yield tile._replace(wide_channels=_half(tile.wide_channels))


@lru_cache(1024)
def tiling_of(geometry: Geometry, made: Role) -> Tiling:
    """Large tiles whose workspace is no more than what the step holds in any case."""
    itemsize, tile = geometry.dtype.itemsize, geometry.whole
    allowed = sum([prod(geometry.shape(role)) for role in Role]) + _FREE_BYTES // itemsize
    needed = _workspace(geometry, made, tile)
    # A direct kernel does make its copies, but some read a few channels without filling up their block.
    sides = prod(geometry.shape(Role.WIDE)) + prod(geometry.shape(Role.NARROW))
    filling = sum(_blocked(geometry, made, tile, prod(geometry.wide_lengths))[:2]) - sides
    if needed > allowed and not (_is_direct(geometry, made) and 2 * filling <= allowed):
        while needed > allowed * _SHARE_FOR_TILES:
            cuts = [(_workspace(geometry, made, half), half) for half in _halves(tile)]
            less, half = next((cut for cut in cuts if 4 * cut[0] <= 3 * needed), min(cuts))
            if less >= needed:
                break
            needed, tile = less, half
    return Tiling(tile, tile == geometry.whole and geometry.pads_itself(tile), needed * itemsize)
