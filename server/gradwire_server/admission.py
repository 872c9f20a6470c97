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


@dataclass(eq=False)
class _Waiter:
    since: float
    held: int


class Admission:
    def __init__(self, limit: int, queue_limit: int, what: str = "memory") -> None:
        self.limit = limit
        self.reserved = 0
        self._what = what
        self._queue_limit = queue_limit
        self._waiters: list[_Waiter] = []
        self._changed = threading.Condition()

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def acquire(self, nbytes: int, held: int, check: Callable[[], None]) -> None:
        """Reserves `nbytes` for a call that holds `held` already. `check` raises to end the wait."""
        if held + nbytes > self.limit:
            raise LimitExceeded(
                f"the call needs {format_size(held + nbytes)} of {self._what}, "
                f"but the server's limit is {format_size(self.limit)}"
            )
        with self._changed:
            if self._waiters or self.reserved + nbytes > self.limit:
                self._wait(_Waiter(time.monotonic(), held), nbytes, check)
            self.reserved += nbytes

    def _wait(self, waiter: _Waiter, nbytes: int, check: Callable[[], None]) -> None:
        self._waiters.append(waiter)
        try:
            while not self._may_go(waiter, nbytes):
                if waiter in self._waiters[self._queue_limit :]:
                    raise Unavailable(f"the server is busy: {self._queue_limit} calls wait for {self._what}")
                if waiter.held and sum(other.held for other in self._waiters) >= self.reserved:
                    # Every holder waits for more, so one must give way and start again.
                    raise Unavailable(f"the server is busy: its {self._what} is held by calls that need more")
                self._changed.wait(_POLL_SECONDS)
                check()
        finally:
            self._waiters.remove(waiter)

    def _may_go(self, waiter: _Waiter, nbytes: int) -> bool:
        if self.reserved + nbytes > self.limit:
            return False
        first = self._waiters[0]
        may_pass = waiter.held > 0 or nbytes * _SMALL_SHARE <= self.limit
        return waiter is first or may_pass or time.monotonic() - first.since < _PATIENCE_SECONDS

    def release(self, nbytes: int) -> None:
        with self._changed:
            self.reserved -= nbytes
            if self._waiters:
                self._changed.notify_all()
