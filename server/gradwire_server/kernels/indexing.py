"""Reading and writing at positions that a tensor lists, with the same bits in every run."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.indexing import selected_shape
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse.sums import add_up, add_up_bytes, flat_positions, take
from gradwire_server.torch_types import converted, is_inexact, movable, scaled, workable

# The checked index, the flat positions, and what sorts or ranks them.
_BYTES_PER_POSITION = 48


def _row_positions(context: Context, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Where the indices point, once the dims that they address are merged into one."""
    positions = in_range(context, indices[0], x.shape[0], wraps=True)
    for index, length in zip(indices[1:], x.shape[1:], strict=False):
        positions = positions * length + in_range(context, index, length, wraps=True)
    return positions.reshape(-1)


def _selection_bytes(step: Step, first_index: int) -> int:
    x, indices = step.operands[0], step.operands[first_index:]
    selected, block = prod(selected_shape(x, indices)), prod(x.shape[len(indices) :])
    sums = add_up_bytes(selected, prod(x.shape), max(x.dtype.itemsize, 4))
    return selected // max(block, 1) * _BYTES_PER_POSITION + sums


@kernel("index", promotes=False, workspace=0.5, extra_bytes=lambda step: _selection_bytes(step, 1))
@unless_empty
def index(context: Context, x: Tensor, *indices: Tensor) -> Tensor:
    positions = _row_positions(context, x, indices)
    return take(movable(x).flatten(0, len(indices) - 1), positions).reshape(context.result.shape)


def _overwritten(rows: Tensor, positions: Tensor, values: Tensor, *, in_place: bool = False) -> Tensor:
    """On a GPU any of several writes to one row may win, so all but the last go to a spare row."""
    turns = torch.arange(len(positions), device=rows.device)
    last = positions.new_empty(len(rows)).index_fill_(0, positions, 0).scatter_reduce_(0, positions, turns, "amax")
    if in_place:
        # No gradient is needed, so the writes to one row can just as well all carry the last one's values.
        return rows.index_copy_(0, positions, values.index_select(0, last[positions]))
    targets = positions.masked_fill(last[positions] != turns, len(rows))
    return torch.cat([rows, rows[:1]]).index_copy_(0, targets, values)[:-1]


def _put_bytes(step: Step) -> int:
    x, indices = step.operands[0], step.operands[2:]
    written = prod(selected_shape(x, indices)) * max(x.dtype.itemsize, 8)
    return _selection_bytes(step, 2) + 2 * written + 8 * prod(x.shape[: len(indices)])


@kernel("index_put", promotes=False, extra_bytes=_put_bytes)
def index_put(context: Context, x: Tensor, values: Tensor, *indices: Tensor, accumulate: bool) -> Tensor:
    shape = selected_shape(context.operands[0], context.operands[2:])
    if 0 in shape:
        return x
    positions = _row_positions(context, x, indices)
    rows = movable(x).flatten(0, len(indices) - 1)
    values = movable(converted(values, x.dtype)).expand(shape).reshape(len(positions), *rows.shape[1:])
    in_place = context.out is x
    if accumulate:
        written = torch.add(rows, add_up(values, positions, len(rows)), out=rows if in_place else None)
    else:
        written = _overwritten(rows, positions, values, in_place=in_place)
    return x if in_place else written.reshape(x.shape)


def _sum_bytes(step: Step) -> int:
    x, index, source = step.operands
    terms = max(prod(index.shape), prod(source.shape))
    return _BYTES_PER_POSITION * prod(index.shape) + add_up_bytes(terms, prod(x.shape), max(x.dtype.itemsize, 4))


@kernel("index_add", promotes=False, extra_bytes=_sum_bytes)
def index_add(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, alpha: Number) -> Tensor:
    if not source.numel():
        return x
    totals = workable(x).reshape(x.shape or 1)
    slots = in_range(context, index, totals.shape[dim]).reshape(-1)
    terms = converted(source, totals.dtype).reshape(source.shape or 1)
    return (totals + scaled(add_up(terms, slots, totals.shape[dim], dim % totals.ndim), alpha)).reshape(x.shape)


def _scattered(context: Context, x: Tensor, index: Tensor, source: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The flat positions in `x` that a scatter writes, and the value for each."""
    shape: Shape = tuple(x.shape) or (1,)
    checked = in_range(context, index, shape[dim]).reshape(index.shape or 1)
    used = source[tuple(map(slice, checked.shape))] if source.ndim else source.expand(checked.shape)
    return flat_positions(checked, dim, shape), converted(used, x.dtype).reshape(-1)


def _scatter_bytes(step: Step) -> int:
    return _sum_bytes(step) + 24 * prod(step.operands[0].shape)


@kernel("scatter", promotes=False, extra_bytes=_scatter_bytes)
def scatter(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int) -> Tensor:
    if not index.numel():
        return x
    positions, values = _scattered(context, x, index, source, dim)
    return _overwritten(movable(x).reshape(-1), positions, movable(values)).reshape(x.shape)


def _products(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """Multiplies neighbours of one slot in pairs until each slot has one value. Atomics would vary in order."""
    backend.active().require_sortable(len(slots))
    slots, order = slots.sort(stable=True)
    values = take(values, order)
    while True:
        rank = torch.arange(len(slots), device=slots.device) - torch.searchsorted(slots, slots)
        (seconds,) = (rank % 2).nonzero(as_tuple=True)
        if not len(seconds):
            return values.new_ones(count).index_copy(0, slots, values)
        values = values * torch.ones_like(values).index_copy(0, seconds - 1, take(values, seconds))
        (firsts,) = (rank % 2 == 0).nonzero(as_tuple=True)
        slots, values = slots[firsts], take(values, firsts)


@kernel("scatter_reduce", promotes=False, workspace=3, extra_bytes=_scatter_bytes)
def scatter_reduce(
    context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, reduce: str, include_self: bool
) -> Tensor:
    if not index.numel():
        return x
    slots, values = _scattered(context, x, index, source, dim)
    own, values = (each.long() if each.dtype == torch.bool else workable(each) for each in (x.reshape(-1), values))
    is_written = torch.zeros_like(own, dtype=torch.bool).index_fill_(0, slots, True)
    if reduce in ("amax", "amin"):
        # torch shares the gradient with a value of x that ties, even one that takes no part.
        start = own if include_self or not is_inexact(own) else own.masked_fill(is_written, torch.nan)
        return start.scatter_reduce(0, slots, values, reduce, include_self=include_self).reshape(x.shape)
    start = own if include_self else own.masked_fill(is_written, int(reduce == "prod"))
    if reduce == "prod":
        return (start * _products(values, slots, len(own))).reshape(x.shape)
    totals = start + add_up(values, slots, len(own))
    if reduce == "mean":
        counts = (add_up(torch.ones_like(slots), slots, len(own)) + int(include_self)).clamp_(min=1)
        totals = totals / counts if is_inexact(totals) else totals.div(counts, rounding_mode="floor")
    return totals.reshape(x.shape)
