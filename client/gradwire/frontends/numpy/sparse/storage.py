"""The arrays that a sparse matrix is made of at home: `data`, and `coords` or `indices` and `indptr`.

`data` is an ordinary dense Array. While anything holds it, a write to it gives the matrix a new value, and the other
way round. The index arrays are read-only.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import classes, sparse_forms
from gradwire.frontends.numpy.primitives import apply, cast, lift
from gradwire.frontends.numpy.sparse import entries
from gradwire.frontends.numpy.sparse_forms import OTHER_FORMATS, Order, format_of, kind_like, order_of
from gradwire.graph import views
from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.local.operand import NUMPY
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout

_READ_ONLY = "the index arrays of a sparse Array are read-only; build a new matrix, or write to a copy"
OUT_OF_STEP = "at home this write would also reach a matrix or its data, which it cannot here; write to a copy"


class _Parts:
    """Ties the cell of a matrix, which owns this, to that of its `data`.

    The data is sorted by rows or by columns, or else `index` lists its positions. Both refer to the value in the cell,
    and not to a transposed view of that.
    """

    def __init__(self, cell: Cell, data: Symbolic, by_columns: bool, index: Symbolic | None = None) -> None:
        self.by_columns, self.index = by_columns, index
        self._data_cell, self._view_of = weakref.ref(data._cell), data._maker()
        # Sorted data can be had again from the matrix, but would no longer tie that to another one.
        self.held = None if index is None and not data._cell.followers else data
        self._is_writing = False
        self.move_to(cell)
        if data._graph is cell.ref.graph:
            data._cell.add_follower(self)

    def move_to(self, cell: Cell) -> None:
        self._cell, cell.parts = weakref.ref(cell), self
        cell.add_follower(self)

    def data(self) -> Symbolic | None:
        cell = self._data_cell()
        return self._view_of(cell) if cell else None

    def follow(self, written: Cell, *, is_update: bool) -> None:
        cell, data = self._cell(), self.data()
        if self._is_writing or cell is None or data is None or cell.parts is not self:
            return
        self._is_writing = True
        try:
            if written is data._cell:
                cell.write(_with_values(cell.ref, data._ref(), self.by_columns, self.index), is_update=is_update)
            elif written is cell and is_update and self.index is None:
                data._assign(data._of(Cell(_values(cell.ref, self.by_columns)), NUMPY))
            elif written is cell and is_update:
                # A sum of duplicates cannot be taken apart again.
                cell.parts = None
                data._cell.may_alias(cell, OUT_OF_STEP)
        finally:
            self._is_writing = False


def _values(matrix: Ref, by_columns: bool) -> Ref:
    return matrix.graph.op("sparse.values", matrix.graph.op("t", matrix) if by_columns else matrix)


def _with_values(matrix: Ref, values: Ref, by_columns: bool, index: Symbolic | None) -> Ref:
    op, spec = matrix.graph.op, matrix.value.spec
    if index is not None:
        listed = op("coo", matrix.graph.lift(index)._ref(), values, shape=spec.shape)
        listed.value.counted = matrix.value.counted
        return op("to_sparse_csr", listed) if spec.layout is Layout.CSR else listed
    if by_columns:
        return op("t", op("sparse.with_values", op("t", matrix), values))
    return op("sparse.with_values", matrix, values)


def _is_cell_by_columns(x: Symbolic) -> bool:
    return sparse_forms.is_by_columns(x) != sparse_forms.is_transposed(x)


def attach(x: Symbolic, data: Symbolic, index: Symbolic | None = None) -> Symbolic:
    """Makes `data` that of `x`, which has these values already. Without `index`, they are sorted."""
    _Parts(x._cell, data, _is_cell_by_columns(x), index)
    return x


def _listed_parts(x: Symbolic) -> _Parts | None:
    """Those that list the entries in an order of their own. A matrix that was put unsorted gets them here."""
    parts: _Parts | None = x._cell.parts
    if parts and parts.index is not None:
        return parts
    base = x._cell.ref
    pattern = base.value.pattern
    # The server has added up any duplicates. Without those, the pattern tells where each value was.
    if pattern is None or not _is_as_put(x) or order_of(x) is not Order.UNSORTED:
        return None
    graph, keys = base.graph, pattern.keys()
    ranks = graph.lift(np.argsort(np.argsort(keys)))._ref()
    index = graph.op("index_select", graph.op("sparse.indices", base), ranks, dim=1)
    data = graph.op("index_select", _values(base, False), ranks, dim=0)
    return _Parts(x._cell, x._of(Cell(data), NUMPY), False, x._of(Cell(index), NUMPY))


def _is_as_put(x: Symbolic) -> bool:
    """Whether the pattern in its cell is listed as it was at home, which that of CSC is not."""
    return not sparse_forms.note_of(x) and not _is_cell_by_columns(x)


def has_known_order(x: Symbolic) -> bool:
    if format_of(x) in OTHER_FORMATS:
        return False
    return order_of(x) in (Order.SORTED, Order.COLUMNS) or _listed_parts(x) is not None


def _require_known_order(x: Symbolic, name: str) -> None:
    if (format := format_of(x)) in OTHER_FORMATS:
        raise NotLocal(f"the server holds this {format.upper()} matrix as CSR, so it has no {name}; call tocsr() first")
    if not has_known_order(x):
        raise NotLocal(
            f"this matrix is unsorted or has duplicate entries at home, and the server does not keep their order, "
            f"so it has no {name}; call sum_duplicates() first"
        )


def _own_part(x: Symbolic, data: Symbolic) -> Symbolic:
    """`x` may be the real part of the value in its cell."""
    return data if data._spec.dtype is x._spec.dtype else data._view("real")


def held_data(x: Symbolic) -> Symbolic | None:
    """Its `data`, if anything holds that."""
    data = x._cell.parts.data() if x._cell.parts else None
    return None if data is None else _own_part(x, data)


def data_of(x: Symbolic) -> Symbolic:
    _require_known_order(x, "data")
    if (data := held_data(x)) is None:
        data = x._of(Cell(_values(x._cell.ref, _is_cell_by_columns(x))), NUMPY)
        attach(x, data)
    return _own_part(x, data)


def coords_of(x: Symbolic, name: str = "coords") -> tuple[Symbolic, ...]:
    """As int64, in the order of `data`."""
    _require_known_order(x, name)
    if (parts := _listed_parts(x)) and parts.index is not None:
        return entries.rows_of(parts.index)[:: -1 if sparse_forms.is_transposed(x) else 1]
    return entries.coords_of(apply("t", x))[::-1] if sparse_forms.is_by_columns(x) else entries.coords_of(x)


def require_distinct(x: Symbolic) -> None:
    if classes.is_scipy(x) and order_of(x) is Order.LISTED:
        raise NotLocal(
            "this matrix may have duplicate entries, which SciPy would take one by one here, "
            "and which the server has added up; call sum_duplicates() first"
        )


def count_entries(x: Symbolic) -> int:
    """SciPy counts a repeated position twice until one of its functions happens to add the two up."""
    if (data := held_data(x)) is not None:
        return len(data)
    require_distinct(x)
    return x._ref().count_distinct()


class Source(NamedTuple):
    """What an index array was taken from."""

    # Its name there, or for COO its dim.
    role: str | int
    matrix: Symbolic
    value: object


_sources: weakref.WeakKeyDictionary[Cell, Source] = weakref.WeakKeyDictionary()


def source_of(index: Any) -> Source | None:
    return _sources.get(index._cell) if isinstance(index, Symbolic) and not index._views else None


def index_type(x: Symbolic) -> dtypes.DType:
    return dtypes.INT64 if x._kind.wide_index or max(x.shape) >= 2**31 else dtypes.INT32


def index_array(x: Symbolic, role: str | int) -> Symbolic:
    """`indices`, `indptr`, or one of `coords`."""
    coords = coords_of(x, role if isinstance(role, str) else "coords")
    major = int(format_of(x) == "csc")
    if role == "indptr" and x.ndim == 1:
        found = lift(x._graph, np.array([0, len(coords[0])]))
    elif role == "indptr":
        found = entries.run_starts(coords[major], x.shape[major])
    else:
        found = coords[role if isinstance(role, int) else -1 - major]
    found = cast(found, index_type(x))._copy()
    found._cell.refusal = _READ_ONLY
    _sources[found._cell] = Source(role, copy(x), (x._cell.ref.value, x._views))
    return found


def _derived(x: Symbolic, data: Symbolic, base_for: Callable[[Ref], Ref]) -> Symbolic:
    """A matrix like `x` in a cell of its own, which `base_for` fills from the value in that of `x`."""
    trace, parts = current_trace.get(), x._cell.parts
    base = x._of(Cell(x._cell.ref), x._kind)
    made = x._of(Cell(base_for((trace.lift(base) if trace else base)._ref())), x._kind)
    _set_views(made, x._views)
    return attach(made, data, parts and parts.index)


def copy(x: Symbolic) -> Symbolic:
    """One made in a traced function is that function's own."""
    trace, parts = current_trace.get(), x._cell.parts
    if parts and parts.index is not None:
        return _derived(x, (trace.lift(parts.data()) if trace else parts.data())._copy(), lambda base: base)
    return (trace.lift(x) if trace else x)._copy()


