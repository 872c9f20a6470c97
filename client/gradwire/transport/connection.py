"""Makes calls, and makes them again when a server is lost or busy. Every call is pure, so that is safe."""

import dataclasses
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, TypeVar

import grpc

from gradwire.transport import headers
from gradwire.transport.failures import Misconfigured, translate
from gradwire.transport.forking import gate
from gradwire.transport.link import Link
from gradwire.transport.private_server import PrivateServer
from gradwire.transport.slots import Slot, Slots
from gradwire.transport.stream import Stream
from gradwire.transport.targets import Target
from gradwire_protos import limits
from gradwire_protos.errors import (
    DeadlineExceeded,
    Error,
    InvalidArgument,
    LimitExceeded,
    ServerError,
    Unavailable,
)
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.service_pb2 import InfoReply
from gradwire_protos.wire import codec, framing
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
_CLOSED = "this client has been closed"


class _Process:
    """What a connection has in one process. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.link: Link | None = None
        self.slots = Slots()


class Connection:
    def __init__(self, target: Target, timeout: float, eager_bytes: int = _EAGER_BYTES) -> None:
        self.target = target
        self._eager_bytes = eager_bytes
        self.timeout = timeout
        self._private: PrivateServer | None = None
        self._is_closed = False
        self._processes: dict[int, _Process] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._link().target, self.timeout, self._eager_bytes)

    def _here(self) -> _Process:
        # A parent's entry stays in its child: gRPC's objects must be neither used nor destroyed there.
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, _Process())

    def _link(self) -> Link:
        here = self._here()
        if here.link is None:
            with gate, here.lock:
                if here.link is None and not self._is_closed:
                    here.link = Link(self._resolve(), here.slots.released)
                    weakref.finalize(self, here.link.abandon)
        if self._is_closed or here.link is None:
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
            if self._is_closed:
                return
            self._is_closed = True
        here.slots.release_all()
        if here.link:
            here.link.close()
        if self._private:
            self._private.stop()

    def new_slot(self) -> Slot:
        return Slot(self._here().slots)

    def send_releases(self) -> None:
        if not self._is_closed and (link := self._here().link):
            with gate:
                link.send_releases(wait=True)

    def greet(self) -> None:
        """The first contact. Nothing says yet that the address is right, so it gives up early."""
        try:
            info = self._retry(_ask_info, min(self.timeout, _SILENT_SECONDS), is_first=True)
        except DeadlineExceeded as error:
            raise Unavailable(f"cannot reach {self.target}: it does not answer") from error
        self._eager_bytes = max(info.memory_limit // _EAGER_SHARE, codec.INLINE_BYTES)

    def info(self) -> InfoReply:
        self.send_releases()
        return self._retry(_ask_info, self.timeout)

    def call(
        self, program: Program, operands: Sequence[codec.HostTensor], allocate: codec.Allocate
    ) -> tuple[list[codec.HostTensor], Sequence[int]]:
        """The results, and the operands that the server declined to keep."""
        rpc, arguments, expected = headers.prepare(program, tuple([operand.outline() for operand in operands]))
        arrays = [array for operand in operands for array in operand.buffers()]
        ask_first = sum([array.nbytes for array in arrays]) > self._eager_bytes

        def attempt(link: Link, deadline: float) -> tuple[list[codec.HostTensor], Sequence[int]]:
            # Rounded, the time left is the same for every first attempt, and so is the header.
            left = max(round(deadline - time.monotonic(), 2), 0.01)
            header = arguments + headers.attempt_fields(left, link.take_released(), ask_first)
            if len(header) > limits.MAX_MESSAGE_BYTES:
                raise LimitExceeded(
                    f"the call's header has {len(header)} bytes; the limit is {limits.MAX_MESSAGE_BYTES}"
                )
            stream = link.take_stream(rpc, deadline + _DEADLINE_GRACE_SECONDS)
            reusable = False
            try:
                if ask_first:
                    stream.send(header, [])
                    stream.next_message()
                stream.send(b"" if ask_first else header, arrays)
                if not link.keeps_streams:
                    stream.finish_sending()
                answer, results = _read_reply(stream, expected, allocate)
                reusable = link.keeps_streams and not answer.last
                return results, answer.declined
            except grpc.RpcError:
                if stream.failures:
                    raise stream.failures[0] from None
                if time.monotonic() > stream.deadline:
                    raise DeadlineExceeded(f"{rpc} got no reply within {self.timeout:g} s") from None
                raise
            finally:
                link.give_back(rpc, stream, reusable=reusable)

        return self._retry(attempt, self.timeout)

    def _retry(self, attempt: Callable[[Link, float], T], timeout: float, *, is_first: bool = False) -> T:
        link = self._link()
        began = time.monotonic()
        for failures in count():
            error: Error
            try:
                with gate:
                    return attempt(link, began + timeout)
            except grpc.RpcError as failure:
                error = translate(failure, link.target)
            except (Unavailable, ValueError) as failure:
                # gRPC raises ValueError on a channel that another thread has just closed.
                if not isinstance(failure, Unavailable) and not self._is_closed:
                    raise
                error = Unavailable(str(failure))
            if self._is_closed:
                raise Unavailable(_CLOSED)
            if not isinstance(error, Unavailable):
                raise error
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


def _ask_info(link: Link, deadline: float) -> InfoReply:
    return link.info(deadline - time.monotonic())


def _read_reply(
    stream: Stream, expected: tuple[Spec, ...], allocate: codec.Allocate
) -> tuple[Answer, list[codec.HostTensor]]:
    try:
        chunk, header = framing.split(stream.next_message())
        answer = read_reply(header, expected)
        incoming = codec.Incoming(answer.results, allocate)
        return answer, incoming.receive(stream.next_message, memoryview(answer.chunk) or chunk)
    except InvalidArgument as error:
        raise ServerError(f"the server's reply is malformed: {error}") from None
