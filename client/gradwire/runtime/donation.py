"""Whether a flush may overwrite values that nothing could rebuild, as with `recover=False` when memory is short.

A failed update must leave the last good values, so the ops that can fail on their data go first, by themselves.
"""

from collections.abc import Sequence

from gradwire.graph.records import Record
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.program import Apply

# Each of these takes any data, as every elementwise op on floats does.
_SAFE = {
    *("add", "sub", "mul", "neg", "where", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "to", "detach"),
    *("foreach", "foreach_norm", "fused_adam", "full", "fill", "sum", "mean", "vector_norm", "matmul", "addmm"),
    *("reshape", "permute", "transpose", "t", "expand", "cat", "slice", "as_strided"),
    *("set_slice", "set_strided", "set_real", "set_imag", "set_data"),
}


def _can_fail(record: Record) -> bool:
    node, specs = record.node, [value.spec for value in (*record.operands, *record.results)]
    if not isinstance(node, Apply) or any(spec.is_sparse for spec in specs):
        return True
    return not (node.name in _SAFE or (node.op.mixes is Mixing.NOTHING and specs[-1].dtype.is_inexact))


def count_fallible(recorded: Sequence[Record]) -> int:
    """The length of the shortest start after which no op can fail. For records that are no blocks."""
    return max((at + 1 for at, record in enumerate(recorded) if _can_fail(record)), default=0)
