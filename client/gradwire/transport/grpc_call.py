"""A streaming RPC that its caller's own thread drives.

grpcio's public streams send on one helper thread and receive on another, and those hand-overs are a quarter of a small
call. This uses what grpcio builds its blocking unary calls from, which is private, so it is kept to this file.
"""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

Metadata = tuple[tuple[str, str], ...]

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_NO_FLAGS = 0


class Ended(grpc.RpcError):
    """The status of an RPC, with the methods of gRPC's own errors."""

    def __init__(self, status: Any) -> None:
        super().__init__()
        self._status = status

    def code(self) -> grpc.StatusCode:
        return _CODES.get(self._status.code(), grpc.StatusCode.UNKNOWN)

    def details(self) -> str:
        return str(self._status.details())

    def trailing_metadata(self) -> Any:
        return self._status.trailing_metadata()


class GrpcCall:
    """One thread at a time may use it, but any may `cancel` it."""

    def __init__(self, channel: Any, method: str, metadata: Metadata) -> None:
        self._status = cygrpc.ReceiveStatusOnClientOperation(_NO_FLAGS)
        self._receiving: Any = None
        batches = [
            ((cygrpc.SendInitialMetadataOperation(metadata, _NO_FLAGS),), "opening"),
            ((cygrpc.ReceiveInitialMetadataOperation(_NO_FLAGS),), "answering"),
            ((self._status,), "status"),
        ]
        # The names of the batches under way. gRPC frees the call with the last, and it must not be polled after that.
        self._due = {name for _, name in batches}
        propagation = cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS
        self._call = channel._channel.segregated_call(propagation, method.encode(), None, None, metadata, None, batches)

    def send(self, message: bytes) -> bool:
        """Waits only for the message before, so the next can be made meanwhile. False if the RPC has ended."""
        return self._start("sending", [cygrpc.SendMessageOperation(message, _NO_FLAGS)])

    def start_receiving(self, last_to_send: bytes | None = None, *, ends_sending: bool = False) -> None:
        """Ahead of `receive`. What is still to be sent joins its batch, which wakes this thread once and not twice."""
        self._receiving = cygrpc.ReceiveMessageOperation(_NO_FLAGS)
        batch = [self._receiving]
        if last_to_send is not None:
            batch.append(cygrpc.SendMessageOperation(last_to_send, _NO_FLAGS))
        if ends_sending:
            batch.append(cygrpc.SendCloseFromClientOperation(_NO_FLAGS))
        self._start("receiving", batch)

    def receive(self) -> bytes:
        """The next message."""
        if self._receiving is None:
            self.start_receiving()
        self._wait_for("receiving")
        message: bytes | None = self._receiving.message()
        self._receiving = None
        if message is None:
            self._wait_for("status")
            raise Ended(self._status)
        return message

    def _start(self, name: str, batch: list[Any]) -> bool:
        if "sending" in self._due:
            self._wait_for("sending")
        return self._operate(name, batch)

    def _operate(self, name: str, batch: list[Any]) -> bool:
        if "status" not in self._due or not self._call.operate(batch, name):
            return False
        self._due.add(name)
        return True

    def _wait_for(self, name: str) -> None:
        while name in self._due:
            # If Ctrl-C interrupts the wait, gRPC frees the call, so then nothing is due.
            due, self._due = self._due, set()
            due.discard(self._call.next_event().tag)
            self._due = due

    def cancel(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "the client cancelled the call")

    def close(self) -> None:
        self.cancel()
        for name in list(self._due):
            self._wait_for(name)


class DuplexCall(GrpcCall):
    """One thread posts messages without waiting. Another receives, and meanwhile keeps the posted ones moving."""

    def __init__(self, channel: Any, method: str, metadata: Metadata) -> None:
        super().__init__(channel, method, metadata)
        self._lock = threading.Lock()
        self._outbox: deque[Iterator[bytes]] = deque()
        self._is_paused = False

    def post(self, messages: Iterator[bytes]) -> None:
        """After an empty message, which is not sent, the others wait for `resume`."""
        self._outbox.append(messages)
        self._send_next()

    def resume(self) -> None:
        self._is_paused = False
        self._send_next()

    def _send_next(self) -> None:
        with self._lock:
            while self._outbox and "sending" not in self._due and not self._is_paused:
                message = next(self._outbox[0], None)
                if message is None:
                    self._outbox.popleft()
                elif not message:
                    self._is_paused = True
                elif not self._operate("sending", [cygrpc.SendMessageOperation(message, _NO_FLAGS)]):
                    self._outbox.clear()

    def _start(self, name: str, batch: list[Any]) -> bool:
        with self._lock:
            return self._operate(name, batch)

    def _wait_for(self, name: str) -> None:
        while name in self._due:
            tag = self._call.next_event().tag
            with self._lock:
                self._due.discard(tag)
            if tag == "sending":
                self._send_next()

    def cancel(self) -> None:
        with self._lock:
            self._outbox.clear()
        super().cancel()
