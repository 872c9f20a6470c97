"""Programs to and from the headers of the RPCs that run them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf.message_factory import GetMessageClass

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.planning import Plan, has_gradient, plan
from gradwire_protos.ir.program import Apply, Node, Program, Vjp, gradient_of, program_of, read_by_forward
from gradwire_protos.ops import OPS, Op
from gradwire_protos.v1 import ops_pb2, program_pb2, service_pb2, tensor_pb2
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.signatures import Params

SERVICE = service_pb2.DESCRIPTOR.services_by_name["OpsService"]
CLIENT_KEY_METADATA = "gradwire-client"
_OPS_BY_FIELD = {op.field: op for op in OPS.values()}


@dataclass(frozen=True, eq=False)
class Rpc:
    name: str
    request: Any
    # None for the pair that runs programs.
    op: Op | None
    is_backward: bool


def _bind_rpcs() -> dict[tuple[Op | None, bool], Rpc]:
    stems: dict[str, Op | None] = {"".join(map(str.capitalize, f.split("_"))): op for f, op in _OPS_BY_FIELD.items()}
    stems["Program"] = None
    rpcs = {}
    for method in SERVICE.methods:
        if method.client_streaming:
            is_backward = method.name.endswith("Backward")
            op = stems[method.name.removesuffix("Backward" if is_backward else "Forward")]
            rpcs[op, is_backward] = Rpc(method.name, GetMessageClass(method.input_type), op, is_backward)
    return rpcs


RPCS = _bind_rpcs()


def write_request(program: Program) -> tuple[Rpc, Any, list[tensor_pb2.Tensor]]:
    """The most specific RPC that runs `program`, its header, and where in that each input is to be written."""
    sole = program.sole_node()
    vjp = sole if isinstance(sole, Vjp) and not sole.with_outputs else None
    if vjp:
        program, sole = vjp.program, vjp.program.sole_node()
    if isinstance(sole, Apply) and (sole.op, bool(vjp)) in RPCS:
        rpc = RPCS[sole.op, bool(vjp)]
        request = rpc.request()
        request.call.prefer_double = sole.prefer_double
        sole.op.signature.write(request, sole.params)
        slots = sole.op.signature.add_tensors(request, program.arity)
    else:
        rpc = RPCS[None, bool(vjp)]
        request = rpc.request()
        _check_size(program, order=int(bool(vjp)))
        _write_program(request.program, program)
        slots = [request.inputs.add() for _ in range(program.arity)]
    if vjp:
        backward = request.call.backward
        backward.wanted.extend(vjp.wanted)
        backward.seeded.extend(vjp.seeded)
        slots += [backward.saved.add() for _ in vjp.saved] + [backward.cotangents.add() for _ in vjp.seeded]
    return rpc, request, slots


def _write_program(message: program_pb2.Program, program: Program) -> None:
    message.outputs.extend(program.outputs)
    for node in program.nodes:
        written = message.nodes.add()
        if isinstance(node, Vjp):
            written.vjp.wanted.extend(node.wanted)
            written.vjp.seeded.extend(node.seeded)
            written.vjp.saved.extend(node.saved)
            written.vjp.with_outputs = node.with_outputs
            _write_program(written.vjp.program, node.program)
            slots = [written.vjp.operands.add() for _ in node.inputs]
        else:
            written.prefer_double = node.prefer_double
            arguments = getattr(written, node.op.field)
            node.op.signature.write(arguments, node.params)
            slots = node.op.signature.add_tensors(arguments, len(node.inputs))
        for slot, value in zip(slots, node.inputs, strict=True):
            slot.ref = value


def _check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitExceeded(f"{what} is {count}; the limit is {limit}")


def _check_size(program: Program, order: int) -> int:
    """Refuses a program that is too long or too deep, and returns its length."""
    _check_count("the derivative order", order, limits.MAX_DERIVATIVE_ORDER)
    _check_count("the number of a program's inputs", program.arity, limits.MAX_OPERANDS)
    _check_count("the number of a program's outputs", len(program.outputs), limits.MAX_OPERANDS)
    nested = sum(_check_size(node.program, order + 1) for node in program.nodes if isinstance(node, Vjp))
    _check_count("the program's length", len(program.nodes) + nested, limits.MAX_PROGRAM_NODES)
    return len(program.nodes) + nested


class Request(NamedTuple):
    """A header that has passed every check that needs no data."""

    plan: Plan
    operands: list[codec.Announced]
    call: ops_pb2.Call
    # A first chunk that was not at the front of the message, where `framing.split` would have taken it.
    chunk: bytes


def read_request(rpc: Rpc, header: bytes) -> Request:
    message = framing.parse(rpc.request, header)
    if not message.call.timeout_seconds >= 0:
        raise InvalidArgument(f"timeout_seconds is {message.call.timeout_seconds}; expected 0 or more")
    if message.call.HasField("backward") != rpc.is_backward:
        raise InvalidArgument(f"{rpc.name} {'needs' if rpc.is_backward else 'does not take'} call.backward")
    if rpc.op is None:
        operands = _announce("inputs", message.inputs)
        program = _read_program(message.program, len(operands))
        _check_size(program, order=int(rpc.is_backward))
    else:
        op, signature = rpc.op, rpc.op.signature
        operands = [codec.Announced(f"{op.name}: {name}", getattr(message, name)) for name in signature.operands]
        params = _read_params(op, message)
        if rpc.is_backward and message.call.backward.saved:
            params = Params({**params, **op.saving_params})
        program = program_of(Apply(op, tuple(range(len(operands))), params, message.call.prefer_double))
    if rpc.is_backward:
        backward = message.call.backward
        program = _read_backward(backward, program, operands, rpc.op.saves if rpc.op else ())
        operands += _announce("saved", backward.saved) + _announce("cotangents", backward.cotangents)
    checked = plan(program, [operand.outline.spec for operand in operands])
    _check_present(program, operands)
    return Request(checked, operands, message.call, message.chunk)


def _announce(name: str, tensors: Sequence[tensor_pb2.Tensor]) -> list[codec.Announced]:
    _check_count(f"the number of {name}", len(tensors), limits.MAX_OPERANDS)
    return [codec.Announced(f"{name}[{position}]", tensor) for position, tensor in enumerate(tensors)]


def _read_params(op: Op, message: Any) -> Params:
    try:
        return op.signature.read(message, op.defaults)
    except InvalidArgument as error:
        raise InvalidArgument(f"{op.name}: {error}") from None


def _read_backward(
    backward: ops_pb2.Backward, program: Program, operands: Sequence[codec.Announced], saves: tuple[int, ...]
) -> Program:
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


def _read_program(message: program_pb2.Program, arity: int) -> Program:
    _check_count("the program's length", len(message.nodes), limits.MAX_PROGRAM_NODES)
    return Program(arity, tuple(map(_read_node, message.nodes)), tuple(message.outputs))


def _read_node(message: program_pb2.Node) -> Node:
    field = message.WhichOneof("op")
    if field is None:
        raise InvalidArgument("a node has no op, or one that this server is too old to know")
    if field == "vjp":
        vjp = message.vjp
        inputs = _read_refs("vjp", vjp.operands)
        arity = len(inputs) - len(vjp.saved) - len(vjp.seeded)
        if arity < 0:
            raise InvalidArgument(f"vjp has {len(inputs)} operands, too few for its saved results and cotangents")
        inner = _read_program(vjp.program, arity)
        return Vjp(inner, inputs, tuple(vjp.wanted), tuple(vjp.seeded), tuple(vjp.saved), vjp.with_outputs)
    op, arguments = _OPS_BY_FIELD[field], getattr(message, field)
    inputs = _read_refs(op.name, op.signature.tensors(arguments))
    return Apply(op, inputs, _read_params(op, arguments), message.prefer_double)


def _read_refs(name: str, tensors: Sequence[tensor_pb2.Tensor]) -> tuple[int, ...]:
    _check_count(f"the number of operands of {name}", len(tensors), limits.MAX_OPERANDS)
    if not all(tensor.HasField("ref") for tensor in tensors):
        raise InvalidArgument(f"{name}: within a program, every operand must be a ref")
    return tuple(tensor.ref for tensor in tensors)
