"""Reading and writing at positions that a tensor lists, with the same bits in every run."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.indexing import selected_shape
from gradwire_server import backend, derived
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, always, checking, elements, remembering, sorting
from gradwire_server.sparse.sums import add_up, flat_positions, take, take_along
from gradwire_server.torch_types import cast, converted, is_inexact, movable, scaled, workable

# With more rows than this for each write, the writes are few: it pays to work on their rows alone.
_ROWS_PER_WRITE = 8
# A CPU fills a table of the rows faster than it sorts the writes, up to this many rows for each.
_ROWS_PER_SORTED_WRITE = 64
# A pass over a smaller tensor costs less than picking its rows out.
_FEWEST_PATCHED_ELEMENTS = 1 << 17
# torch cannot write the wide unsigned types by index, so they are moved as these.
_SAME_BITS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}

# `combine(rows, values, slots)` gives the new rows, where each of the values goes to the row that its slot names.
Combine = Callable[[Tensor, Tensor, Tensor], Tensor]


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


def _longest_table(writes: int) -> int:
    """The most rows for which `_last_turns` makes a table of them."""
    return writes * (_ROWS_PER_WRITE if backend.active().defers_checks else _ROWS_PER_SORTED_WRITE)


def _last_turns(positions: Tensor, count: int) -> Tensor:
    """For each write, the last one to its row."""
    if count > _longest_table(len(positions)):
        ordered, order = backend.active().sort_keys(positions, count)
        return order[torch.searchsorted(ordered, positions.contiguous(), right=True).sub_(1)]
    turns = torch.arange(len(positions), device=positions.device)
    return (
        positions.new_empty(count).index_fill_(0, positions, 0).scatter_reduce_(0, positions, turns, "amax")[positions]
    )


def _turns_bytes(writes: int, rows: int) -> int:
    """Each write has a turn, its row's last turn or a target, and a mark."""
    longest = _longest_table(writes)
    return 25 * writes + (8 * rows if rows <= longest else 16 * writes + sorting(writes))


def _are_few(writes: int, rows: int, size: int) -> bool:
    """It goes by shapes alone, and not by whether the operand is donated, since a replay must give the same bits."""
    return size >= _FEWEST_PATCHED_ELEMENTS and rows > _ROWS_PER_WRITE * writes


def _patches(x: Tensor, values: Tensor, writes: int, rows: int) -> bool:
    return _are_few(writes, rows, x.numel()) and not (x.requires_grad or values.requires_grad)


def _as_bits(x: Tensor) -> Tensor:
    return x.view(_SAME_BITS[x.dtype]) if x.dtype in _SAME_BITS else x


def _patched(
    context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor, combine: Combine | None = None
) -> Tensor:
    """`x` with one of the `values` written to each row, or combined with it, outside autograd. No other row is read.

    A row is what remains once `dims` are indexed, and `positions` count the rows in row-major order.
    """
    lengths = x.shape[dims.start : dims.stop]
    # Other strides take a position for each dim, which is worth a copy if the writes are many.
    keeps_strides = x.is_contiguous() or _are_few(len(positions), prod(lengths), x.numel())
    written = context.writable(x) if keeps_strides else x.contiguous()
    rows, at = _as_bits(written).movedim(tuple(dims), tuple(range(len(dims)))), [positions]
    if rows.is_contiguous():
        rows = rows.view(prod(lengths), *rows.shape[len(dims) :])
    else:
        for length in reversed(lengths[1:]):
            at[:1] = at[0] // length, at[0] % length
    find_last = partial(_last_turns, positions, prod(lengths))
    # Where this takes a sort, a kept index remembers it.
    last = derived.of_part(positions, ("last", prod(lengths)), find_last) if backend.active().add_runs else find_last()
    if combine:
        # Each write brings a copy of its row, and all the writes to one row meet in the copy of the last.
        values = combine(rows[tuple(at)].view(x.dtype), values, last)
    # On a GPU any of several writes to one row may win, so all carry the same values.
    rows.index_put_(tuple(at), _as_bits(converted(values, x.dtype)).index_select(0, last))
    return written


def _combined(context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor, combine: Combine) -> Tensor:
    """As `_patched`, but for any number of writes, and also under autograd. `dims` are the leading ones."""
    count = prod(x.shape[: dims.stop])
    if _patches(x, values, len(positions), count):
        return _patched(context, x, dims, positions, values, combine)
    return combine(x.reshape(count, *x.shape[dims.stop :]), values, positions).reshape(x.shape)


def _combining_use(sizes: Sizes, use_for: Callable[[Spec], Use], writes: int, dims: range, count: int) -> Use:
    """That of `_combined`, from that of its `combine` on given rows. The writes have `count` elements in all."""
    rows = prod(sizes.x.shape[dims.start : dims.stop])
    if sizes.is_differentiated or not _are_few(writes, rows, elements(sizes.x)):
        return use_for(sizes.x)
    use = use_for(Spec(sizes.dtype, (count,)))
    # The positions, also dim by dim, and the rows: as they were, combined, and once for each write.
    patching = 8 * writes * (len(dims) + 1) + max(_turns_bytes(writes, rows), 3 * count * sizes.itemsize)
    return use._replace(forward=use.forward + patching)


def _overwritten(context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor) -> Tensor:
    """As `_patched`, but also under autograd. `dims` are the leading ones."""
    if not (x.requires_grad or values.requires_grad):
        return _patched(context, x, dims, positions, values)
    rows = x.reshape(prod(x.shape[: dims.stop]), *x.shape[dims.stop :])
    # Only the last write to a row has a gradient, so the others go to a spare row.
    is_overwritten = _last_turns(positions, len(rows)) != torch.arange(len(positions), device=x.device)
    targets = positions.masked_fill(is_overwritten, len(rows))
    return torch.cat([rows, rows[:1]]).index_copy_(0, targets, values)[:-1].reshape(x.shape)


