"""Watches the open streams, each of which holds a thread, and drops those that stop moving."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from gradwire_protos.errors import DeadlineExceeded, Unavailable
from gradwire_protos.wire.replies import GO_AHEAD

# Less than this between two stall checks is no progress, so a trickle cannot hold memory for ever.
_PROGRESS_BYTES = 64 << 10
# Leaves a call that is computing the time to report its own deadline.
_DEADLINE_GRACE_SECONDS = 1.0
_HEARTBEAT_SECONDS = 1.0
# Our client keeps no stream idle for this long, so a header that took longer came over a slow link.
_SLOW_HEADER_SECONDS = 2.5
# A reply counts as sent once it is in the network's buffers, which may hold this much, and drain this slowly.
_UNDELIVERED_BYTES = 16 << 20
_DRAINED_PER_STALL_TIMEOUT = 1 << 20
# Cancelling a stream discards what its client has yet to read. So a server that is stopping gives the last reply
# this long, and as long again for each mebibyte that may be undelivered.
_DELIVERY_SECONDS = 1.0


class CallerGone(Exception):
    """The caller cancelled, or was dropped."""


class Stream:
    def __init__(self, messages: Iterator[bytes], context: grpc.ServicerContext, stall_seconds: float) -> None:
        self._messages = messages
        self.context = context
        self.is_idle = False
        self.received = self.sent = 0
        self._stall_seconds = stall_seconds
        self._timeout = self._deadline = self._heartbeat_at = self.delivered_at = math.inf
        self._quiet_since = time.monotonic()
        self.expect_progress()

    def expect_progress(self) -> None:
        """Starts the stall clock: the next move is the client's."""
        self._moved = 0
        self.drop_at = min(time.monotonic() + self._stall_seconds, self._deadline + _DEADLINE_GRACE_SECONDS)

    def _count_progress(self, nbytes: int) -> None:
        self._moved += nbytes
        if self._moved >= _PROGRESS_BYTES:
            self.expect_progress()

    def heartbeat(self) -> Iterator[bytes]:
        """A client's pings queue behind its upload, so on a slow link it needs another sign that we are here."""
        if time.monotonic() > self._heartbeat_at:
            yield from self.send(GO_AHEAD)
            self._heartbeat_at = time.monotonic() + _HEARTBEAT_SECONDS

    def next_message(self) -> bytes | None:
        """None after the last."""
        try:
            message = next(self._messages, None)
        except grpc.RpcError as error:
            # grpcio keeps the error in a cycle, where its traceback would hold the call's tensors.
            error.__traceback__ = None
            raise CallerGone from None
        if message is None and not self.context.is_active():
            raise CallerGone
        self.is_idle = False
        if message is not None:
            self.received += len(message)
            self._count_progress(len(message))
        return message

    def send(self, message: bytes) -> Iterator[bytes]:
        """gRPC resumes the handler once it has taken the message, and closes it if the caller has gone."""
        yield message
        self.sent += len(message)
        self._count_progress(len(message))

    def begin_call(self, timeout: float, *, heartbeats: bool) -> None:
        now = time.monotonic()
        self._timeout = timeout or math.inf
        self._deadline = now + self._timeout
        if heartbeats:
            self._heartbeat_at = 0 if now - self._quiet_since > _SLOW_HEADER_SECONDS else now + _HEARTBEAT_SECONDS
        self.pause_clock()

    def pause_clock(self) -> None:
        """The next move is the server's."""
        self.drop_at = math.inf

    def end_call(self) -> None:
        self._deadline = self._heartbeat_at = math.inf
        self.expect_progress()
        undelivered = min(self.sent, _UNDELIVERED_BYTES) / _DRAINED_PER_STALL_TIMEOUT
        self.drop_at += self._stall_seconds * undelivered
        self.received = self.sent = 0
        self._quiet_since = time.monotonic()
        self.delivered_at = self._quiet_since + _DELIVERY_SECONDS * (1 + undelivered)
        self.is_idle = True

    def check(self) -> None:
        # Cancelling an RPC does not stop its handler, so long work has to ask.
        if not self.context.is_active():
            raise CallerGone
        if time.monotonic() > self._deadline:
            raise DeadlineExceeded(f"the call was still waiting or computing after {self._timeout:.3g} s")


class Streams:
    """From `crowded_at` streams on, none stays open between calls.

    From `shared_from` on, an owner gets more only if it has less than an equal share of that many.
    """

    def __init__(self, stall_seconds: float, crowded_at: int, shared_from: int, owners: int) -> None:
        self.is_draining = False
        self._stall_seconds = stall_seconds
        self._crowded_at = crowded_at
        self._shared_from = shared_from
        self._share = max(shared_from // max(owners, 1), 1)
        self._open: set[Stream] = set()
        self._count_of: Counter[bytes] = Counter()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def watch(self, messages: Iterator[bytes], context: grpc.ServicerContext, owner: bytes) -> Iterator[Stream]:
        stream = Stream(messages, context, self._stall_seconds)
        with self._lock:
            if len(self._open) >= self._shared_from and self._count_of[owner] >= self._share:
                raise Unavailable(f"the server is busy: it has {len(self._open)} streams open")
            self._open.add(stream)
            self._count_of[owner] += 1
        try:
            yield stream
        finally:
            with self._lock:
                self._open.remove(stream)
                self._count_of[owner] -= 1

    def may_stay_open(self) -> bool:
        return not self.is_draining and len(self._open) < self._crowded_at

    def drop_stalled(self) -> int:
        """Cancels the streams that wait on a silent client, and returns how many were within a call."""
        now = time.monotonic()
        with self._lock:
            late = [
                stream
                for stream in self._open
                if stream.drop_at < now or (self.is_draining and stream.is_idle and stream.delivered_at < now)
            ]
        stalled = sum(not stream.is_idle for stream in late)
        for stream in late:
            stream.pause_clock()
            stream.context.cancel()
        return stalled
