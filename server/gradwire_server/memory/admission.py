"""Lets calls start only when the memory that they will need is free.

Calls that do not fit wait in a queue. One that fits may overtake them, until the first in line is overdue.
"""

import threading
import time
from collections.abc import Callable
from itertools import count

from gradwire_protos.errors import LimitExceeded, Unavailable
from gradwire_server.memory.claims import Claim, Occupancy, Occupants

_POLL_SECONDS = 0.05
# After this wait a call is overdue. Only short ones that need under a `_SMALL_SHARE`th of the limit overtake it.
_OVERDUE_SECONDS = 2.0
_SMALL_SHARE = 16
# What waiting calls have uploaded so far may fill one part in this many of the limit.
_QUEUE_SHARE = 8
# A waiting call also has a thread, and most often a connection with its read buffer.
_WAITER_BYTES = 512 << 10
# The connections of a burst of waiting calls stay open. They count until no call has had to wait for this long.
_BURST_SECONDS = 5.0


class Admission:
    """Owners, which are the tokens, take turns. Each has an equal share of the queue that the others cannot fill.

    Callers hold the `lock`, which a wait lets go of.
    """

    def __init__(
        self, what: str, limit: int, queue_limit: int, owners: int, occupants: Occupants, lock: threading.RLock
    ) -> None:
        self.limit = limit
        self.reserved = self.buffered = 0
        self.what = what
        self._queue_limit = queue_limit
        self._owners = max(owners, 1)
        self._occupants = occupants
        self._waiters: list[Claim] = []
        # The calls under way, apart from those that have overtaken an overdue one.
        self._running_in_turn = 0
        # The most calls that have waited at once in the present burst, and when a call last had to wait.
        self._burst = 0
        self._waited_at = 0.0
        self._turns = count(1)
        self._last_turn: dict[bytes, int] = {}
        self._changed = threading.Condition(lock)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def unclaimed(self) -> int:
        """What is left beside the admitted calls, the queue, and the connections of the latest burst."""
        return self.limit - self.reserved - self.buffered - _WAITER_BYTES * self._burst

    @property
    def _queued_bytes(self) -> int:
        return self.buffered + _WAITER_BYTES * len(self._waiters)

    def forget_past_burst(self) -> None:
        if time.monotonic() - self._waited_at > _BURST_SECONDS:
            self._burst = len(self._waiters)

    def acquire(self, claim: Claim, room: Callable[[], int], check: Callable[[], None]) -> None:
        """`room` gives the part of the limit that is open to the claim, or raises. `check` raises to end the wait."""
        if self._waiters or not self._fits(claim, room()):
            self._wait(claim, room, check)
        self.reserved += claim.nbytes
        self._running_in_turn += not (claim.held or claim.has_overtaken)

    def _fits(self, claim: Claim, room: int) -> bool:
        if self._occupants.leave_ample_room(claim, self.reserved + self.limit - room):
            return True
        occupancy = self._occupants.beside(claim)
        return not occupancy.refusal and self.reserved + claim.nbytes + occupancy.fixed <= room

    def _wait(self, claim: Claim, room: Callable[[], int], check: Callable[[], None]) -> None:
        ahead, is_turned_away = len(self._waiters), self._is_full_for(claim)
        claim.since = time.monotonic()
        self._waiters.append(claim)
        self._burst = max(self._burst, len(self._waiters))
        self._waited_at = claim.since
        self.buffered += claim.buffered
        try:
            while not self._may_go(claim, room(), self._occupancy_for(claim)):
                if is_turned_away:
                    raise Unavailable(f"the server is busy: its queue for {self.what} is full, with {ahead} waiting")
                if claim.held and not claim.is_stuck and self._held_by_waiters() >= self.reserved:
                    # Every holder waits for more, so one must give way and start again.
                    raise Unavailable(f"the server is busy: its {self.what} is held by calls that need more")
                self._changed.wait(_POLL_SECONDS)
                check()
            if claim is (first := self._first()):
                self._last_turn[claim.client.owner] = next(self._turns)
            else:
                claim.has_overtaken = _is_overdue(first)
        finally:
            self._waiters.remove(claim)
            self.buffered -= claim.buffered
            self._changed.notify_all()

    def _occupancy_for(self, claim: Claim) -> Occupancy:
        """Raises once other clients' values have been in the way for as long as the claim will wait."""
        occupants, now = self._occupants, time.monotonic()
        is_urgent = 3 * (now - claim.since) >= claim.patience
        occupancy = occupants.beside(claim)
        while occupancy.refusal and occupants.evict_for(claim, occupancy.shortage, is_urgent=is_urgent):
            occupancy = occupants.beside(claim)
        if occupancy.refusal:
            if claim.use.keeps_values:
                claim.client.refused_at = now
                claim.client.wanted = max(claim.client.wanted, occupancy.refusal.needed_bytes)
            if now - claim.since >= claim.patience:
                # A call that has begun has used up its donated operands, so each further try would cost a replay.
                raise LimitExceeded(str(occupancy.refusal), lacks_memory=True) if claim.held else occupancy.refusal
        claim.is_stuck = bool(occupancy.refusal) or occupancy.awaits_turn
        return occupancy

    def _is_full_for(self, claim: Claim) -> bool:
        def fills(waiters: list[Claim], parts: int) -> bool:
            buffered = claim.buffered + sum(waiter.buffered for waiter in waiters)
            return len(waiters) * parts >= self._queue_limit or buffered * parts * _QUEUE_SHARE > self.limit

        own = [waiter for waiter in self._waiters if waiter.client.owner == claim.client.owner]
        return bool(own) and not claim.held and fills(self._waiters, 1) and fills(own, self._owners)

    def _first(self) -> Claim:
        """The oldest call of the owner whose last turn was longest ago.

        A call that would not fit beside the queue itself comes after those that would, since they shorten the queue.
        """
        room = self.limit - self._queued_bytes + _WAITER_BYTES
        ready = [waiter for waiter in self._waiters if not waiter.is_stuck]
        fitting = [waiter for waiter in ready if waiter.nbytes - waiter.buffered <= room or _is_starved(waiter)]
        return min(fitting or ready, key=lambda waiter: self._last_turn.get(waiter.client.owner, 0))

    def _may_go(self, claim: Claim, room: int, occupancy: Occupancy) -> bool:
        needed = self.reserved + claim.nbytes + occupancy.fixed
        if claim.is_stuck or needed > room:
            return False
        first, others_run = self._first(), self.reserved > self._held_by_waiters()
        spare = room - needed - (self._queued_bytes - claim.buffered - _WAITER_BYTES)
        # While others run, a call waits rather than evict. Otherwise a busy server would drop all pins between uses.
        if others_run and spare < occupancy.movable and not self._is_small(claim):
            return False
        # With nothing running, the first call goes even if the queue leaves it no room, or nothing would ever move.
        if spare < 0 and claim is not first and not claim.held:
            return False
        if claim is first or claim.held or not _is_overdue(first):
            return True
        # Overtaking costs the overdue call nothing while it must wait for an earlier one anyway. Then it stops.
        return self._is_small(claim) and self._running_in_turn > 0

    def _is_small(self, claim: Claim) -> bool:
        return claim.is_short and claim.nbytes * _SMALL_SHARE <= self.limit

    def _held_by_waiters(self) -> int:
        return sum(waiter.held for waiter in self._waiters)

    def release(self, claim: Claim, nbytes: int) -> None:
        """`claim` is the call's first, and `nbytes` all that it has come to hold."""
        self.reserved -= nbytes
        self._running_in_turn -= not claim.has_overtaken
        if self._waiters:
            self._changed.notify_all()


def _is_overdue(claim: Claim) -> bool:
    return time.monotonic() - claim.since >= _OVERDUE_SECONDS


def _is_starved(claim: Claim) -> bool:
    """A queue that never empties must not keep a call back for ever either."""
    return time.monotonic() - claim.since >= 5 * _OVERDUE_SECONDS
