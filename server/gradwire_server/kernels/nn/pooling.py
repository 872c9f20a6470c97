"""Pooling.

Several of torch's pooling gradients add atomically on CUDA, and so differ from run to run. None of those is used.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.windows import Window
from gradwire_server import backend
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.kernels.workspaces import checking
from gradwire_server.sparse.sums import add_up, flat_positions, take, take_along
from gradwire_server.torch_types import cast

# Elements. Their copy with the channels last stays in the processor's cache.
_POOLED_AT_ONCE = 1 << 18


def _maxima(context: Context, x: Tensor, rank: int, find: Callable[[Tensor], Any]) -> tuple[Tensor, Tensor]:
    """`find` is one of torch's pooling functions, whose positions stand in for its own gradient."""
    shape = context.result.shape
    if not x.numel():
        return x.new_zeros(shape), x.new_zeros(shape, dtype=torch.int64)
    values, positions = find(_as_images(x.detach(), rank))
    if x.requires_grad:
        values = take_along(x.flatten(-rank), positions.reshape(shape).flatten(-rank), -1)
    return values.reshape(shape), positions.reshape(shape)


def _as_images(x: Tensor, rank: int) -> Tensor:
    """With a batch and channels before the last `rank` dims."""
    return x if x.ndim == rank + 2 else x.reshape(1, -1, *x.shape[-rank:])


def _maxima_use(sizes: Sizes, repeats: int | None = None) -> Use:
    """Under autograd, the maxima are gathered again by their flat positions."""
    made, taken = elements(sizes.results[0]), elements(sizes.x)
    forward = (8 + sizes.itemsize) * made * sizes.is_differentiated
    return Use(forward, sizes.adding(made, made, taken, repeats=repeats), 8 * made, form=Form.ROW_MAJOR)


