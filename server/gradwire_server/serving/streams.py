"""Watches the open streams, each of which holds a thread, and drops those that stop moving."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from gradwire_protos.errors import DeadlineExceeded

# How much a client may send on a stream before the server reads any of it.
WINDOW_BYTES = 4 << 20
# Less than this between two stall checks is no progress, so a trickle cannot hold memory for ever.
_PROGRESS_BYTES = 64 << 10
# Leaves a call that is computing the time to report its own deadline.
_DEADLINE_GRACE_SECONDS = 1.0


class Gone(Exception):
    """The caller cancelled, or was dropped."""


class Stream:
    def __init__(self, context: grpc.ServicerContext, messages: Iterator[bytes], stall_seconds: float) -> None:
        self.context = context
        self.is_idle = False
        self.received = 0
        self._messages = messages
        self._stall_seconds = stall_seconds
        self._timeout = self._deadline = math.inf
        self.expect_progress()

    def expect_progress(self) -> None:
        """Starts the stall clock: the next move is the client's."""
        self._moved = 0
        self.drop_at = min(time.monotonic() + self._stall_seconds, self._deadline + _DEADLINE_GRACE_SECONDS)

    def count_progress(self, nbytes: int) -> None:
        self._moved += nbytes
        if self._moved >= _PROGRESS_BYTES:
            self.expect_progress()

    def next_message(self) -> bytes | None:
        try:
            message = next(self._messages, None)
        except grpc.RpcError:
            raise Gone from None
        self.is_idle = False
        if message is not None:
            self.received += len(message)
            self.count_progress(len(message))
        return message

    def begin_call(self, timeout: float) -> None:
        self._timeout = timeout or math.inf
        self._deadline = time.monotonic() + self._timeout
        self.pause_clock()

    def pause_clock(self) -> None:
        """The next move is the server's."""
        self.drop_at = math.inf

    def end_call(self) -> None:
        self._deadline = math.inf
        self.received = 0
        self.expect_progress()
        self.is_idle = True

    def check(self) -> None:
        # Cancelling an RPC does not stop its handler, so long work has to ask.
        if not self.context.is_active():
            raise Gone
        if time.monotonic() > self._deadline:
            raise DeadlineExceeded(f"the call was still waiting or computing after {self._timeout:.3g} s")


class Streams:
    def __init__(self, stall_seconds: float, crowded_at: int) -> None:
        self.is_draining = False
        self._stall_seconds = stall_seconds
        self._crowded_at = crowded_at
        self._open: set[Stream] = set()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def watch(self, context: grpc.ServicerContext, messages: Iterator[bytes]) -> Iterator[Stream]:
        stream = Stream(context, messages, self._stall_seconds)
        with self._lock:
            self._open.add(stream)
        try:
            yield stream
        finally:
            with self._lock:
                self._open.remove(stream)

    def may_stay_open(self) -> bool:
        return not self.is_draining and len(self._open) < self._crowded_at

    def drop_stalled(self) -> int:
        """Cancels the streams that wait on a silent client, and returns how many were within a call."""
        now = time.monotonic()
        with self._lock:
            late = [s for s in self._open if s.drop_at < now or (s.is_idle and self.is_draining)]
        stalled = sum(not stream.is_idle for stream in late)
        for stream in late:
            stream.pause_clock()
            stream.context.cancel()
        return stalled
