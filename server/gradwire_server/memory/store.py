"""The table of pins, operands kept for backward, and values that stay on the server. `eviction.py` says what goes."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.memory.clients import PAUSE_SECONDS, Client, Entry, Pool
from gradwire_server.sparse.tensor import Value

# What an entry costs besides its data, so that empty tensors cannot pile up without bound.
ENTRY_BYTES = 2 << 10

# A call's stored operand: its position, where its id is in a list of ids, and its spec.
Wanted = tuple[int, int, Spec]


def size_of(value: Value) -> int:
    return derived.held_bytes(value) + ENTRY_BYTES


class Store:
    """An id counts only for the owner that stored it, but for all its clients, since copies and forks share entries.

    A step has hundreds of values, so each method takes all of a call's.
    """

    def __init__(self) -> None:
        # Admission shares it, so that a call takes its memory and its entries in one step.
        self.lock = threading.RLock()
        self.clients: dict[tuple[bytes, str], Client] = {}
        self._entries: defaultdict[bytes, dict[bytes, Entry]] = defaultdict(dict)
        # The pools that have any entry.
        self.pools: set[Pool] = set()
        # The sums of the pools' figures, and of just those of live values.
        self.nbytes = self.idle_bytes = self.offloaded_bytes = self.live_bytes = 0

    def __len__(self) -> int:
        with self.lock:
            return sum(map(len, self._entries.values()))

    def client(self, owner: bytes, key: str) -> Client:
        """Asking for one counts as a sign of its life."""
        now = time.monotonic()
        with self.lock:
            if (client := self.clients.get((owner, key))) is None:
                client = self.clients[owner, key] = Client(owner, now)
            client.heard_at = now
            return client

    def forget_past_clients(self) -> None:
        now = time.monotonic()
        with self.lock:
            for key, client in list(self.clients.items()):
                is_empty = not (client.values.count or client.cached.count or client.calls)
                if is_empty and client.is_gone(now) and not client.has_called_within(PAUSE_SECONDS, now):
                    del self.clients[key]

    def missing(self, owner: bytes, wanted: Sequence[Wanted], ids: Sequence[bytes]) -> list[int]:
        with self.lock:
            find = self._entries[owner].get
            return [position for position, at, spec in wanted if not (entry := find(ids[at])) or entry.spec != spec]

    def find(self, owner: bytes, wanted: Sequence[Wanted], ids: Sequence[bytes]) -> dict[int, Entry]:
        """Those that it holds, by position."""
        with self.lock:
            find = self._entries[owner].get
            return {position: entry for position, at, spec in wanted if (entry := find(ids[at])) and entry.spec == spec}

    def get(self, owner: bytes, entry_id: bytes) -> Entry | None:
        return self._entries[owner].get(entry_id)

    def holds(self, entry: Entry) -> bool:
        return self._entries[entry.pool.client.owner].get(entry.id) is entry

    def borrow(self, entries: Iterable[Entry]) -> None:
        with self.lock:
            for entry in entries:
                if not (entry.borrowers or entry.is_offloaded):
                    del entry.pool.idle[entry.id]
                    entry.pool.idle_bytes -= entry.nbytes
                    self.idle_bytes -= entry.nbytes
                entry.borrowers += 1

    def give_back(self, owner: bytes, borrowed: Iterable[Entry]) -> None:
        now = time.monotonic()
        with self.lock:
            find = self._entries[owner].get
            for entry in borrowed:
                entry.borrowers -= 1
                entry.used_at = now
                if not (entry.borrowers or entry.is_offloaded) and find(entry.id) is entry:
                    entry.pool.idle[entry.id] = entry
                    entry.pool.idle_bytes += entry.nbytes
                    self.idle_bytes += entry.nbytes

    def add(self, pool: Pool, added: Sequence[Entry]) -> None:
        """Stores new entries, as ones that the caller has borrowed."""
        nbytes = 0
        for entry in added:
            derived.keep(entry.value)
            nbytes += entry.nbytes
        with self.lock:
            self._count(pool, nbytes, len(added))
            entries = self._entries[pool.client.owner]
            for entry in added:
                if entry.id in entries:
                    self.release(pool.client.owner, [entry.id])
                entries[entry.id] = entry

    def _count(self, pool: Pool, nbytes: int, count: int) -> None:
        pool.nbytes += nbytes
        pool.count += count
        self.nbytes += nbytes
        self.live_bytes += nbytes * pool.is_live
        (self.pools.add if pool.count else self.pools.discard)(pool)

    def resize(self, entry: Entry, nbytes: int) -> None:
        """For a borrowed entry on the device."""
        with self.lock:
            if self.holds(entry):
                self._count(entry.pool, nbytes - entry.nbytes, 0)
            entry.nbytes = nbytes

    def note_offloaded(self, entry: Entry, copy: Value) -> None:
        """For an idle entry."""
        pool = entry.pool
        self.borrow([entry])
        self.resize(entry, size_of(copy))
        entry.value, entry.is_offloaded, entry.borrowers = copy, True, 0
        pool.offloaded[entry.id] = entry
        pool.offloaded_bytes += entry.nbytes
        self.offloaded_bytes += entry.nbytes

    def note_restored(self, entry: Entry, copy: Value) -> None:
        """For a borrowed entry, which another call may have brought back meanwhile."""
        derived.keep(copy)
        with self.lock:
            if entry.is_offloaded:
                if self.holds(entry):
                    self._take_from_host(entry)
                entry.value, entry.is_offloaded = copy, False

    def _take_from_host(self, entry: Entry) -> None:
        del entry.pool.offloaded[entry.id]
        entry.pool.offloaded_bytes -= entry.nbytes
        self.offloaded_bytes -= entry.nbytes

    def release(self, owner: bytes, entry_ids: Iterable[bytes]) -> None:
        with self.lock:
            take = self._entries[owner].pop
            for entry_id in entry_ids:
                if entry := take(entry_id, None):
                    pool, nbytes = entry.pool, entry.nbytes
                    if entry.is_offloaded:
                        self._take_from_host(entry)
                    elif not entry.borrowers:
                        del pool.idle[entry_id]
                        pool.idle_bytes -= nbytes
                        self.idle_bytes -= nbytes
                    pool.nbytes -= nbytes
                    pool.count -= 1
                    self.nbytes -= nbytes
                    self.live_bytes -= nbytes * pool.is_live
                    if not pool.count:
                        self.pools.discard(pool)

    def empty(self, pool: Pool) -> None:
        with self.lock:
            entries = self._entries[pool.client.owner]
            if pool.count:
                self.release(pool.client.owner, [entry.id for entry in entries.values() if entry.pool is pool])
