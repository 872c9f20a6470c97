"""The middles of long slices, by radix selection.

Each pass counts the next byte of those keys that match the lower middle's bytes so far, which settles one more.
Two further kernels then find where the middles are. A slice is cut into chunks, each with a program of its own.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.backend import Middles
from gradwire_server.kernels.cuda import launching
from gradwire_server.kernels.cuda.triton_order import as_integers, encoding_of, load_keys
from gradwire_server.kernels.plain import middles

_BLOCK = 1024
_BLOCKS_IN_A_CHUNK = 4
_MOST_CHUNKS = 1024


@triton.jit
def _settled(histograms: tl.tensor, passes: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The lower middle's leading bytes after these passes, its rank among the keys that share them, and the count."""
    digits = tl.arange(0, 256)
    # The first histogram is complete only after a pass. Triton 3.9's interpreter cannot take a scalar as the mask.
    count = tl.sum(tl.load(histograms + digits, mask=digits < 256 * passes, other=0), 0)
    rank = tl.maximum(count - 1, 0) >> 1
    prefix = tl.full([], 0, tl.int64)
    done = tl.full([], 0, tl.int64)
    while done < passes:
        counts = tl.load(histograms + done * 256 + digits)
        is_below = tl.cumsum(counts, 0) <= rank
        rank -= tl.sum(tl.where(is_below, counts, 0), 0)
        # The first byte has a sign, so its bins start at -128.
        prefix = (prefix << 8) + tl.sum(is_below.to(tl.int64), 0) - tl.where(done == 0, 128, 0)
        done += 1
    return prefix, rank, count


