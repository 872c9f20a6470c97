"""Pins, operands kept for backward, and results that stay on the server. A client can rebuild any entry."""

import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.sparse.tensor import Value

# What an entry costs besides its data, so that empty tensors cannot pile up without bound.
ENTRY_BYTES = 2 << 10

# A call's stored operand: its position, where its id is in a list of ids, and its spec.
Wanted = tuple[int, int, Spec]


@dataclass(eq=False, slots=True)
class Entry:
    id: bytes
    spec: Spec
    value: Value
    nbytes: int
    used_at: float = 0.0
    # The calls that use it now, at first the one that made it. Their reservations cover it, and it cannot be evicted.
    borrowers: int = 1


def size_of(value: Value) -> int:
    return derived.held_bytes(value) + ENTRY_BYTES


class Store:
    """Evicts the least recently used first, but never for one owner what lies within another's equal share.

    An id counts only for the owner that stored it. A step has hundreds of values, so each method takes all of a call's.
    """

    def __init__(self, limit: int, idle_seconds: float, owners: int) -> None:
        self.limit = limit
        self._share = limit // max(owners, 1)
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._entries: defaultdict[bytes, dict[bytes, Entry]] = defaultdict(dict)
        # Each owner's entries that no call uses, oldest first.
        self._evictable: defaultdict[bytes, OrderedDict[bytes, Entry]] = defaultdict(OrderedDict)
        self._bytes_of: Counter[bytes] = Counter()
        self._bytes = self._borrowed_bytes = 0

    @property
    def evictable_bytes(self) -> int:
        return self._bytes - self._borrowed_bytes

    def missing(self, owner: bytes, wanted: Sequence[Wanted], ids: Sequence[bytes]) -> list[int]:
        with self._lock:
            find = self._entries[owner].get
            return [position for position, at, spec in wanted if not (entry := find(ids[at])) or entry.spec != spec]

    def borrow(self, owner: bytes, wanted: Sequence[Wanted], ids: Sequence[bytes]) -> dict[int, Entry]:
        """Those that it holds, by position."""
        found, nbytes = {}, 0
        with self._lock:
            entries, evictable = self._entries[owner], self._evictable[owner]
            for position, at, spec in wanted:
                if (entry := entries.get(ids[at])) and entry.spec == spec:
                    if not entry.borrowers:
                        del evictable[entry.id]
                        nbytes += entry.nbytes
                    entry.borrowers += 1
                    found[position] = entry
            self._borrowed_bytes += nbytes
        return found

    def add(self, owner: bytes, added: Sequence[Entry]) -> None:
        """Stores new entries, as ones that the caller has borrowed."""
        nbytes = 0
        for entry in added:
            derived.keep(entry.value)
            nbytes += entry.nbytes
        with self._lock:
            self._count(owner, nbytes, nbytes)
            entries = self._entries[owner]
            for entry in added:
                if entry.id in entries:
                    self._remove(owner, [entry.id])
                entries[entry.id] = entry

    def resize(self, owner: bytes, entry: Entry, nbytes: int) -> None:
        """For a borrowed entry."""
        with self._lock:
            if self._entries[owner].get(entry.id) is entry:
                self._count(owner, nbytes - entry.nbytes, nbytes - entry.nbytes)
            entry.nbytes = nbytes

    def _count(self, owner: bytes, nbytes: int, borrowed: int) -> None:
        self._bytes += nbytes
        self._bytes_of[owner] += nbytes
        self._borrowed_bytes += borrowed

    def give_back(self, owner: bytes, borrowed: Iterable[Entry]) -> None:
        now, nbytes = time.monotonic(), 0
        with self._lock:
            entries, evictable = self._entries[owner], self._evictable[owner]
            for entry in borrowed:
                entry.borrowers -= 1
                if not entry.borrowers and entries.get(entry.id) is entry:
                    entry.used_at = now
                    evictable[entry.id] = entry
                    nbytes += entry.nbytes
            self._borrowed_bytes -= nbytes
            self._evict(self.limit - self._borrowed_bytes, owner)

    def release(self, owner: bytes, entry_ids: Iterable[bytes]) -> None:
        with self._lock:
            self._remove(owner, entry_ids)

    def _remove(self, owner: bytes, entry_ids: Iterable[bytes]) -> None:
        entries, evictable = self._entries[owner], self._evictable[owner]
        nbytes = borrowed = 0
        for entry_id in entry_ids:
            if entry := entries.pop(entry_id, None):
                nbytes += entry.nbytes
                if entry.borrowers:
                    borrowed += entry.nbytes
                else:
                    del evictable[entry_id]
        self._count(owner, -nbytes, -borrowed)

    def protected_from(self, owner: bytes) -> int:
        """The bytes of other owners that this one cannot push out."""
        if self._share == self.limit:
            return 0
        with self._lock:
            return sum([min(nbytes, self._share) for other, nbytes in self._bytes_of.items() if other != owner])

    def shrink_to(self, nbytes: int, owner: bytes) -> None:
        """Evicts, on behalf of `owner`, until the entries that no call uses take at most `nbytes`."""
        with self._lock:
            self._evict(nbytes, owner)

    def _evict(self, nbytes: int, owner: bytes) -> None:
        while self.evictable_bytes > max(nbytes, 0):
            oldest = {other: next(iter(entries.values())) for other, entries in self._evictable.items() if entries}
            # An entry within its owner's share goes only when memory is short regardless.
            _, _, victim = min((self._is_protected(other, owner), x.used_at, other) for other, x in oldest.items())
            self._remove(victim, [oldest[victim].id])

    def _is_protected(self, owner: bytes, from_owner: bytes) -> bool:
        return owner != from_owner and self._bytes_of[owner] <= self._share

    def expire(self) -> None:
        cutoff = time.monotonic() - self._idle_seconds
        with self._lock:
            for owner, entries in self._evictable.items():
                while entries and (oldest := next(iter(entries.values()))).used_at < cutoff:
                    self._remove(owner, [oldest.id])

    def usage(self) -> tuple[int, int]:
        """Bytes and entries."""
        self.expire()
        with self._lock:
            return self._bytes, sum(map(len, self._entries.values()))
