"""Lets calls start only when the memory that they will need is free."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from gradwire_protos.errors import LimitExceeded, Unavailable
from gradwire_protos.sizes import format_size

_POLL_SECONDS = 0.05
# After this wait, a call is passed only by those that need less than a `_SMALL_SHARE` of the limit.
_PATIENCE_SECONDS = 2.0
_SMALL_SHARE = 16
# What waiting calls have uploaded so far may fill one part in this many of the limit.
_QUEUE_SHARE = 8
# A waiting call also has a thread, and most often a connection with its read buffer.
_WAITER_BYTES = 512 << 10


@dataclass(eq=False)
class _Waiter:
    since: float
    held: int
    buffered: int


class Admission:
    def __init__(self, limit: int, queue_limit: int, what: str = "memory") -> None:
        self.limit = limit
        self.reserved = self.buffered = 0
        self._what = what
        self._queue_limit = queue_limit
        self._waiters: list[_Waiter] = []
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def check_fits(self, nbytes: int) -> None:
        if nbytes > self.limit:
            raise LimitExceeded(
                f"the call needs {format_size(nbytes)} of {self._what}, "
                f"but the server's limit is {format_size(self.limit)}"
            )

    def acquire(self, nbytes: int, held: int, check: Callable[[], None], buffered: int = 0) -> None:
        """Reserves `nbytes` for a call that holds `held` already, and `buffered` more for as long as it waits.

        `check` raises to end the wait.
        """
        self.check_fits(held + nbytes)
        with self._changed:
            if self._waiters or self.reserved + nbytes > self.limit:
                self._wait(_Waiter(time.monotonic(), held, buffered), nbytes, check)
            self.reserved += nbytes

    def _wait(self, waiter: _Waiter, nbytes: int, check: Callable[[], None]) -> None:
        ahead = len(self._waiters)
        is_full = ahead >= self._queue_limit or (self.buffered + waiter.buffered) * _QUEUE_SHARE > self.limit
        self._waiters.append(waiter)
        self.buffered += waiter.buffered
        try:
            while not self._may_go(waiter, nbytes):
                if is_full and ahead and not waiter.held:
                    raise Unavailable(f"the server is busy: its queue for {self._what} is full, with {ahead} waiting")
                if waiter.held and self._held_by_waiters() >= self.reserved:
                    # Every holder waits for more, so one must give way and start again.
                    raise Unavailable(f"the server is busy: its {self._what} is held by calls that need more")
                self._changed.wait(_POLL_SECONDS)
                check()
        finally:
            self._waiters.remove(waiter)
            self.buffered -= waiter.buffered
            self._changed.notify_all()

    def _may_go(self, waiter: _Waiter, nbytes: int) -> bool:
        # The queue's own memory cannot hold up a call when nothing else runs, or neither would ever move.
        queued = self.buffered - waiter.buffered + _WAITER_BYTES * (len(self._waiters) - 1)
        if self.reserved + nbytes + (queued if self.reserved > self._held_by_waiters() else 0) > self.limit:
            return False
        first = self._waiters[0]
        may_pass = waiter.held > 0 or nbytes * _SMALL_SHARE <= self.limit
        return waiter is first or may_pass or time.monotonic() - first.since < _PATIENCE_SECONDS

    def _held_by_waiters(self) -> int:
        return sum(waiter.held for waiter in self._waiters)

    def release(self, nbytes: int) -> None:
        with self._changed:
            self.reserved -= nbytes
            if self._waiters:
                self._changed.notify_all()
