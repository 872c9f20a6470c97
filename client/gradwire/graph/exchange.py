"""Runs one program on the server, sending again whatever its cache has lost."""

import warnings
from collections.abc import Sequence

from gradwire.local import dense
from gradwire.local.operand import Operand
from gradwire.local.pattern import Pattern
from gradwire.transport.connection import Connection
from gradwire_protos.errors import CacheMiss, ServerError
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.wire import codec


def exchange(
    connection: Connection, program: Program, operands: Sequence[Operand], device: str | None
) -> list[Operand]:
    """The results, with torch values if a `device` is given. Nothing is recorded for autograd."""
    allocate = dense.torch_library().allocate if device else codec.empty
    by_id = {position for position, operand in enumerate(operands) if operand.slot and operand.slot.is_stored}
    has_missed = False
    while True:
        tensors = [_to_wire(operand, position in by_id) for position, operand in enumerate(operands)]
        try:
            results, declined = connection.call(program, tensors, allocate)
            break
        except CacheMiss as miss:
            if not by_id:
                raise ServerError(f"the server asks for data that it was sent: {miss}") from None
            # After a second miss everything is sent, since each try may reach another replica.
            by_id = by_id - set(miss.positions) if miss.positions and not has_missed else set()
            has_missed = True
    for position, (operand, tensor) in enumerate(zip(operands, tensors, strict=True)):
        if operand.slot:
            _note_stored(operand, bool(tensor.keep_as or tensor.kept_as), position in declined)
    return [_from_wire(result, operands, device) for result in results]


def _to_wire(operand: Operand, by_id: bool) -> codec.HostTensor:
    if operand.slot and by_id:
        return codec.HostTensor(operand.spec, kept_as=operand.slot.id)
    if operand.values is None:
        return codec.HostTensor(operand.spec, None, operand.index)
    return codec.HostTensor(
        operand.spec, dense.to_host(operand.values), operand.index, operand.slot.id if operand.slot else b""
    )


def _note_stored(operand: Operand, was_offered: bool, was_declined: bool) -> None:
    assert operand.slot is not None
    operand.slot.is_stored = was_offered and not was_declined
    if was_declined and operand.is_pin and not operand.slot.is_too_large:
        operand.slot.is_too_large = True
        warnings.warn(
            f"a pin ({operand.spec}) does not fit in the server's cache, so every call sends it; "
            "raise the server's --cache-limit",
            stacklevel=1,
        )


def _from_wire(result: codec.HostTensor, operands: Sequence[Operand], device: str | None) -> Operand:
    spec = result.spec
    values = dense.torch_library().from_host(result.values, spec.dtype, device) if device else result.values
    if not spec.is_sparse:
        return Operand(spec, values)
    if result.pattern_of is None:
        return Operand(spec, values, pattern=Pattern(spec.sparse_shape, result.index, is_canonical=True))
    if result.pattern_of >= len(operands) or not _has_pattern_of(spec, operands[result.pattern_of].spec):
        raise ServerError(f"the server's reply is malformed: operand {result.pattern_of} has no pattern for {spec}")
    return Operand(spec, values, pattern=operands[result.pattern_of].pattern)


def _has_pattern_of(result: Spec, operand: Spec) -> bool:
    return (result.layout, result.sparse_shape, result.nnz) == (
        operand.layout,
        operand.sparse_shape,
        operand.nnz,
    )
