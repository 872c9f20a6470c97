"""Writing and adding at positions that a tensor lists."""

from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.indexing import selected_shape
from gradwire_server import backend
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.movement.indexing import row_positions, selection
from gradwire_server.kernels.movement.row_writes import (
    are_few,
    combined,
    combining_use,
    overwriting_use,
    overwritten,
    patched,
    should_patch,
)
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Keeps, Sizes, Use, always, elements
from gradwire_server.kernels.workspaces import checking, remembering, sorting
from gradwire_server.sparse.sums import add_up, flat_positions, take
from gradwire_server.torch_types import cast, converted, is_inexact, movable, scaled, workable


def _plus(totals: Tensor, sums: Tensor) -> Tensor:
    # The sums are new, so where autograd does not follow they can take the result.
    is_spare = sums.is_contiguous() and not (sums.requires_grad or totals.requires_grad)
    return torch.add(totals, sums, out=sums if is_spare else None)


def _put_use(sizes: Sizes) -> Use:
    x, values, *indices = sizes.operands
    rows, selected, finding = selection(sizes, indices)

    def adding_to(own: Spec) -> Use:
        adding = max(sizes.of(own), sizes.adding(rows, selected, elements(own)))
        return Use(8 * rows + adding, sizes.itemsize * selected, 8 * rows, casts=sizes.casts(own, values, own))

    if sizes.params["accumulate"]:
        use = combining_use(sizes, adding_to, rows, range(len(indices)), selected)
    else:
        use = overwriting_use(sizes, values, rows, prod(x.shape[: len(indices)]), selected)
    # Values that broadcast over several indices' dims are written out.
    spread = sizes.itemsize * selected * (1 < elements(values) < selected and max(i.ndim for i in indices) > 1)
    return use._replace(forward=max(finding, use.forward + spread), remembered=remembering(rows))


def _accumulated(rows: Tensor, values: Tensor, slots: Tensor) -> Tensor:
    return _plus(movable(rows), add_up(movable(values), slots, len(rows)))


def _puts_in_place(sizes: Sizes) -> bool:
    x, _, *indices = sizes.operands
    writes, rows = selection(sizes, indices)[0], prod(x.shape[: len(indices)])
    return not sizes.params["accumulate"] or are_few(writes, rows, elements(x))


@kernel("index_put", promotes=False, usage=_put_use, halves=Halves.FORWARD, patches=True, in_place=_puts_in_place)
def index_put(context: Context, x: Tensor, values: Tensor, *indices: Tensor, accumulate: bool) -> Tensor:
    shape = selected_shape(context.operands[0], context.operands[2:])
    if 0 in shape:
        return x
    positions, dims = row_positions(context, x, indices), range(len(indices))
    values = converted(values, x.dtype).expand(shape).reshape(len(positions), *x.shape[len(indices) :])
    if accumulate:
        return combined(context, x, dims, positions, values, _accumulated)
    return overwritten(context, x, dims, positions, values)


def _index_add_use(sizes: Sizes) -> Use:
    x, index, source = sizes.operands
    writes, is_scaled, dim = elements(index), sizes.params["alpha"] != 1, sizes.params["dim"] % max(x.ndim, 1)

    def adding_to(own: Spec) -> Use:
        sums = max(sizes.adding(writes, elements(source), elements(own)), sizes.of(own) * (1 + is_scaled))
        backward = sizes.result * (is_scaled or sizes.params["dim"] != 0)
        casts = sizes.casts(own, source, own) + sizes.of(source) * (sizes.is_half and source.dtype is not x.dtype)
        return Use(checking(index) + sums, backward, 8 * writes, casts=casts, remembered=remembering(writes))

    return combining_use(sizes, adding_to, writes, range(dim, dim + 1), elements(source))


def _adds_in_place(sizes: Sizes) -> bool:
    return are_few(elements(sizes.operands[1]), sizes.x.shape[sizes.params["dim"]], elements(sizes.x))


@kernel("index_add", promotes=False, usage=_index_add_use, halves=Halves.FORWARD, patches=True, in_place=_adds_in_place)
def index_add(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, alpha: Number) -> Tensor:
    if not source.numel():
        return x
    shape = x.shape or (1,)
    dim %= len(shape)
    slots = in_range(context, index, shape[dim]).reshape(-1)
    terms = converted(source, context.dtype).reshape(source.shape or 1)

    def added(own: Tensor, terms: Tensor, slots: Tensor, dim: int = 0) -> Tensor:
        return _plus(cast(own, context.dtype), scaled(add_up(terms, slots, own.shape[dim], dim), alpha))

    if should_patch(x, terms, len(slots), shape[dim]):
        return patched(context, x, range(dim, dim + 1), slots, terms.movedim(dim, 0), added)
    return added(x.reshape(shape), terms, slots, dim).reshape(x.shape)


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
    return _scattering_use(sizes, overwriting_use(sizes, sizes.operands[2], count, elements(sizes.x), count))


@kernel("scatter", promotes=False, usage=_scatter_use, halves=Halves.FORWARD, patches=True, in_place=always)
def scatter(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int) -> Tensor:
    if not index.numel():
        return x
    positions, values = _scattered(context, x, index, source, dim)
    return overwritten(context, x, range(x.ndim), positions, values)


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


def _reducing_into(sizes: Sizes, own: Spec) -> Use:
    reduce, count, slots = sizes.params["reduce"], elements(sizes.operands[1]), elements(own)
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
    casts = 8 * (count + 2 * slots) if sizes.dtype is dtypes.BOOL else sizes.casts(own, sizes.operands[2], own)
    return use._replace(casts=casts)


def _reduce_use(sizes: Sizes) -> Use:
    count, dims = elements(sizes.operands[1]), range(sizes.x.ndim)
    return _scattering_use(sizes, combining_use(sizes, partial(_reducing_into, sizes), count, dims, count))


def _reduces_in_place(sizes: Sizes) -> bool:
    return are_few(elements(sizes.operands[1]), elements(sizes.x), elements(sizes.x))


@kernel("scatter_reduce", promotes=False, usage=_reduce_use, patches=True, in_place=_reduces_in_place)
def scatter_reduce(
    context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, reduce: str, include_self: bool
) -> Tensor:
    if not index.numel():
        return x
    slots, values = _scattered(context, x, index, source, dim)
    combine = partial(_reduced, reduce=reduce, include_self=include_self)
    return combined(context, x, range(x.ndim), slots, values, combine)


def _reduced(own: Tensor, values: Tensor, slots: Tensor, *, reduce: str, include_self: bool) -> Tensor:
    own, values = (each.long() if each.dtype == torch.bool else workable(each) for each in (own, values))
    is_written = torch.zeros_like(own, dtype=torch.bool).index_fill_(0, slots, True)
    if reduce in ("amax", "amin"):
        # torch shares the gradient with a value of x that ties, even one that takes no part.
        start = own if include_self or not is_inexact(own) else own.masked_fill(is_written, torch.nan)
        return start.scatter_reduce(0, slots, values, reduce, include_self=include_self)
    start = own if include_self else own.masked_fill(is_written, int(reduce == "prod"))
    if reduce == "prod":
        return start * _products(values, slots, len(own))
    totals = start + add_up(values, slots, len(own))
    if reduce == "mean":
        counts = (add_up(torch.ones_like(slots), slots, len(own)) + int(include_self)).clamp_(min=1)
        totals = totals / counts if is_inexact(totals) else totals.div(counts, rounding_mode="floor")
    return totals
