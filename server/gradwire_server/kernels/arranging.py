"""Ops that make dense tensors from nothing, or repeat and rearrange their values."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Shape
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, view
from gradwire_server.sparse.sums import take
from gradwire_server.torch_types import TORCH, converted, movable


@kernel("full", usage=one_pass(casts=0))
def full(context: Context, *, shape: Shape, value: Number, dtype: DType) -> Tensor:
    fill = torch.full((), value, dtype=TORCH[dtypes.of_number(value)], device=context.device)
    return converted(fill, TORCH[dtype]).expand(shape).contiguous()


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


def _sources(positions: Tensor, length: int, mode: str) -> Tensor:
    """For positions on either side of a dim, those within it whose values they get."""
    if mode == "replicate" or length == 1:
        return positions.clamp_(0, length - 1)
    if mode == "circular":
        return positions.remainder_(length)
    repeats_edge = mode == "symmetric"
    period = 2 * (length - 1 + repeats_edge)
    return torch.minimum(positions.remainder_(period), period - repeats_edge - positions)


def _edges_use(sizes: Sizes) -> Use:
    """Each padded dim is gathered in turn, by a vector of positions."""
    result, pad = sizes.results[0], sizes.params["pad"]
    if 0 in result.shape:
        return Use()
    between = sizes.largest * min(len(pad) // 2 - 1, 2) if pad else 0
    positions = sum(result.shape[result.ndim - len(pad) // 2 :])
    adding = sizes.adding(positions, elements(result), elements(sizes.x), repeats=1 + 2 * max(pad, default=0))
    # Cropping has a gradient of its own.
    crops = min(pad, default=0) < 0
    cropping, form = sizes.largest * crops, Form.UNKNOWN if crops else Form.ROW_MAJOR
    return Use(
        between + 32 * positions, between + adding + cropping, 8 * positions, form=form, casts=sizes.moving_casts()
    )


@kernel("pad_edges", promotes=False, usage=_edges_use)
@unless_empty
def pad_edges(context: Context, x: Tensor, *, pad: Shape, mode: str) -> Tensor:
    padded = movable(x)
    widths = zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False)
    # Dims that shrink go first, so that no intermediate is larger than both the operand and the result.
    for dim, before, after in sorted(widths, key=lambda each: each[1] + each[2]):
        if mode == "circular":
            padded = padded.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))
            before, after = max(before, 0), max(after, 0)
        if before or after:
            positions = torch.arange(-before, padded.shape[dim] + after, device=x.device)
            padded = take(padded, _sources(positions, padded.shape[dim], mode), dim)
    return padded
