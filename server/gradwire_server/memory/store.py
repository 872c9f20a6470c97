"""Pins, and what a forward keeps for its backward. A client can send any entry again."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import TTLCache

from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.sparse.tensor import Value

# What an entry costs besides its data, so that empty tensors cannot pile up without bound.
_ENTRY_BYTES = 2 << 10


class _Entry(NamedTuple):
    spec: Spec
    value: Value
    nbytes: int


class Cache:
    """Least recently used first. An id counts only for the owner that stored it."""

    def __init__(self, limit: int, idle_seconds: float) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._entries: TTLCache[tuple[bytes, bytes], _Entry] = TTLCache(
            limit, idle_seconds, getsizeof=lambda entry: entry.nbytes
        )

    def get(self, owner: bytes, entry_id: bytes, spec: Spec) -> Value | None:
        with self._lock:
            entry = self._entries.get((owner, entry_id))
        return entry.value if entry and entry.spec == spec else None

    def put(self, owner: bytes, entry_id: bytes, spec: Spec, value: Value) -> bool:
        """Stores a value, or renews it. Returns whether it fits."""
        derived.keep(value)
        entry = _Entry(spec, value, derived.held_bytes(value) + _ENTRY_BYTES)
        with self._lock:
            self._entries.pop((owner, entry_id), None)
            if entry.nbytes <= self.limit:
                self._entries[owner, entry_id] = entry
        return entry.nbytes <= self.limit

    def release(self, owner: bytes, entry_ids: Iterable[bytes]) -> None:
        with self._lock:
            for entry_id in entry_ids:
                self._entries.pop((owner, entry_id), None)

    def shrink_to(self, nbytes: int) -> None:
        """Drops idle entries, and then the least recently used until the rest fit."""
        with self._lock:
            while self._entries.currsize > max(nbytes, 0):
                self._entries.popitem()

    def usage(self) -> tuple[int, int]:
        """Bytes and entries."""
        with self._lock:
            return int(self._entries.currsize), len(self._entries)
