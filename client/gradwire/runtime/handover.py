"""Leaves a replica that is draining, with a copy of every live value, so that the next one need replay nothing."""

import warnings

from gradwire.graph.values import Stored
from gradwire.runtime.buffers import BufferTable
from gradwire.runtime.checkpoints import Checkpointer
from gradwire.transport.connection import Connection

# If the server does not last through as many checkpoints, the lineage has to do.
_ATTEMPTS = 3


class Handover:
    """For the scheduler's thread."""

    def __init__(self, connection: Connection, table: BufferTable, checkpointer: Checkpointer, *, recovers: bool):
        self._connection, self._table, self._checkpointer = connection, table, checkpointer
        self._recovers = recovers
        self._attempts = 0
        self._has_warned = False

    def is_due(self) -> bool:
        if not self._connection.is_draining:
            self._attempts, self._has_warned = 0, False
            return False
        if not self._recovers and self._table.nbytes and not self._has_warned:
            self._has_warned = True
            message = "the server is stopping, and with recover=False its values go with it; get or save them now"
            warnings.warn(message, stacklevel=1)
        return self._recovers

    def advance(self) -> bool:
        """Called with no flush unanswered, until it says that the client has left."""
        table, checkpointer = self._table, self._checkpointer
        if checkpointer.is_active:
            return False
        if self._attempts < _ATTEMPTS and any(type(value.state) is Stored for value in table.unsaved):
            self._attempts += 1
            checkpointer.start()
            checkpointer.advance()
            return not checkpointer.is_active and self.advance()
        table.forget(table.values())
        self._connection.leave_draining_server()
        return True
