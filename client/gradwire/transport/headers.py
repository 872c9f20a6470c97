"""The header of a call. All but its operands is written once for each program and specs.

Protobuf merges messages that are written one after the other, so a header is a few cached pieces joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter

from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.v1.program_pb2 import Flush, ProgramRequest
from gradwire_protos.v1.tensor_pb2 import Tensor
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import Answer, dense_header, read_reply
from gradwire_protos.wire.rpcs import FLUSH, Route, route_of

_REMEMBERED_PLANS = 64
_REMEMBERED_OPERANDS = 4096
# A shorter program is not worth a place in the server's memory.
_HASHED_FROM_BYTES = 256
_KEEP_AS = attrgetter("keep_as")


@dataclass(frozen=True, eq=False)
class Template:
    """What the headers of one program on operands of given specs have in common."""

    route: Route
    # The program, or the attributes of the RPC's own op.
    program: bytes
    outputs: tuple[Spec, ...]
    # The size of each output's values, as far as its spec tells.
    output_bytes: tuple[int, ...]
    rpc_name: str
    may_be_remembered: bool

    @cached_property
    def usual_reply(self) -> tuple[bytes, Answer] | None:
        """For a direct call with small, dense results: the header that its reply will most likely have."""
        is_small = sum(self.output_bytes) <= framing.CHUNK_BYTES + framing.SLACK_BYTES
        if self.route.rpc is FLUSH or not is_small or any(spec.is_sparse for spec in self.outputs):
            return None
        header = dense_header(self.outputs)
        return header, read_reply(header, self.outputs)

    def download_bytes(self, send: tuple[int, ...] | None) -> int:
        return sum(self.output_bytes if send is None else [self.output_bytes[position] for position in send])

    def operands(self, outlines: tuple[codec.Outline, ...]) -> bytes:
        # A loop sends an op the same few headers, and writing one is a good part of a small call.
        is_repeated = self.route.rpc.op and not any(map(_KEEP_AS, outlines))
        return _operands_of_op(self, outlines) if is_repeated else self.write_operands(outlines)

    def write_operands(self, outlines: Sequence[codec.Outline], flush: Flush | None = None) -> bytes:
        request = self.route.rpc.request()
        request.call.packed_reply = True
        for field, outline in zip(self.route.add_operands(request), outlines, strict=True):
            # Ids differ from call to call, so they are left out of what is cached.
            field.MergeFromString(_operand(codec.Outline(*outline[:4])))
            if outline.kept_as:
                field.kept_as = outline.kept_as
            elif outline.keep_as:
                field.keep_as = outline.keep_as
        if flush is not None:
            request.flush.CopyFrom(flush)
        written: bytes = request.SerializeToString()
        return written


_operands_of_op = lru_cache(_REMEMBERED_PLANS)(Template.write_operands)


@lru_cache(_REMEMBERED_PLANS)
def template_of(program: Program, specs: tuple[Spec, ...]) -> Template:
    """Raises if the call has no meaning."""
    outputs = plan(program, specs).outputs
    return new_template(route_of(program), outputs)


def new_template(route: Route, outputs: tuple[Spec, ...]) -> Template:
    request = route.rpc.request()
    route.write_program(request)
    request.call.remember_program = route.rpc.op is None and request.ByteSize() >= _HASHED_FROM_BYTES
    sizes = tuple(spec.values_bytes for spec in outputs)
    return Template(route, request.SerializeToString(), outputs, sizes, route.rpc.name, request.call.remember_program)


@lru_cache(_REMEMBERED_OPERANDS)
def _operand(outline: codec.Outline) -> bytes:
    message = Tensor()
    codec.write_outline(message, outline)
    return message.SerializeToString()


def remembered_program(program_hash: bytes) -> bytes:
    """What takes the place of `Template.program` once the server knows it."""
    request = ProgramRequest()
    request.program.nodes.add(remembered=program_hash)
    return request.SerializeToString()


@lru_cache(_REMEMBERED_PLANS)
def attempt_fields(timeout: float, release: tuple[bytes, ...], ask_first: bool, short_chunks: bool) -> bytes:
    """What differs from one attempt to the next. `call` is the same field in every kind of request."""
    request = UnaryRequest()
    request.call.timeout_seconds, request.call.ask_first = timeout, ask_first
    request.call.heartbeats, request.call.short_chunks = True, short_chunks
    request.call.release.extend(release)
    return request.SerializeToString()
