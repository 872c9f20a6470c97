"""Finds the middles of all windows of a block with torch's own kernels, in bounded memory."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server.backend import Middles, WindowTask
from gradwire_server.kernels.plain import middles
from gradwire_server.kernels.plain.keys import comparable

BLOCK = 1 << 22
# So many values of windows are gathered at once.
_GROUP = 1 << 22
# From this length on, the levels of a wavelet matrix take less time than a look at each value of each window.
_LONG_LINE = 257


def is_long_line(size: Shape) -> bool:
    return len(size) == 1 and size[0] >= _LONG_LINE


def windows_in(shape: Shape, size: Shape) -> Shape:
    return shape[0], *[length - each + 1 for length, each in zip(shape[1:], size, strict=True)]


def starts_and_offsets(task: WindowTask) -> tuple[Tensor, Tensor]:
    """Flat positions in the block: of each window's first value, and of the first window's values."""
    shape = tuple(task.block.shape)
    positions = torch.arange(prod(shape), device=task.block.device).view(shape)
    starts, offsets = (positions[tuple(map(slice, box))] for box in (windows_in(shape, task.size), (1, *task.size)))
    return starts.contiguous(), offsets.flatten().contiguous()


def by_groups(task: WindowTask, find_middles: Callable[[Tensor, bool], Middles] = middles.find_middles) -> list[Tensor]:
    """Copies a few windows at a time, and takes their medians."""
    starts, offsets = starts_and_offsets(task)
    found = starts.new_empty(2, starts.numel())
    step = max(_GROUP // len(offsets), 1)
    for group, target in zip(starts.view(-1, 1).split(step), found.split(step, 1), strict=True):
        task.check()
        within = find_middles(task.block.take(group + offsets)[..., None], True).positions
        assert within is not None
        target.copy_((group + offsets.take(within.clamp(min=0))).T)
    return [found[side].view(starts.shape) for side in task.sides]


def _count_before(is_counted: Tensor) -> Tensor:
    return torch.nn.functional.pad(is_counted.cumsum(0), (1, 0))


def by_wavelet(task: WindowTask) -> list[Tensor]:
    """For windows along one dim. Each level moves the ranks with its bit set to the back, in their order.

    A window follows the part that holds its middle, and so ends as that one rank.
    """
    values, (starts, _) = task.block.view(-1), starts_and_offsets(task)
    order = comparable(values).argsort(stable=True)
    positions = torch.arange(len(values), device=values.device)
    ranks = torch.empty_like(order).index_copy_(0, order, positions)
    ends = torch.stack([starts, starts + task.size[0]])[:, None]
    counts = _count_before(values == values).take(ends).diff(dim=0)[0, 0]
    earlier = torch.stack([counts // 2 if side else (counts - 1).clamp(min=0) // 2 for side in task.sides])
    for level in reversed(range((len(values) - 1).bit_length())):
        task.check()
        is_clear = ranks & (1 << level) == 0
        clear_before = _count_before(is_clear)
        in_front = clear_before.take(ends)
        clear = in_front[1] - in_front[0]
        stays = earlier < clear
        earlier = earlier.where(stays, earlier - clear)
        ends = in_front.where(stays, ends - in_front + clear_before[-1])
        moved = clear_before[:-1].where(is_clear, positions - clear_before[:-1] + clear_before[-1])
        ranks = torch.empty_like(ranks).index_copy_(0, moved, ranks)
    return list(order.take(ranks.take(ends[0])))


def find_window_middles(task: WindowTask) -> list[Tensor]:
    return (by_wavelet if is_long_line(task.size) else by_groups)(task)


def listing_workspace(shape: Shape, size: Shape) -> int:
    """For `starts_and_offsets`, and a second side that was not asked for."""
    return 8 * (prod(shape) + 2 * prod(windows_in(shape, size)) + prod(size))


def workspace(
    shape: Shape,
    size: Shape,
    itemsize: int,
    sides: int,
    selecting: Callable[[Shape, int, bool], int] = middles.workspace,
) -> int:
    windows, length = prod(windows_in(shape, size)), prod(size)
    if is_long_line(size):
        return 64 * prod(shape) + (16 + 96 * sides) * windows
    group = min(max(_GROUP // length, 1), windows), length, 1
    return (
        listing_workspace(shape, size) + prod(group) * itemsize + max(8 * prod(group), selecting(group, itemsize, True))
    )
