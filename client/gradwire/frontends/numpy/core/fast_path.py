"""A fast path that records the commonest ops, for arguments that need no reading, lifting or conversion."""

from collections.abc import Sequence
from typing import Any

from gradwire.frontends.numpy.core.primitives import NUMBERS
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import NUMPY
from gradwire.runtime.runtime import Runtime
from gradwire_protos.ir.program import Apply
from gradwire_protos.ops import OPS


def runtime_for(arguments: Sequence[Any]) -> Runtime | None:
    """The runtime, if the arguments are its own dense Arrays and Python numbers, and no trace is under way."""
    runtime = None
    for x in arguments:
        if (kind := type(x)) not in NUMBERS:
            if not issubclass(kind, Symbolic):
                return None
            ref = x._cell.ref
            if type(ref.graph) is not Runtime or runtime not in (None, ref.graph) or ref.value.spec.is_sparse:
                return None
            runtime = ref.graph
    return None if current_trace.get() else runtime


def node_of(name: str, **attributes: Any) -> Apply:
    return Apply(OPS[name], (), OPS[name].bind(attributes), True)


WHERE = node_of("where")


def record(runtime: Runtime, node: Apply, arguments: Sequence[Any]) -> Symbolic:
    """For arguments that `runtime_for` has accepted."""
    return runtime.bind(node, [runtime.lift_number(x) if type(x) in NUMBERS else x for x in arguments], NUMPY)
