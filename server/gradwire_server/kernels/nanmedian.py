"""The median that ignores NaN."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server import backend
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.torch_types import TORCH, workable, working_type


def _split_dims(shape: Shape, dim: Shape) -> tuple[list[int], int, int]:
    """The dims with the reduced ones last, the number of slices, and their length."""
    reduced = reduced_dims(dim, len(shape))
    kept = [d for d in range(len(shape)) if d not in reduced]
    return [*kept, *reduced], prod(shape[d] for d in kept), prod(shape[d] for d in reduced)


def _mean(low: Tensor, high: Tensor, dtype: torch.dtype) -> Tensor:
    if low.is_floating_point():
        wide = torch.promote_types(low.dtype, dtype)
        low, high = low.to(wide), high.to(wide)
        total = low + high
        # Halving first cannot overflow, but would lose the last bit of the smallest numbers.
        return torch.where(total.isinf(), low / 2 + high / 2, total / 2)
    low, high = low.long(), high.long()
    floor, has_half = (low & high) + ((low ^ high) >> 1), (low ^ high) & 1
    return floor.double() + has_half / 2 if dtype.is_floating_point else floor + (has_half & (floor < 0))


def _spread(cotangent: Tensor, positions: Tensor, length: int) -> Tensor:
    """The gradient of the rows. A row with one middle names it twice, so that it gets both halves."""
    rows = cotangent.new_zeros(len(positions), length)
    if not length:
        return rows
    halves = torch.where(positions >= 0, cotangent.reshape(-1, 1) / 2, 0)
    return rows.scatter_add_(1, positions.clamp(min=0), halves)


class _Median(torch.autograd.Function):
    """Attaches the gradient to a median that was computed outside autograd."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, median: Tensor, positions: Tensor) -> Tensor:
        ctx.positions, ctx.length = positions, rows.shape[1]
        return median.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return _spread(cotangent, ctx.positions, ctx.length), None, None


def _sort_bytes(step: Step) -> int:
    return 16 * prod(step.operands[0].shape) + 64 * prod(step.results[0].shape)


@kernel("nanmedian", promotes=False, workspace=2, extra_bytes=_sort_bytes)
def nanmedian(
    context: Context, x: Tensor, *, dim: Shape, mode: str, return_indices: bool, **params: object
) -> tuple[Tensor, ...]:
    order, count, length = _split_dims(tuple(x.shape), dim)
    dtype, shape = working_type(TORCH[context.result.dtype]), context.result.shape
    rows = (x.to(torch.uint8) if x.dtype == torch.bool else workable(x)).permute(order).reshape(count, length)
    positions: Tensor | None
    if rows.numel():
        middles, positions = backend.active().find_middles(rows.detach()[..., None], return_indices or x.requires_grad)
        median = middles[:, 0] if mode == "min" else _mean(middles[:, 0], middles[:, 1], dtype)
        if mode == "min" and positions is not None:
            positions = positions[:, :1].expand(count, 2)
    else:
        median = torch.full((count,), torch.nan, device=x.device)
        positions = torch.full((count, 2), -1, device=x.device)
    if x.requires_grad:
        median = _Median.apply(rows, median, positions)
    if not return_indices:
        return (median.reshape(shape),)
    assert positions is not None
    return median.reshape(shape), positions.reshape(*shape, 2)


@backward_of("nanmedian")
def nanmedian_backward(
    context: Context, cotangent: Tensor, x: Tensor, positions: Tensor, *, dim: Shape, **params: object
) -> tuple[Tensor]:
    order, count, length = _split_dims(tuple(x.shape), dim)
    if bool(((positions < -1) | (positions >= length)).any()):
        raise InvalidArgument(f"the saved indices must be -1 to {length - 1}")
    rows = _spread(cotangent, positions.reshape(count, 2), length)
    return (rows.reshape([x.shape[d] for d in order]).permute([order.index(d) for d in range(x.ndim)]),)
