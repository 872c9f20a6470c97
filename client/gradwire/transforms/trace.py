"""Records the ops that a function applies to placeholders, as one program."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwire.containers import SparseContainer
from gradwire.graph import assembly, records
from gradwire.graph.recorder import Recorder
from gradwire.graph.records import Record
from gradwire.graph.refs import Ref, current_trace
from gradwire.graph.sites import Site
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Value
from gradwire.graph.varying import MAY_VARY
from gradwire.graph.watching import current_watcher
from gradwire.local import dense, matching, numpy_library, readers, torch_modes
from gradwire.local.labelled import stand_in_within
from gradwire.local.operand import Kind, Operand
from gradwire.runtime.runtime import Runtime
from gradwire.transforms import writes
from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply, Node, Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops import OPS


@dataclass(eq=False)
class Input:
    # What the function sees. Writes rebind its cell, so `value` is what it stood for at first.
    placeholder: Symbolic
    value: Value
    # What the caller passed.
    source: Any
    # The data, or a value of the enclosing trace or of the runtime. Only a loop's variable has neither.
    operand: Operand | None = None
    outer: Ref | None = None
    # Of the operand's contents; None for what cannot change.
    fingerprint: Hashable | None = None
    # Of the source, as its reader gives it.
    stamp: Hashable | None = None
    # The input that this is a copy of, padded with zeros to a wider pattern.
    widens: "Input | None" = None
    is_differentiated: bool = False

    @property
    def kind(self) -> Kind:
        return self.placeholder._kind.at(self.operand.kind.home) if self.operand else self.placeholder._kind


class Traced(NamedTuple):
    program: Program
    inputs: list[Input]
    sites: list[Site]


class Trace(Recorder):
    has_gradients = True

    def __init__(self, runtime: Runtime, stand_in: type[Symbolic], parent: "Trace | None" = None) -> None:
        self.runtime, self.lock, self.writes = runtime, runtime.lock, []
        self.stand_in = stand_in
        self.parent = parent
        self.inputs: dict[Value, Input] = {}
        self.written_as_data = set()
        self._is_open, self._is_loop = True, False
        self._by_source: dict[Hashable, Input] = {}
        self._records: list[Record] = []
        self._began_recording_gradients = torch_modes.is_recording_gradients()
        self._began_in_custom_function = torch_modes.is_within_custom_function()

    @contextmanager
    def active(self) -> Iterator["Trace"]:
        token = current_trace.set(self)
        try:
            yield self
        finally:
            current_trace.reset(token)
            self._is_open = False

    def explain_no_data(self, value: Value, use: str, function: str) -> str:
        if not self._is_open:
            made = f"this one was made at {value.site}" if value.site else "this one was an argument"
            return (
                f"a placeholder has no data, so it cannot be used after its function has returned; {made}: "
                "return it from the function, and use the result"
            )
        if self._is_loop and not function:
            advice = "the body of a scan runs once for all turns, so choose with where(), or return the value as y"
        elif not function:
            advice = "use the remote ops, or return it from the traced function and use the result"
        elif function in OPS:
            advice = f"use the remote op, remote.{function}"
        else:
            advice = "there is no remote op of that name, but after remote.put, ordinary code runs on the server"
        return f"a placeholder has no data, so it cannot be {use}; {advice}"

    def add_input(self, source: Any) -> Input:
        """A new input, even if the same tensor is one already."""
        if self.parent or (isinstance(source, Symbolic) and isinstance(source._graph, Runtime)):
            outer = self.parent.lift(source) if self.parent else source
            ref = outer._ref()
            value = Value(ref.value.spec)
            value.pattern, value.counted = ref.value.pattern, ref.value.counted
            added = Input(self.wrap_like(Ref(value, self), outer), value, source, outer=ref)
        else:
            # An input first met under `torch.no_grad` may be used again outside it.
            with torch_modes.recording_gradients(self._began_recording_gradients):
                operand = readers.to_argument(source)
            value = Value.of(operand)
            added = Input(self._placeholder_for(operand, Ref(value, self)), value, source, operand)
            added.placeholder._is_scalar = np.isscalar(source)
            added.fingerprint, added.stamp = _fingerprint(operand), _stamp(source)
        self.inputs[value] = added
        return added

    def _placeholder_for(self, operand: Operand, ref: Ref) -> Symbolic:
        if operand.kind.home.library.is_immutable:
            return self.wrap(ref, operand.kind.at(numpy_library.IMMUTABLE_HOME))
        return self.wrap_local(ref, operand, operand.kind)

    def add_variable(self, spec: Spec, like: Symbolic) -> Input:
        """An input of a loop's body that differs from turn to turn, so that nothing may be known of its data."""
        value = Value(spec)
        added = self.inputs[value] = Input(self.wrap_like(Ref(value, self), like), value, None)
        added.placeholder._cell.strides, self._is_loop = None, True
        if spec.is_sparse:
            # A loop keeps the pattern of a sparse carry.
            value.pattern, value.counted = like._ref().value.pattern, like._ref()
        return added

    def lift(self, argument: Any) -> Symbolic:
        if isinstance(argument, Symbolic) and argument._cell.ref.graph is self:
            return argument
        if isinstance(argument, SparseContainer) and argument._is_symbolic():
            return assembly.assemble(self, argument, self._data_of)
        if (within := stand_in_within(argument)) is not None:
            return self.lift(within)
        known = self._by_source.get(id(argument))
        if known is None or not self._stands_for(known, argument):
            known = self._by_source[id(argument)] = self.add_input(argument)
        return known.placeholder

    def lift_number(self, number: Number) -> Symbolic:
        key = repr(number)
        if key not in self._by_source:
            self._by_source[key] = self.add_input(readers.number_operand(number))
        return self._by_source[key].placeholder

    def _stands_for(self, known: Input, source: Any) -> bool:
        """A list or a sparse tensor can get new contents and leave the old ones whole. It is then a new input."""
        if known.outer:
            return (self.parent.lift(source) if self.parent else source)._ref() is known.outer
        if known.fingerprint is None:
            return True
        if known.stamp is not None:
            return known.stamp == _stamp(source)
        return known.fingerprint == _fingerprint(readers.to_argument(source))

    def _data_of(self, value: Value) -> Operand | None:
        found = self.inputs.get(value)
        if found and found.outer and self.parent:
            return self.parent._data_of(found.outer.value)
        return found.operand if found and found.operand and not found.operand.is_traced else None

    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        if not self._is_open:
            self.wrap(operands[0], Kind())._refuse("used")
        if len(self._records) >= limits.MAX_PROGRAM_NODES:
            raise LimitExceeded(
                f"the program's length is above the limit of {limits.MAX_PROGRAM_NODES} ops; "
                "a loop of any length runs on the server under remote.scan, or after remote.put"
            )
        record = records.new_record(node, operands, site)
        if type(node) is Apply and node.op in MAY_VARY and not (self._is_loop or current_watcher.get()):
            general, operands = self.runtime.variations.general_form(self, node, operands, site)
            record = record if general is node else records.new_record(general, operands, site)
        self._records.append(record)
        return [Ref(result, self) for result in record.results]

    def revive(self, value: Value) -> Ref:
        return value.ref() or Ref(value, self)

    def count_entries(self, ref: Ref) -> int:
        given = self.inputs.get(ref.value)
        if given and given.outer:
            return given.outer.count_distinct()
        raise InvalidArgument(
            "sparse.values: only the server will know how many entries x has, so the result would have no shape; "
            "return x from the traced function and take its values there, or use sum or norm"
        )

    def is_differentiated(self) -> bool:
        own = (each.is_differentiated or (each.operand and each.operand.requires_grad) for each in self.inputs.values())
        return any(own) or (self.parent is not None and self.parent.is_differentiated())

    def is_without_gradients(self) -> bool:
        if torch_modes.is_within_custom_function() and not self._began_in_custom_function:
            raise InvalidArgument(
                "the backward of a custom autograd Function, reentrant checkpointing included, cannot run on the "
                "server; apply it outside the traced function, or write it with remote ops and detach()"
            )
        return self._began_recording_gradients and not torch_modes.is_recording_gradients()

    def prepare(self, op: Op, operands: list[Symbolic], given: Mapping[str, Any]) -> list[Symbolic]:
        if op.widens and given.get(op.widens):
            x, y = operands
            if x._spec.is_sparse and y._spec.is_sparse and x.shape == y.shape:
                if self._is_loop and self.is_differentiated():
                    raise InvalidArgument(
                        f"{op.name}: a gradient on the union cannot be taken within a scan; "
                        "compute this ahead of the loop, or leave out union=True"
                    )
                return [self._widened(op, x, y), self._widened(op, y, x)]
        return operands

    def _widened(self, op: Op, x: Symbolic, other: Symbolic) -> Symbolic:
        """A gradient comes back on the entries sent, so for one on the union, an input is sent on the union."""
        given = self.inputs.get(x._ref().value)
        if not given or not given.operand or given.operand.pattern is None:
            is_trainable = given and given.operand and given.operand.requires_grad and self._began_recording_gradients
            if is_trainable or (given and given.is_differentiated):
                raise InvalidArgument(
                    f"{op.name}: a sparse tensor that lives on the server cannot get a gradient on the union; "
                    "store zeros at the other positions before you put it, or leave out union=True"
                )
            return x
        read_onto = given.kind.form.read_onto if given.kind.form and given.operand.requires_grad else None
        if not (read_onto or given.is_differentiated):
            return x
        others = other._ref().value.pattern
        if others is None:
            raise InvalidArgument(
                f"{op.name}: a gradient on the union needs the other operand's pattern "
                "before the call; compute that operand first, or leave out union=True"
            )
        pattern = given.operand.pattern.union(others)
        if read_onto and not given.is_differentiated:
            widened = self.add_input(read_onto(given.source, pattern))
        else:
            values = matching.values_at(given.operand, pattern)
            widened = self.add_input(matching.on_pattern(given.operand, pattern, values))
        widened.widens = given
        return widened.placeholder

    def _is_own_copy(self, argument: Input) -> bool:
        """One that is differentiated is the function's own, as in JAX. torch has no answer for a write to a leaf."""
        source = argument.source
        is_leaf = getattr(source, "requires_grad", False) and source.is_leaf and self._began_recording_gradients
        return argument.is_differentiated or (is_leaf and argument.placeholder._cell not in self.written_as_data)

    def written(self, arguments: Collection[Input]) -> list[Input]:
        """The arguments that the function has written to, and that the caller must see changed."""
        found = [each for each in arguments if each.placeholder._cell.version and not self._is_own_copy(each)]
        for each in found:
            others = [x.source for x in self.inputs.values() if x is not each]
            writes.check(each.source, others)
        return found

    def finish(self, outputs: Sequence[Ref], required: Sequence[Input] = ()) -> Traced:
        """The program without what its outputs do not need."""
        values = [output.value for output in outputs]
        needed = records.needed_for(self._records, values)
        program, used = records.to_program(needed, values, [each.value for each in required])
        inputs = [self.inputs[value] for value in used]
        for each in inputs:
            if each.operand and each.fingerprint != _fingerprint(each.operand):
                raise InvalidArgument(
                    f"a tensor ({each.operand.spec}) was changed in place before its traced function returned"
                )
        # Placeholders point back here, and the cycle would keep the operands alive until the next collection.
        self.inputs, self._by_source, self._records, self.written_as_data = {}, {}, [], set()
        return Traced(program, inputs, [record.site for record in needed])


def _fingerprint(operand: Operand) -> Hashable | None:
    if operand.is_pin or operand.spec.layout is Layout.SCALAR:
        return None
    return operand.spec, *map(dense.fingerprint, (operand.values, *operand.index))


def _stamp(source: Any) -> Hashable | None:
    if type(source) is np.ndarray:
        # Reading one costs nothing, so its fingerprint serves.
        return None
    reader = readers.reader_of(source.__class__)
    return reader.stamp(source) if reader else None
