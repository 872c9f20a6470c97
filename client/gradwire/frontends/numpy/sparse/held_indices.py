"""The `indices` and `indptr` of CSR and CSC that a program holds. SciPy sorts and compacts those in place."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

from gradwire.frontends.numpy.primitives import cast
from gradwire.graph import views
from gradwire.graph.refs import Cell, current_trace
from gradwire.graph.symbolic import Symbolic


class _Held(NamedTuple):
    role: str
    cell: weakref.ref[Cell]
    view_of: Callable[[Cell], Symbolic]


# By the cell of the matrix.
_held: weakref.WeakKeyDictionary[Cell, list[_Held]] = weakref.WeakKeyDictionary()


def note(matrix: Symbolic, role: str, index: Symbolic) -> None:
    if index._graph is matrix._graph:
        others = [each for each in _held.get(matrix._cell, ()) if each.cell()]
        _held[matrix._cell] = [*others, _Held(role, weakref.ref(index._cell), index._maker())]


def share(cell: Cell, other: Cell) -> None:
    _held[other] = list(_held.get(cell, ()))


def forget(cell: Cell) -> None:
    _held.pop(cell, None)


def rewrite(matrix: Symbolic, array_for: Callable[[str], Symbolic]) -> None:
    """Moves the matrix's new arrays to the front of the old ones. As SciPy, lets go of one that is half empty."""
    if (current_trace.get() or matrix._graph) is not matrix._graph:
        return
    for role, reference, view_of in _held.pop(matrix._cell, ()):
        if cell := reference():
            old, new = view_of(cell), array_for(role)
            front = old._index((slice(len(new)),))
            # Only the program's own writes are refused.
            refusal, cell.refusal = cell.refusal, None
            cell.write(views.written(cell.ref, front._views, cast(new, old._spec.dtype)._ref()), is_update=False)
            cell.refusal = refusal
            if len(new) >= len(old) // 2:
                note(matrix, role, front)
