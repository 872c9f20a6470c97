"""The ids under which a client has tensors in a server's cache."""

import os
from collections import deque
from itertools import count

from gradwire_protos.wire.codec import ID_BYTES
from gradwire_protos.wire.frames import FRAME_BYTES


class Handles:
    """The ids that one process has made. It takes no lock, because the garbage collector may call it anywhere."""

    def __init__(self) -> None:
        self.held: set[bytes] = set()
        # Waiting to be sent to the server.
        self.released: deque[bytes] = deque()
        self._frames = count(int.from_bytes(os.urandom(FRAME_BYTES)))

    def new_frame(self) -> bytes:
        """They count up from a random start, so that ids sort in the order in which they were made."""
        return (next(self._frames) % (1 << 8 * FRAME_BYTES)).to_bytes(FRAME_BYTES)

    def release(self, entry_id: bytes) -> None:
        if entry_id in self.held:
            self.held.discard(entry_id)
            self.released.append(entry_id)

    def release_all(self) -> None:
        for entry_id in list(self.held):
            self.release(entry_id)


class Handle:
    """An id in the server's cache, released when this object goes away."""

    def __init__(self, owner: Handles | None, entry_id: bytes = b"") -> None:
        self.id = entry_id or os.urandom(ID_BYTES)
        self.owner = owner
        # What the client believes. The server may have dropped the entry since.
        self.is_stored = owner is None
        # How many calls in a row have found the entry gone, and whether the user has been told of its trouble.
        self.misses = 0
        self.has_warned = False
        if owner:
            owner.held.add(self.id)

    def release(self) -> None:
        if self.owner:
            self.owner.release(self.id)

    def __del__(self) -> None:
        self.release()