def _samples_at_once(shape: Shape, rank: int) -> int:
    """How many to pool with their channels last, which torch's CPU kernel vectorizes; 0 where that would not pay."""
    if backend.active().is_cuda or (rank, len(shape)) != (2, 4) or shape[1] < 8 or prod(shape) < _POOLED_AT_ONCE // 8:
        return 0
    return min(max(_POOLED_AT_ONCE // prod(shape[1:]), 1), shape[0])


def _with_channels_last(find: Callable[[Tensor], Any], samples: int, shape: Shape, x: Tensor) -> tuple[Tensor, Tensor]:
    values, positions = x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    for start in range(0, len(x), samples):
        part = slice(start, start + samples)
        values[part], positions[part] = find(x[part].contiguous(memory_format=torch.channels_last))
    return values, positions


def _max_pool_use(sizes: Sizes) -> Use:
    # An element lies in no more windows than a window has elements.
    use, positions = _maxima_use(sizes, prod(sizes.params["size"])), sizes.results[1]
    by_positions = (
        use.backward + 16 * elements(positions) if len(sizes.params["size"]) == 3 else 8 * elements(positions)
    )
    samples = _samples_at_once(sizes.x.shape, len(sizes.params["size"]))
    turned = samples and (sizes.of(sizes.x) + sizes.result + 8 * elements(positions)) * samples // sizes.x.shape[0]
    return use._replace(forward=max(use.forward, turned), rule=checking(positions) + by_positions)


def _adaptive_max_use(sizes: Sizes) -> Use:
    pairs = zip(sizes.x.shape[::-1], sizes.params["counts"][::-1], strict=False)
    return _maxima_use(sizes, prod(count // max(length, 1) + 2 for length, count in pairs))


@kernel("max_pool", usage=_max_pool_use, halves=Halves.ALWAYS)
def max_pool(
    context: Context, x: Tensor, *, size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    window = Window.of(size, stride or size, padding, dilation)
    pool = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)[len(size) - 1]

    def find(planes: Tensor) -> Any:
        return pool(planes, *window, ceil_mode, return_indices=True)

    if samples := _samples_at_once(tuple(x.shape), len(size)):
        return _maxima(context, x, 2, partial(_with_channels_last, find, samples, context.result.shape))
    return _maxima(context, x, len(size), find)


@backward_of("max_pool")
def max_pool_backward(
    context: Context,
    cotangent: Tensor,
    x: Tensor,
    positions: Tensor,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
) -> tuple[Tensor | None]:
    rank = len(size)
    if not x.numel():
        return (None,)
    positions = in_range(context, positions, prod(x.shape[-rank:]))
    if rank == 3 or cotangent.requires_grad:
        slots = flat_positions(positions.flatten(-rank), -1, (*x.shape[:-rank], prod(x.shape[-rank:])))
        return (add_up(cotangent.reshape(-1), slots, x.numel()).reshape(x.shape),)
    # For two dims, each element looks up the windows that it lies in, so nothing is added atomically.
    window = [
        (neutral,) * (2 - rank) + each
        for neutral, each in zip((1, 1, 0, 1), Window.of(size, stride or size, padding, dilation), strict=True)
    ]
    cotangent, planes, positions = (
        _as_images(each if rank == 2 else each.unsqueeze(-2), 2)
        for each in (cotangent, cast(x.detach(), context.dtype), positions)
    )
    gradient = torch.ops.aten.max_pool2d_with_indices_backward.default(cotangent, planes, *window, ceil_mode, positions)
    return (gradient.reshape(x.shape),)


@kernel("adaptive_max_pool", usage=_adaptive_max_use, halves=Halves.ALWAYS)
def adaptive_max_pool(context: Context, x: Tensor, *, counts: Shape) -> tuple[Tensor, Tensor]:
    pools = (functional.adaptive_max_pool1d, functional.adaptive_max_pool2d, functional.adaptive_max_pool3d)
    return _maxima(context, x, len(counts), lambda planes: pools[len(counts) - 1](planes, counts, return_indices=True))


def _between_passes(sizes: Sizes) -> int:
    """The most elements that pooling one dim after another can leave in between."""
    return prod(map(max, sizes.x.shape, sizes.results[0].shape))


def _avg_pool_use(sizes: Sizes) -> Use:
    between = sizes.itemsize * _between_passes(sizes) * (len(sizes.params["size"]) == 3)
    # torch keeps the operand, though the gradient reads only its shape.
    return Use(between, between, sizes.of(sizes.x) + between, form=Form.ROW_MAJOR)


@kernel("avg_pool", usage=_avg_pool_use, halves=Halves.ALWAYS)
def avg_pool(
    context: Context,
    x: Tensor,
    *,
    size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    if not x.numel():
        return x.new_zeros(context.result.shape)
    window = Window.of(size, stride or size, padding)

    def pool(planes: Tensor, dims: slice, spare: int, divisor: int | None) -> Tensor:
        geometry = (window.size[dims] + (1,) * spare, window.stride[dims] + (1,) * spare)
        margin = window.padding[dims] + (0,) * spare
        return functional.avg_pool2d(planes, *geometry, margin, ceil_mode, count_include_pad, divisor)

    # A mean over a box is a mean of means, so the kernel for two dims serves one and three as well.
    if len(size) == 1:
        return pool(x.reshape(-1, x.shape[-1], 1), slice(1), 1, divisor).reshape(context.result.shape)
    pooled = pool(x.reshape(-1, *x.shape[-2:]), slice(-2, None), 0, divisor)
    if len(size) == 3:
        pooled = pool(pooled.reshape(-1, x.shape[-3], prod(pooled.shape[1:])), slice(1), 1, divisor and 1)
    return pooled.reshape(context.result.shape)


def _even_means(x: Tensor, dim: int, count: int) -> Tensor:
    length = x.shape[dim]
    if length % count == 0:
        return torch.unflatten(x, dim, (count, length // count)).mean(dim)
    numbers = torch.arange(count, device=x.device)[:, None]
    starts, ends = numbers * length // count, ((numbers + 1) * length + count - 1) // count
    positions = starts + torch.arange(length // count + 2, device=x.device)
    windows = take(x.movedim(dim, -1), positions.clamp(max=length - 1).flatten(), x.ndim - 1)
    sums = torch.where(positions < ends, windows.unflatten(-1, positions.shape), 0).sum(-1)
    return (sums / (ends - starts).flatten()).movedim(-1, dim)


def _even_means_use(sizes: Sizes) -> Use:
    """Follows the dims in turn. Windows of unequal lengths are gathered by their positions, and masked."""
    shape, forward, backward, kept = list(sizes.x.shape), 0, 0, 0
    counts = sizes.params["counts"]
    for dim, count in enumerate(counts, -len(counts)):
        length, before = shape[dim], prod(shape)
        shape[dim] = count
        # What one dim's pass hands to the next.
        passing = sizes.itemsize * (before * (dim > -len(counts)) + prod(shape) * (dim < -1))
        positions = count * (length // count + 2) if count and length % count else 0
        windows = prod(shape) // max(count, 1) * positions
        adding = sizes.adding(positions, windows, before, repeats=3 * (count // max(length, 1) + 2))
        forward = max(
            forward,
            passing + sizes.itemsize * prod(shape) * bool(windows) + 2 * sizes.itemsize * windows + 24 * positions,
        )
        backward = max(backward, passing + sizes.itemsize * (windows + prod(shape)) + adding)
        kept += 9 * positions
    return Use(forward, backward, kept)


@kernel("adaptive_avg_pool", usage=_even_means_use)
def adaptive_avg_pool(context: Context, x: Tensor, *, counts: Shape) -> Tensor:
    if not x.numel():
        return x.new_zeros(context.result.shape)
    planes = x.reshape(-1, *x.shape[-len(counts) :])
    for dim, count in enumerate(counts, -len(counts)):
        planes = _even_means(planes, dim, count)
    return planes.reshape(context.result.shape)
