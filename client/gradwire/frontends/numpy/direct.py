"""A short way to record the commonest ops, for arguments that need no reading, lifting or conversion."""

from collections.abc import Sequence
from typing import Any

from gradwire.frontends.numpy.recording import NUMBERS
from gradwire.graph import sites
from gradwire.graph.journal import Journal
from gradwire.graph.recorder import current_trace, in_order_of
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Cell
from gradwire.local.operand import NUMPY
from gradwire_protos.ir.program import Apply
from gradwire_protos.ops import OPS


def journal_for(arguments: Sequence[Any]) -> Journal | None:
    """The journal, if the arguments are its own dense Arrays and Python numbers, and no trace is under way."""
    journal = None
    for x in arguments:
        if (kind := type(x)) not in NUMBERS:
            # `isinstance` is several times as slow on an abstract class.
            if Symbolic not in kind.__mro__:
                return None
            ref = x._cell.ref
            if type(ref.recorder) is not Journal or journal not in (None, ref.recorder) or ref.value.spec.is_sparse:
                return None
            journal = ref.recorder
    return None if current_trace.get() else journal


def node_of(name: str, **attributes: Any) -> Apply:
    return Apply(OPS[name], (), OPS[name].bind(attributes), True)


WHERE = node_of("where")


def record(journal: Journal, node: Apply, arguments: Sequence[Any]) -> Symbolic:
    """For arguments that `journal_for` has accepted."""
    operands = [journal.lift_number(x) if type(x) in NUMBERS else x for x in arguments]
    (ref,) = journal.record(node, [x._ref() for x in operands], sites.caller())
    return in_order_of(operands, node.op, journal.stand_in._of(Cell(ref), NUMPY))
