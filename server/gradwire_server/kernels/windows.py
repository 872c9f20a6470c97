"""Convolution and pooling.

Several of torch's pooling gradients add atomically on CUDA, and so differ from run to run. None of those is used.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.windows import Window, for_each_dim
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse.sums import add_up_bytes, take, take_along

# cuDNN would otherwise be free to choose algorithms that add atomically.
torch.backends.cudnn.deterministic = True
# oneDNN lays channels out in blocks of this many.
_CHANNEL_BLOCK = 16


class _Convolution(torch.autograd.Function):
    """Unlike torch's own node, this can be built without computing a result that only backward will follow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, geometry: tuple[Any, ...], unread: Shape | None) -> Tensor:
        ctx.geometry = geometry
        ctx.save_for_backward(x, weight)
        return x.new_zeros(()).expand(unread) if unread else torch.convolution(x, weight, None, *geometry)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        wanted = (*ctx.needs_input_grad[:2], False)
        found = torch.ops.aten.convolution_backward(cotangent, *ctx.saved_tensors, None, *ctx.geometry, wanted)
        return found[0], found[1], None, None


def _convolution_bytes(step: Step) -> int:
    """Padded copies in blocks of channels, and the unfolded windows of as many samples as are worked on at once."""
    assert isinstance(step.node, Apply)
    params, (x, weight), result = step.node.params, step.operands, step.results[0]
    window = Window.of(weight.shape[2:], params["stride"], params["padding"], params["dilation"])
    wide, narrow = (result, x) if params["transposed"] else (x, result)
    padded = prod(length + 2 * padding for length, padding in zip(wide.shape[2:], window.padding, strict=True))
    batch, places = x.shape[0], prod(narrow.shape[2:])
    blocked = batch * ((wide.shape[1] + _CHANNEL_BLOCK) * padded + (narrow.shape[1] + _CHANNEL_BLOCK) * places)
    blocked += (weight.shape[0] + _CHANNEL_BLOCK) * (weight.shape[1] + _CHANNEL_BLOCK) * prod(window.size)
    is_double = result.dtype is dtypes.FLOAT64
    at_once = batch if is_double else min(batch, torch.get_num_threads())
    return (8 if is_double else 4) * (blocked + at_once * wide.shape[1] * prod(window.size) * places)


@kernel("convolution", extra_bytes=_convolution_bytes)
def convolution(
    context: Context,
    x: Tensor,
    weight: Tensor,
    *,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
) -> Tensor:
    if not len(x):
        return x.new_zeros(context.result.shape)
    window = Window.of(tuple(weight.shape[2:]), stride, padding, dilation)
    extra = for_each_dim(output_padding, "output_padding", len(window.size), 0)
    geometry = (window.stride, window.padding, window.dilation, transposed, extra, groups)
    result: Tensor = _Convolution.apply(x, weight, geometry, context.result.shape if context.graph_only else None)
    return result


def _gathering_bytes(step: Step) -> int:
    made, taken = prod(step.results[0].shape), prod(step.operands[0].shape)
    return 16 * made + add_up_bytes(made, taken, 8)


def _maxima(context: Context, x: Tensor, rank: int, find: Callable[[Tensor], Any]) -> tuple[Tensor, Tensor]:
    """`find` is one of torch's pooling functions, whose positions stand in for its own gradient."""
    shape = context.result.shape
    if not x.numel():
        return x.new_zeros(shape), x.new_zeros(shape, dtype=torch.int64)
    planes = x.reshape(-1, *x.shape[-rank:])
    values, positions = find(planes.detach()[None])
    if x.requires_grad:
        values = take_along(planes.flatten(1), positions.reshape(len(planes), -1), 1)
    return values.reshape(shape), positions.reshape(shape)


@kernel("max_pool", extra_bytes=_gathering_bytes)
def max_pool(
    context: Context, x: Tensor, *, size: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> tuple[Tensor, Tensor]:
    window = Window.of(size, stride or size, padding, dilation)
    pool = (functional.max_pool1d, functional.max_pool2d, functional.max_pool3d)[len(size) - 1]
    return _maxima(context, x, len(size), lambda planes: pool(planes, *window, ceil_mode, return_indices=True))


@kernel("adaptive_max_pool", extra_bytes=_gathering_bytes)
def adaptive_max_pool(context: Context, x: Tensor, *, counts: Shape) -> tuple[Tensor, Tensor]:
    pools = (functional.adaptive_max_pool1d, functional.adaptive_max_pool2d, functional.adaptive_max_pool3d)
    return _maxima(context, x, len(counts), lambda planes: pools[len(counts) - 1](planes, counts, return_indices=True))


def _between_passes(step: Step) -> int:
    """The most elements that pooling one dim after another can leave in between."""
    return prod(map(max, step.operands[0].shape, step.results[0].shape))


@kernel("avg_pool", extra_bytes=lambda step: 8 * _between_passes(step))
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


def _even_mean_bytes(step: Step) -> int:
    """Windows of unequal lengths are gathered by their positions."""
    pairs = zip(step.operands[0].shape, step.results[0].shape, strict=True)
    return 80 * _between_passes(step) if any(count and length % count for length, count in pairs) else 0


@kernel("adaptive_avg_pool", extra_bytes=_even_mean_bytes)
def adaptive_avg_pool(context: Context, x: Tensor, *, counts: Shape) -> Tensor:
    if not x.numel():
        return x.new_zeros(context.result.shape)
    planes = x.reshape(-1, *x.shape[-len(counts) :])
    for dim, count in enumerate(counts, -len(counts)):
        planes = _even_means(planes, dim, count)
    return planes.reshape(context.result.shape)
