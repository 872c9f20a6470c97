"""The middles of small windows. A program reads a tile of windows from the block into registers, and works there."""

from math import isqrt, prod
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradwire_server.backend import WindowTask
from gradwire_server.kernels.cuda import launching
from gradwire_server.kernels.cuda.triton_order import as_integers, encoding_of, load_keys
from gradwire_server.kernels.cuda.triton_short_middles import select_middles, tile_of
from gradwire_server.kernels.plain.middles import awkward_slices
from gradwire_server.kernels.plain.window_middles import starts_and_offsets


@launching.device_kernel
def _window_middles(
    block: tl.tensor,
    starts: tl.tensor,
    offsets: tl.tensor,
    found: tl.tensor,
    windows: tl.int64,
    length: tl.int64,
    infinity: tl.int64,
    flip: tl.int64,
    BITS: tl.constexpr,
    SLICES: tl.constexpr,
    LENGTH: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64) * SLICES + tl.arange(0, SLICES)
    exists = number < windows
    start = tl.load(starts + number, mask=exists, other=0)
    at = tl.arange(0, LENGTH)[None, :]
    pointers = block + start[:, None] + tl.load(offsets + at, mask=at < length, other=0)
    keys, is_number = load_keys(pointers, exists[:, None] & (at < length), infinity, flip, BITS)
    count, low_at, high_at = select_middles(keys, is_number, BITS, SLICES, LENGTH)
    for side in tl.static_range(2):
        # A window without numbers gives its first value, which is NaN.
        within = tl.where(count > 0, high_at if side else low_at, 0)
        tl.store(found + side * windows + number, start + tl.load(offsets + within, mask=exists), mask=exists)


class WindowsVariant(NamedTuple):
    dtype: torch.dtype
    padded_length: int


FIRST = WindowsVariant(torch.float32, 16)


def variant_of(task: WindowTask) -> WindowsVariant:
    return WindowsVariant(task.block.dtype, max(triton.next_power_of_2(prod(task.size)), 4))


def run(task: WindowTask) -> list[Tensor]:
    dtype, padded_length = variant_of(task)
    starts, offsets = starts_and_offsets(task)
    tile, warps = tile_of(padded_length)
    tile = launching.share(tile, starts.numel())
    found = starts.new_empty(2, *starts.shape)
    launching.launch(
        _window_middles,
        triton.cdiv(starts.numel(), tile),
        as_integers(task.block),
        *(starts, offsets, found, starts.numel(), len(offsets), *encoding_of(dtype)),
        BITS=8 * dtype.itemsize,
        SLICES=tile,
        LENGTH=padded_length,
        num_warps=warps,
    )
    return [found[side] for side in task.sides]


def trials(variant: WindowsVariant, device: torch.device) -> list[tuple[WindowTask]]:
    """A line that fills the registers, and a box that leaves nearly half of them empty. Each has a partial tile."""
    dtype, length = variant
    rows = 1 << isqrt(length).bit_length() - 2
    tasks = []
    for size in ((length,), (rows, length // 2 // rows + 1)):
        count = 9
        shape = (*size[:-1], size[-1] + tile_of(length)[0] // count)
        block = awkward_slices((count, prod(shape), 1), dtype).view(count, *shape)
        tasks.append((WindowTask(block.to(device), size, (0, 1)),))
    return tasks


def agree(found: list[Tensor], expected: list[Tensor]) -> bool:
    return torch.equal(torch.stack(found), torch.stack(expected))
