"""Decides where an op goes: into the trace under way, into the runtime, or to the server at once."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from gradwire.calls.exchange import exchange
from gradwire.containers import SparseContainer, to_caller
from gradwire.graph import sites
from gradwire.graph.arguments import node_for, read_operands
from gradwire.graph.recorder import Recorder
from gradwire.graph.refs import Ref, current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers, trees
from gradwire.local.labelled import stand_in_within
from gradwire.local.library import Home
from gradwire.local.operand import Operand, joint_kind
from gradwire.local.torch_modes import not_compiled
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import writes
from gradwire.transforms.trace import Input, Trace
from gradwire.transport.connection import Connection
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply, Program, program_of
from gradwire_protos.ops import OPS


class Dispatcher:
    def __init__(self, connection: Connection, runtime: Runtime, placeholder: type[Symbolic]) -> None:
        self.connection = connection
        self.runtime = runtime
        self._placeholder = placeholder
        connection.release_unused = weakref.WeakMethod(runtime.scheduler.release_unreachable)

    def close(self) -> None:
        # The copies of a client share a runtime, which only the original may close.
        if self.runtime.connection.traffic is self.connection.traffic:
            self.runtime.close()
        self.connection.close()

    def trace(self) -> Trace | None:
        """The trace under way, if it is this client's."""
        trace = current_trace.get()
        return trace if trace and isinstance(trace, Trace) and trace.runtime is self.runtime else None

    def new_trace(self, arguments: Any) -> Trace:
        """A function that is called on Arrays sees Arrays."""
        parent = self.trace()
        found = [type(leaf) for leaf in trees.leaves(arguments) if isinstance(leaf, Symbolic)]
        stand_in = max([parent.stand_in if parent else self._placeholder, *found], key=lambda kind: kind._rank)
        return Trace(self.runtime, stand_in, parent)

    @not_compiled
    def apply(self, name: str, *arguments: Any, **given: Any) -> Any:
        """The op's result, or a tuple if it has several."""
        op = OPS[name]
        if recorder := self.trace() or runtime_of(arguments):
            return recorder.apply(op, arguments, given)
        # Widening an operand, or assembling one from pins, adds nodes of its own, so those calls are traced.
        if (op.widens and given.get(op.widens)) or any(map(has_symbolic_parts, arguments)):
            return self.call_fused(lambda: self.apply(name, *arguments, **given), (), {})
        return self._apply_now(op, arguments, given)

    def _apply_now(self, op: Op, arguments: Sequence[Any], given: Mapping[str, Any]) -> Any:
        operands = read_operands(op, arguments, readers.to_argument, readers.number_operand)
        specs, kind = [operand.spec for operand in operands], joint_kind([operand.kind for operand in operands])
        node = node_for(op, specs, given, kind.home.library.prefers_double, operands)
        program = _lone_program(node, len(operands))
        results = [to_caller(result, kind) for result in self.run(program, operands, kind.home)]
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
        results: list[Operand] = (home.library.run_recorded or exchange)(self.connection, program, operands, home)
        return results

    @not_compiled
    def call_fused(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.trace():
            return function(*args, **kwargs)
        if runtime := runtime_of(trees.leaves((args, kwargs))):
            # Ops on Arrays are recorded anyway.
            return _call_recorded(runtime, function, args, kwargs)
        with self.new_trace(()).active() as trace:
            args, kwargs = lift_arguments(trace, (tuple(args), kwargs))
            arguments = list(trace.inputs.values())
            outputs = Outputs(trace, function(*args, **kwargs), arguments)
        program, inputs, places = trace.finish(outputs.refs)
        outputs.detach_written()
        if runtime := runtime_behind(inputs):
            return outputs.recorded(runtime, runtime.inline(program, refs_in(runtime, inputs), places))
        home = joint_kind(each.kind for each in inputs).home
        with sites.located(places):
            return outputs.local(self.run(program, [each.operand for each in inputs if each.operand], home), home)


def _call_recorded(runtime: Runtime, function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    moved: dict[int, tuple[Any, Symbolic]] = {}

    def put(x: Any) -> Any:
        if isinstance(x, Symbolic) or not _is_lifted(x):
            return x
        if id(x) not in moved:
            moved[id(x)] = x, runtime.put_if_tensor(x)
        return moved[id(x)][1]

    args, kwargs = trees.map_leaves(put, (tuple(args), kwargs), records=False)
    returned = function(*args, **kwargs)
    for source, array in moved.values():
        if array._cell.version:
            writes.check(source, [other for other, _ in moved.values() if other is not source])
            writes.write_back(source, array)
    return returned


class Outputs:
    """What a traced function returned: its tensors, each once, and the containers around them.

    The `arguments` that it wrote to are outputs too, whose results go into the caller's tensors.
    """

    def __init__(self, trace: Trace, returned: Any, arguments: Collection[Input]) -> None:
        self.returned = trees.map_leaves(lambda x: trace.lift(x) if readers.is_tensor(x) else x, returned)
        found = {id(leaf): leaf for leaf in trees.leaves(self.returned) if isinstance(leaf, Symbolic)}
        if not found:
            raise InvalidArgument(
                f"a traced function must return a tensor or a tuple of them, but returned {self.returned!r}"
            )
        self._written = trace.written(arguments)
        self.placeholders = list((found | {id(each.placeholder): each.placeholder for each in self._written}).values())
        self.refs = [placeholder._ref() for placeholder in self.placeholders]

    def detach_written(self) -> None:
        """Gives the call copies of those operands, so that autograd still has their old values after the write."""
        for each in self._written:
            if each.operand and hasattr(each.operand.values, "clone"):
                each.operand = each.operand.with_values(each.operand.values.clone())

    def _filled(self, tensors: Sequence[Any]) -> Any:
        found = dict(zip(map(id, self.placeholders), tensors, strict=True))
        for each in self._written:
            writes.write_back(each.source, found[id(each.placeholder)])
            found[id(each.placeholder)] = each.source
        return trees.map_leaves(lambda leaf: found.get(id(leaf), leaf), self.returned)

    def local(self, results: Sequence[Operand], home: Home) -> Any:
        """The same containers around results from the server, of which any after the outputs are ignored."""
        pairs = zip(self.placeholders, results, strict=False)
        return self._filled([to_caller(result, output._kind.at(home)) for output, result in pairs])

    def recorded(self, recorder: Recorder, results: Sequence[Ref]) -> Any:
        """As `local`, for results in the enclosing trace or in the runtime."""
        pairs = zip(self.placeholders, results, strict=False)
        return self._filled([recorder.wrap_like(result, output) for output, result in pairs])


def _is_lifted(x: Any) -> bool:
    """The methods of a pandas or xarray object follow its labels and pass over NaN, as a placeholder's do not."""
    return readers.is_tensor(x) and not hasattr(type(x), "loc")


def lift_arguments(trace: Trace, tree: Any) -> Any:
    """Tensors become placeholders. The rest stays, so that the function can branch on it.

    A dataclass is passed as it is, like any object, and its tensors join the trace when an op meets them.
    """
    return trees.map_leaves(lambda x: trace.lift(x) if _is_lifted(x) else x, tree, records=False)


def runtime_of(arguments: Sequence[Any]) -> Runtime | None:
    """The runtime of the first argument that lives on a server, if one does."""
    for argument in arguments:
        if isinstance(argument, Symbolic) and isinstance(recorder := argument._cell.ref.graph, Runtime):
            return recorder
        if isinstance(argument, SparseContainer) and (found := runtime_of((*argument._index(), argument.values))):
            return found
        if (within := stand_in_within(argument)) is not None and (found := runtime_of((within,))):
            return found
    return None


def runtime_behind(inputs: Sequence[Input]) -> Runtime | None:
    recorders = (each.outer.graph for each in inputs if each.outer)
    return next((recorder for recorder in recorders if isinstance(recorder, Runtime)), None)


def refs_in(runtime: Runtime, inputs: Sequence[Input]) -> list[Ref]:
    if any(each.operand and each.operand.is_traced for each in inputs):
        raise InvalidArgument("a JAX tracer does not mix with values on the server; remote.pin keeps a constant there")
    return [runtime.own(each.outer) if each.outer else runtime.lift(each.operand)._ref() for each in inputs]


@lru_cache(256)
def _lone_program(node: Apply, arity: int) -> Program:
    return program_of(node.with_inputs(tuple(range(arity))))


def has_symbolic_parts(argument: Any) -> bool:
    return isinstance(argument, SparseContainer) and argument._is_symbolic()
