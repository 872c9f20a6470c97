"""Max pooling over windows whose starts follow from random numbers."""

import math

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, cast, check_same_type, lowers, reshape
from gradwire.frontends.torch.device.lowerings.windows import sent_to_positions


def _window_positions(shifts: Tensor, length: int, size: int, count: int) -> Tensor:
    """Along one dim, by plane, window and place in the window. The last window ends where the dim does."""
    steps = torch.arange(count, dtype=shifts.dtype, device=shifts.device)
    stride = shifts.new_full((), length - size) / shifts.new_full((), max(count - 1, 1))
    starts = cast((steps + shifts) * stride, torch.int64) - cast(shifts * stride, torch.int64)
    starts[:, -1] = length - size
    return starts[..., None] + torch.arange(size, device=shifts.device)


@lowers("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(x: Tensor, sizes: Ints, counts: Ints, shifts: Tensor) -> tuple[Tensor, Tensor]:
    rank, lengths = len(counts), x.shape[-len(counts) :]
    check_same_type("fractional_max_pool", x, shifts)
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank - 1 :] or len(sizes) != rank or shifts.ndim != 3:
        raise RuntimeError(f"fractional_max_pool: shapes {tuple(x.shape)} and {tuple(shifts.shape)} do not fit {sizes}")
    if any(min(size, count) < 1 or count + size - 1 > n for n, size, count in zip(lengths, sizes, counts, strict=True)):
        raise RuntimeError(f"fractional_max_pool: {counts} windows of {sizes} do not fit {tuple(lengths)}")
    batch, channels = x.shape[: -rank - 1].numel(), x.shape[-rank - 1]
    if len(shifts) < batch or shifts.shape[1:] != (channels, rank):
        raise RuntimeError(
            f"fractional_max_pool: the samples are {tuple(shifts.shape)}; expected {batch, channels, rank}"
        )
    planes = batch * channels
    shifts = reshape(shifts[:batch], (planes, rank))
    # For images, torch takes the width's sample first.
    columns = (shifts.flip(1) if rank == 2 else shifts).split(1, 1)
    positions = x.new_zeros((planes, 1, 1), dtype=torch.int64)
    for column, length, size, count in zip(columns, lengths, sizes, counts, strict=True):
        own = _window_positions(column, length, size, count)
        positions = (positions[:, :, None, :, None] * length + own[:, None, :, None]).flatten(3).flatten(1, 2)
    windows = reshape(x, (planes, math.prod(lengths))).gather(1, positions.flatten(1)).view(positions.shape)
    # The first of the largest values wins, but the last NaN.
    has_nan, from_end = windows.isnan().flip(2).max(2, keepdim=True)
    best = torch.where(has_nan, windows.shape[2] - 1 - from_end, windows.argmax(2, keepdim=True))
    shape = (*x.shape[:-rank], *counts)
    return reshape(windows.gather(2, best), shape), reshape(positions.gather(2, best), shape)


@lowers("fractional_max_pool2d_backward", "fractional_max_pool3d_backward")
def fractional_max_pool_backward(cotangent: Tensor, x: Tensor, sizes: Ints, counts: Ints, positions: Tensor) -> Tensor:
    return sent_to_positions(len(counts), cotangent, x, positions)
