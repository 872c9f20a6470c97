"""Finds the last good value of each cell that a failed op has written to, so that the update can be undone."""

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradwire.graph import records
from gradwire.graph.refs import Cell, Ref, Write
from gradwire.graph.values import Absent, Pending, Value
from gradwire.runtime.backlog import Segment
from gradwire.runtime.buffers import BufferTable
from gradwire_protos.errors import Error

# A program is building on an error once that has spoilt this many of its latest flushes.
_SPOILT_FLUSHES = 2
_LATEST_FLUSHES = 8


class Undo(NamedTuple):
    """If the cell still holds `failed`, it gets `good` back."""

    failed: Value
    good: Ref


@dataclass(eq=False)
class Transaction:
    """Writes that stand or fall together, as those of an optimizer's step do.

    It is logged twice: before its first write, and with its `writes` filled in, after its last.
    """

    owner: weakref.ref[Any]
    # Undoes what the owner has changed on the client.
    restore: Callable[[], None]
    writes: list[Write] = field(default_factory=list)
    # The scheduler's notes when it first met this.
    earlier: dict[weakref.ref[Cell], Undo] | None = None


class Rollback:
    """The scheduler keeps these notes. The thread that raises an error acts on them, by writes like any other."""

    def __init__(self, table: BufferTable) -> None:
        self._table = table
        self.undos: dict[weakref.ref[Cell], Undo] = {}
        # For each owner, the first of the transactions that have failed since its last good one.
        self.transactions: dict[weakref.ref[Any], Transaction] = {}
        # What the next `sync` raises, unless a read raises it first.
        self.first_error: Error | None = None
        self.latest_errors: deque[Error | None] = deque(maxlen=_LATEST_FLUSHES)

    def spreading_error(self) -> Error | None:
        errors = list(filter(None, self.latest_errors.copy()))
        return errors[0] if len(errors) >= _SPOILT_FLUSHES else None

    def failed_update(self) -> Error | None:
        return next(filter(None, (undo.failed.error for undo in self.undos.copy().values())), None)

    def settle(self, segment: Segment) -> Segment | None:
        """Goes through the writes of a segment that has run. Gives the work, if any, that computes the good values."""
        has_failures = self._table.has_failures
        for entry in segment.writes:
            if type(entry) is not Write:
                self._note_transaction(entry)
            elif has_failures and (entry.new.error or self.undos):
                self._note(entry, entry.new.error, self.undos)
        self.undos = {cell: undo for cell, undo in self.undos.items() if cell()}
        if segment.records:
            self.latest_errors.append(segment.inherited_error or self.failed_update())
        self.transactions = {owner: each for owner, each in self.transactions.items() if owner()}
        good = [undo.good.value for undo in self.undos.values()]
        for value in good:
            if type(value.state) is Absent:
                self._table.enter(value, value.state)
        # An intermediate result of the failed flush was never kept.
        unkept = [value for value in good if type(value.state) is Pending]
        unrun = [each for each in segment.records if unkept and any(type(x.state) is Pending for x in each.results)]
        needed = records.needed_for(unrun, unkept)
        return Segment(needed) if needed else None

    def _note(self, write: Write, error: Error | None, earlier: dict[weakref.ref[Cell], Undo]) -> None:
        if (cell := write.cell()) is None:
            return
        if not error:
            self.undos.pop(write.cell, None)
        elif write.cell in earlier:
            self.undos[write.cell] = Undo(write.new, earlier[write.cell].good)
        elif not write.old.error:
            self.undos[write.cell] = Undo(write.new, write.old.ref() or Ref(write.old, cell.ref.graph))

    def _error_in(self, transaction: Transaction) -> Error | None:
        writes = transaction.writes if self._table.has_failures else ()
        return next(filter(None, (write.new.error for write in writes)), None)

    def _note_transaction(self, transaction: Transaction) -> None:
        if transaction.earlier is None:
            transaction.earlier = self.undos.copy()
        elif error := self._error_in(transaction):
            for write in transaction.writes:
                self._note(write, error, transaction.earlier)
            if transaction.owner():
                self.transactions.setdefault(transaction.owner, transaction)
        elif transaction.owner():
            self.transactions.pop(transaction.owner, None)
