"""Reading and writing at positions that a tensor lists, with the same bits in every run."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.indexing import selected_shape
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, checking, elements, remembering, sorting, widening
from gradwire_server.sparse.sums import add_up, flat_positions, take, take_along
from gradwire_server.torch_types import cast, converted, is_inexact, movable, scaled, workable

# With more rows than this for each write, sorting the writes takes less memory than a table of the rows.
_ROWS_PER_WRITE = 8


def _row_positions(context: Context, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Where the indices point, once the dims that they address are merged into one."""
    positions = in_range(context, indices[0], x.shape[0], wraps=True)
    for index, length in zip(indices[1:], x.shape[1:], strict=False):
        positions = positions * length + in_range(context, index, length, wraps=True)
    return positions.reshape(-1)


def _selection(sizes: Sizes, indices: Sequence[Spec]) -> tuple[int, int, int]:
    """How many rows the indices pick, the elements of those, and the temporaries of `_row_positions`."""
    selected = prod(selected_shape(sizes.x, indices))
    rows = selected // max(prod(sizes.x.shape[len(indices) :]), 1)
    return rows, selected, max(map(checking, indices)) + 8 * rows * min(2 * len(indices) - 2, 3)


def _index_use(sizes: Sizes) -> Use:
    rows, selected, finding = _selection(sizes, sizes.operands[1:])
    backward = sizes.adding(rows, selected, elements(sizes.x))
    return Use(
        finding, backward, 8 * rows, form=Form.ROW_MAJOR, casts=sizes.moving_casts(), remembered=remembering(rows)
    )


@kernel("index", promotes=False, usage=_index_use)
@unless_empty
def index(context: Context, x: Tensor, *indices: Tensor) -> Tensor:
    positions = _row_positions(context, x, indices)
    return take(movable(x).flatten(0, len(indices) - 1), positions).reshape(context.result.shape)


def _last_turns(positions: Tensor, count: int) -> Tensor:
    """For each write, the last one to its row."""
    side = backend.active()
    # A table of the rows costs a CPU only the pages that are touched, but a GPU all of them.
    if side.defers_checks and count > _ROWS_PER_WRITE * len(positions):
        ordered, order = side.sort_keys(positions, count)
        return order[torch.searchsorted(ordered, positions.contiguous(), right=True).sub_(1)]
    turns = torch.arange(len(positions), device=positions.device)
    return (
        positions.new_empty(count).index_fill_(0, positions, 0).scatter_reduce_(0, positions, turns, "amax")[positions]
    )


def _overwritten(rows: Tensor, positions: Tensor, values: Tensor, *, in_place: bool = False) -> Tensor:
    """On a GPU any of several writes to one row may win, so all but the last go to a spare row."""
    last = _last_turns(positions, len(rows))
    if not (rows.requires_grad or values.requires_grad):
        # The writes to one row can just as well all carry the last one's values.
        written = rows if in_place else rows.clone(memory_format=torch.contiguous_format)
        return written.index_copy_(0, positions, values.index_select(0, last))
    targets = positions.masked_fill(last != torch.arange(len(positions), device=rows.device), len(rows))
    return torch.cat([rows, rows[:1]]).index_copy_(0, targets, values)[:-1]


def _overwriting_use(sizes: Sizes, values: Spec, positions: int, rows: int, count: int) -> Use:
    """That of `_overwritten`, for `count` elements at `positions` of `rows`, and of converting their values."""
    itemsize = sizes.dtype.itemsize if sizes.dtype.is_inexact else sizes.itemsize
    written, whole = count * itemsize, elements(sizes.x) * itemsize
    casts = elements(values) * itemsize * (values.dtype is not sizes.dtype)
    casts += 0 if sizes.dtype.is_inexact else widening(sizes.x, values, sizes.x)
    # Each position has a turn, its row's last turn or a target, and a mark. Few rows are copied, to drop the spare.
    table = min(rows, _ROWS_PER_WRITE * positions) if backend.active().defers_checks else rows
    forward = (
        25 * positions + 8 * table + (max(whole * (rows < 8), written - whole) if sizes.is_differentiated else written)
    )
    return Use(forward, 2 * whole + written, 8 * positions + written, form=Form.ROW_MAJOR, casts=casts)


def _put_use(sizes: Sizes) -> Use:
    x, values, *indices = sizes.operands
    rows, selected, finding = _selection(sizes, indices)
    if sizes.params["accumulate"]:
        adding = max(sizes.result, sizes.adding(rows, selected, elements(x)))
        use = Use(8 * rows + adding, sizes.itemsize * selected, 8 * rows, casts=sizes.casts(x, values, x))
    else:
        use = _overwriting_use(sizes, values, rows, prod(x.shape[: len(indices)]), selected)
    # Values that broadcast over several indices' dims are written out.
    spread = sizes.itemsize * selected * (1 < elements(values) < selected and max(i.ndim for i in indices) > 1)
    return use._replace(forward=max(finding, use.forward + spread), remembered=remembering(rows))


@kernel("index_put", promotes=False, usage=_put_use, halves=Halves.FORWARD)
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


