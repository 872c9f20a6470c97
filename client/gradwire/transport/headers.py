"""The header of a call, written once for all the calls that differ only in their data."""

from functools import lru_cache
from typing import NamedTuple

from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.wire import codec
from gradwire_protos.wire.rpcs import route_of

_REMEMBERED_HEADERS = 64


class Prepared(NamedTuple):
    rpc: str
    header: bytes
    expected: tuple[Spec, ...]


@lru_cache(_REMEMBERED_HEADERS)
def prepare(program: Program, operands: tuple[codec.Outline, ...]) -> Prepared:
    """Raises if the call has no meaning."""
    expected = plan(program, [operand.spec for operand in operands]).outputs
    route = route_of(program)
    rpc, request = route.rpc, route.rpc.request()
    route.write_program(request)
    slots = route.add_operands(request)
    request.call.packed_reply = True
    for slot, operand in zip(slots, operands, strict=True):
        codec.write_outline(slot, operand)
    return Prepared(rpc.name, request.SerializeToString(), expected)


@lru_cache(_REMEMBERED_HEADERS)
def attempt_fields(timeout: float, release: tuple[bytes, ...], ask_first: bool) -> bytes:
    """To be appended to a header. Protobuf merges the two, and `call` is the same field in every request."""
    request = UnaryRequest()
    request.call.timeout_seconds, request.call.ask_first = timeout, ask_first
    request.call.release.extend(release)
    return request.SerializeToString()
