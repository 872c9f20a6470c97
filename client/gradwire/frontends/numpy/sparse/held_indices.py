"""The `indices` and `indptr` of CSR and CSC that a program holds. SciPy sorts and compacts those in place."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy.core.primitives import cast
from gradwire.graph import views, waiting
from gradwire.graph.refs import Cell, current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire.runtime import transfers


class _Held(NamedTuple):
    role: str
    # The array, or None once the program has let go of it.
    find: Callable[[], Any]


# By the cell of the matrix.
_held: weakref.WeakKeyDictionary[Cell, list[_Held]] = weakref.WeakKeyDictionary()


def note(matrix: Symbolic, role: str, index: Any) -> None:
    """Remembers, weakly, that `index` is the matrix's `role`. It is an Array or a local array."""
    if not isinstance(index, Symbolic):
        # A view stands for its base, which the program may hold without it.
        held = _Held(role, weakref.ref(index) if index.base is None else lambda: index)
    elif index._graph is matrix._graph:
        reference, view_of = weakref.ref(index._cell), index._maker()
        held = _Held(role, lambda: view_of(cell) if (cell := reference()) else None)
    else:
        return
    _held[matrix._cell] = [*[each for each in _held.get(matrix._cell, ()) if each.find() is not None], held]


def share(cell: Cell, other: Cell) -> None:
    _held[other] = list(_held.get(cell, ()))


def forget(cell: Cell) -> None:
    _held.pop(cell, None)


def require_rewritable(matrix: Symbolic) -> None:
    """A local array that stayed as it is would no longer match the matrix's `data`."""
    local = [x for each in _held.get(matrix._cell, ()) if isinstance(x := each.find(), np.ndarray)]
    if local and not (waiting.can_read() and all(x.flags.writeable for x in local)):
        raise NotLocal(
            "here SciPy would sort or compact the local index arrays that this matrix was built from, "
            "but they are read-only or the function is traced; pass copy=True to the constructor"
        )


def rewrite(matrix: Symbolic, array_for: Callable[[str], Symbolic]) -> None:
    """Moves the matrix's new arrays to the front of the old ones. As SciPy, lets go of one that is half empty."""
    if (current_trace.get() or matrix._graph) is not matrix._graph:
        return
    held = [(role, old) for role, find in _held.pop(matrix._cell, ()) if (old := find()) is not None]
    arrays = {role: array_for(role) for role in dict(held)}
    local = {role: arrays[role] for role, old in held if not isinstance(old, Symbolic)}
    downloaded = transfers.get(local) if local else {}
    for role, old in held:
        new = arrays[role]
        front = old[: len(new)]
        if isinstance(front, Symbolic):
            _write(front, new)
        else:
            front[:] = downloaded[role]
        if len(new) >= len(old) // 2:
            note(matrix, role, old if len(new) == len(old) else front)


def _write(front: Symbolic, new: Symbolic) -> None:
    """Writes even to a read-only index array, since that guard is meant for the program's own writes."""
    cell = front._cell
    refusal, cell.refusal = cell.refusal, None
    cell.write(views.written(cell.ref, front._views, cast(new, front._spec.dtype)._ref()), is_update=False)
    cell.refusal = refusal
