"""Writes to the rows of a tensor, with the same bits in every run, even where one row is written several times.

Where the writes are few, only their rows are touched, so a donated tensor is patched in place.
"""

from collections.abc import Callable
from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Spec
from gradwire_server import backend, derived
from gradwire_server.kernels.registry import Context
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.torch_types import converted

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


def _longest_table(writes: int) -> int:
    """The most rows for which `_last_writes` makes a table of them."""
    return writes * (_ROWS_PER_WRITE if backend.active().is_for_gpu else _ROWS_PER_SORTED_WRITE)


def _last_writes(positions: Tensor, count: int) -> Tensor:
    """For each write, the number of the last one to its row."""
    if count > _longest_table(len(positions)):
        ordered, order = backend.active().sort_keys(positions, count)
        return order[torch.searchsorted(ordered, positions.contiguous(), right=True).sub_(1)]
    numbers = torch.arange(len(positions), device=positions.device)
    table = positions.new_empty(count).index_fill_(0, positions, 0)
    return table.scatter_reduce_(0, positions, numbers, "amax")[positions]


def _last_writes_bytes(writes: int, rows: int) -> int:
    """Each write has its number, that of its row's last write or a target, and a mark."""
    longest = _longest_table(writes)
    return 25 * writes + (8 * rows if rows <= longest else 16 * writes + sorting(writes))


def are_few(writes: int, rows: int, size: int) -> bool:
    """It goes by shapes alone, and not by whether the operand is donated, since a replay must give the same bits."""
    return size >= _FEWEST_PATCHED_ELEMENTS and rows > _ROWS_PER_WRITE * writes


def should_patch(x: Tensor, values: Tensor, writes: int, rows: int) -> bool:
    return are_few(writes, rows, x.numel()) and not (x.requires_grad or values.requires_grad)


def _as_bits(x: Tensor) -> Tensor:
    return x.view(_SAME_BITS[x.dtype]) if x.dtype in _SAME_BITS else x


def patched(
    context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor, combine: Combine | None = None
) -> Tensor:
    """`x` with one of the `values` written to each row, or combined with it, outside autograd. No other row is read.

    A row is what remains once `dims` are indexed, and `positions` count the rows in row-major order.
    """
    lengths = x.shape[dims.start : dims.stop]
    # Other strides take a position for each dim, which is worth a copy if the writes are many.
    keeps_strides = x.is_contiguous() or are_few(len(positions), prod(lengths), x.numel())
    written = context.writable(x) if keeps_strides else x.contiguous()
    rows, at = _as_bits(written).movedim(tuple(dims), tuple(range(len(dims)))), [positions]
    if rows.is_contiguous():
        rows = rows.view(prod(lengths), *rows.shape[len(dims) :])
    else:
        for length in reversed(lengths[1:]):
            at[:1] = at[0] // length, at[0] % length
    find_last = partial(_last_writes, positions, prod(lengths))
    # Where this takes a sort, a kept index remembers it.
    last = derived.of_part(positions, ("last", prod(lengths)), find_last) if backend.active().add_runs else find_last()
    if combine:
        # Each write brings a copy of its row, and all the writes to one row meet in the copy of the last.
        values = combine(rows[tuple(at)].view(x.dtype), values, last)
    # On a GPU any of several writes to one row may win, so all carry the same values.
    rows.index_put_(tuple(at), _as_bits(converted(values, x.dtype)).index_select(0, last))
    return written


def combined(context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor, combine: Combine) -> Tensor:
    """As `patched`, but for any number of writes, and also under autograd. `dims` are the leading ones."""
    count = prod(x.shape[: dims.stop])
    if should_patch(x, values, len(positions), count):
        return patched(context, x, dims, positions, values, combine)
    return combine(x.reshape(count, *x.shape[dims.stop :]), values, positions).reshape(x.shape)


def combining_use(sizes: Sizes, use_for: Callable[[Spec], Use], writes: int, dims: range, count: int) -> Use:
    """That of `combined`, from that of its `combine` on given rows. The writes have `count` elements in all."""
    rows = prod(sizes.x.shape[dims.start : dims.stop])
    if sizes.is_differentiated or not are_few(writes, rows, elements(sizes.x)):
        return use_for(sizes.x)
    use = use_for(Spec(sizes.dtype, (count,)))
    # The positions, also dim by dim, and the rows: as they were, combined, and once for each write.
    patching = 8 * writes * (len(dims) + 1) + max(_last_writes_bytes(writes, rows), 3 * count * sizes.itemsize)
    return use._replace(forward=use.forward + patching)


def overwritten(context: Context, x: Tensor, dims: range, positions: Tensor, values: Tensor) -> Tensor:
    """As `patched`, but also under autograd. `dims` are the leading ones."""
    if not (x.requires_grad or values.requires_grad):
        return patched(context, x, dims, positions, values)
    rows = x.reshape(prod(x.shape[: dims.stop]), *x.shape[dims.stop :])
    # Only the last write to a row has a gradient, so the others go to a spare row.
    is_overwritten = _last_writes(positions, len(rows)) != torch.arange(len(positions), device=x.device)
    targets = positions.masked_fill(is_overwritten, len(rows))
    return torch.cat([rows, rows[:1]]).index_copy_(0, targets, values)[:-1].reshape(x.shape)


def overwriting_use(sizes: Sizes, values: Spec, positions: int, rows: int, count: int) -> Use:
    """That of `overwritten`, for `count` elements at `positions` of `rows`, and of converting their values."""
    itemsize = sizes.dtype.itemsize
    written, whole = count * itemsize, elements(sizes.x) * itemsize
    casts = elements(values) * itemsize * (values.dtype is not sizes.dtype)
    # Under autograd, a tensor of under 8 rows is copied, to drop the spare.
    copies = max(whole * (rows < 8), written - whole) if sizes.is_differentiated else written
    by_dim = 8 * positions * sizes.x.ndim * are_few(positions, rows, elements(sizes.x))
    forward = _last_writes_bytes(positions, rows) + by_dim + copies
    return Use(forward, 2 * whole + written, 8 * positions + written, form=Form.ROW_MAJOR, casts=casts)
