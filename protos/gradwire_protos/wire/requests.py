"""The gate for a request's header: every check that needs no data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, ProgramMiss
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.planning import Plan, has_gradient, plan
from gradwire_protos.ir.program import Apply, Program, gradient_of, program_of, read_by_forward, saved_outputs
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1 import ops_pb2, program_pb2, tensor_pb2
from gradwire_protos.wire import arguments, codec, frames, framing, programs
from gradwire_protos.wire.rpcs import FLUSH, Rpc


class Bindings(NamedTuple):
    """All that may differ between a call and its repeats."""

    call: ops_pb2.Call
    # A first chunk that was not at the front of the message, where `framing.split` would have taken it.
    chunk: bytes
    # Those of the operands that have one, then those of a Flush's kept outputs, then those that it releases.
    ids: list[bytes]
    # For each operand, its number or None.
    numbers: list[Number | None]
    other_live_bytes: int = 0
    # For Reply.program_hash.
    program_hash: bytes = b""


class Request(NamedTuple):
    plan: Plan
    operands: list[codec.Announced]
    flush: program_pb2.Flush | None
    bindings: Bindings


class RememberedPrograms(Protocol):
    def get(self, program_hash: bytes, /) -> Program | None: ...

    def __setitem__(self, program_hash: bytes, program: Program, /) -> None: ...


class UnknownProgram(ProgramMiss):
    """Lists the operands, so that a server that has lost those too can say so in the same round trip."""

    def __init__(self, operands: list[codec.Announced]) -> None:
        super().__init__("the server knows no program by this hash; send it whole")
        self.operands = operands


def parse_header(rpc: Rpc, header: bytes) -> Any:
    """A message for `read_repeat` if it has a `repeat`, and otherwise for `read_request`."""
    message = framing.parse(rpc.request, header)
    if not message.call.timeout_seconds >= 0:
        raise InvalidArgument(f"timeout_seconds is {message.call.timeout_seconds}; expected 0 or more")
    if message.call.HasField("backward") != rpc.is_backward:
        raise InvalidArgument(f"{rpc.name} {'needs' if rpc.is_backward else 'does not take'} call.backward")
    if rpc.op is None and message.HasField("flush") + message.HasField("repeat") != (rpc is FLUSH):
        wrong = "needs flush or repeat, and not both" if rpc is FLUSH else "does not take flush or repeat"
        raise InvalidArgument(f"{rpc.name} {wrong}")
    return message


def read_request(
    rpc: Rpc,
    message: Any,
    remembered: RememberedPrograms | None = None,
    planner: Callable[[Program, tuple[Spec, ...]], Plan] = plan,
) -> Request:
    program_hash = b""
    if rpc.op is None:
        operands = _announce("inputs", message.inputs)
        program, program_hash = _read_program(rpc, message, operands, remembered)
    else:
        op = rpc.op
        fields = arguments.operand_fields(op, message)
        operands = [codec.Announced(f"{op.name}: {op.operand_name(i)}", field) for i, field in enumerate(fields)]
        node = Apply(op, tuple(range(len(operands))), arguments.read_fields(op, message), message.call.prefer_double)
        program = program_of(node.saving() if rpc.is_backward and message.call.backward.saved else node)
    if rpc.is_backward:
        backward = message.call.backward
        program = _read_backward(backward, program, operands)
        operands += _announce("saved", backward.saved) + _announce("cotangents", backward.cotangents)
    checked = planner(program, tuple([operand.outline.spec for operand in operands]))
    _check_present(program, operands)
    ids, flush, other_live_bytes = ids_of(operands), None, 0
    if rpc is FLUSH:
        flush = _checked_flush(message.flush, program, operands)
        ids += [*filter(None, flush.keep_as), *flush.release]
        other_live_bytes = flush.other_live_bytes
    numbers = [operand.number for operand in operands]
    bindings = Bindings(message.call, message.chunk, ids, numbers, other_live_bytes, program_hash)
    return Request(checked, operands, flush, bindings)


def ids_of(operands: Sequence[codec.Announced]) -> list[bytes]:
    return [each for operand in operands if (each := operand.outline.kept_as or operand.outline.keep_as)]


def read_repeat(message: program_pb2.ProgramRequest, wiring: frames.Wiring, earlier: list[Number | None]) -> Bindings:
    """`wiring` and `earlier` are the ids and the numbers of the call that it repeats."""
    repeat = message.repeat
    if message.inputs or message.HasField("program"):
        raise InvalidArgument("a repeat takes no inputs and no program")
    if len(repeat.frames) != (expected := frames.FRAME_BYTES * (max(wiring.frames, default=-1) + 1)):
        raise InvalidArgument(f"repeat.frames has {len(repeat.frames)} bytes; expected {expected}")
    if len(repeat.changed) != len(repeat.numbers):
        raise InvalidArgument(f"repeat.changed has {len(repeat.changed)} positions for {len(repeat.numbers)} numbers")
    numbers = earlier.copy()
    for position, number in zip(repeat.changed, map(codec.read_number, repeat.numbers), strict=True):
        if position >= len(earlier) or earlier[position] is None:
            raise InvalidArgument(f"repeat.changed has {position}, which is not the position of a number")
        if type(number) is not type(earlier[position]):
            found, wanted = type(number).__name__, type(earlier[position]).__name__
            raise InvalidArgument(f"the number for inputs[{position}] is of kind {found}; expected {wanted}")
        numbers[position] = number
    return Bindings(message.call, message.chunk, frames.join(repeat.frames, wiring), numbers, repeat.other_live_bytes)


def _announce(name: str, tensors: Sequence[tensor_pb2.Tensor]) -> list[codec.Announced]:
    programs.check_count(f"the number of {name}", len(tensors), limits.MAX_OPERANDS)
    return [
        codec.announced_number(tensor) or codec.Announced(f"{name}[{position}]", tensor)
        for position, tensor in enumerate(tensors)
    ]


def _read_program(
    rpc: Rpc, message: Any, operands: list[codec.Announced], remembered: RememberedPrograms | None
) -> tuple[Program, bytes]:
    """The program, and the hash under which it has just been remembered, if it has."""
    nodes = message.program.nodes
    if len(nodes) == 1 and nodes[0].HasField("remembered"):
        program = None if remembered is None else remembered.get(nodes[0].remembered)
        if program is None:
            raise UnknownProgram(operands)
        if program.arity != len(operands):
            raise InvalidArgument(f"there are {len(operands)} inputs, but the remembered program has {program.arity}")
        if rpc.is_backward:
            programs.check_size(program, is_differentiated=True)
        return program, b""
    program = programs.read_program(message.program, len(operands))
    programs.check_size(program, is_differentiated=rpc.is_backward)
    if remembered is None or not message.call.remember_program:
        return program, b""
    program_hash = programs.hash_of(message.program, program.arity)
    remembered[program_hash] = program
    return program, program_hash


def _read_backward(backward: ops_pb2.Backward, program: Program, operands: Sequence[codec.Announced]) -> Program:
    saves = saved_outputs(program)
    wanted = list(backward.wanted) or [i for i, x in enumerate(operands) if has_gradient(x.outline.spec)]
    seeded = list(backward.seeded) or list(range(len(backward.cotangents)))
    if len(seeded) != len(backward.cotangents):
        raise InvalidArgument(f"seeded lists {len(seeded)} results for {len(backward.cotangents)} cotangents")
    if len(backward.saved) not in (0, len(saves)):
        raise InvalidArgument(f"there are {len(backward.saved)} saved results; expected {len(saves)}")
    return gradient_of(program, wanted, seeded, saves if backward.saved else ())


def _check_present(program: Program, operands: Sequence[codec.Announced]) -> None:
    for operand in operands:
        if operand.outline.pattern_of is not None:
            raise InvalidArgument(f"{operand.name}: pattern_of is for replies only")
    unset = {i for i, x in enumerate(operands) if not x.outline.has_values and not x.outline.kept_as}
    if unset and (needed := unset & read_by_forward(program)):
        raise InvalidArgument(f"{operands[min(needed)].name}: values is unset, but the call reads it")


def _checked_flush(
    flush: program_pb2.Flush, program: Program, operands: Sequence[codec.Announced]
) -> program_pb2.Flush:
    count = len(program.outputs)
    if len(flush.keep_as) != count or any(len(each) not in (0, codec.ID_BYTES) for each in flush.keep_as):
        raise InvalidArgument(f"flush.keep_as must have 0 or {codec.ID_BYTES} bytes for each of the {count} outputs")
    if list(flush.send) != sorted(set(flush.send)) or any(position >= count for position in flush.send):
        raise InvalidArgument(f"flush.send must be rising positions among the {count} outputs")
    if any(position >= len(operands) or not operands[position].outline.kept_as for position in flush.donated):
        raise InvalidArgument("flush.donated must be positions of inputs that have kept_as")
    if any(len(each) != codec.ID_BYTES for each in flush.release):
        raise InvalidArgument(f"flush.release must have {codec.ID_BYTES} bytes for each id")
    if flush.retention not in program_pb2.Retention.values():
        raise InvalidArgument(f"flush.retention is {flush.retention}, which is not one that this server knows")
    if flush.remember_as:
        if len(flush.remember_as) != codec.ID_BYTES:
            raise InvalidArgument(f"flush.remember_as has {len(flush.remember_as)} bytes; expected {codec.ID_BYTES}")
        if inline := [operand.name for operand in operands for data, *_ in operand.buffers if data]:
            raise InvalidArgument(f"{inline[0]} has inline data, but with flush.remember_as it must be streamed")
    return flush
