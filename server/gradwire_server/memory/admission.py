"""Lets calls start only when the memory that they will need is free."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from gradwire_protos.errors import LimitExceeded, Unavailable
from gradwire_protos.sizes import format_size
from gradwire_server.memory.store import Store

_POLL_SECONDS = 0.05
# After this wait, a call is passed only by those that need less than a `_SMALL_SHARE` of the limit.
_PATIENCE_SECONDS = 2.0
_SMALL_SHARE = 16
# What waiting calls have uploaded so far may fill one part in this many of the limit.
_QUEUE_SHARE = 8
# A waiting call also has a thread, and most often a connection with its read buffer.
_WAITER_BYTES = 512 << 10
# A crowd has gone once no call has had to wait for this long.
_CROWD_SECONDS = 5.0


@dataclass(eq=False, slots=True)
class Claim:
    owner: bytes
    nbytes: int
    # What the call holds already.
    held: int = 0
    # What its request takes up for as long as it waits.
    buffered: int = 0
    since: float = 0.0


class Admission:
    """Owners take turns, and each has an equal share of the queue that the others cannot fill.

    `store` is that of the values in this memory, if it has any.
    """

    def __init__(self, what: str, limit: int, queue_limit: int, owners: int, store: Store | None = None) -> None:
        self.limit = limit
        self.reserved = self.buffered = 0
        self._what = what
        self._queue_limit = queue_limit
        self._owners = max(owners, 1)
        self._store = store
        self._waiters: list[Claim] = []
        # The most calls that have waited at once in the present crowd, and when a call last had to wait.
        self._crowd = 0
        self._waited_at = 0.0
        self._turns = count(1)
        self._last_turn: dict[bytes, int] = {}
        self._changed = threading.Condition(threading.Lock())

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def unclaimed(self) -> int:
        """What is left beside the admitted calls and the crowd, whose connections stay open between their calls."""
        return self.limit - self.reserved - self.buffered - _WAITER_BYTES * self._crowd

    @property
    def _queued_bytes(self) -> int:
        return self.buffered + _WAITER_BYTES * len(self._waiters)

    def forget_past_crowd(self) -> None:
        with self._changed:
            if time.monotonic() - self._waited_at > _CROWD_SECONDS:
                self._crowd = len(self._waiters)

    def room_for(self, owner: bytes) -> int:
        return self.limit - (self._store.protected_from(owner) if self._store else 0)

    def check_fits(self, nbytes: int, owner: bytes, needer: str = "the call needs") -> None:
        if nbytes > (room := self.room_for(owner)):
            taken = f", of which other tokens' values take {format_size(self.limit - room)}" * (room < self.limit)
            raise LimitExceeded(
                f"{needer} {format_size(nbytes)} of {self._what}, "
                f"but the server's limit is {format_size(self.limit)}{taken}",
                lacks_memory=True,
            )

    def acquire(self, claim: Claim, check: Callable[[], None]) -> None:
        """`check` raises to end the wait."""
        with self._changed:
            if self._waiters or self.reserved + claim.nbytes > self.room_for(claim.owner):
                self._wait(claim, check)
            self.reserved += claim.nbytes

    def _wait(self, claim: Claim, check: Callable[[], None]) -> None:
        ahead, is_turned_away = len(self._waiters), self._is_full_for(claim)
        claim.since = time.monotonic()
        self._waiters.append(claim)
        self._crowd = max(self._crowd, len(self._waiters))
        self._waited_at = claim.since
        self.buffered += claim.buffered
        try:
            while not self._may_go(claim):
                self.check_fits(claim.held + claim.nbytes, claim.owner)
                if is_turned_away:
                    raise Unavailable(f"the server is busy: its queue for {self._what} is full, with {ahead} waiting")
                if claim.held and self._held_by_waiters() >= self.reserved:
                    # Every holder waits for more, so one must give way and start again.
                    raise Unavailable(f"the server is busy: its {self._what} is held by calls that need more")
                self._changed.wait(_POLL_SECONDS)
                check()
            if claim is self._first():
                self._last_turn[claim.owner] = next(self._turns)
        finally:
            self._waiters.remove(claim)
            self.buffered -= claim.buffered
            self._changed.notify_all()

    def _is_full_for(self, claim: Claim) -> bool:
        def fills(waiters: list[Claim], parts: int) -> bool:
            buffered = claim.buffered + sum(waiter.buffered for waiter in waiters)
            return len(waiters) * parts >= self._queue_limit or buffered * parts * _QUEUE_SHARE > self.limit

        own = [waiter for waiter in self._waiters if waiter.owner == claim.owner]
        return bool(own) and not claim.held and fills(self._waiters, 1) and fills(own, self._owners)

    def _first(self) -> Claim:
        """The oldest call of the owner whose last turn was longest ago.

        A call that would not fit beside the queue itself comes after those that would, since they shorten the queue.
        """
        room = self.limit - self._queued_bytes + _WAITER_BYTES
        fitting = (waiter for waiter in self._waiters if waiter.nbytes - waiter.buffered <= room)
        if self._owners == 1:
            return next(fitting, self._waiters[0])
        return min(list(fitting) or self._waiters, key=lambda waiter: self._last_turn.get(waiter.owner, 0))

    def _may_go(self, claim: Claim) -> bool:
        needed, room = self.reserved + claim.nbytes, self.room_for(claim.owner)
        if needed > room:
            return False
        first, others_run = self._first(), self.reserved > self._held_by_waiters()
        spare = room - needed - (self._queued_bytes - claim.buffered - _WAITER_BYTES)
        # While others run, a call waits rather than evict, or in a crowd no client's values would outlast a turn.
        if others_run and spare < (self._store.evictable_bytes if self._store else 0):
            return False
        # With nothing running, the first call goes even if the queue leaves it no room, or nothing would ever move.
        if spare < 0 and claim is not first and not claim.held:
            return False
        may_pass = claim.held > 0 or claim.nbytes * _SMALL_SHARE <= self.limit
        return claim is first or may_pass or time.monotonic() - first.since < _PATIENCE_SECONDS

    def _held_by_waiters(self) -> int:
        return sum(waiter.held for waiter in self._waiters)

    def release(self, nbytes: int) -> None:
        with self._changed:
            self.reserved -= nbytes
            if self._waiters:
                self._changed.notify_all()
