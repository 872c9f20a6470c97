"""Streaming RPCs that their handlers' own threads drive.

grpcio's public server passes every message, sent or received, through one polling thread, which doubles the wake-ups
of a call. Here each RPC has a completion queue of its own. That takes grpcio's private layer, so no other file of the
server touches it.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from gradwire_protos.errors import REASON_TRAILER, Unavailable

_NO_FLAGS = 0
# A status goes out at once unless the client has stopped reading, and then it must not hold a thread.
_STATUS_SECONDS = 0.01
# Asking gRPC whether the caller is still there costs as much as a small kernel, so an answer is good for this long.
_ACTIVE_SECONDS = 0.002


class Gone(Exception):
    """The caller cancelled, or was dropped."""


class Status(NamedTuple):
    code: grpc.StatusCode = grpc.StatusCode.OK
    details: str = ""
    trailers: tuple[tuple[str, Any], ...] = ()


_FULL = Status(Unavailable.status, "the server is busy: it has no thread free", ((REASON_TRAILER, Unavailable.reason),))


class GrpcCall:
    """One thread at a time may use it, but any may `cancel` it."""

    def __init__(self, arrival: Any, queue: Any) -> None:
        self.metadata = arrival.invocation_metadata
        self._call = arrival.call
        self._queue = queue
        # The names of the batches under way. Freeing the queue before they have ended would block the interpreter.
        self._due: set[str] = set()
        self._start("ending", cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS))
        self._has_answered = False
        self._ask_at = 0.0

    def peer(self) -> str:
        return str(self._call.peer().decode())

    def is_active(self) -> bool:
        if time.monotonic() > self._ask_at:
            self.wait_until_settled(0)
            self._ask_at = time.monotonic() + _ACTIVE_SECONDS
        return "ending" in self._due

    def answer(self) -> None:
        """Sends the initial metadata, which must come ahead of any message."""
        self._start("answering", cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS))
        self._has_answered = True

    def receive(self) -> bytes | None:
        """The next message, or None after the last."""
        receiving = cygrpc.ReceiveMessageOperation(_NO_FLAGS)
        self._run("receiving", receiving)
        message: bytes | None = receiving.message()
        if message is None and self.wait_until_settled(0):
            raise Gone
        self._ask_at = time.monotonic() + _ACTIVE_SECONDS
        return message

    def send(self, message: bytes) -> None:
        self._run("sending", cygrpc.SendMessageOperation(message, _NO_FLAGS))

    def cancel(self) -> None:
        self._call.cancel()

    def finish(self, status: Status) -> None:
        code, details = status.code.value[0], status.details.encode()
        batch = [cygrpc.SendStatusFromServerOperation(status.trailers, code, details, _NO_FLAGS)]
        if not self._has_answered:
            batch.append(cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS))
        self._start("finishing", *batch)

    def wait_until_settled(self, deadline: float) -> bool:
        """Whether nothing is under way any more by this time of day."""
        while self._due and (name := self._queue.poll(deadline).tag):
            self._due.discard(name)
        return not self._due

    def _start(self, name: str, *batch: Any) -> None:
        if self._call.start_server_batch(batch, name) == cygrpc.CallError.ok:
            self._due.add(name)

    def _run(self, name: str, operation: Any) -> None:
        self._start(name, operation)
        succeeded = False
        while name in self._due:
            event = self._queue.poll()
            self._due.discard(event.tag)
            succeeded = event.success
        if not succeeded or "ending" not in self._due:
            raise Gone


Handler = Callable[[GrpcCall], Status]


class Acceptor:
    """Takes the RPCs that `handlers` names by their paths from a server, which goes on serving all others.

    It must be made before the server starts, and started after it. `threads` must have room for `most_calls`.
    """

    def __init__(self, server: Any, handlers: Mapping[str, Handler], threads: Executor, most_calls: int) -> None:
        self._server, self._arrivals = server._state.server, server._state.completion_queue
        self._handlers = handlers
        self._threads = threads
        self._room = threading.Semaphore(most_calls)
        self._unsettled: deque[GrpcCall] = deque()
        for path in handlers:
            self._server.register_method(path)

    def start(self) -> None:
        for path in self._handlers:
            self._expect(path)

    def _expect(self, path: str) -> None:
        queue = cygrpc.CompletionQueue()
        # ValueError says that the server is stopping.
        with suppress(ValueError):
            self._server.request_registered_call(queue, self._arrivals, path, partial(self._accept, path, queue))

    def _accept(self, path: str, queue: Any, arrival: Any) -> tuple[None, tuple[()]]:
        """grpcio's polling thread calls this. What it returns says that grpcio has nothing to clean up."""
        if arrival.success:
            self._expect(path)
            call = GrpcCall(arrival, queue)
            if self._room.acquire(blocking=False):
                self._threads.submit(self._serve, self._handlers[path], call)
            else:
                call.finish(_FULL)
                self._unsettled.append(call)
        return None, ()

    def _serve(self, handler: Handler, call: GrpcCall) -> None:
        try:
            call.finish(handler(call))
        except BaseException:
            call.cancel()
            raise
        finally:
            if not call.wait_until_settled(time.time() + _STATUS_SECONDS):
                self._unsettled.append(call)
            self._room.release()

    def tidy(self) -> None:
        """Called now and then: frees the RPCs whose status was slow to go out."""
        for _ in range(len(self._unsettled)):
            if not (call := self._unsettled.popleft()).wait_until_settled(0):
                self._unsettled.append(call)
