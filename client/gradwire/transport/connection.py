"""Makes calls, and makes them again when a server is lost or busy. Every call is pure, so that is safe."""

import atexit
import dataclasses
import os
import random
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

import grpc

from gradwire.transport import headers
from gradwire.transport.failures import Misconfigured, Untrusted, translate
from gradwire.transport.forking import gate
from gradwire.transport.handles import Handle, Handles
from gradwire.transport.link import Link
from gradwire.transport.private_server import PrivateServer
from gradwire.transport.progress import WATCHED_FROM_BYTES, Progress
from gradwire.transport.stream import Stream
from gradwire.transport.targets import Target
from gradwire_protos import limits
from gradwire_protos.errors import (
    CacheMiss,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    ProgramMiss,
    ServerError,
    Unavailable,
)
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.sizes import format_size
from gradwire_protos.v1.program_pb2 import Flush
from gradwire_protos.v1.service_pb2 import InfoReply
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.arguments import TOO_OLD
from gradwire_protos.wire.replies import Answer, read_reply

T = TypeVar("T")

# How long a first contact is tried: when nothing listens, when something hangs up, and when nothing answers.
_REFUSED_SECONDS = 4.0
_MISCONFIGURED_SECONDS = 1.0
_SILENT_SECONDS = 8.0
_FIRST_BACKOFF_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 1.0
# Lets the server's own account of a timeout arrive first.
_DEADLINE_GRACE_SECONDS = 0.05
# An upload above one part in this many of the server's memory waits here, not there, until it is admitted.
_EAGER_SHARE = 256
_EAGER_BYTES = 64 << 20
# An attempt that failed only after this long may have had chunks that were too long for its link.
_SLOW_SECONDS = 15.0
# Above what 1 Gbit/s carries in both directions together.
_LOOPBACK_BYTES_PER_SECOND = 280e6
_CLOSED = "this client has been closed"


@dataclasses.dataclass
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


class _Call(NamedTuple):
    prepared: headers.Prepared
    operands: bytes
    arrays: list[Array]
    allocate: codec.Allocate
    # As in Flush.
    send: tuple[int, ...] | None
    timeout: float
    progress: Progress | None = None


