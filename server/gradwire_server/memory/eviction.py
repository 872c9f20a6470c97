"""Which entries give way, and how: beside a GPU they move to the host's memory, and only then is any dropped."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

import torch

from gradwire_server.memory.clients import Client, Entry, Pool
from gradwire_server.memory.store import Store
from gradwire_server.sparse.tensor import moved_to

_HOST = torch.device("cpu")
_USED_AT = attrgetter("used_at")


class Eviction:
    """`share` is how much of each owner's cache the others must leave alone.

    `host_limit` tells how much may be offloaded now, which is 0 without a GPU.
    """

    def __init__(self, store: Store, share: int, idle_seconds: float, host_limit: Callable[[], int]) -> None:
        self._store = store
        self._share = share
        self._idle_seconds = idle_seconds
        self._host_limit = host_limit
        # An entry counts as on the device until its copy is whole, so whoever needs its room waits here for that.
        self._moving = threading.Lock()

    def is_protected(self, client: Client, now: float) -> bool:
        """Whether its live values must not be dropped merely to make room."""
        return not client.is_gone(now) and client.has_called_within(self._idle_seconds, now)

    def protected_pools(self, now: float) -> list[Pool]:
        return [pool for pool in self._store.pools if pool.is_live and self.is_protected(pool.client, now)]

    def cache_protected_from(self, owner: bytes) -> int:
        """The bytes in other owners' caches that this one cannot push out."""
        if not self._share:
            return 0
        return sum([min(nbytes, self._share) for other, nbytes in self._cached_bytes().items() if other != owner])

    def _cached_bytes(self) -> Counter[bytes]:
        totals: Counter[bytes] = Counter()
        with self._store.lock:
            for pool in self._store.pools:
                totals[pool.client.owner] += 0 if pool.is_live else pool.nbytes - pool.offloaded_bytes
        return totals

    def room_on_host(self, now: float) -> int:
        """For more offloaded values, if all that may be dropped were. Tensors in transit can make it negative."""
        return self._host_limit() - sum([pool.offloaded_bytes for pool in self.protected_pools(now)])

    def shrink_device(self, room: Callable[[], int], client: Client) -> bool:
        """Until the idle entries fit the `room`. Tells whether they do. Moving any starts the client's turn."""
        store = self._store
        with self._moving:
            while True:
                with store.lock:
                    if store.idle_bytes <= max(room(), 0):
                        return True
                    if not (entry := self._next_to_offload(client)):
                        if self._drop_one(client.owner, _oldest_idle):
                            continue
                        return False
                self._offload(entry)
                client.take_turn(time.monotonic())

    def _next_to_offload(self, client: Client) -> Entry | None:
        """The least recently used entry that the host has room for. Those of clients that have gone come first."""
        now = time.monotonic()

        def recency(entry: Entry) -> tuple[bool, bool, float]:
            holder = entry.pool.client
            return not holder.is_gone(now), holder is client or holder.has_turn(now), entry.used_at

        if (room := self.room_on_host(now)) <= 0:
            return None
        fitting = (next((x for x in pool.idle.values() if x.nbytes <= room), None) for pool in self._store.pools)
        if entry := min(filter(None, fitting), key=recency, default=None):
            while self._store.offloaded_bytes + entry.nbytes > self._host_limit():
                if not self._drop_one(client.owner, _oldest_offloaded):
                    break
        return entry

    def _offload(self, entry: Entry) -> None:
        used_at = entry.used_at
        copy = moved_to(entry.value, _HOST)
        with self._store.lock:
            # A call that has taken it meanwhile may even have written over it.
            if self._store.holds(entry) and not entry.borrowers and entry.used_at == used_at:
                self._store.note_offloaded(entry, copy)

    def shrink_host(self, device: torch.device, room_on_device: Callable[[], int], owner: bytes) -> None:
        """For tensors in transit. Values go back to the device while that has room, and only then is any dropped."""
        store = self._store
        with self._moving:
            while True:
                with store.lock:
                    if store.offloaded_bytes <= self._host_limit():
                        return
                    spare = room_on_device() - store.idle_bytes
                    unused = (x for pool in store.pools for x in pool.offloaded.values() if not x.borrowers)
                    if not (entry := max((x for x in unused if x.nbytes <= spare), key=_USED_AT, default=None)):
                        if self._drop_one(owner, _oldest):
                            continue
                        return
                    store.borrow([entry])
                try:
                    store.note_restored(entry, moved_to(entry.value, device))
                finally:
                    store.give_back(entry.pool.client.owner, [entry])

    def shrink_all(self, nbytes: int, owner: bytes) -> None:
        with self._store.lock:
            while self._store.nbytes > nbytes and self._drop_one(owner, _oldest):
                pass

    def _drop_one(self, owner: bytes, oldest_in: Callable[[Pool], Entry | None]) -> bool:
        """What gone clients have left goes first, and what lies within another owner's share last."""
        now, cached = time.monotonic(), self._cached_bytes() if self._share else {}

        def worth(entry: Entry) -> tuple[bool, bool, float]:
            holder = entry.pool.client
            is_within_share = holder.owner != owner and 0 < cached.get(holder.owner, 0) <= self._share
            return is_within_share and not entry.pool.is_live, not holder.is_gone(now), entry.used_at

        pools = [pool for pool in self._store.pools if not (pool.is_live and self.is_protected(pool.client, now))]
        if victim := min(filter(None, map(oldest_in, pools)), key=worth, default=None):
            self._store.release(victim.pool.client.owner, [victim.id])
        return victim is not None

    def expire(self) -> None:
        """Drops the unused entries, apart from the live values of clients that are still there."""
        now = time.monotonic()
        with self._store.lock:
            for pool in list(self._store.pools):
                while (not pool.is_live or pool.client.is_gone(now)) and (entry := _oldest(pool)):
                    if now - entry.used_at < self._idle_seconds:
                        break
                    self._store.release(pool.client.owner, [entry.id])

    def offload_unused(self) -> bool:
        """Moves long unused entries to the host, as far as it has room. Tells whether there were any."""
        has_moved = False
        while True:
            with self._moving:
                with self._store.lock:
                    room = self._host_limit() - self._store.offloaded_bytes
                    cutoff = time.monotonic() - self._idle_seconds
                    oldest = filter(None, map(_oldest_idle, self._store.pools))
                    if not (entry := next((x for x in oldest if x.used_at < cutoff and x.nbytes <= room), None)):
                        return has_moved
                self._offload(entry)
            has_moved = True


def _first_unused(entries: Iterable[Entry]) -> Entry | None:
    return next((entry for entry in entries if not entry.borrowers), None)


def _oldest_idle(pool: Pool) -> Entry | None:
    return _first_unused(pool.idle.values())


def _oldest_offloaded(pool: Pool) -> Entry | None:
    return _first_unused(pool.offloaded.values())


def _oldest(pool: Pool) -> Entry | None:
    return _oldest_offloaded(pool) or _oldest_idle(pool)
