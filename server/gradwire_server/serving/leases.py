"""A call's dealings with the store: the entries that it reads, and those that it leaves behind."""

from collections.abc import Sequence

from gradwire_protos.errors import CacheMiss, LimitExceeded
from gradwire_protos.ir.spec import Spec
from gradwire_protos.sizes import format_size
from gradwire_protos.wire.codec import Announced
from gradwire_server.memory.store import Entry, Store, size_of
from gradwire_server.sparse.tensor import Value


def _miss(operands: Sequence[Announced], missing: list[int]) -> CacheMiss:
    return CacheMiss(f"the server does not hold {operands[missing[0]].name}; send its data", missing)


def check_held(store: Store, owner: bytes, operands: Sequence[Announced]) -> None:
    outlines = enumerate(operand.outline for operand in operands)
    if missing := [i for i, each in outlines if each.kept_as and not store.holds(owner, each.kept_as, each.spec)]:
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

    def borrow(self, operands: Sequence[Announced], positions: Sequence[int]) -> None:
        for position in positions:
            outline = operands[position].outline
            if entry := self._store.borrow(self._owner, outline.kept_as, outline.spec):
                self.borrowed[position] = entry
        if len(self.borrowed) < len(positions):
            raise _miss(operands, [position for position in positions if position not in self.borrowed])

    def forget(self, position: int) -> None:
        """Drops a borrowed entry from the store."""
        self._store.release(self._owner, [self.borrowed.pop(position).id])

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

    def keep(self, entry_id: bytes, spec: Spec, value: Value, nbytes: int) -> None:
        self._added.append(self._store.add(self._owner, entry_id, spec, value, nbytes))

    def measure_again(self) -> dict[int, int]:
        """The sizes of the borrowed entries, which grow as kernels derive other forms from them."""
        sizes = {position: size_of(entry.value) for position, entry in self.borrowed.items()}
        for position, entry in self.borrowed.items():
            if sizes[position] != entry.nbytes:
                self._store.resize(entry, sizes[position])
        return sizes

    def end(self) -> None:
        self._held = []
        if self.borrowed or self._added:
            self._store.give_back(self._owner, [*self.borrowed.values(), *self._added])
            self.borrowed, self._added = {}, []
