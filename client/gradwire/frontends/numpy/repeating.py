"""The keys of calls on Arrays, and the rebuilding of their results, by which a loop's ops skip NumPy's rules."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradwire.graph import sites
from gradwire.graph.refs import Cell, Ref, current_trace
from gradwire.graph.repeats import Rebuild
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.local.operand import NUMPY
from gradwire.runtime.runtime import Runtime

_PLAIN = frozenset((int, type(None), type(Ellipsis), str, np.ufunc, type, type(np.sum)))
# As keys, 1.0 and True would equal 1, and -0.0 would equal 0.0.
_BY_TEXT = frozenset((float, bool, complex))
_BOUNDS = frozenset((int, type(None)))
_LONGEST_SEQUENCE = 8
_NO_KEYWORDS: Mapping[str, Any] = {}


def _gather(arguments: Any, key: list[Any], arrays: list[Symbolic], cells: list[Cell]) -> bool:
    """False if an argument can have no key."""
    for x in arguments:
        kind = type(x)
        if kind in _PLAIN:
            key.append(x)
        elif kind is slice:
            if type(x.start) not in _BOUNDS or type(x.stop) not in _BOUNDS or type(x.step) not in _BOUNDS:
                return False
            key.append((x.start, x.stop, x.step))
        elif kind in _BY_TEXT:
            key.append((repr(x),))
        elif kind is tuple or kind is list:
            key.append((kind, len(x)))
            if len(x) > _LONGEST_SEQUENCE or not _gather(x, key, arrays, cells):
                return False
        elif kind is np.float64:
            key.append((kind, x.hex()))
        else:
            # `isinstance` is several times as slow on an abstract class.
            if Symbolic not in kind.__mro__ or x._kind != NUMPY:
                return False
            cell = x._cell
            ref = cell.ref
            if type(ref.graph) is not Runtime or (cells and ref.graph is not cells[0].ref.graph):
                return False
            key.append((ref.value.spec, x._views, cell.strides, x._is_scalar, x._is_reordered))
            arrays.append(x)
            cells.append(cell)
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
    if not isinstance(result, Symbolic) or any(x._spec.is_sparse for x in (result, *arrays)):
        return None
    cell, cells = result._cell, [x._cell for x in arrays]
    if cell not in cells:
        return None if cell.is_in_doubt else ([cell.ref], partial(_new, result._maker(), cell.strides))
    if cells.count(cell) > 1:
        return None
    at = cells.index(cell)
    return [], (lambda arrays, refs: arrays[at]) if result is arrays[at] else partial(_view, result._maker(), at)


def _new(make: Callable[[Cell], Symbolic], strides: Any, arrays: Sequence[Symbolic], refs: list[Ref]) -> Symbolic:
    cell = Cell(refs[0])
    if strides is not None:
        cell.strides = strides
    return make(cell)


def _view(make: Callable[[Cell], Symbolic], at: int, arrays: Sequence[Symbolic], refs: list[Ref]) -> Symbolic:
    made = make(arrays[at]._cell)
    made.__dict__["_taken_at"] = sites.caller()
    return made
