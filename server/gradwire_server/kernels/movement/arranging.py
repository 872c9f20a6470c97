"""Ops that make dense tensors from nothing, or repeat and rearrange their values."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, constants
from gradwire_server.backend import Runs
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, view
from gradwire_server.sparse.sums import add_runs, add_up, runs_of, take
from gradwire_server.torch_types import TORCH, converted, movable


@kernel("full", usage=one_pass(casts=0))
def full(context: Context, *, shape: Shape, value: Number, dtype: DType) -> Tensor:
    return filled(context, value, shape=shape, dtype=dtype)


@kernel("fill", promotes=False, usage=one_pass(casts=0), takes_numbers=True)
def filled(context: Context, value: Tensor | Number, *, shape: Shape, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        held = converted(value.detach(), TORCH[dtype])
    elif isinstance(value, complex):
        held = constants.on_host(value, TORCH[dtype])
    else:
        held = constants.real_on_host(value, TORCH[dtype])
    return torch.empty(shape, dtype=TORCH[dtype], device=context.device).fill_(held)


@kernel("arange", usage=one_pass())
def arange(context: Context, *, count: int) -> Tensor:
    return torch.arange(count, device=context.device)


@kernel("expand", promotes=False, usage=view(Form.STRIDED_VIEW))
def expand(context: Context, x: Tensor, *, shape: Shape) -> Tensor:
    return x.expand(shape)


def _roll_use(sizes: Sizes) -> Use:
    between = sizes.result * (len(sizes.params["shifts"]) > 1)
    return Use(between, between, form=Form.ROW_MAJOR, casts=sizes.moving_casts())


@kernel("roll", promotes=False, usage=_roll_use)
@unless_empty
def roll(context: Context, x: Tensor, *, shifts: Shape, dims: Shape) -> Tensor:
    rolled = movable(x) if dims and x.ndim else movable(x).reshape(-1)
    totals = dict.fromkeys(range(rolled.ndim), 0)
    for shift, dim in zip(shifts, dims or (0,), strict=True):
        totals[dim % rolled.ndim] += shift
    for dim, shift in totals.items():
        if shift := shift % rolled.shape[dim]:
            rolled = rolled.roll(shift, dim)
    return rolled.reshape(x.shape)


@unless_empty
def _triangle(context: Context, x: Tensor, *, function: Callable[[Tensor, int], Tensor], diagonal: int) -> Tensor:
    return function(movable(x), min(max(diagonal, -x.shape[-2]), x.shape[-1]))


def _triangle_use(sizes: Sizes) -> Use:
    return Use(form=Form.ROW_MAJOR, casts=0 if sizes.dtype.is_inexact else sizes.moving_casts())


kernel("tril", promotes=False, usage=_triangle_use)(partial(_triangle, function=torch.tril))
kernel("triu", promotes=False, usage=_triangle_use)(partial(_triangle, function=torch.triu))


@kernel("diagonal", promotes=False, usage=one_pass(casts=0))
@unless_empty
def diagonal(context: Context, x: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    # A view would keep the whole matrix alive.
    return x.diagonal(offset, dim1, dim2).clone()


def _sources(length: int, before: int, after: int, mode: str, device: torch.device) -> Tensor:
    """For each position of a padded dim, the one within the dim whose value it gets."""
    positions = torch.arange(-before, length + after, device=device)
    if mode == "replicate" or length == 1:
        return positions.clamp_(0, length - 1)
    if mode == "circular":
        # It wraps around what is left after cropping.
        first, kept = max(-before, 0), length + min(before, 0) + min(after, 0)
        return positions.sub_(first).remainder_(kept).add_(first)
    repeats_edge = mode == "symmetric"
    period = 2 * (length - 1 + repeats_edge)
    return torch.minimum(positions.remainder_(period), period - repeats_edge - positions)


def _source_runs(length: int, before: int, after: int, mode: str, device: torch.device) -> Runs:
    return runs_of(_sources(length, before, after, mode, device), length, 1 + max(before, 0) + max(after, 0))


def _padded_dims(ndim: int, pad: Shape) -> list[tuple[int, int, int]]:
    """Those that shrink come first, so that no intermediate is larger than both the operand and the result."""
    widths = zip(reversed(range(ndim)), pad[::2], pad[1::2], strict=False)
    return sorted([each for each in widths if any(each[1:])], key=lambda each: each[1] + each[2])


def _edges_use(sizes: Sizes) -> Use:
    """Each padded dim is gathered in turn, by a vector of positions."""
    result, pad = sizes.results[0], sizes.params["pad"]
    if 0 in result.shape:
        return Use()
    between = sizes.largest * min(len(pad) // 2 - 1, 2) if pad else 0
    positions = sum(result.shape[result.ndim - len(pad) // 2 :])
    adding = sizes.adding(positions, elements(result), elements(sizes.x), repeats=1 + 2 * max(pad, default=0))
    return Use(
        between + 32 * positions, between + adding, 8 * positions, form=Form.ROW_MAJOR, casts=sizes.moving_casts()
    )


def _suits_torch(x: Tensor, pad: Shape, mode: str) -> bool:
    """Whether torch's own padding, which takes all dims in one pass, will do. Its gradient would add atomically."""
    if mode not in ("reflect", "replicate") or x.requires_grad or not x.is_floating_point():
        return False
    return (
        x.ndim - len(pad) // 2 in (1, 2)
        and 0 < len(pad) <= 6
        and all(0 <= width < x.shape[-1 - i // 2] for i, width in enumerate(pad))
    )


@kernel("pad_edges", promotes=False, usage=_edges_use, halves=Halves.ALWAYS)
@unless_empty
def pad_edges(context: Context, x: Tensor, *, pad: Shape, mode: str) -> Tensor:
    if _suits_torch(x, pad, mode):
        return torch.nn.functional.pad(x, pad, mode)
    padded = movable(x)
    for dim, before, after in _padded_dims(x.ndim, pad):
        sources = constants.table(context.result.shape[dim], _sources, x.shape[dim], before, after, mode, x.device)
        padded = take(padded, sources, dim)
    return padded


@backward_of("pad_edges", is_fused=True)
def pad_edges_backward(
    context: Context, cotangent: Tensor, x: Tensor, *, pad: Shape, mode: str
) -> tuple[Tensor | None]:
    if not cotangent.numel():
        return (None,)
    for dim, before, after in reversed(_padded_dims(x.ndim, pad)):
        geometry = x.shape[dim], before, after, mode, x.device
        if backend.active().add_runs:
            cotangent = add_runs(cotangent, constants.table(cotangent.shape[dim], _source_runs, *geometry), dim)
        else:
            cotangent = add_up(cotangent, _sources(*geometry), x.shape[dim], dim)
    return (cotangent,)
