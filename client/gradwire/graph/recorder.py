"""Records ops on what users hold, and gives the results the class, the kind and the order that they would expect."""

from collections.abc import Mapping, Sequence
from typing import Any

from gradwire.graph import sites, strides
from gradwire.graph.arguments import read_operands
from gradwire.graph.refs import Cell, Graph, Ref, node_on
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import Kind, Operand, joint_kind
from gradwire_protos.ir.op import Mixing, Op
from gradwire_protos.ir.program import Apply

# NumPy's results of these need not be row-major even where the operands are.
_OWN_ORDER = frozenset(("einsum", "nonzero"))


def _set_order(result: Symbolic, op: Op, operands: Sequence[Symbolic]) -> None:
    """Gives a result the order in memory that it would have at home, as far as that is known."""
    shape = result.shape
    if strides.is_flat(shape) or result._spec.is_sparse or (op.name == "matmul" and len(shape) == 2):
        return
    deciding = [x for x in operands if not strides.is_flat(x.shape)]
    orders = {strides.UNKNOWN if x._spec.is_sparse else x._order() for x in deciding}
    if not orders <= {None} or op.name in _OWN_ORDER:
        is_alike = op.mixes is Mixing.NOTHING and len(orders) == 1 and all(x.shape == shape for x in deciding)
        result._cell.strides = orders.pop() if is_alike else strides.UNKNOWN


class Recorder(Graph):
    # The class that users see for a result, unless an operand's class outranks it.
    stand_in: type[Symbolic]

    def wrap(self, ref: Ref, kind: Kind, stand_in: type[Symbolic] | None = None) -> Symbolic:
        is_as_given = kind.form is None or ref.value.spec.is_sparse
        return (stand_in or self.stand_in)._of(Cell(ref), kind if is_as_given else kind.dense())

    def wrap_like(self, ref: Ref, like: Symbolic) -> Symbolic:
        made = self.wrap(ref, like._kind, type(like) if like._rank > self.stand_in._rank else None)
        made._cell.strides, made._is_scalar = like._order(), like._is_scalar
        return made

    def wrap_local(self, ref: Ref, operand: Operand, kind: Kind) -> Symbolic:
        """For a copy of a caller's tensor, which stands for that tensor in a reshape."""
        made = self.wrap(ref, kind)
        if operand.spec.ndim > 1 and not operand.spec.is_sparse:
            made._cell.strides = strides.of_local(operand.values)
        return made

    def apply(self, op: Op, arguments: Sequence[Any], given: Mapping[str, Any]) -> Any:
        operands = self.prepare(op, read_operands(op, arguments, self.lift, self.lift_number), given)
        kind, refs = joint_kind([operand._kind for operand in operands]), [operand._ref() for operand in operands]
        return self.bind(node_on(op, refs, given, kind.home.library.prefers_double), operands, kind)

    def bind(self, node: Apply, operands: Sequence[Symbolic], kind: Kind) -> Any:
        """The rest of `apply`, for a caller that has the node already, and operands of this graph."""
        refs, stand_in, is_reordered = [], self.stand_in, node.op.name in _OWN_ORDER
        for x in operands:
            refs.append(x._ref())
            stand_in = type(x) if x._rank > stand_in._rank else stand_in
            is_reordered = is_reordered or x._is_reordered or x._cell.strides is not None or x._kind.form is not None
        results, wrapped = self.record(node, refs, sites.caller()), []
        for result in self.in_gradient_mode(results) if self.has_gradients else results:
            wrapped.append(self.wrap(result, kind, stand_in))
            if is_reordered:
                _set_order(wrapped[-1], node.op, operands)
        return wrapped[0] if len(wrapped) == 1 else tuple(wrapped)

    def prepare(self, op: Op, operands: list[Symbolic], given: Mapping[str, Any]) -> list[Symbolic]:
        """A chance to swap operands before an op is recorded."""
        return operands

    def in_gradient_mode(self, results: list[Ref]) -> list[Ref]:
        return [self.op("detach", result) for result in results] if self.is_without_gradients() else results