def with_data(x: Symbolic, data: Any) -> Symbolic:
    """A new matrix with the same index arrays, which shares `data`."""
    _require_known_order(x, "data")
    data, parts = lift(x._graph, data), _listed_parts(x)
    if data.shape != (count := count_entries(x),):
        raise InvalidArgument(f"data has shape {data.shape}, but the matrix stores {count} entries")

    def base_for(base: Ref) -> Ref:
        return _with_values(base, base.graph.lift(data)._ref(), _is_cell_by_columns(x), parts.index if parts else None)

    return _derived(x, data, base_for)


def _set_views(x: Symbolic, chain: tuple[views.View, ...]) -> None:
    """Their specs follow from that of the cell's value."""
    x._views = views.chain(x._cell.ref.value.spec, [(view.node.name, dict(view.node.params)) for view in chain])
    x._viewed, x._kept = None, None
    if chain:
        x._kept = x._ref()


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
        if parts:
            parts.move_to(moved)


def _require_own(x: Symbolic) -> None:
    """Only new values find their way out of a traced function, and not new arrays."""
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
        _set_views(each, each._views)


def replace(x: Symbolic, new: Symbolic, note: str) -> None:
    """Gives `x` other entries, or another shape. What shared its old entries keeps those."""
    _require_own(x)
    kind = kind_like(x, format_of(x), note)
    with x._graph.lock:
        base = views.written(x._cell.ref, x._views, entries.as_kind(new, kind)._ref())
        _separate(x)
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
    """Unties its `data`, and gives that if anything else holds it."""
    parts, x._cell.parts = x._cell.parts, None
    if parts:
        parts.held = None
    return parts and parts.data()