def _overwriting_use(sizes: Sizes, values: Spec, positions: int, rows: int, count: int) -> Use:
    """That of `_overwritten`, for `count` elements at `positions` of `rows`, and of converting their values."""
    itemsize = sizes.dtype.itemsize
    written, whole = count * itemsize, elements(sizes.x) * itemsize
    casts = elements(values) * itemsize * (values.dtype is not sizes.dtype)
    # Under autograd, a tensor of under 8 rows is copied, to drop the spare.
    copies = max(whole * (rows < 8), written - whole) if sizes.is_differentiated else written
    by_dim = 8 * positions * sizes.x.ndim * _are_few(positions, rows, elements(sizes.x))
    forward = _turns_bytes(positions, rows) + by_dim + copies
    return Use(forward, 2 * whole + written, 8 * positions + written, form=Form.ROW_MAJOR, casts=casts)


def _plus(totals: Tensor, sums: Tensor) -> Tensor:
    # The sums are new, so where autograd does not follow they can take the result.
    is_spare = sums.is_contiguous() and not (sums.requires_grad or totals.requires_grad)
    return torch.add(totals, sums, out=sums if is_spare else None)


def _put_use(sizes: Sizes) -> Use:
    x, values, *indices = sizes.operands
    rows, selected, finding = _selection(sizes, indices)

    def adding_to(own: Spec) -> Use:
        adding = max(sizes.of(own), sizes.adding(rows, selected, elements(own)))
        return Use(8 * rows + adding, sizes.itemsize * selected, 8 * rows, casts=sizes.casts(own, values, own))

    if sizes.params["accumulate"]:
        use = _combining_use(sizes, adding_to, rows, range(len(indices)), selected)
    else:
        use = _overwriting_use(sizes, values, rows, prod(x.shape[: len(indices)]), selected)
    # Values that broadcast over several indices' dims are written out.
    spread = sizes.itemsize * selected * (1 < elements(values) < selected and max(i.ndim for i in indices) > 1)
    return use._replace(forward=max(finding, use.forward + spread), remembered=remembering(rows))


def _accumulated(rows: Tensor, values: Tensor, slots: Tensor) -> Tensor:
    return _plus(movable(rows), add_up(movable(values), slots, len(rows)))


def _puts_in_place(sizes: Sizes) -> bool:
    x, _, *indices = sizes.operands
    writes, rows = _selection(sizes, indices)[0], prod(x.shape[: len(indices)])
    return not sizes.params["accumulate"] or _are_few(writes, rows, elements(x))


@kernel("index_put", promotes=False, usage=_put_use, halves=Halves.FORWARD, patches=True, in_place=_puts_in_place)
def index_put(context: Context, x: Tensor, values: Tensor, *indices: Tensor, accumulate: bool) -> Tensor:
    shape = selected_shape(context.operands[0], context.operands[2:])
    if 0 in shape:
        return x
    positions, dims = _row_positions(context, x, indices), range(len(indices))
    values = converted(values, x.dtype).expand(shape).reshape(len(positions), *x.shape[len(indices) :])
    if accumulate:
        return _combined(context, x, dims, positions, values, _accumulated)
    return _overwritten(context, x, dims, positions, values)


def _index_add_use(sizes: Sizes) -> Use:
    x, index, source = sizes.operands
    writes, is_scaled, dim = elements(index), sizes.params["alpha"] != 1, sizes.params["dim"] % max(x.ndim, 1)

    def adding_to(own: Spec) -> Use:
        sums = max(sizes.adding(writes, elements(source), elements(own)), sizes.of(own) * (1 + is_scaled))
        backward = sizes.result * (is_scaled or sizes.params["dim"] != 0)
        casts = sizes.casts(own, source, own) + sizes.of(source) * (sizes.is_half and source.dtype is not x.dtype)
        return Use(checking(index) + sums, backward, 8 * writes, casts=casts, remembered=remembering(writes))

    return _combining_use(sizes, adding_to, writes, range(dim, dim + 1), elements(source))


def _adds_in_place(sizes: Sizes) -> bool:
    return _are_few(elements(sizes.operands[1]), sizes.x.shape[sizes.params["dim"]], elements(sizes.x))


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

    if _patches(x, terms, len(slots), shape[dim]):
        return _patched(context, x, range(dim, dim + 1), slots, terms.movedim(dim, 0), added)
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
    return _scattering_use(sizes, _overwriting_use(sizes, sizes.operands[2], count, elements(sizes.x), count))


@kernel("scatter", promotes=False, usage=_scatter_use, halves=Halves.FORWARD, patches=True, in_place=always)
def scatter(context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int) -> Tensor:
    if not index.numel():
        return x
    positions, values = _scattered(context, x, index, source, dim)
    return _overwritten(context, x, range(x.ndim), positions, values)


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
    return _scattering_use(sizes, _combining_use(sizes, partial(_reducing_into, sizes), count, dims, count))


def _reduces_in_place(sizes: Sizes) -> bool:
    return _are_few(elements(sizes.operands[1]), elements(sizes.x), elements(sizes.x))


@kernel("scatter_reduce", promotes=False, usage=_reduce_use, patches=True, in_place=_reduces_in_place)
def scatter_reduce(
    context: Context, x: Tensor, index: Tensor, source: Tensor, *, dim: int, reduce: str, include_self: bool
) -> Tensor:
    if not index.numel():
        return x
    slots, values = _scattered(context, x, index, source, dim)
    combine = partial(_reduced, reduce=reduce, include_self=include_self)
    return _combined(context, x, range(x.ndim), slots, values, combine)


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
