"""The keys of calls on Arrays, and the rebuilding of their results, by which a loop's ops skip NumPy's rules."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.repeats import Rebuild
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.local.operand import NUMPY
from gradwire.runtime.runtime import Runtime

_PLAIN = frozenset((int, type(None), type(Ellipsis), str, np.ufunc, type, type(np.sum)))
# As bare keys, 1.0 and True would equal 1, and -0.0 would equal 0.0.
_NUMBERS = frozenset((float, bool, complex, np.float64))
_BOUNDS = frozenset((int, type(None)))
_LONGEST_SEQUENCE = 8
_NO_KEYWORDS: Mapping[str, Any] = {}


@lru_cache(8192)
def _form(*traits: Hashable) -> object:
    """Stands for all that NumPy's rules can see of an Array, and is quicker to hash."""
    return object()


def _form_of(x: Symbolic) -> object:
    """None unless it is a dense NumPy array on the server."""
    cell = x._cell
    ref = cell.ref
    if type(ref.graph) is not Runtime or x._kind != NUMPY or ref.value.spec.is_sparse:
        return None
    x._form = _form(ref.value.spec, x._views, cell.strides, x._is_scalar, x._is_reordered, ref.graph.identity)
    return x._form


def _gather(arguments: Any, key: list[Any], arrays: list[Symbolic], cells: list[Cell]) -> bool:
    """False if an argument can have no key. The commonest kinds come first."""
    for x in arguments:
        kind = type(x)
        if issubclass(kind, Symbolic):
            if not (form := x._form or _form_of(x)):
                return False
            key.append(form)
            arrays.append(x)
            cells.append(x._cell)
        elif kind is slice:
            start, stop, step = x.start, x.stop, x.step
            if type(start) not in _BOUNDS or type(stop) not in _BOUNDS or type(step) not in _BOUNDS:
                return False
            key.append((start, stop, step))
        elif kind is tuple or kind is list:
            key.append((kind, len(x)))
            if len(x) > _LONGEST_SEQUENCE or not _gather(x, key, arrays, cells):
                return False
        elif kind in _PLAIN:
            key.append(x)
        elif kind in _NUMBERS:
            key.append((kind, x if kind is not complex and x else repr(x)))
        else:
            return False
    return True


def call(function: Callable[..., Any], *args: Any) -> Any:
    key: list[Any] = [function]
    arrays: list[Symbolic] = []
    cells: list[Cell] = []
    if current_trace.get() or current_watcher.get() or not (_gather(args, key, arrays, cells) and cells):
        return function(*args)
    runtime: Any = cells[0].ref.graph
    return runtime.repeats.call(tuple(key), arrays, cells, function, args, _NO_KEYWORDS, _describe)


def _describe(result: Any, arrays: Sequence[Symbolic]) -> tuple[list[Ref], Rebuild] | None:
    if result is None:
        return [], lambda arrays, refs: None
    if not (isinstance(result, Symbolic) and _form_of(result)):
        return None
    cell, cells = result._cell, [x._cell for x in arrays]
    if cell not in cells:
        return None if cell.is_in_doubt else ([cell.ref], partial(_new, result._maker(), cell.strides))
    if cells.count(cell) > 1:
        return None
    at = cells.index(cell)
    return [], (lambda arrays, refs: arrays[at]) if result is arrays[at] else partial(_view, result._maker(), at)


def _new(make: Callable[[Cell], Symbolic], strides: Any, arrays: Sequence[Symbolic], refs: Sequence[Ref]) -> Symbolic:
    cell = Cell(refs[0])
    if strides is not None:
        cell.strides = strides
    return make(cell)


def _view(make: Callable[[Cell], Symbolic], at: int, arrays: Sequence[Symbolic], refs: Sequence[Ref]) -> Symbolic:
    return make(arrays[at]._cell)
