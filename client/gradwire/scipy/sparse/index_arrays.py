"""The index arrays of an assembly. Those that come again stay on the server, which then sorts them only once."""

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwire.calls.exchange import exchange
from gradwire.frontends.numpy.core.primitives import apply, find_graph, lift, make
from gradwire.frontends.numpy.sparse import entries
from gradwire.graph.refs import Cell, Graph, Ref, current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.local import dense, numpy_library, readers
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.eager import outside_traces
from gradwire.transforms.trace import Trace
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Shape

# A client keeps the local index arrays of so many recent assemblies.
_MOST_KEPT = 8
# Shorter ones cost less to send again than to pin.
_LEAST_PINNED_BYTES = 1024


def outermost(graph: Graph, index: Any) -> Any:
    """A vector as a NumPy array if the client has its data, and otherwise outside as many traces as it can be."""
    index = lift(graph, index) if isinstance(index, list | tuple) and find_graph(index) else index
    while isinstance(index, Symbolic) and isinstance(trace := index._graph, Trace):
        given = trace.inputs.get(index._ref().value)
        if given and given.outer:
            index = index._of(Cell(given.outer), index._kind)
        elif given and given.operand:
            index = dense.to_host(given.operand.values)
        else:
            break
    if isinstance(index, Symbolic) and index._is_constant:
        index = index._to_operand().values
    index = index if isinstance(index, Symbolic) else np.asarray(index)
    if index.ndim != 1:
        raise InvalidArgument(f"an index array has shape {index.shape}; expected a vector")
    return index


def can_read(arrays: Sequence[Any]) -> bool:
    """Whether a number that follows from these can be read now."""
    return not current_watcher.get() and all(isinstance(x._graph, Runtime) for x in arrays if isinstance(x, Symbolic))


class Pinned(NamedTuple):
    pattern: Pattern
    operands: list[Operand]


_pinned: weakref.WeakKeyDictionary[Runtime, dict[Hashable, Pinned]] = weakref.WeakKeyDictionary()


def _pin(runtime: Runtime, index: Any) -> Operand:
    operand = readers.to_operand(index)
    if index.nbytes >= _LEAST_PINNED_BYTES:
        operand = Operand(operand.spec, index, handle=runtime.connection.new_handle(), is_pin=True)
        exchange(runtime.connection, Program(1, (), ()), [operand], numpy_library.HOME)
    return operand


def pinned(runtime: Runtime, arrays: Sequence[Any], shape: Shape, *, is_compressed: bool) -> Pinned:
    """Pins local coords, or `indptr` and `indices`, unless arrays with the same contents were pinned recently."""
    kept = _pinned.setdefault(runtime, {})
    key = (shape, is_compressed, *[(x.dtype, len(x), dense.fingerprint(x)) for x in arrays])
    if (found := kept.pop(key, None)) is None:
        integers = [x if x.dtype.kind == "i" else x.astype(np.int64) for x in arrays]
        pattern = Pattern.snapshot(shape, tuple(integers) if is_compressed else (np.stack(integers),))
        found = Pinned(pattern, [_pin(runtime, part) for part in pattern.index])
    kept[key] = found
    for oldest in list(kept)[:-_MOST_KEPT]:
        kept.pop(oldest, None)
    return found


@dataclass
class Stacked:
    index: Symbolic
    # The number of distinct positions.
    count: int | None = None
    key: Hashable = None


# By the first of the coords, so that it goes when that does.
_stacked: weakref.WeakKeyDictionary[Ref, Stacked] = weakref.WeakKeyDictionary()


def stacked(graph: Graph, coords: Sequence[Any], shape: Shape) -> Stacked:
    """The coords as one index matrix, which is reused if they come again. At least one is on the server."""
    if not (can_read(coords) and all(isinstance(x, Symbolic) for x in coords)):
        return Stacked(entries.stacked([lift(graph, x) for x in coords]))
    key = (shape, *[(x._cell.ref.value, x._views) for x in coords])
    found = _stacked.get(coords[0]._cell.ref)
    is_new = found is None or found.key != key
    if found is None or is_new:
        found = _stacked[coords[0]._cell.ref] = Stacked(outside_traces(lambda: entries.stacked(coords)), key=key)
    # One count serves all the later turns of a loop, and a traced function could not ask for it.
    if found.count is None and (current_trace.get() or not is_new):
        found.count = outside_traces(lambda: _count_distinct(found.index, shape))
    return found


def _count_distinct(index: Symbolic, shape: Shape) -> int:
    mask = make(index._graph, "full", shape=index.shape[1:], dtype=dtypes.BOOL)
    return apply("coo", index, mask, shape=shape)._ref().count_distinct()
