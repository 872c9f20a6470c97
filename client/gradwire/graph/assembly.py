"""Records a `Coo` or `Csr` whose parts are pins, placeholders or Arrays."""

from collections.abc import Callable, Sequence

from gradwire.containers import CONTAINER, Coo, SparseContainer
from gradwire.graph.recorder import Recorder
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Value
from gradwire.local import dense
from gradwire.local.operand import Kind, Operand
from gradwire.local.pattern import Pattern
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops import OPS


def assemble(recorder: Recorder, container: SparseContainer, data_of: Callable[[Value], Operand | None]) -> Symbolic:
    """`data_of` gives a value's data if the client has it, in which case it can know the pattern too."""
    *index, values = [recorder.lift(part) for part in (*container._index(), container.values)]
    op = OPS["coo" if isinstance(container, Coo) else "csr"]
    result: Symbolic = recorder.apply(op, [*index, values], {"shape": container.shape})
    result._kind = Kind(result._kind.home, CONTAINER, index[-1]._spec.dtype is dtypes.INT64)
    known = [operand for part in index if (operand := data_of(part._ref().value))]
    if len(known) == len(index):
        value = result._ref().value
        value.pattern = value.counted = _pattern_of(known, value.spec.sparse_shape)
    return result


def _pattern_of(index: Sequence[Operand], shape: Shape) -> Pattern:
    """Checks and copies index arrays. If all are pins, that is done once, and kept with the last of them."""
    known = index[-1].patterns if all(part.is_pin and part.handle for part in index) else None
    key = (shape, *(part.handle.id for part in index if part.handle))
    if known is not None and key in known:
        return known[key]
    pattern = Pattern.snapshot(shape, tuple(dense.to_host(part.values) for part in index))
    if known is not None:
        known[key] = pattern
    return pattern
