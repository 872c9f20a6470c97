"""A call's dealings with the store: the entries that it reads, and those that it leaves behind."""

from collections.abc import Iterable, Sequence

from gradwire_protos.errors import CacheMiss, LimitExceeded
from gradwire_protos.sizes import format_size
from gradwire_protos.wire.codec import Announced
from gradwire_server.memory.store import Entry, Store, size_of
from gradwire_server.serving.planned import Slot
from gradwire_server.sparse.tensor import Value


def _miss(operands: Sequence[Announced], missing: list[int]) -> CacheMiss:
    return CacheMiss(f"the server does not hold {operands[missing[0]].name}; send its data", missing)


def check_held(
    store: Store, owner: bytes, operands: Sequence[Announced], slots: Sequence[Slot], ids: Sequence[bytes]
) -> None:
    if missing := store.missing(owner, slots, ids):
        raise _miss(operands, missing)


class Lease:
    """The entries that one call uses. None of them is evicted before `end`."""

    def __init__(self, store: Store, owner: bytes) -> None:
        self._store = store
        self._owner = owner
        # By the position of their operand.
        self.borrowed: dict[int, Entry] = {}
        self._added: list[Entry] = []
        self._held: list[Entry] = []

    def borrow(self, operands: Sequence[Announced], slots: Sequence[Slot], ids: Sequence[bytes]) -> None:
        self.borrowed = self._store.borrow(self._owner, slots, ids)
        if len(self.borrowed) < len(slots):
            raise _miss(operands, [slot.position for slot in slots if slot.position not in self.borrowed])

    def forget(self, positions: Iterable[int]) -> None:
        """Drops borrowed entries from the store."""
        self._store.release(self._owner, [self.borrowed.pop(position).id for position in positions])

    def hold_until_end(self) -> None:
        """Keeps the memory of the borrowed entries, even of those that the store then forgets."""
        self._held = list(self.borrowed.values())

    def added_values(self) -> tuple[Value, ...]:
        return tuple([entry.value for entry in self._added])

    def capacity(self) -> int:
        return self._store.limit - self._store.protected_from(self._owner)

    def check_fits(self, live_bytes: int) -> None:
        if live_bytes > (capacity := self.capacity()):
            shared = " beside those of other tokens" if capacity < self._store.limit else ""
            raise LimitExceeded(
                f"the values on the server would take {format_size(live_bytes)}, but its limit for them is "
                f"{format_size(capacity)}{shared}; free some, or raise the server's --cache-limit"
            )

    def keep(self, entries: list[Entry]) -> None:
        self._store.add(self._owner, entries)
        self._added += entries

    def measure_again(self) -> None:
        """The borrowed entries grow as kernels derive other forms from them."""
        for entry in self.borrowed.values():
            if (nbytes := size_of(entry.value)) != entry.nbytes:
                self._store.resize(self._owner, entry, nbytes)

    def end(self) -> None:
        self._held = []
        if self.borrowed or self._added:
            self._store.give_back(self._owner, [*self.borrowed.values(), *self._added])
            self.borrowed, self._added = {}, []
