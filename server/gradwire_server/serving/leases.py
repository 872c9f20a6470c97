"""A call's dealings with the store: the entries that it reads, and those that it leaves behind."""

import time
from collections.abc import Collection, Iterable, Sequence

import torch

from gradwire_protos.errors import CacheMiss
from gradwire_protos.wire.codec import Announced
from gradwire_server.memory.clients import Client, Entry
from gradwire_server.memory.ledger import Memory
from gradwire_server.memory.store import Store, size_of
from gradwire_server.serving.planned import Slot
from gradwire_server.sparse.tensor import Value, moved_to


def _miss(operands: Sequence[Announced], missing: list[int]) -> CacheMiss:
    return CacheMiss(f"the server does not hold {operands[missing[0]].name}; send its data", missing)


def check_held(
    store: Store, owner: bytes, operands: Sequence[Announced], slots: Sequence[Slot], ids: Sequence[bytes]
) -> None:
    if missing := store.missing(owner, slots, ids):
        raise _miss(operands, missing)


class Lease:
    """The entries that one call uses. None of them is evicted before `end`."""

    def __init__(self, memory: Memory, client: Client, *, keeps_values: bool) -> None:
        self._memory, self._store = memory, memory.store
        self._client, self._owner = client, client.owner
        # Where the entries that it adds belong.
        self.pool = client.values if keeps_values else client.cached
        # By the position of their operand.
        self.borrowed: dict[int, Entry] = {}
        self._added: list[Entry] = []
        self._held: list[Entry] = []

    def borrow(self, operands: Sequence[Announced], slots: Sequence[Slot], ids: Sequence[bytes]) -> None:
        """Under the store's lock."""
        found = self._store.find(self._owner, slots, ids)
        if len(found) < len(slots):
            raise _miss(operands, [slot.position for slot in slots if slot.position not in found])
        self._store.borrow(found.values())
        self.borrowed = found

    def restore(self, device: torch.device) -> None:
        """Brings the borrowed entries back that have been offloaded."""
        for entry in self.borrowed.values() if self._memory.staging else ():
            if entry.is_offloaded:
                self._store.note_restored(entry, moved_to(entry.value, device))
                self._client.take_turn(time.monotonic())

    def forget(self, positions: Iterable[int]) -> None:
        """Drops borrowed entries from the store."""
        self._store.release(self._owner, [self.borrowed.pop(position).id for position in positions])

    def hold_until_end(self) -> None:
        """Keeps the memory of the borrowed entries, even of those that the store then forgets."""
        self._held = list(self.borrowed.values())

    def added_values(self) -> tuple[Value, ...]:
        return tuple([entry.value for entry in self._added])

    def capacity(self) -> int:
        """For the cache, which gets what live values and other owners' shares leave."""
        eviction, limit = self._memory.eviction, self._memory.occupants.cache_limit
        with self._store.lock:
            live = sum([pool.nbytes for pool in eviction.protected_pools(time.monotonic())])
            return max(limit - live - eviction.cache_protected_from(self._owner), 0)

    def check_fits(self, nbytes: int, donated: Collection[int] = ()) -> None:
        """Raises unless a Flush may keep so much, beside what its client has stored and still needs."""
        occupants = self._memory.occupants
        if self.pool.is_live:
            occupants.check_own(0, values := nbytes + self.pool.nbytes)
            occupants.check_beside_others(self._client, values)
        else:
            staying = {entry for position, entry in self.borrowed.items() if position not in donated}
            occupants.check_own(0, nbytes + sum([entry.nbytes for entry in staying]))

    def keep(self, entries: list[Entry]) -> None:
        self._store.add(self.pool, entries)
        self._added += entries

    def measure_again(self) -> None:
        """The borrowed entries grow as kernels derive other forms from them."""
        for entry in self.borrowed.values():
            if (nbytes := size_of(entry.value)) != entry.nbytes:
                self._store.resize(entry, nbytes)

    def end(self) -> None:
        self._held = []
        if self.borrowed or self._added:
            self._store.give_back(self._owner, [*self.borrowed.values(), *self._added])
            self.borrowed, self._added = {}, []