class _Process:
    """What a connection has in one process. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.link: Link | None = None
        self.handles = Handles()
        # The hashes under which the server has said that it remembers programs.
        self.hashes: weakref.WeakKeyDictionary[headers.Prepared, bytes] = weakref.WeakKeyDictionary()


class Connection:
    def __init__(
        self, target: Target, timeout: float, eager_bytes: int = _EAGER_BYTES, progress: bool | None = None
    ) -> None:
        self.target = target
        self.progress = progress
        self._memory_limit = 0
        self._best_rate = 0.0
        self._eager_bytes = eager_bytes
        self.timeout = timeout
        self._private: PrivateServer | None = None
        self.is_closed = False
        self._processes: dict[int, _Process] = {}
        self.traffic = Traffic()

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, self.settings()

    def settings(self) -> tuple[Target, float, int, bool | None]:
        """The arguments for another connection to the same server."""
        return self._link().target, self.timeout, self._eager_bytes, self.progress

    def _here(self) -> _Process:
        # A parent's entry stays in its child: gRPC's objects must be neither used nor destroyed there.
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, _Process())

    def _link(self) -> Link:
        here = self._here()
        if here.link is None:
            with gate, here.lock:
                if here.link is None and not self.is_closed:
                    here.link = Link(self._resolve(), here.handles.released)
                    weakref.finalize(self, here.link.abandon).atexit = False
                    _linked.add(self)
        if self.is_closed or here.link is None:
            raise Unavailable(_CLOSED)
        return here.link

    def _resolve(self) -> Target:
        if self.target.addresses:
            return self.target
        self._private = self._private or PrivateServer()
        self._private.ensure_running()
        return dataclasses.replace(self.target, addresses=(self._private.address,))

    def close(self) -> None:
        here = self._here()
        with here.lock:
            if self.is_closed:
                return
            self.is_closed = True
        here.handles.release_all()
        if here.link:
            here.link.close()
        if self._private:
            self._private.stop()

    def handles(self) -> Handles:
        return self._here().handles

    def new_handle(self) -> Handle:
        return Handle(self.handles())

    def sticky(self) -> "Connection":
        """This connection, or a twin that keeps to one replica, as values that stay on the server need."""
        if self.target.balance == "sticky" or not self.target.addresses:
            return self
        twin = Connection(
            dataclasses.replace(self.target, balance="sticky"), self.timeout, self._eager_bytes, self.progress
        )
        twin.traffic = self.traffic
        return twin

    def send_releases(self) -> None:
        if not self.is_closed and (link := self._here().link):
            with gate:
                link.send_releases(wait=True)

    def greet(self) -> None:
        """The first contact. Nothing says yet that the address is right, so it gives up early."""
        try:
            info = self._retry(_ask_info, min(self.timeout, _SILENT_SECONDS), is_first=True)
        except DeadlineExceeded as error:
            raise Unavailable(f"cannot reach {self.target}: it does not answer") from error
        self._eager_bytes = max(info.memory_limit // _EAGER_SHARE, codec.INLINE_BYTES)
        self._memory_limit = info.memory_limit

    def note_transfer(self, nbytes: int, seconds: float) -> None:
        self._best_rate = max(self._best_rate, nbytes / max(seconds, 1e-6))

    @property
    def shares_cores(self) -> bool:
        """Whether the server is on this machine. A local address may be a tunnel, but no tunnel is this fast."""
        return self._best_rate > _LOOPBACK_BYTES_PER_SECOND and self.target.is_local

    def memory_limit(self) -> int:
        """The server's, as of the first contact."""
        self._memory_limit = self._memory_limit or self.info().memory_limit
        return self._memory_limit

    def info(self) -> InfoReply:
        self.send_releases()
        return self._retry(_ask_info, self.timeout)

    def call(
        self,
        program: Program,
        operands: Sequence[codec.HostTensor],
        allocate: codec.Allocate,
        flush: Flush | None = None,
        within: tuple[float, Progress] | None = None,
    ) -> Reply:
        """`within` is for a tile: the deadline and the progress of the call that it is part of."""
        prepared = headers.prepare(program, tuple([operand.spec for operand in operands]), flush is not None)
        arrays = [array for operand in operands for array in operand.buffers()]
        send = None if flush is None else tuple(flush.send)
        call = _Call(prepared, prepared.operands(operands, flush), arrays, allocate, send, self.timeout)
        if within:
            return self._call_by_hash(call._replace(timeout=within[0] - time.monotonic(), progress=within[1]))
        sizes = prepared.output_bytes if send is None else [prepared.output_bytes[position] for position in send]
        nbytes = sum([array.nbytes for array in arrays]) + sum(sizes)
        if nbytes < WATCHED_FROM_BYTES:
            return self._call_by_hash(call)
        with Progress(self.progress, nbytes) as progress:
            reply = self._call_by_hash(call._replace(progress=progress))
        self.note_transfer(nbytes, reply.seconds)
        return reply

    def _call_by_hash(self, call: _Call) -> Reply:
        """Names the program by its hash if the server has seen it before."""
        prepared, hashes = call.prepared, self._here().hashes
        if known := hashes.get(prepared):
            try:
                return self._call(call, headers.remembered_program(known))
            except (CacheMiss, ProgramMiss, InvalidArgument) as error:
                # A replica from before there were hashes takes one for an op that it does not know.
                if isinstance(error, InvalidArgument) and TOO_OLD not in str(error):
                    raise
                hashes.pop(prepared, None)
                if isinstance(error, CacheMiss):
                    raise
        reply = self._call(call, prepared.program)
        if reply.answer.program_hash:
            hashes[prepared] = reply.answer.program_hash
        return reply

    def _call(self, call: _Call, program: bytes) -> Reply:
        prepared, operands, arrays, allocate, send, timeout, progress = call
        arguments = program + operands
        rpc, nbytes = prepared.route.rpc.name, sum([array.nbytes for array in arrays])
        ask_first = nbytes > self._eager_bytes

        def attempt(link: Link, deadline: float) -> Reply:
            began = time.monotonic()
            # Rounded, the time left is the same for every first attempt, and so is the header.
            left = max(round(deadline - began, 2), 0.01)
            is_slow, released = timeout - left > _SLOW_SECONDS, link.take_released()
            header = arguments + headers.attempt_fields(left, released, ask_first, is_slow)
            if len(header) > limits.MAX_MESSAGE_BYTES:
                raise LimitExceeded(
                    f"the call's header has {len(header)} bytes; the limit is {limits.MAX_MESSAGE_BYTES}"
                )
            stream = link.take_stream(rpc, deadline + _DEADLINE_GRACE_SECONDS)
            stream.begin_call(progress)
            reusable = is_answered = False
            try:
                if ask_first:
                    stream.ask(header)
                stream.send(b"" if ask_first else header, arrays, short_chunks=is_slow)
                self.traffic.round_trips += 1 + ask_first
                if not link.keeps_streams:
                    stream.finish_sending()
                answer, results = _read_reply(stream, prepared.outputs, send, allocate)
                reusable = link.keeps_streams and not answer.last
                is_answered = True
                return Reply(results, answer, time.monotonic() - began)
            except grpc.RpcError:
                if time.monotonic() > stream.deadline:
                    raise DeadlineExceeded(_out_of_time(rpc, self.timeout, nbytes)) from None
                raise
            finally:
                self.traffic.bytes_sent += stream.sent
                self.traffic.bytes_received += stream.received
                if not is_answered:
                    # A call that failed may not have got as far as its releases.
                    self.handles().released.extend(released)
                    if progress:
                        progress.advance(-stream.sent - stream.received)
                link.give_back(rpc, stream, reusable=reusable)

        return self._retry(attempt, timeout)

    def _retry(self, attempt: Callable[[Link, float], T], timeout: float, *, is_first: bool = False) -> T:
        link = self._link()
        began = time.monotonic()
        has_warned = False
        for failures in count():
            error: Error
            try:
                with gate:
                    return attempt(link, began + timeout)
            except grpc.RpcError as failure:
                error = translate(failure, link.target)
            except (Unavailable, ValueError) as failure:
                # gRPC raises ValueError on a channel that another thread has just closed.
                if not isinstance(failure, Unavailable) and not self.is_closed:
                    raise
                error = Unavailable(str(failure))
            if self.is_closed:
                raise Unavailable(_CLOSED)
            if not isinstance(error, Unavailable):
                try:
                    raise error
                finally:
                    # Its traceback holds this frame, and the cycle would keep the caller's values on the server.
                    del error
            if isinstance(error, Untrusted) and not (is_first or has_warned):
                warnings.warn(f"{error}; trying again for up to {timeout:g} s", stacklevel=1)
                has_warned = True
            patience = _MISCONFIGURED_SECONDS if isinstance(error, Misconfigured) else _REFUSED_SECONDS
            left = began + (min(patience, timeout) if is_first else timeout) - time.monotonic()
            # The first retry is immediate: most often, a kept stream had merely been closed.
            pause = random.uniform(0.5, 1) * min(
                _FIRST_BACKOFF_SECONDS * (2 ** min(failures, 16) - 1), _LONGEST_BACKOFF_SECONDS
            )
            if pause >= left:
                raise Unavailable(f"{error}; gave up after {time.monotonic() - began:.1f} s")
            with gate:
                link.close_idle()
            time.sleep(pause)
            if self._private:
                self._private.ensure_running()
        raise AssertionError


_linked: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _free_entries() -> None:
    """A script that ends without `close` leaves nothing in the server's cache."""
    for connection in list(_linked):
        connection.handles().release_all()
        connection.send_releases()


def _out_of_time(rpc: str, timeout: float, nbytes: int) -> str:
    upload = f", which had to cover an upload of {format_size(nbytes)} too" if nbytes > codec.INLINE_BYTES else ""
    return f"{rpc} got no reply within its timeout of {timeout:g} s{upload}"


def _ask_info(link: Link, deadline: float) -> InfoReply:
    return link.info(deadline - time.monotonic())


def _read_reply(
    stream: Stream, outputs: tuple[Spec, ...], send: tuple[int, ...] | None, allocate: codec.Allocate
) -> tuple[Answer, list[codec.HostTensor]]:
    try:
        chunk, header = framing.split(stream.next_message())
        answer = read_reply(header, outputs, send)
        incoming = codec.Incoming(answer.results, allocate)
        return answer, incoming.receive(stream.next_message, memoryview(answer.chunk) or chunk)
    except InvalidArgument as error:
        raise ServerError(f"the server's reply is malformed: {error}") from None