def _compact(x: Symbolic, data: Symbolic | None) -> None:
    """CSR and CSC move the remaining entries to the front of their old `data`, and let go of a half-empty one."""
    if data is not None:
        values = data._of(Cell(_values(x._cell.ref, _is_cell_by_columns(x))), NUMPY)
        front = data._index((slice(len(values)),))
        front._assign(values)
        if len(front) >= len(data) // 2:
            attach(x, front)


def sum_duplicates(x: Symbolic) -> None:
    """The server has done so already, so only what is known of the arrays at home changes."""
    format, parts = format_of(x), x._cell.parts
    if format in OTHER_FORMATS or (order_of(x) is Order.SORTED and not (parts and parts.index is not None)):
        return
    if format == "coo":
        _separate(x)
        x._kind = kind_like(x, format, Order.SORTED)
        return
    data = _release_data(x)
    for each in (x, *sparse_forms.sharers_of(x)):
        is_reversed = format_of(each) == "coo" and sparse_forms.is_transposed(each) != _is_cell_by_columns(x)
        each._kind = kind_like(each, format_of(each), Order.COLUMNS if is_reversed else Order.SORTED)
    _compact(x, data)


def eliminate_zeros(x: Symbolic) -> None:
    format, order = format_of(x), order_of(x)
    require_distinct(x)
    remaining = apply("sparse.drop_zeros", x)
    if format not in ("csr", "csc") or order is not Order.SORTED:
        return replace(x, remaining, order)
    _require_own(x)
    with x._graph.lock:
        data = _release_data(x)
        _write(x, views.written(x._cell.ref, x._views, remaining._ref()))
        _compact(x, data)
