"""Pins, operands kept for backward, and results that stay on the server. A client can rebuild any entry."""

import threading
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.sparse.tensor import Value

# What an entry costs besides its data, so that empty tensors cannot pile up without bound.
ENTRY_BYTES = 2 << 10


@dataclass(eq=False, slots=True)
class Entry:
    owner: bytes
    id: bytes
    spec: Spec
    value: Value
    nbytes: int = 0
    used_at: float = 0.0
    # The calls that use it now. Their reservations cover it, and it cannot be evicted.
    borrowers: int = 0


def size_of(value: Value) -> int:
    return derived.held_bytes(value) + ENTRY_BYTES


class Store:
    """Evicts the least recently used first, but never for one owner what lies within another's equal share.

    An id counts only for the owner that stored it.
    """

    def __init__(self, limit: int, idle_seconds: float, owners: int) -> None:
        self.limit = limit
        self._share = limit // max(owners, 1)
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._entries: dict[tuple[bytes, bytes], Entry] = {}
        # Each owner's entries that no call uses, oldest first.
        self._evictable: defaultdict[bytes, OrderedDict[bytes, Entry]] = defaultdict(OrderedDict)
        self._bytes_of: Counter[bytes] = Counter()
        self._bytes = self._borrowed_bytes = 0

    @property
    def evictable_bytes(self) -> int:
        return self._bytes - self._borrowed_bytes

    def holds(self, owner: bytes, entry_id: bytes, spec: Spec) -> bool:
        entry = self._entries.get((owner, entry_id))
        return entry is not None and entry.spec == spec

    def borrow(self, owner: bytes, entry_id: bytes, spec: Spec) -> Entry | None:
        with self._lock:
            entry = self._entries.get((owner, entry_id))
            if entry is None or entry.spec != spec:
                return None
            if not entry.borrowers:
                del self._evictable[owner][entry_id]
                self._borrowed_bytes += entry.nbytes
            entry.borrowers += 1
            return entry

    def add(self, owner: bytes, entry_id: bytes, spec: Spec, value: Value, nbytes: int) -> Entry:
        """Stores a value, as one that the caller has borrowed."""
        derived.keep(value)
        entry = Entry(owner, entry_id, spec, value, borrowers=1)
        with self._lock:
            self._remove(owner, entry_id)
            self._entries[owner, entry_id] = entry
            self._resize(entry, nbytes)
        return entry

    def resize(self, entry: Entry, nbytes: int) -> None:
        with self._lock:
            if self._entries.get((entry.owner, entry.id)) is entry:
                self._resize(entry, nbytes)

    def _resize(self, entry: Entry, nbytes: int) -> None:
        change, entry.nbytes = nbytes - entry.nbytes, nbytes
        self._bytes += change
        self._bytes_of[entry.owner] += change
        self._borrowed_bytes += change if entry.borrowers else 0

    def give_back(self, owner: bytes, entries: Iterable[Entry]) -> None:
        now = time.monotonic()
        with self._lock:
            for entry in entries:
                entry.borrowers -= 1
                if not entry.borrowers and self._entries.get((owner, entry.id)) is entry:
                    entry.used_at = now
                    self._evictable[owner][entry.id] = entry
                    self._borrowed_bytes -= entry.nbytes
            self._evict(self.limit - self._borrowed_bytes, owner)

    def release(self, owner: bytes, entry_ids: Iterable[bytes]) -> None:
        with self._lock:
            for entry_id in entry_ids:
                self._remove(owner, entry_id)

    def _remove(self, owner: bytes, entry_id: bytes) -> None:
        if entry := self._entries.pop((owner, entry_id), None):
            self._resize(entry, 0)
            self._evictable[owner].pop(entry_id, None)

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
            oldest = [next(iter(entries.values())) for entries in self._evictable.values() if entries]
            # An entry within its owner's share goes only when memory is short regardless.
            victim = min(oldest, key=lambda entry: (self._is_protected(entry, owner), entry.used_at))
            self._remove(victim.owner, victim.id)

    def _is_protected(self, entry: Entry, from_owner: bytes) -> bool:
        return entry.owner != from_owner and self._bytes_of[entry.owner] <= self._share

    def expire(self) -> None:
        cutoff = time.monotonic() - self._idle_seconds
        with self._lock:
            for owner, entries in self._evictable.items():
                while entries and (oldest := next(iter(entries.values()))).used_at < cutoff:
                    self._remove(owner, oldest.id)

    def usage(self) -> tuple[int, int]:
        """Bytes and entries."""
        self.expire()
        return self._bytes, len(self._entries)
