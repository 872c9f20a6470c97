"""Runs one program on the server and downloads its results, sending again whatever the server's cache has lost."""

from collections.abc import Callable, Sequence

from gradwire.callers import warn_caller
from gradwire.calls.tiling import SMALLEST_SPLIT_BYTES, Tiling
from gradwire.local import dense
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.transport.connection import Connection
from gradwire_protos.errors import CacheMiss, LimitExceeded, ServerError
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import codec

# One miss may be a restart, and two a restart and a move. This many in a row is a habit.
_MISSES_BEFORE_WARNING = 3
# From this size on, tiles are faster even where the whole call would fit, unless both sides wait for the same cores.
_TILED_FROM_BYTES = 16 << 20
_UNCUT = (
    "it cannot be cut into tiles, which takes dense elementwise ops, median filters, or reductions and transforms with "
    "a dim that they do not mix; give it such a dim, make smaller calls, or raise the server's --memory-limit"
)


def exchange(connection: Connection, program: Program, operands: Sequence[Operand], home: Home) -> list[Operand]:
    """The results, with their values at `home`. Nothing is recorded for autograd."""
    tiling, nbytes, is_cached = None, 0, False
    for operand in operands:
        nbytes += 0 if operand.values is None else operand.values.nbytes
        is_cached |= operand.handle is not None
    # An operand with a handle is, or is to be, in the server's cache whole, which spares more than tiles would.
    if nbytes >= _TILED_FROM_BYTES and not is_cached and not connection.shares_cores:
        tiling = Tiling(connection, program, operands)
        if tiling.is_thrifty and (joined := tiling.run(home)) is not None:
            return joined

    def can_shrink() -> bool:
        return nbytes >= SMALLEST_SPLIT_BYTES and Tiling(connection, program, operands).is_possible

    while True:
        try:
            if is_cached:
                results = _call_with_cache(connection, program, operands, home, can_shrink)
            else:
                tensors = [to_wire(operand, False) for operand in operands]
                results = connection.call(program, tensors, home.library.allocate, None, can_shrink).results
            return [from_wire(result, operands, home) for result in results]
        except LimitExceeded as error:
            if not error.lacks_memory:
                raise
            refusal = str(error)
        if not connection.free_unused_values():
            break
    tiling = tiling or Tiling(connection, program, operands)
    if not tiling.is_possible:
        raise LimitExceeded(f"{refusal}; {_UNCUT}")
    if (joined := tiling.run(home)) is None:
        raise LimitExceeded(f"{refusal}; tiles would not help, since the client has no room for the result")
    return joined


def _call_with_cache(
    connection: Connection, program: Program, operands: Sequence[Operand], home: Home, can_shrink: Callable[[], bool]
) -> list[codec.HostTensor]:
    """Names by id the operands that the server is believed to hold, and notes in their handles what it holds now."""
    believed = by_id = {i for i, operand in enumerate(operands) if operand.handle and operand.handle.is_stored}
    while True:
        tensors = [to_wire(operand, position in by_id) for position, operand in enumerate(operands)]
        try:
            results, answer, _ = connection.call(program, tensors, home.library.allocate, None, can_shrink)
            break
        except CacheMiss as miss:
            # After a second miss everything is sent, since each try may reach another replica.
            by_id = by_id - set(miss.positions) if by_id is believed else set()
    for position, (operand, tensor) in enumerate(zip(operands, tensors, strict=True)):
        if handle := operand.handle:
            handle.is_stored = bool(tensor.keep_as or tensor.kept_as) and position not in answer.declined
            handle.misses = handle.misses + 1 if position in believed and position not in by_id else 0
            if operand.is_pin and not handle.has_warned:
                handle.has_warned = _warn_of_pin(connection, operand, handle.misses, position in answer.declined)
    return results


def to_wire(operand: Operand, by_id: bool) -> codec.HostTensor:
    if operand.handle and by_id:
        return codec.HostTensor(operand.spec, kept_as=operand.handle.id)
    if operand.values is None:
        return codec.HostTensor(operand.spec, None, operand.index)
    keep_as = operand.handle.id if operand.handle else b""
    return codec.HostTensor(operand.spec, dense.to_host(operand.values), operand.index, keep_as)


def _warn_of_pin(connection: Connection, pin: Operand, misses: int, was_declined: bool) -> bool:
    if was_declined:
        trouble = "does not fit beside the server's other values, so every call sends it; see its --cache-limit"
    elif misses >= _MISSES_BEFORE_WARNING and connection.target.balance == "sticky":
        info = connection.info()
        trouble = (
            f"has been dropped by the server before each of {misses} calls, and is sent again each time; calls and "
            f"the cache share its --memory-limit of {format_size(info.memory_limit)}, "
            f"and its --cache-limit is {format_size(info.cache_limit)}"
        )
    else:
        return False
    warn_caller(f"a pin ({pin.spec}) {trouble}")
    return True


def from_wire(result: codec.HostTensor, operands: Sequence[Operand], home: Home | None) -> Operand:
    """Without a `home`, the values stay as the wire has them."""
    spec = result.spec
    assert result.values is not None
    values = home.from_host(result.values, spec.dtype) if home else result.values
    if not spec.is_sparse:
        return Operand(spec, values)
    if result.pattern_of is None:
        return Operand(spec, values, pattern=Pattern(spec.sparse_shape, result.index, is_canonical=True))
    if result.pattern_of >= len(operands) or not _has_pattern_of(spec, operands[result.pattern_of].spec):
        raise ServerError(f"the server's reply is malformed: operand {result.pattern_of} has no pattern for {spec}")
    return Operand(spec, values, pattern=operands[result.pattern_of].pattern)


def _has_pattern_of(result: Spec, operand: Spec) -> bool:
    return (result.layout, result.sparse_shape, result.nnz) == (operand.layout, operand.sparse_shape, operand.nnz)