@launching.device_kernel
def _count_bytes(
    x: tl.tensor,
    histograms: tl.tensor,
    passes: tl.int64,
    slices: tl.int64,
    chunk: tl.int64,
    length: tl.int64,
    inner: tl.int64,
    outer_stride: tl.int64,
    stride: tl.int64,
    inner_stride: tl.int64,
    infinity: tl.int64,
    flip: tl.int64,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    number, start = program % slices, program // slices * chunk
    x += number // inner * outer_stride + number % inner * inner_stride
    histograms += number * (BITS // 8 * 256)
    prefix, _, _ = _settled(histograms, passes)
    counts = tl.zeros([256], tl.int32)
    stop = tl.minimum(start + chunk, length)
    while start < stop:
        at = start + tl.arange(0, BLOCK)
        keys, is_number = load_keys(x + at * stride, at < stop, infinity, flip, BITS)
        leading = keys >> (BITS - 8 - 8 * passes).to(keys.dtype)
        matches = is_number & ((passes == 0) | (leading >> 8 == prefix.to(keys.dtype)))
        digits = (leading.to(tl.int32) & 255) ^ tl.where(passes == 0, 128, 0)
        counts += tl.histogram(digits, 256, mask=matches)
        start += BLOCK
    # Integer sums come out the same in any order.
    tl.atomic_add(histograms + passes * 256 + tl.arange(0, 256), counts.to(tl.int64), mask=counts > 0, sem="relaxed")


@launching.device_kernel
def _survey(
    x: tl.tensor,
    histograms: tl.tensor,
    surveys: tl.tensor,
    slices: tl.int64,
    chunk: tl.int64,
    length: tl.int64,
    inner: tl.int64,
    outer_stride: tl.int64,
    stride: tl.int64,
    inner_stride: tl.int64,
    infinity: tl.int64,
    flip: tl.int64,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """For each chunk: how many keys equal the lower middle, the least key above it, and where that first occurs."""
    program = tl.program_id(0).to(tl.int64)
    number, start = program % slices, program // slices * chunk
    x += number // inner * outer_stride + number % inner * inner_stride
    low, _, _ = _settled(histograms + number * (BITS // 8 * 256), tl.full([], BITS // 8, tl.int64))
    largest: tl.constexpr = (1 << (BITS - 1)) - 1
    ties = tl.full([], 0, tl.int64)
    above = tl.full([], largest, tl.int64)
    above_at = length.to(tl.int64)
    stop = tl.minimum(start + chunk, length)
    while start < stop:
        at = start + tl.arange(0, BLOCK)
        keys, is_number = load_keys(x + at * stride, at < stop, infinity, flip, BITS)
        ties += tl.sum((is_number & (keys == low.to(keys.dtype))).to(tl.int32), 0)
        is_above = is_number & (keys > low.to(keys.dtype))
        least = tl.min(tl.where(is_above, keys, largest), 0)
        least_at = tl.min(tl.where(is_above & (keys == least), at, length), 0)
        is_better = (least < above) | ((least == above) & (least_at < above_at))
        above, above_at = tl.where(is_better, least, above), tl.where(is_better, least_at, above_at)
        start += BLOCK
    tl.store(surveys + 3 * program, ties)
    tl.store(surveys + 3 * program + 1, above)
    tl.store(surveys + 3 * program + 2, above_at)


@launching.device_kernel
def _locate(
    x: tl.tensor,
    histograms: tl.tensor,
    surveys: tl.tensor,
    values: tl.tensor,
    positions: tl.tensor,
    slices: tl.int64,
    chunk: tl.int64,
    length: tl.int64,
    inner: tl.int64,
    outer_stride: tl.int64,
    stride: tl.int64,
    inner_stride: tl.int64,
    infinity: tl.int64,
    flip: tl.int64,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNKS: tl.constexpr,
) -> None:
    """One program for each middle of each slice."""
    program = tl.program_id(0).to(tl.int64)
    number = program // 2
    x += number // inner * outer_stride + number % inner * inner_stride
    low, earlier_ties, count = _settled(histograms + number * (BITS // 8 * 256), tl.full([], BITS // 8, tl.int64))
    earlier_ties += program & ~count & 1

    chunks = tl.arange(0, CHUNKS).to(tl.int64)
    exists = chunks * chunk < length
    surveys += 3 * (chunks * slices + number)
    ties = tl.load(surveys, mask=exists, other=0)
    above = tl.load(surveys + 1, mask=exists, other=(1 << (BITS - 1)) - 1)
    above_at = tl.load(surveys + 2, mask=exists, other=0)
    # If the ties run out before the upper middle, no chunk is searched below, and this is the answer.
    found = tl.min(tl.where(exists & (above == tl.min(above, 0)), above_at, length), 0)

    is_before = tl.cumsum(ties, 0) <= earlier_ties
    earlier_ties -= tl.sum(tl.where(is_before, ties, 0), 0)
    start = tl.sum(is_before.to(tl.int64), 0) * chunk
    while (start < length) & (earlier_ties >= 0):
        at = start + tl.arange(0, BLOCK)
        keys, is_number = load_keys(x + at * stride, at < length, infinity, flip, BITS)
        is_tied = (is_number & (keys == low.to(keys.dtype))).to(tl.int32)
        found = start + tl.sum((tl.cumsum(is_tied, 0) <= earlier_ties).to(tl.int32), 0)
        earlier_ties -= tl.sum(is_tied, 0)
        start += BLOCK
    # A slice without numbers gives its first value, which is NaN.
    tl.store(values + program, tl.load(x + tl.where(count > 0, found, 0) * stride))
    tl.store(positions + program, tl.where(count > 0, found, -1))


FIRST = torch.float32


def variant_of(slices: Tensor, with_positions: bool) -> torch.dtype:
    return slices.dtype


def run(slices: Tensor, with_positions: bool) -> Middles:
    outer, length, inner = slices.shape
    count, passes, block = outer * inner, slices.dtype.itemsize, launching.share(_BLOCK, length // _BLOCKS_IN_A_CHUNK)
    chunk = block * max(_BLOCKS_IN_A_CHUNK, triton.cdiv(length, block * _MOST_CHUNKS))
    programs = count * triton.cdiv(length, chunk)
    x = as_integers(slices)
    histograms = x.new_zeros(count, passes, 256, dtype=torch.int64)
    surveys = histograms.new_empty(programs, 3)
    values, positions = x.new_empty(count, 2), histograms.new_empty(count, 2)
    layout = (count, chunk, length, inner, *x.stride(), *encoding_of(slices.dtype))
    constants = {"BITS": 8 * passes, "BLOCK": block, "num_warps": 4}
    for done in range(passes):
        launching.launch(_count_bytes, programs, x, histograms, done, *layout, **constants)
    launching.launch(_survey, programs, x, histograms, surveys, *layout, **constants)
    launching.launch(
        _locate, 2 * count, x, histograms, surveys, values, positions, *layout, **constants, CHUNKS=_MOST_CHUNKS
    )
    return Middles(values.view(slices.dtype), positions)


def trials(variant: torch.dtype, device: torch.device) -> list[tuple[Tensor, bool]]:
    return [(middles.awkward_slices((2, _BLOCK * (_BLOCKS_IN_A_CHUNK + 1) + 78, 2), variant).to(device), True)]


agree = middles.agree
