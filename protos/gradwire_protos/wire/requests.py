"""The gate for a request's header: every check that needs no data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, ProgramMiss
from gradwire_protos.ir.planning import Plan, has_gradient, plan
from gradwire_protos.ir.program import Apply, Program, gradient_of, program_of, read_by_forward, saved_outputs
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1 import ops_pb2, program_pb2, tensor_pb2
from gradwire_protos.wire import arguments, codec, framing, programs
from gradwire_protos.wire.rpcs import FLUSH, Rpc


class Request(NamedTuple):
    plan: Plan
    operands: list[codec.Announced]
    call: ops_pb2.Call
    # A first chunk that was not at the front of the message, where `framing.split` would have taken it.
    chunk: bytes
    # For Reply.program_hash.
    program_hash: bytes = b""
    flush: program_pb2.Flush | None = None


class RememberedPrograms(Protocol):
    def get(self, program_hash: bytes, /) -> Program | None: ...

    def __setitem__(self, program_hash: bytes, program: Program, /) -> None: ...


class UnknownProgram(ProgramMiss):
    """Lists the operands, so that a server that has lost those too can say so in the same round trip."""

    def __init__(self, operands: list[codec.Announced]) -> None:
        super().__init__("the server knows no program by this hash; send it whole")
        self.operands = operands


def read_request(
    rpc: Rpc,
    header: bytes,
    remembered: RememberedPrograms | None = None,
    planner: Callable[[Program, tuple[Spec, ...]], Plan] = plan,
) -> Request:
    message = framing.parse(rpc.request, header)
    if not message.call.timeout_seconds >= 0:
        raise InvalidArgument(f"timeout_seconds is {message.call.timeout_seconds}; expected 0 or more")
    if message.call.HasField("backward") != rpc.is_backward:
        raise InvalidArgument(f"{rpc.name} {'needs' if rpc.is_backward else 'does not take'} call.backward")
    program_hash = b""
    if rpc.op is None:
        if message.HasField("flush") != (rpc is FLUSH):
            raise InvalidArgument(f"{rpc.name} {'needs' if rpc is FLUSH else 'does not take'} flush")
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
    flush = _checked_flush(message.flush, program, operands) if rpc is FLUSH else None
    return Request(checked, operands, message.call, message.chunk, program_hash, flush)


def _announce(name: str, tensors: Sequence[tensor_pb2.Tensor]) -> list[codec.Announced]:
    programs.check_count(f"the number of {name}", len(tensors), limits.MAX_OPERANDS)
    return [codec.Announced(f"{name}[{position}]", tensor) for position, tensor in enumerate(tensors)]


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
    return flush
