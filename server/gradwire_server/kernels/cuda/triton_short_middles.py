"""The middles of short slices. A program reads a tile of whole slices into registers, in place, and works there."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.backend import Middles
from gradwire_server.kernels.cuda import launching
from gradwire_server.kernels.cuda.triton_order import as_integers, encoding_of, load_keys
from gradwire_server.kernels.plain import middles

_WARP = 32
# Up to this length a thread has a slice to itself. Beyond it, several share one and hold 16 keys each.
_LONGEST_FOR_ONE_THREAD = 32


@triton.jit
def select_middles(
    keys: tl.tensor, is_number: tl.tensor, BITS: tl.constexpr, SLICES: tl.constexpr, LENGTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """For each row of keys: its count of numbers, and the positions of its lower and its upper middle."""
    at = tl.arange(0, LENGTH)[None, :]
    count = tl.sum(is_number.to(tl.int32), 1)
    rank = tl.maximum(count - 1, 0) >> 1

    # The lower middle is the largest key with at most `rank` others below it. Its bits are settled from the top.
    largest: tl.constexpr = (1 << (BITS - 1)) - 1
    is_negative = tl.sum((keys < 0).to(tl.int32), 1) > rank
    low = tl.where(is_negative, tl.full([SLICES], -largest - 1, keys.dtype), 0)
    bit = tl.full([], 1 << (BITS - 2), keys.dtype)
    for _ in range(BITS - 1):
        raised = low + bit
        low = tl.where(tl.sum((keys < raised[:, None]).to(tl.int32), 1) <= rank, raised, low)
        bit = bit >> 1

    # A stable sort leaves equal keys in the order of their positions.
    is_tied = keys == low[:, None]
    earlier_ties = rank - tl.sum((keys < low[:, None]).to(tl.int32), 1)
    low_at = tl.sum((tl.cumsum(is_tied.to(tl.int32), 1) <= earlier_ties[:, None]).to(tl.int32), 1)
    follows = (keys > low[:, None]) | (is_tied & (at > low_at[:, None]))
    high = tl.min(tl.where(follows, keys, largest), 1)
    high_at = tl.min(tl.where(follows & (keys == high[:, None]), at, LENGTH), 1)
    return count, low_at, tl.where(count % 2 == 0, high_at, low_at)


@launching.device_kernel
def _short_middles(
    x: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    outer: tl.int64,
    length: tl.int64,
    inner: tl.int64,
    outer_stride: tl.int64,
    stride: tl.int64,
    inner_stride: tl.int64,
    infinity: tl.int64,
    flip: tl.int64,
    BITS: tl.constexpr,
    SLICES: tl.constexpr,
    LENGTH: tl.constexpr,
    SIDE_BY_SIDE: tl.constexpr,
    IN_A_ROW: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    if SIDE_BY_SIDE:
        # Written so that the compiler sees neighbouring slices at neighbouring addresses, and gives each a thread.
        tiles = tl.cdiv(inner, SLICES)
        within = program % tiles * SLICES + tl.arange(0, SLICES)
        number, exists = program // tiles * inner + within, within < inner
        starts = x + program // tiles * outer_stride + within
    else:
        number = program * SLICES + tl.arange(0, SLICES)
        exists = number // inner < outer
        starts = x + number // inner * outer_stride + number % inner * inner_stride
    at = tl.arange(0, LENGTH)[None, :]
    inside = exists[:, None] & (at < length)
    # Where the compiler can see that a slice is one run of memory, it spreads the threads along it.
    offsets = at if IN_A_ROW else at.to(tl.int64) * stride
    keys, is_number = load_keys(starts[:, None] + offsets, inside, infinity, flip, BITS)
    count, low_at, high_at = select_middles(keys, is_number, BITS, SLICES, LENGTH)
    for side in tl.static_range(2):
        # A slice without numbers gives its first value, which is NaN.
        found = tl.where(count > 0, high_at if side else low_at, 0).to(tl.int64)
        tl.store(values + 2 * number + side, tl.load(starts + found * stride, mask=exists), mask=exists)
        tl.store(positions + 2 * number + side, tl.where(count > 0, found, -1), mask=exists)


class MiddlesVariant(NamedTuple):
    dtype: torch.dtype
    padded_length: int
    # Neighbouring slices start at neighbouring addresses.
    side_by_side: bool = False
    # Neighbouring values of a slice are at neighbouring addresses.
    in_a_row: bool = False


FIRST = MiddlesVariant(torch.float32, 16, side_by_side=True)


def variant_of(slices: Tensor, with_positions: bool) -> MiddlesVariant:
    _, length, inner = slices.shape
    in_a_row = length > _LONGEST_FOR_ONE_THREAD and slices.stride(1) == 1
    side_by_side = inner >= _WARP and slices.stride(2) == 1 and not in_a_row
    return MiddlesVariant(slices.dtype, max(triton.next_power_of_2(length), 4), side_by_side, in_a_row)


def tile_of(padded_length: int) -> tuple[int, int]:
    """The slices of one program, and its warps."""
    return (4 * _WARP, 4) if padded_length <= _LONGEST_FOR_ONE_THREAD else (8 * _WARP * 16 // padded_length, 8)


def run(slices: Tensor, with_positions: bool) -> Middles:
    dtype, padded_length, side_by_side, in_a_row = variant_of(slices, with_positions)
    outer, _, inner = slices.shape
    tile, warps = tile_of(padded_length)
    tile = launching.share(tile, inner if side_by_side else outer * inner)
    x = as_integers(slices)
    values, positions = x.new_empty(outer * inner, 2), x.new_empty(outer * inner, 2, dtype=torch.int64)
    launching.launch(
        _short_middles,
        outer * triton.cdiv(inner, tile) if side_by_side else triton.cdiv(outer * inner, tile),
        x,
        *(values, positions, *x.shape, *x.stride(), *encoding_of(dtype)),
        BITS=8 * dtype.itemsize,
        SLICES=tile,
        LENGTH=padded_length,
        SIDE_BY_SIDE=side_by_side,
        IN_A_ROW=in_a_row,
        num_warps=warps,
    )
    return Middles(values.view(dtype), positions)


def trials(variant: MiddlesVariant, device: torch.device) -> list[tuple[Tensor, bool]]:
    dtype, padded_length, side_by_side, in_a_row = variant
    # Slices for a whole tile and a part of one, and enough of them to show every kind of awkwardness.
    count = max(tile_of(padded_length)[0], _WARP) + 3
    lengths = padded_length, padded_length // 2 + 1
    if side_by_side:
        shapes = [(outer, length, count) for outer, length in enumerate(lengths, 1)]
    else:
        shapes = [(count, length, 1) if in_a_row else (count // 2, length, 2) for length in lengths]
    return [(middles.awkward_slices(shape, dtype).to(device), True) for shape in shapes]


agree = middles.agree
