"""Computes a placeholder's value while its function is still being traced, for a length that later ops depend on."""

from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar

from gradwire.graph import records
from gradwire.graph.refs import Cell, Graph, Ref, current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.watching import current_watcher
from gradwire.local import numpy_library
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.trace import Input, Trace
from gradwire_protos.ir.spec import Layout

T = TypeVar("T")


def outside_traces(function: Callable[[], T]) -> T:
    context = copy_context()
    context.run(current_trace.set, None)
    return context.run(function)


def _input_on_server(trace: Trace, given: Input | None) -> Ref | None:
    """A loop's variable has no one value, and another library's tensor may be a tracer."""
    if given and given.outer:
        return on_server(given.outer)
    if not (given and given.operand):
        return None
    is_numpy = given.placeholder._kind.home.library is numpy_library.LIBRARY and not given.operand.is_traced
    if given.operand.spec.layout is Layout.SCALAR or is_numpy:
        runtime: Runtime = trace.runtime
        return runtime.lift(given.operand)._ref()
    return None


def on_server(ref: Ref) -> Ref | None:
    """The same value outside all traces, by recording the ops behind it once more. None if it has none yet."""
    trace = ref.graph
    if not isinstance(trace, Trace):
        return ref
    if current_watcher.get():
        return None
    needed = records.needed_for(trace._records, [ref.value])
    program, used = records.to_program(needed, [ref.value], shares_numbers=False)
    inputs = [found for value in used if (found := _input_on_server(trace, trace.inputs.get(value)))]
    if len(inputs) < len(used):
        return None
    runtime: Runtime = trace.runtime
    return runtime.inline(program, inputs, [record.site for record in needed])[0]


def _has_input_on_server(graph: Graph) -> bool:
    if not isinstance(graph, Trace):
        return False
    return _has_input_on_server(graph.parent) if graph.parent else any(each.outer for each in graph.inputs.values())


def computed(x: Symbolic, function: Callable[[Symbolic], T]) -> T:
    """Applies a function that reads from `x`, and that has no gradient. A trace of only local values stays one call."""
    if _has_input_on_server(x._graph) and (ref := on_server(x._ref())):
        x = x._of(Cell(ref), x._kind)
    return function(x) if isinstance(x._graph, Trace) else outside_traces(lambda: function(x))
