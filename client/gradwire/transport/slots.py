"""The ids that a client holds in a server's cache."""

import secrets
from collections import deque
from typing import Any

from gradwire_protos.wire.codec import ID_BYTES


class Slots:
    """The ids that one process has made. It takes no lock, because the garbage collector may call it anywhere."""

    def __init__(self) -> None:
        self.held: set[bytes] = set()
        # Waiting to be sent to the server.
        self.released: deque[bytes] = deque()

    def release(self, entry_id: bytes) -> None:
        if entry_id in self.held:
            self.held.discard(entry_id)
            self.released.append(entry_id)

    def release_all(self) -> None:
        for entry_id in list(self.held):
            self.release(entry_id)


class Slot:
    """An id in the server's cache, released when this object goes away."""

    def __init__(self, owner: Slots | None, entry_id: bytes = b"") -> None:
        self.id = entry_id or secrets.token_bytes(ID_BYTES)
        self.is_stored = owner is None
        self.is_too_large = False
        self._owner = owner
        if owner:
            owner.held.add(self.id)

    def release(self) -> None:
        if self._owner:
            self._owner.release(self.id)

    def __del__(self) -> None:
        self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy uses the same entry, and leaves releasing it to the original.
        return Slot, (None, self.id)
