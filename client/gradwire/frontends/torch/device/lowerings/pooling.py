"""Max and average pooling: plain, adaptive and fractional."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import (
    Ints,
    cast,
    check_same_type,
    lowers,
    reshape,
)
from gradwire.frontends.torch.device.recording import gradient, gradients, run, run_all
from gradwire_protos.ops.windows import for_each_dim


def _pooling(
    rank: int, size: Ints, stride: Ints = (), padding: Ints = (), dilation: Ints = (), ceil_mode: bool = False
) -> dict[str, Any]:
    size = for_each_dim(tuple(size), "kernel_size", rank, 1)
    return {"size": size, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}


def _max_pool(rank: int, x: Tensor, *geometry: Any) -> tuple[Tensor, ...]:
    if 0 in x.shape[-rank - 1 :]:
        raise RuntimeError(f"max_pool: the shape is {tuple(x.shape)}, but only the batch may be empty")
    return run_all("max_pool", x, **_pooling(rank, *geometry))


def _max_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *rest: Any) -> Any:
    return gradients("max_pool", cotangent, (x,), (0,), rest[-1:], **_pooling(rank, *rest[:-1]))[0]


def _scatter_to_maxima(rank: int, cotangent: Tensor, x: Tensor, positions: Tensor) -> Tensor:
    """The gradient of a max pool, from where in its plane each result came."""
    planes = x.new_zeros(x.shape).flatten(-rank)
    return reshape(planes.scatter_add(-1, positions.flatten(-rank), cotangent.flatten(-rank)), x.shape)


def _averaging(
    rank: int,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    window = {"size": for_each_dim(tuple(size), "kernel_size", rank, 1), "stride": stride, "padding": padding}
    return {**window, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "divisor": divisor}


def _avg_pool(rank: int, x: Tensor, *geometry: Any) -> Tensor:
    return run("avg_pool", x, **_averaging(rank, *geometry))


def _avg_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *geometry: Any) -> Tensor:
    return gradient("avg_pool", cotangent, x, **_averaging(rank, *geometry))


def _adaptive_avg_pool_backward(rank: int, cotangent: Tensor, x: Tensor) -> Tensor:
    return gradient("adaptive_avg_pool", cotangent, x, counts=tuple(cotangent.shape[-rank:]))


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    lowers(f"adaptive_max_pool{_rank}d")(lambda x, counts: run_all("adaptive_max_pool", x, counts=counts))
    lowers(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    lowers(f"adaptive_max_pool{_rank}d_backward")(partial(_scatter_to_maxima, _rank))
    lowers(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d")(lambda x, counts: run("adaptive_avg_pool", x, counts=counts))
    lowers(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))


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
    return _scatter_to_maxima(len(counts), cotangent, x, positions)
