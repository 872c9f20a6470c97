"""Calls that go down one stream without waiting for each other. The server runs and answers them in order."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import grpc

from gradwire.transport.attempts import DEADLINE_GRACE_SECONDS, Call, Reply
from gradwire.transport.backoff import Backoff
from gradwire.transport.connection import Connection
from gradwire.transport.flushes import FlushCall
from gradwire.transport.grpc_call import DuplexCall
from gradwire.transport.link import Link
from gradwire.transport.progress import Progress
from gradwire.transport.stream import Stream
from gradwire.transport.worker import Worker
from gradwire_protos.errors import Unavailable
from gradwire_protos.v1.program_pb2 import RETENTION_IRREPLACEABLE
from gradwire_protos.wire import framing

OnReply = Callable[[Reply | Exception], None]


class Pipeline:
    """For one thread, which stays within the fork gate from its first `send` until it calls `end`.

    A failure ends the stream, so the calls behind it get no reply. They must be sent again after `end`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._reader = Worker()
        self._link: Link | None = None
        self._stream: Stream | None = None
        self._has_ended = False
        # For each call without a reply, the connection's own releases that it carries.
        self._unanswered: deque[tuple[bytes, ...]] = deque()
        # Set during an outage, so that one timeout covers all attempts at the first call.
        self._backoff: Backoff | None = None
        self._began = 0.0
        self._is_turned_away = False

    def send(self, call: FlushCall, on_reply: OnReply, *, is_counted: bool = True) -> None:
        """`on_reply` is called from another thread."""
        link = self._link = self._link or self._connection.link()
        link.has_flushed, link.is_irreplaceable = True, call.arguments.retention == RETENTION_IRREPLACEABLE
        if self._backoff and self._is_turned_away:
            call.hold_back()
        now, unordered = time.monotonic(), link.take_released()
        if not (self._unanswered or self._backoff):
            self._began = now
        self._unanswered.append(unordered)
        left = call.timeout - (now - self._began if self._backoff else 0)
        header, is_slow = call.header(link, left, unordered)
        if self._stream is None:
            self._stream, self._has_ended = link.take_stream(call.template.rpc_name, math.inf, None), False
        duplex = self._stream.call
        assert isinstance(duplex, DuplexCall)
        progress = Progress(self._connection.progress, call.upload_bytes + call.template.download_bytes(call.send))
        call.traffic.round_trips += is_counted + call.ask_first
        duplex.post(_messages(call, header, is_slow, progress))
        self._reader.post(partial(self._read, link, self._stream, duplex, call, left, progress, on_reply))

    def _read(
        self, link: Link, stream: Stream, duplex: DuplexCall, call: Call, left: float, bar: Progress, on_reply: OnReply
    ) -> None:
        if self._has_ended:
            return
        # A call's time starts when the one before it has been answered.
        began = time.monotonic()
        stream.begin_call(began + left + DEADLINE_GRACE_SECONDS, bar)
        outcome: Reply | Exception
        try:
            with bar:
                if call.ask_first:
                    stream.receive()
                    duplex.resume()
                outcome = call.read_reply(link, stream, began)
        except grpc.RpcError as failure:
            outcome = call.explain(failure, link, stream)
        except Exception as error:
            outcome = error
        stream.deadline = math.inf
        call.traffic.bytes_received += stream.received
        if not isinstance(outcome, Reply) or outcome.answer.last:
            self._has_ended = True
        on_reply(outcome)

    def note_reply(self) -> None:
        """For each call that has succeeded."""
        self._unanswered.popleft()
        self._began, self._backoff = time.monotonic(), None

    def end(self) -> None:
        """Gives the stream back, and cancels the calls that are still on it."""
        link, stream, is_whole = self._link, self._stream, not (self._unanswered or self._has_ended)
        if stream and not is_whole:
            self._has_ended = True
            stream.cancel()
            self._reader.wait()
        if link:
            link.released.extend(chain(*self._unanswered))
            if stream:
                link.give_back(stream, reusable=is_whole)
        self._link, self._stream, self._unanswered = None, None, deque()

    def sit_out(self, outage: Unavailable, *, may_leave_values: bool) -> None:
        """Pauses before the next attempt, or raises once the first unanswered call is out of time."""
        self._backoff = self._backoff or Backoff(self._began, self._connection.timeout, is_first_contact=False)
        self._is_turned_away = bool(outage.needed_bytes)
        self._connection.sit_out(outage, self._backoff, self._connection.link(), may_leave_values=may_leave_values)

    def end_outage(self) -> None:
        """The server has answered, if only with an error, or the caller has given up on it."""
        self._backoff = None


def _messages(call: Call, header: bytes, is_slow: bool, progress: Progress) -> Iterator[bytes]:
    asking = (header, b"") if call.ask_first else ()
    chunks = framing.messages(b"" if asking else header, call.arrays, call.upload_bytes, is_slow)
    for message in chain(asking, (message for message, _ in chunks)):
        call.traffic.bytes_sent += len(message)
        progress.advance(len(message))
        yield message
