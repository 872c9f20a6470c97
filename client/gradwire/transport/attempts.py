"""One attempt at a call: its request goes out on a stream, and its reply is read and checked."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import grpc

from gradwire.transport import headers
from gradwire.transport.failures import translate
from gradwire.transport.link import Link
from gradwire.transport.progress import Progress
from gradwire.transport.stream import Stream
from gradwire_protos import limits
from gradwire_protos.errors import (
    CacheMiss,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    ProgramMiss,
    ServerError,
)
from gradwire_protos.ir.indices import Array
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import Answer, read_reply

# Lets the server's own account of a timeout arrive first.
DEADLINE_GRACE_SECONDS = 0.05
# An attempt that failed only after this long may have had chunks that were too long for its link.
_SLOW_SECONDS = 15.0


@dataclass
class Traffic:
    """Bytes are those of gradwire's messages, without what HTTP/2 and TLS add."""

    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


class Reply(NamedTuple):
    results: list[codec.HostTensor]
    answer: Answer
    # How long the attempt that succeeded took.
    seconds: float


@dataclass(slots=True)
class Call:
    """What all attempts at a call have in common."""

    template: headers.Template
    # The header's fields for the operands, and the positions of those that it names by id.
    operands: bytes
    named: list[int]
    arrays: list[Array]
    upload_bytes: int
    # Whether the arrays wait at the client until the server has admitted the call.
    ask_first: bool
    allocate: codec.Allocate
    # For a flush, the positions of the outputs to download.
    send: tuple[int, ...] | None
    traffic: Traffic
    timeout: float
    progress: Progress | None = None

    def hold_back(self) -> None:
        """For a call that the server has had no room for, so that its data is not sent at each attempt."""
        self.ask_first |= self.upload_bytes > codec.INLINE_BYTES

    def program_fields(self, link: Link) -> bytes:
        known = self.template.may_be_remembered and link.hashes.get(self.template)
        return headers.remembered_program(known) if known else self.template.program

    def fields(self, link: Link) -> bytes:
        return self.program_fields(link) + self.operands

    def header(self, link: Link, left: float, released: tuple[bytes, ...]) -> tuple[bytes, bool]:
        """For an attempt with so many seconds `left`. Also tells whether its chunks should be short."""
        # Rounded, the time left is the same for every first attempt, and so is the header, which both sides cache.
        left = max(round(left, 2), 0.01)
        is_slow = self.timeout - left > _SLOW_SECONDS
        header = self.fields(link) + headers.attempt_fields(left, released, self.ask_first, is_slow)
        if len(header) > limits.MAX_MESSAGE_BYTES:
            raise LimitExceeded(f"the call's header has {len(header)} bytes; the limit is {limits.MAX_MESSAGE_BYTES}")
        return header, is_slow

    def attempt(self, link: Link, deadline: float) -> Reply:
        began, released, stream, reply = time.monotonic(), link.take_released(), None, None
        try:
            header, is_slow = self.header(link, deadline - began, released)
            stream = link.take_stream(self.template.rpc_name, deadline + DEADLINE_GRACE_SECONDS, self.progress)
            if self.ask_first:
                stream.ask(header)
                header = b""
            stream.send(header, self.arrays, self.upload_bytes, is_slow, is_last=not link.keeps_streams)
            self.traffic.round_trips += 1 + self.ask_first
            reply = self.read_reply(link, stream, began)
            return reply
        except grpc.RpcError as failure:
            raise self.explain(failure, link, stream) from None
        finally:
            if reply is None:
                # The server may not have got as far as the releases.
                link.released.extend(released)
            if stream:
                self.traffic.bytes_sent += stream.sent
                self.traffic.bytes_received += stream.received
                if self.progress and reply is None:
                    self.progress.advance(-stream.sent - stream.received)
                link.give_back(stream, reusable=reply is not None and not reply.answer.last)

    def read_reply(self, link: Link, stream: Stream, began: float) -> Reply:
        try:
            if usual := self.template.usual_reply:
                # The results are allocated while the server works.
                answer = usual[1]
                incoming = codec.Incoming(answer.results, self.allocate)
            chunk, header = framing.split(stream.next_message())
            if not usual or header != usual[0]:
                answer = read_reply(header, self.template.outputs, self.send)
                incoming = codec.Incoming(answer.results, self.allocate)
            results = incoming.receive(stream.next_message, memoryview(answer.chunk) if answer.chunk else chunk)
        except InvalidArgument as error:
            raise ServerError(f"the server's reply is malformed: {error}") from None
        link.is_draining, link.down_since = link.is_draining or answer.draining, None
        if answer.program_hash:
            link.hashes[self.template] = answer.program_hash
        return Reply(results, answer, time.monotonic() - began)

    def explain(self, failure: grpc.RpcError, link: Link, stream: Stream | None) -> Error:
        """The `positions` of a cache miss are those of just the operands to send again."""
        if stream and time.monotonic() > stream.deadline:
            return self._out_of_time()
        error = translate(failure, link.target)
        if isinstance(error, CacheMiss | ProgramMiss):
            # Most likely the server is a new one.
            link.hashes.clear()
            link.wirings.clear()
        if isinstance(error, CacheMiss):
            error.positions = [each for each in self.named if each in error.positions or not error.positions]
            if not error.positions:
                return ServerError(f"the server asks for data that it was sent: {error}")
        return error

    def _out_of_time(self) -> DeadlineExceeded:
        message = f"{self.template.rpc_name} got no reply within its timeout of {round(self.timeout, 3):g} s"
        if self.upload_bytes > codec.INLINE_BYTES:
            message += f", which had to cover an upload of {format_size(self.upload_bytes)} too"
        return DeadlineExceeded(message)
