"""The median that ignores NaN."""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server import backend
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import Sizes, Use, elements
from gradwire_server.torch_types import TORCH, workable, working_type


class _Slicing(NamedTuple):
    """How a tensor is seen as slices of shape (outer, length, inner). Neighbouring reduced dims need no copy."""

    order: list[int]
    permuted: Shape
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, shape: Shape, dim: Shape) -> "_Slicing":
        reduced = reduced_dims(dim, len(shape))
        last = max(reduced, default=-1)
        groups = [d for d in range(last) if d not in reduced], reduced, range(last + 1, len(shape))
        order = [d for group in groups for d in group]
        outer, length, inner = (prod(shape[d] for d in group) for group in groups)
        return cls(order, tuple(shape[d] for d in order), (outer, length, inner))

    def apply(self, x: Tensor) -> Tensor:
        return x.permute(self.order).reshape(self.shape)

    def undo(self, slices: Tensor) -> Tensor:
        return slices.reshape(self.permuted).permute([self.order.index(d) for d in range(len(self.order))])


def mean_of_middles(low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    if low.is_floating_point():
        wide = torch.promote_types(low.dtype, dtype)
        low, high = low.to(wide), high.to(wide)
        total = low + high
        # Halving first cannot overflow, but would lose the last bit of the smallest numbers.
        return torch.where(total.isinf(), low / 2 + high / 2, total / 2)
    low, high = low.long(), high.long()
    floor, has_half = (low & high) + ((low ^ high) >> 1), (low ^ high) & 1
    return floor.double() + has_half / 2 if dtype.is_floating_point else floor + (has_half & (floor < 0))


def _spread(cotangent: Tensor, positions: Tensor, shape: Shape) -> Tensor:
    """The gradient of the slices. A slice with one middle names it twice, so that it gets both halves."""
    slices = cotangent.new_zeros(shape)
    if not slices.numel():
        return slices
    outer, _, inner = shape
    positions = positions.reshape(outer, inner, 2).mT
    halves = torch.where(positions >= 0, cotangent.reshape(outer, 1, inner) / 2, 0)
    # At most two equal terms meet, so their order cannot matter.
    return slices.scatter_add_(1, positions.clamp(min=0), halves)


class _Median(torch.autograd.Function):
    """Attaches the gradient to a median that was computed outside autograd."""

    @staticmethod
    def forward(ctx: Any, slices: Tensor, median: Tensor, positions: Tensor) -> Tensor:
        ctx.positions, ctx.shape = positions, tuple(slices.shape)
        return median.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return _spread(cotangent, ctx.positions, ctx.shape), None, None


def _median_use(sizes: Sizes) -> Use:
    x, count = sizes.x, elements(sizes.results[0])
    slicing = _Slicing.of(x.shape, sizes.params["dim"])
    if not elements(x):
        return Use(16 * count)
    # Reduced dims that are apart are first copied together.
    together = x.values_bytes * (slicing.order != sorted(slicing.order))
    with_positions = sizes.is_differentiated or sizes.params["return_indices"]
    selecting = backend.active().middles_workspace(slicing.shape, x.dtype.itemsize, with_positions)
    # The middles, their positions, and the steps of their mean.
    itemsize = max(x.dtype.itemsize, sizes.dtype.itemsize, 4 if x.dtype.is_inexact else 8)
    averaging = 10 if backend.active().is_cuda else 4
    forward = together + count * (16 * with_positions + 2 * itemsize) + max(selecting, averaging * itemsize * count)
    # The gradient is spread in the result's working type.
    spread = elements(x) * sizes.itemsize * (sizes.itemsize != x.dtype.itemsize or together > 0)
    # It reads all types but uint64 as they are.
    casts = x.values_bytes * (x.dtype is dtypes.UINT64)
    backward = spread + count * (34 + 4 * itemsize)
    # Differentiating the gradient selects nothing again, but the threads' heaps may still hold some of their blocks.
    return Use(forward, backward, 16 * count, second=backward + selecting // 4, casts=casts)


@kernel("nanmedian", promotes=False, usage=_median_use)
def nanmedian(
    context: Context, x: Tensor, *, dim: Shape, mode: str, return_indices: bool, **params: object
) -> tuple[Tensor, ...]:
    dtype, shape = working_type(TORCH[context.result.dtype]), context.result.shape
    # Other types are read as they are. uint64 is worked on as int64, here as everywhere.
    x = x.view(torch.uint8) if x.dtype == torch.bool else workable(x) if x.dtype == torch.uint64 else x
    slices = _Slicing.of(tuple(x.shape), dim).apply(x)
    positions: Tensor | None
    if slices.numel():
        middles, positions = backend.active().find_middles(slices.detach(), return_indices or x.requires_grad)
        low, high = workable(middles).unbind(1)
        median = low.contiguous() if mode == "min" else mean_of_middles(low, high, dtype)
        if mode == "min" and positions is not None:
            positions = positions[:, :1].expand(-1, 2)
    else:
        median = torch.full((prod(shape),), torch.nan, device=x.device)
        positions = torch.full((prod(shape), 2), -1, device=x.device)
    if x.requires_grad:
        median = _Median.apply(slices, median, positions)
    if not return_indices:
        return (median.reshape(shape),)
    assert positions is not None
    return median.reshape(shape), positions.reshape(*shape, 2)


@backward_of("nanmedian")
def nanmedian_backward(
    context: Context, cotangent: Tensor, x: Tensor, positions: Tensor, *, dim: Shape, **params: object
) -> tuple[Tensor]:
    slicing = _Slicing.of(tuple(x.shape), dim)
    last = slicing.shape[1] - 1
    safe = positions.clamp(-1, last)
    context.expectations.expect(
        (safe == positions).all(), lambda: InvalidArgument(f"the saved indices must be -1 to {last}")
    )
    return (slicing.undo(_spread(cotangent, safe, slicing.shape)),)
