"""One attempt at a call: its request goes out on a stream, and its reply is read and checked."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import grpc

from gradwire.transport import headers
from gradwire.transport.link import Link
from gradwire.transport.progress import Progress
from gradwire.transport.stream import Stream
from gradwire_protos import limits
from gradwire_protos.errors import DeadlineExceeded, InvalidArgument, LimitExceeded, ServerError
from gradwire_protos.ir.indices import Array
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import Answer, read_reply

# Lets the server's own account of a timeout arrive first.
_DEADLINE_GRACE_SECONDS = 0.05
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

    prepared: headers.Prepared
    # The header's fields for the program, or for its hash, and for the operands.
    program: bytes
    operands: bytes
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

    def attempt(self, link: Link, deadline: float) -> Reply:
        began = time.monotonic()
        # Rounded, the time left is the same for every first attempt, and so is the header, which both sides cache.
        left = max(round(deadline - began, 2), 0.01)
        is_slow, released = self.timeout - left > _SLOW_SECONDS, link.take_released()
        header = self.program + self.operands + headers.attempt_fields(left, released, self.ask_first, is_slow)
        if len(header) > limits.MAX_MESSAGE_BYTES:
            link.released.extend(released)
            raise LimitExceeded(f"the call's header has {len(header)} bytes; the limit is {limits.MAX_MESSAGE_BYTES}")
        stream = link.take_stream(self.prepared.rpc_name, deadline + _DEADLINE_GRACE_SECONDS, self.progress)
        reply = None
        try:
            if self.ask_first:
                stream.ask(header)
                header = b""
            stream.send(header, self.arrays, self.upload_bytes, is_slow, is_last=not link.keeps_streams)
            self.traffic.round_trips += 1 + self.ask_first
            reply = self._read_reply(stream, began)
            return reply
        except grpc.RpcError:
            if time.monotonic() > stream.deadline:
                raise self._out_of_time() from None
            raise
        finally:
            self.traffic.bytes_sent += stream.sent
            self.traffic.bytes_received += stream.received
            if reply is None:
                # The server may not have got as far as the releases.
                link.released.extend(released)
                if self.progress:
                    self.progress.advance(-stream.sent - stream.received)
            link.give_back(stream, reusable=reply is not None and not reply.answer.last)

    def _read_reply(self, stream: Stream, began: float) -> Reply:
        try:
            chunk, header = framing.split(stream.next_message())
            answer = read_reply(header, self.prepared.outputs, self.send)
            incoming = codec.Incoming(answer.results, self.allocate)
            results = incoming.receive(stream.next_message, memoryview(answer.chunk) if answer.chunk else chunk)
        except InvalidArgument as error:
            raise ServerError(f"the server's reply is malformed: {error}") from None
        return Reply(results, answer, time.monotonic() - began)

    def _out_of_time(self) -> DeadlineExceeded:
        message = f"{self.prepared.rpc_name} got no reply within its timeout of {round(self.timeout, 3):g} s"
        if self.upload_bytes > codec.INLINE_BYTES:
            message += f", which had to cover an upload of {format_size(self.upload_bytes)} too"
        return DeadlineExceeded(message)