def _index_add_use(sizes: Sizes) -> Use:
    x, index, source = sizes.operands
    is_scaled = sizes.params["alpha"] != 1
    sums = max(sizes.adding(elements(index), elements(source), elements(x)), sizes.result * (1 + is_scaled))
    backward = sizes.result * (is_scaled or sizes.params["dim"] != 0)
    casts = sizes.casts(x, source, x) + sizes.of(source) * (sizes.is_half and source.dtype is not x.dtype)
    return Use(
        checking(index) + sums, backward, 8 * elements(index), casts=casts, remembered=remembering(elements(index))
    )


@kernel("index_add", promotes=False, usage=_index_add_use, halves=Halves.FORWARD)
def index_add(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, alpha: Number) -> Tensor:
    if not source.numel():
        return x
    totals = cast(x, context.dtype).reshape(x.shape or 1)
    slots = in_range(context, index, totals.shape[dim]).reshape(-1)
    terms = converted(source, totals.dtype).reshape(source.shape or 1)
    sums = scaled(add_up(terms, slots, totals.shape[dim], dim), alpha)
    # The sums are new, so where autograd does not follow they can take the result.
    is_spare = sums.is_contiguous() and not (sums.requires_grad or totals.requires_grad)
    return torch.add(totals, sums, out=sums if is_spare else None).reshape(x.shape)


def _scattered(context: Context, x: Tensor, index: Tensor, source: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The flat positions in `x` that a scatter writes, and the value for each."""
    shape: Shape = tuple(x.shape) or (1,)
    checked = in_range(context, index, shape[dim]).reshape(index.shape or 1)
    used = source[tuple(map(slice, checked.shape))] if source.ndim else source.expand(checked.shape)
    return flat_positions(checked, dim, shape), converted(used, x.dtype).reshape(-1)


def _scattering_use(sizes: Sizes, use: Use) -> Use:
    """Adds what `_scattered` takes to the use of what follows it."""
    _, index, source = sizes.operands
    # The part of the source that is used is copied, and its gradient is padded one dim at a time.
    is_cropped = bool(source.shape) and source.shape != index.shape
    forward = max(checking(index) + 8 * elements(index), use.forward + is_cropped * sizes.itemsize * elements(index))
    backward = use.backward + is_cropped * sizes.of(source)
    return use._replace(forward=forward, backward=backward, remembered=remembering(elements(index)) * 6 // 5)


def _scatter_use(sizes: Sizes) -> Use:
    count = elements(sizes.operands[1])
    return _scattering_use(sizes, _overwriting_use(sizes, sizes.operands[2], count, elements(sizes.x), count))


@kernel("scatter", promotes=False, usage=_scatter_use, halves=Halves.FORWARD)
def scatter(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int) -> Tensor:
    if not index.numel():
        return x
    positions, values = _scattered(context, x, index, source, dim)
    in_place = context.out is x
    written = _overwritten(movable(x).reshape(-1), positions, movable(values), in_place=in_place)
    return x if in_place else written.reshape(x.shape)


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


def _reduce_use(sizes: Sizes) -> Use:
    reduce, count, slots = sizes.params["reduce"], elements(sizes.operands[1]), elements(sizes.x)
    itemsize = 8 if sizes.dtype is dtypes.BOOL else sizes.itemsize
    terms, totals = count * itemsize, slots * itemsize
    # The positions, the marks of those that are written, and the values to start from.
    common = 8 * count + slots + totals * (not sizes.params["include_self"])
    if reduce in ("amax", "amin"):
        use = Use(common, 4 * totals + 4 * terms, common + terms, Keeps.BOTH)
    elif reduce == "prod":
        # The rounds halve the values, so all together keep twice what the first does.
        rounds = 2 * (2 * terms + 16 * count) * sizes.is_differentiated
        pairing = 48 * count + 4 * terms + sorting(count) + totals
        kept = common + 8 * count + rounds + totals
        use = Use(common + pairing + rounds // 2, 3 * terms + 16 * count + totals, kept, Keeps.OPERANDS, 2 * terms)
    else:
        counts = 8 * slots * (reduce == "mean")
        counting = 2 * counts + 8 * count + totals if counts else 0
        use = Use(common + totals + max(sizes.adding(count, count, slots), counting), totals + counts, common + counts)
    casts = 8 * (count + 2 * slots) if sizes.dtype is dtypes.BOOL else sizes.casts(sizes.x, sizes.operands[2], sizes.x)
    return _scattering_use(sizes, use._replace(casts=casts))


@kernel("scatter_reduce", promotes=False, usage=_reduce_use)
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


def _select_use(sizes: Sizes) -> Use:
    x, index = sizes.operands
    backward = sizes.adding(elements(index), elements(sizes.results[0]), elements(x))
    use = Use(checking(index), backward, 8 * elements(index), form=Form.ROW_MAJOR, casts=sizes.moving_casts())
    return use._replace(remembered=remembering(elements(index)))


@kernel("index_select", promotes=False, usage=_select_use)
def index_select(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    return take(rows, in_range(context, index, rows.shape[dim]).reshape(-1), dim).reshape(context.result.shape)


def _gather_use(sizes: Sizes) -> Use:
    """Under autograd it is an `index_select` of single values, by their flat positions."""
    use = _select_use(sizes)
    return use._replace(forward=use.forward + use.kept * sizes.is_differentiated)


@kernel("gather", promotes=False, usage=_gather_use)
def gather(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    positions = in_range(context, index, rows.shape[dim]).reshape(index.shape or 1)
    return take_along(rows, positions, dim).reshape(index.shape)
