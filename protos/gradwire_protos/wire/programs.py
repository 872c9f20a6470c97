"""Programs to and from their messages."""

import hashlib
from collections.abc import Sequence

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.program import Apply, Node, Program, Scan, Vjp
from gradwire_protos.ops import OPS
from gradwire_protos.v1 import program_pb2, tensor_pb2
from gradwire_protos.wire import arguments

# These ops may also arrive in a field of their own.
_OPS_BY_FIELD = {
    field: op
    for op in OPS.values()
    if (field := op.name.replace(".", "_")) in program_pb2.Node.DESCRIPTOR.fields_by_name
}


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise LimitExceeded(f"{what} is {count}; the limit is {limit}")


def check_size(program: Program, *, is_differentiated: bool) -> None:
    """Refuses a program that is too long or too deep."""
    check_count("the derivative order", program.order + is_differentiated, limits.MAX_DERIVATIVE_ORDER)
    check_count("the program's length", program.length, limits.MAX_PROGRAM_NODES)


def _check_ends(arity: int, outputs: Sequence[int]) -> None:
    check_count("the number of a program's inputs", arity, limits.MAX_OPERANDS)
    check_count("the number of a program's outputs", len(outputs), limits.MAX_OPERANDS)


def hash_of(message: program_pb2.Program, arity: int) -> bytes:
    """The server computes this itself, so that no client can file one program under the hash of another."""
    return hashlib.sha256(arity.to_bytes(8) + message.SerializeToString()).digest()


def write_program(message: program_pb2.Program, program: Program) -> None:
    _check_ends(program.arity, program.outputs)
    message.outputs.extend(program.outputs)
    for node in program.nodes:
        _write_node(message.nodes.add(), node)


def _write_node(message: program_pb2.Node, node: Node) -> None:
    if isinstance(node, Vjp):
        message.vjp.wanted.extend(node.wanted)
        message.vjp.seeded.extend(node.seeded)
        message.vjp.saved.extend(node.saved)
        message.vjp.with_outputs = node.with_outputs
        write_program(message.vjp.program, node.program)
        for value in node.inputs:
            message.vjp.operands.add(ref=value)
        return
    if isinstance(node, Scan):
        _write_scan(message.scan, node)
        return
    message.prefer_double = node.prefer_double
    message.named.name = node.op.name
    message.named.operands.extend(node.inputs)
    arguments.write_attributes(node.op, message.named, node.params)


def _write_scan(message: program_pb2.Scan, scan: Scan) -> None:
    message.operands.extend(scan.inputs)
    message.turns, message.first_turn = scan.turns, scan.first_turn
    message.carries, message.sequences, message.seeds = scan.carries, scan.sequences, scan.seeds
    write_program(message.body, scan.program)
    if scan.history:
        _write_scan(message.history, scan.history)


def read_program(message: program_pb2.Program, arity: int) -> Program:
    _check_ends(arity, message.outputs)
    check_count("the program's length", len(message.nodes), limits.MAX_PROGRAM_NODES)
    return Program(arity, tuple(map(_read_node, message.nodes)), tuple(message.outputs))


def _read_node(message: program_pb2.Node) -> Node:
    field = message.WhichOneof("op")
    if field is None:
        raise InvalidArgument(f"a node has no op, or one that {arguments.TOO_OLD}")
    if field == "remembered":
        raise InvalidArgument("a remembered program must be the only node of its request")
    if field == "vjp":
        return _read_vjp(message.vjp)
    if field == "scan":
        return _read_scan(message.scan)
    if field == "named":
        named = message.named
        if named.name not in OPS:
            raise InvalidArgument(f"{named.name[:40]!r} is no op, or one that {arguments.TOO_OLD}")
        op = OPS[named.name]
        check_count(f"the number of operands of {op.name}", len(named.operands), limits.MAX_OPERANDS)
        return Apply(op, tuple(named.operands), arguments.read_attributes(op, named), message.prefer_double)
    op, own = _OPS_BY_FIELD[field], getattr(message, field)
    inputs = _read_refs(op.name, arguments.operand_fields(op, own))
    return Apply(op, inputs, arguments.read_fields(op, own), message.prefer_double)


def _read_scan(scan: program_pb2.Scan) -> Scan:
    body, counts = read_program(scan.body, len(scan.operands)), (scan.carries, scan.sequences, scan.seeds)
    history = _read_scan(scan.history) if scan.HasField("history") else None
    return Scan(body, tuple(scan.operands), scan.turns, *counts, scan.first_turn, history)


def _read_vjp(vjp: program_pb2.Vjp) -> Vjp:
    inputs = _read_refs("vjp", vjp.operands)
    arity = len(inputs) - len(vjp.saved) - len(vjp.seeded)
    if arity < 0:
        raise InvalidArgument(f"vjp has {len(inputs)} operands, too few for its saved results and cotangents")
    inner = read_program(vjp.program, arity)
    return Vjp(inner, inputs, tuple(vjp.wanted), tuple(vjp.seeded), tuple(vjp.saved), vjp.with_outputs)


def _read_refs(name: str, tensors: Sequence[tensor_pb2.Tensor]) -> tuple[int, ...]:
    check_count(f"the number of operands of {name}", len(tensors), limits.MAX_OPERANDS)
    if not all(tensor.HasField("ref") for tensor in tensors):
        raise InvalidArgument(f"{name}: within a program, every operand must be a ref")
    return tuple(tensor.ref for tensor in tensors)
