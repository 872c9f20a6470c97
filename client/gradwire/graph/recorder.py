"""What the two recorders share. A `Trace` records one function, and a `Journal` all ops on values on the server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from gradwire.graph import sites
from gradwire.graph.arguments import node_for, read_operands
from gradwire.graph.sites import Site
from gradwire.graph.values import Cell, Ref, Value
from gradwire.local.operand import Kind, joint_kind
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Node, Program
from gradwire_protos.ops import OPS

if TYPE_CHECKING:
    from gradwire.graph.journal import Journal
    from gradwire.graph.symbolic import Symbolic

# The innermost trace under way in this thread, which takes every op.
current_trace: ContextVar["Recorder | None"] = ContextVar("gradwire_trace", default=None)


class Recorder(ABC):
    # The class that users see for a result, unless an operand's class outranks it.
    stand_in: "type[Symbolic]"
    # That of the client.
    journal: "Journal"
    # Whether the recording may be differentiated. Then a value that is overwritten stays an operand of the write, and
    # gets a gradient of zeros. Otherwise it is let go, along with any error in its data.
    has_gradients: bool

    @abstractmethod
    def lift(self, argument: Any) -> "Symbolic":
        """Any tensor as one of this recorder's own."""

    @abstractmethod
    def lift_number(self, number: Number) -> "Symbolic": ...

    @abstractmethod
    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        """Adds a node on this recorder's own values, as it is."""

    @abstractmethod
    def revive(self, value: Value) -> Ref | None:
        """A new claim on a result, unless it has been let go for good."""

    @abstractmethod
    def count_entries(self, ref: Ref) -> int:
        """The number of distinct positions in a sparse value."""

    @abstractmethod
    def explain_no_data(self, value: Value, use: str, function: str) -> str:
        """Why one of this recorder's values cannot be put to a use that needs its data, and what to do instead."""

    def is_without_gradients(self) -> bool:
        """Whether the caller has turned gradients off, so that results must be detached."""
        return False

    def wrap(self, ref: Ref, kind: Kind, stand_in: "type[Symbolic] | None" = None) -> "Symbolic":
        return (stand_in or self.stand_in)._of(Cell(ref), kind if ref.value.spec.is_sparse else kind.dense())

    def wrap_like(self, ref: Ref, like: "Symbolic") -> "Symbolic":
        return self.wrap(ref, like._kind, type(like) if like._rank > self.stand_in._rank else None)

    def apply(self, op: Op, arguments: Sequence[Any], given: Mapping[str, Any]) -> Any:
        """Records an op on any tensors and numbers. Gives its result, or a tuple if it has several."""
        operands = self.prepare(op, read_operands(op, arguments, self.lift, self.lift_number), given)
        refs = [operand._ref() for operand in operands]
        kind, stand_in = joint_kind([operand._kind for operand in operands]), self.stand_in
        for operand in operands:
            if operand._rank > stand_in._rank:
                stand_in = type(operand)
        specs = [ref.value.spec for ref in refs]
        node = node_for(op, specs, given, kind.home.library.prefers_double, lambda: self.count_entries(refs[0]))
        results = self.in_gradient_mode(self.record(node, refs, sites.caller()))
        if len(results) == 1:
            return self.wrap(results[0], kind, stand_in)
        return tuple([self.wrap(result, kind, stand_in) for result in results])

    def prepare(self, op: Op, operands: "list[Symbolic]", given: Mapping[str, Any]) -> "list[Symbolic]":
        """A chance to swap operands before an op is recorded."""
        return operands

    def in_gradient_mode(self, results: list[Ref]) -> list[Ref]:
        return [self.op("detach", result) for result in results] if self.is_without_gradients() else results

    def op(self, name: str, *operands: Ref, **given: Any) -> Ref:
        """Records an op of one result on this recorder's own values, whatever the gradient mode."""
        specs = [ref.value.spec for ref in operands]
        node = node_for(OPS[name], specs, given, False, lambda: self.count_entries(operands[0]))
        return self.record(node, operands, sites.caller())[0]

    def inline(self, program: Program, inputs: Sequence[Ref], places: Sequence[Site]) -> list[Ref]:
        """Records each node of a program, and gives its outputs."""
        last_use = {number: at for at, node in enumerate(program.nodes) for number in node.inputs}
        last_use.update(dict.fromkeys(program.outputs, len(program.nodes)))
        # Dropped after their last use, so that a flush in between keeps no more than it must.
        refs, count = dict(enumerate(inputs)), len(inputs)
        for at, (node, site) in enumerate(zip(program.nodes, places, strict=True)):
            results = self.record(node.with_inputs(()), [refs[number] for number in node.inputs], site)
            refs.update(enumerate(results, count))
            count += len(results)
            for number in node.inputs:
                if last_use[number] == at:
                    refs.pop(number, None)
        return [refs[number] for number in program.outputs]
