"""What the two recorders share. A `Trace` records one function, and a `Journal` all ops on values on the server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from gradwire.graph import sites, strides
from gradwire.graph.arguments import node_for, read_operands
from gradwire.graph.sites import Site
from gradwire.graph.values import Cell, Ref, Value
from gradwire.local.operand import Kind, Operand, joint_kind
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import Mixing, Op
from gradwire_protos.ir.program import Node, Program
from gradwire_protos.ops import OPS

if TYPE_CHECKING:
    from gradwire.graph.journal import Journal
    from gradwire.graph.symbolic import Symbolic

# The innermost trace under way in this thread, which takes every op.
current_trace: ContextVar["Recorder | None"] = ContextVar("gradwire_trace", default=None)
# NumPy's results of these need not be row-major even where the operands are.
_OWN_ORDER = frozenset(("einsum", "nonzero"))


def in_order_of(operands: "Sequence[Symbolic]", op: Op, result: "Symbolic") -> "Symbolic":
    """Gives a result the order in memory that it would have at home, as far as that is known."""
    if op.name not in _OWN_ORDER:
        for x in operands:
            if x._is_reordered or x._cell.strides is not None or x._kind.form is not None:
                break
        else:
            return result
    shape = result.shape
    if strides.is_flat(shape) or result._spec.is_sparse or (op.name == "matmul" and len(shape) == 2):
        return result
    deciding = [x for x in operands if not strides.is_flat(x.shape)]
    orders = {strides.UNKNOWN if x._spec.is_sparse else x._order() for x in deciding}
    if orders <= {None} and op.name not in _OWN_ORDER:
        return result
    is_alike = op.mixes is Mixing.NOTHING and len(orders) == 1 and all(x.shape == shape for x in deciding)
    result._cell.strides = orders.pop() if is_alike else strides.UNKNOWN
    return result


class Recorder(ABC):
    # The class that users see for a result, unless an operand's class outranks it.
    stand_in: "type[Symbolic]"
    # That of the client.
    journal: "Journal"
    # Whether the recording may be differentiated. Then a value that is overwritten stays an operand of the write, and
    # gets a gradient of zeros. Otherwise it is let go, along with any error in its data.
    has_gradients: bool
    # Where it may be: the cells that were written to without a gradient.
    written_as_data: set[Cell]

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

    def is_differentiated(self) -> bool:
        """Whether a gradient may be taken through what is being recorded."""
        return False

    def is_without_gradients(self) -> bool:
        """Whether the caller has turned gradients off, so that results must be detached."""
        return False

    def wrap(self, ref: Ref, kind: Kind, stand_in: "type[Symbolic] | None" = None) -> "Symbolic":
        return (stand_in or self.stand_in)._of(Cell(ref), kind if ref.value.spec.is_sparse else kind.dense())

    def wrap_like(self, ref: Ref, like: "Symbolic") -> "Symbolic":
        made = self.wrap(ref, like._kind, type(like) if like._rank > self.stand_in._rank else None)
        made._cell.strides, made._is_scalar = like._order(), like._is_scalar
        return made

    def wrap_local(self, ref: Ref, operand: Operand, kind: Kind) -> "Symbolic":
        """For a copy of a caller's tensor, which stands for that tensor in a reshape."""
        made = self.wrap(ref, kind)
        if operand.spec.ndim > 1 and not operand.spec.is_sparse:
            made._cell.strides = strides.of_local(operand.values)
        return made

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
        wrapped = [in_order_of(operands, op, self.wrap(result, kind, stand_in)) for result in results]
        return wrapped[0] if len(wrapped) == 1 else tuple(wrapped)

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
