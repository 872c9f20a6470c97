"""Whether a flush may overwrite values that nothing could rebuild, as with `recover=False` when memory is short.

A failed update must leave the last good values, so the ops before it that can fail on their data go by themselves.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire.graph.records import Record, needed_for
from gradwire.runtime.backlog import Segment
from gradwire.runtime.planning import writes_of
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import nested_steps, plan_step
from gradwire_protos.ir.program import Apply

# Each of these takes any data, as every elementwise op on floats does.
_SAFE = {
    *("add", "sub", "mul", "neg", "where", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "to", "detach"),
    *("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite", "amax", "amin", "any", "all"),
    *("foreach", "foreach_norm", "fused_adam", "full", "fill", "sum", "mean", "vector_norm", "matmul", "addmm"),
    *("reshape", "permute", "transpose", "t", "expand", "cat", "slice", "as_strided"),
    *("set_slice", "set_strided", "set_real", "set_imag", "set_data"),
}


def _can_be_refused(record: Record) -> bool:
    """What a sparse op needs shows only as it runs. A refusal then fails the whole flush, with its inputs used up."""
    return any(value.spec.is_sparse for value in (*record.operands, *record.results)) or _has_sparse_body(record)


def _has_sparse_body(record: Record) -> bool:
    if isinstance(record.node, Apply):
        return False
    whole = plan_step(record.node, tuple([value.spec for value in record.operands]))
    return any(spec.is_sparse for step in nested_steps(whole) for spec in step.results)


def _can_fail(record: Record) -> bool:
    node = record.node
    if not isinstance(node, Apply):
        return True
    is_floating = any(value.spec.dtype.is_inexact for value in record.results)
    return not (node.name in _SAFE or (node.op.mixes is Mixing.NOTHING and is_floating))


class Risk(NamedTuple):
    # Whether the flush must leave its inputs as they are.
    is_risky: bool
    # If set, the ops from this one on would carry no risk as a flush of their own.
    safe_from: Record | None = None


def risk_of(segment: Segment, ran: Sequence[Record]) -> Risk:
    """`ran` are the segment's records that its flush runs, none of which is a block."""
    written = [write.new for write in writes_of(segment)]
    if any(value.error for value in written):
        return Risk(is_risky=True)
    updating = set(needed_for(ran, written))
    risky = [at for at, x in enumerate(ran) if _can_be_refused(x) or (x in updating and _can_fail(x))]
    if not risky:
        return Risk(is_risky=False)
    rest = ran[risky[-1] + 1 :]
    return Risk(is_risky=True, safe_from=None if updating.isdisjoint(rest) else rest[0])
