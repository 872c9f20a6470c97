"""How many flushes may be unanswered, and how they make do with less when the server is short of memory."""

import time
from collections.abc import Sequence

from gradwire.runtime.buffers import BufferTable, Flush
from gradwire.runtime.checkpoints import Checkpointer
from gradwire.transport.connection import Connection

# So many flushes may always be unanswered: one runs, one is on its way there, and one's reply is on its way back.
_LEAST_WINDOW = 3
# More go, up to this many, while the oldest is this young. That covers a long link, and no more than that of work.
_MOST_WINDOW = 32
_WINDOW_SECONDS = 0.25


class FlowControl:
    """For the scheduler's thread."""

    def __init__(self, connection: Connection, table: BufferTable, checkpointer: Checkpointer, *, recovers: bool):
        self._connection, self._table, self._checkpointer = connection, table, checkpointer
        self._recovers = recovers
        # After a broken stream, one flush goes alone, since those behind it may well have been what broke it.
        self.is_probing = False
        # Whether the server has said that memory is short.
        self._is_crowded = False
        # Without recovery, inputs are donated only once the server has refused a flush.
        self.must_donate = False

    def has_room(self, in_flight: Sequence[Flush], *, is_recovering: bool) -> bool:
        """Whether another flush may be sent."""
        if (checkpointer := self._checkpointer).is_active:
            # During a replay, the checkpoint is what keeps the next loss from undoing it.
            checkpointer.is_blocking |= is_recovering or not self._has_ample_memory(checkpointer.nbytes)
            if checkpointer.is_blocking:
                return False
        if not in_flight:
            return True
        if self.is_probing or not (self._recovers or self._can_hold_inputs()):
            return False
        is_young = time.monotonic() - in_flight[0].sent_at < _WINDOW_SECONDS
        return len(in_flight) < (_MOST_WINDOW if is_young else _LEAST_WINDOW)

    def note_reply(self, *, is_crowded: bool) -> None:
        self.is_probing, self._is_crowded = False, is_crowded
        self.must_donate = self.must_donate and not self._can_hold_inputs()

    def reduce_memory(self, refused: Flush) -> bool:
        """Whether the flush will need less when it is sent again."""
        self._is_crowded = True
        if self._checkpointer.is_active and not self._checkpointer.is_blocking:
            self._checkpointer.is_blocking = True
            return True
        could_donate = bool(refused.held) and not self.must_donate
        self.must_donate |= could_donate
        return could_donate

    def _can_hold_inputs(self) -> bool:
        """Without recovery, the inputs of each flush stay on the server until it has been answered."""
        return self._has_ample_memory(_LEAST_WINDOW * self._table.nbytes)

    def _has_ample_memory(self, added_bytes: int) -> bool:
        return not self._is_crowded and 2 * (self._table.nbytes + added_bytes) <= self._connection.ample_bytes
