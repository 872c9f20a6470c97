"""Changes to a sparse matrix that give it new arrays at home, or rearrange its old ones."""

from functools import partial
from typing import Any

from gradwire.frontends.numpy.core import sparse_forms
from gradwire.frontends.numpy.core.primitives import apply, lift
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order, format_of, kind_like, order_of
from gradwire.frontends.numpy.sparse import entries, held_indices
from gradwire.frontends.numpy.sparse.parts import attach, is_cell_by_columns, values_in
from gradwire.frontends.numpy.sparse.storage import held_data, index_array, require_distinct, set_views, with_data
from gradwire.graph import views
from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import NUMPY
from gradwire_protos.errors import InvalidArgument


def _separate(x: Symbolic) -> None:
    """Leaves `x` alone in its cell, as where SciPy gives it new arrays. What shared the old ones goes on doing so."""
    cell, others = x._cell, sparse_forms.sharers_of(x)
    parts, cell.parts = cell.parts, None
    if others:
        moved = Cell(cell.ref)
        moved.version = cell.version
        for each in others:
            each._cell = moved
        moved.add_sharers(*others)
        held_indices.share(cell, moved)
        if parts:
            parts.move_to(moved)


def _require_own(x: Symbolic) -> None:
    """A traced function can write new values to an outer matrix, but cannot change its pattern."""
    if x._spec.dtype is not x._cell.ref.value.spec.dtype:
        raise InvalidArgument("the real part of a complex matrix cannot be rebuilt by itself; write to a copy")
    trace: Any = current_trace.get()
    if not trace:
        return
    given = [each.placeholder._cell for each in trace.inputs.values() if not each.is_differentiated]
    if x._graph is not trace or x._cell in given:
        raise InvalidArgument("a traced function cannot rebuild a sparse matrix from outside it; change a .copy()")


def _write(x: Symbolic, base: Ref) -> None:
    x._cell.write(base)
    for each in (x, *sparse_forms.sharers_of(x)):
        set_views(each, each._views)


def replace(x: Symbolic, new: Symbolic, note: str) -> None:
    """Gives `x` other entries, or another shape. What shared its old entries keeps those, except in LIL and DOK."""
    _require_own(x)
    kind = kind_like(x, format_of(x), note)
    with x._graph.lock:
        base = views.written(x._cell.ref, x._views, entries.as_kind(new, kind)._ref())
        if format_of(x) not in ("dok", "lil"):
            _separate(x)
        held_indices.forget(x._cell)
        _write(x, base)
        x._kind = kind


def set_data(x: Symbolic, data: Any) -> None:
    held = held_data(x)
    if isinstance(data, Symbolic) and held is not None and data._cell is held._cell and data._views == held._views:
        # Python ends `x.data *= 2` by assigning the array that it has just written to.
        return
    _require_own(x)
    with x._graph.lock:
        data = lift(x._graph, data)
        made = with_data(x, data)
        _separate(x)
        _write(x, made._cell.ref)
        attach(x, data, made._cell.parts.index)


def _release_data(x: Symbolic) -> Symbolic | None:
    """Stops keeping `x.data` in step with `x`, and returns that array if the program still holds it."""
    parts, x._cell.parts = x._cell.parts, None
    if parts:
        parts.held = None
    return parts and parts.data()


def _compact(x: Symbolic, data: Symbolic | None) -> None:
    """CSR and CSC move the remaining entries to the front of their old `data`, and let go of a half-empty one."""
    held_indices.rewrite(x, partial(index_array, x))
    if data is not None:
        values = data._of(Cell(values_in(x._cell.ref, is_cell_by_columns(x))), NUMPY)
        front = data._index((slice(len(values)),))
        front._assign(values)
        if len(front) >= len(data) // 2:
            attach(x, front)


def sum_duplicates(x: Symbolic) -> None:
    """The server's entries are canonical already, so this only updates their recorded order and any held arrays."""
    format, parts = format_of(x), x._cell.parts
    if format in OTHER_FORMATS or (order_of(x) is Order.SORTED and not (parts and parts.index is not None)):
        return
    if format == "coo":
        _separate(x)
        x._kind = kind_like(x, format, Order.SORTED)
        return
    held_indices.require_rewritable(x)
    data = _release_data(x)
    for each in (x, *sparse_forms.sharers_of(x)):
        is_reversed = format_of(each) == "coo" and sparse_forms.is_transposed(each) != is_cell_by_columns(x)
        each._kind = kind_like(each, format_of(each), Order.COLUMNS if is_reversed else Order.SORTED)
    _compact(x, data)


def eliminate_zeros(x: Symbolic) -> None:
    format, order = format_of(x), order_of(x)
    require_distinct(x)
    remaining = apply("sparse.drop_zeros", x)
    if format not in ("csr", "csc") or order is not Order.SORTED:
        return replace(x, remaining, order)
    _require_own(x)
    held_indices.require_rewritable(x)
    with x._graph.lock:
        data = _release_data(x)
        _write(x, views.written(x._cell.ref, x._views, remaining._ref()))
        _compact(x, data)
