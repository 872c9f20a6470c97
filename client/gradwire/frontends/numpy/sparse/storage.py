"""The arrays that a sparse matrix is made of at home: `data`, and `coords` or `indices` and `indptr`.

`data` is an ordinary dense Array, which parts.py ties to the matrix. The index arrays are read-only.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core import classes, sparse_forms
from gradwire.frontends.numpy.core.primitives import apply, cast, lift
from gradwire.frontends.numpy.core.sparse_forms import OTHER_FORMATS, Order, format_of, order_of
from gradwire.frontends.numpy.sparse import counts, entries, held_indices
from gradwire.frontends.numpy.sparse.parts import Parts, attach, is_cell_by_columns, values_in, with_values
from gradwire.graph import views
from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.graph.values import Count
from gradwire.local.operand import NUMPY
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

_READ_ONLY = "the index arrays of a sparse Array are read-only; build a new matrix, or write to a copy"


def _listed_parts(x: Symbolic) -> Parts | None:
    """The `data` and index of `x` in their order at home, if that is known and is not the sorted one."""
    parts: Parts | None = x._cell.parts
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
    data = graph.op("index_select", values_in(base, False), ranks, dim=0)
    return Parts(x._cell, x._of(Cell(data), NUMPY), False, x._of(Cell(index), NUMPY))


def _is_as_put(x: Symbolic) -> bool:
    """Whether the pattern in its cell is listed as it was at home, which that of CSC is not."""
    return not sparse_forms.note_of(x) and not is_cell_by_columns(x)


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
    """The real part of `data` if `x` is the `.real` of a complex matrix, and otherwise all of it."""
    return data if data._spec.dtype is x._spec.dtype else data._view("real")


def held_data(x: Symbolic) -> Symbolic | None:
    """`x.data`, if the program still holds that array."""
    data = x._cell.parts.data() if x._cell.parts else None
    return None if data is None else _own_part(x, data)


def data_of(x: Symbolic) -> Symbolic:
    _require_known_order(x, "data")
    if (data := held_data(x)) is None:
        data = x._of(Cell(values_in(x._cell.ref, is_cell_by_columns(x))), NUMPY)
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


def require_castable(x: Symbolic, dtype: Any) -> None:
    """SciPy converts duplicates before it adds them up, which matters on the way to a lower kind of type."""
    if np.result_type(x.dtype, dtype).kind != np.dtype(dtype).kind:
        require_distinct(x)


def count_entries(x: Symbolic) -> int:
    """SciPy's `nnz`, in which duplicates count separately until `sum_duplicates` has run."""
    counts.require_scipys_entries(x)
    if (data := held_data(x)) is not None:
        return len(data)
    require_distinct(x)
    if format_of(x) == "dia" and not isinstance(x._ref().value.counted, Count):
        raise NotLocal(
            "SciPy counts the zeros on this DIA matrix's diagonals, which the server lacks; call tocsr() first"
        )
    return counts.count_of(x)


class Source(NamedTuple):
    """What an index array was taken from."""

    # Its name there, or for COO its dim.
    role: str | int
    matrix: Symbolic
    value: object


_sources: weakref.WeakKeyDictionary[Cell, Source] = weakref.WeakKeyDictionary()


def source_of(index: Any) -> Source | None:
    return (
        _sources.get(index._cell) if isinstance(index, Symbolic) and not (index._views or index._cell.version) else None
    )


def index_type(x: Symbolic) -> dtypes.DType:
    return dtypes.INT64 if x._kind.wide_index or x.ndim > 2 or max(x.shape) >= 2**31 else dtypes.INT32


def index_array(x: Symbolic, role: str | int) -> Symbolic:
    """`indices`, `indptr`, or one of `coords`."""
    counts.require_scipys_entries(x)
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
    if isinstance(role, str):
        held_indices.note(x, role, found)
    return found


def _derived(x: Symbolic, data: Symbolic, base_for: Callable[[Ref], Ref]) -> Symbolic:
    """A matrix like `x` in a cell of its own, which `base_for` fills from the value in that of `x`."""
    trace, parts = current_trace.get(), x._cell.parts
    base = x._of(Cell(x._cell.ref), x._kind)
    made = x._of(Cell(base_for((trace.lift(base) if trace else base)._ref())), x._kind)
    set_views(made, x._views)
    return attach(made, data, parts and parts.index)


def copy(x: Symbolic) -> Symbolic:
    """Keeps the order of the entries. A traced function may write to a copy that it has made."""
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
        return with_values(base, base.graph.lift(data)._ref(), is_cell_by_columns(x), parts.index if parts else None)

    return _derived(x, data, base_for)


def set_views(x: Symbolic, chain: tuple[views.View, ...]) -> None:
    """Gives `x` these views, with their specs derived again from the cell's present value."""
    x._views = views.chain(x._cell.ref.value.spec, [(view.node.name, dict(view.node.params)) for view in chain])
    x._viewed, x._kept = None, None
    if chain:
        x._kept = x._ref()
