"""Downloads the live values now and then, beside the work, so that the lineage behind them can be dropped."""

import time
from collections.abc import Callable, Sequence

from gradwire.graph.values import Absent, InFlight, Lineage, Stored, Value
from gradwire.local.operand import Operand
from gradwire.runtime.buffers import BufferTable, Flush
from gradwire.runtime.spill import Spilled
from gradwire_protos.ir.program import Program

# A checkpoint waits until replaying would cost this many times as much, so the link spends 1/16 of its time on them.
_REPLAY_RATIO = 15
# Less work than this is not worth protecting.
_LEAST_SECONDS = 1.0
# Lineage is also dropped once it outgrows both the values that it rebuilds and these: in memory, and in files.
_LINEAGE_BYTES = 16 << 20
_SPILLED_BYTES = 128 << 20
# What lineage takes in memory, as measured for the Python objects of an input and of a node.
_INPUT_BYTES = 600
_NODE_BYTES = 200
# A shorter download measures the round trip, and a longer one the link's rate.
_RATE_FROM_BYTES = 1 << 20
_FIRST_SECONDS_PER_BYTE = 8 / 1e9
# A checkpoint is downloaded in calls of about this size, which bounds the memory that it passes through.
_CALL_BYTES = 32 << 20
_CALL_VALUES = 2_000


class Schedule:
    def __init__(self) -> None:
        self._seconds_per_byte = _FIRST_SECONDS_PER_BYTE
        self._round_trip = self.replay_seconds = 0.0
        self.lineage_bytes = self.spilled_bytes = self._losses = 0

    def note_lineage(self, inputs: Sequence[Value], new_nodes: int) -> None:
        self.lineage_bytes += _INPUT_BYTES * len(inputs) + _NODE_BYTES * new_nodes

    def note_uploads(self, inputs: Sequence[Value]) -> None:
        """The data that a flush sends may stay in the lineage until the next checkpoint."""
        for value in inputs:
            if type(state := value.state) is Absent and isinstance(state.origin, Operand):
                if isinstance(state.origin.values, Spilled):
                    self.spilled_bytes += state.origin.values.nbytes
                else:
                    self.lineage_bytes += state.origin.values.nbytes

    def note_loss(self) -> None:
        """The work since the checkpoint will be done, and counted, again."""
        self._losses += 1
        self.replay_seconds = 0.0

    def note_checkpoint(self, nbytes: int, seconds: float) -> None:
        if nbytes >= _RATE_FROM_BYTES:
            self._seconds_per_byte = seconds / nbytes
        else:
            self._round_trip = seconds
        self._losses = 0

    def is_due(self, count_unsaved_bytes: Callable[[], int]) -> bool:
        # A server that dies sooner than a checkpoint falls due would otherwise be replayed to for ever.
        patience = 0.5 ** min(self._losses, 30)
        has_worked = self.replay_seconds > patience * _LEAST_SECONDS
        if not (has_worked or self.lineage_bytes > _LINEAGE_BYTES or self.spilled_bytes > _SPILLED_BYTES):
            return False
        nbytes = count_unsaved_bytes()
        cost = self._round_trip + nbytes * self._seconds_per_byte
        return (
            (has_worked and self.replay_seconds > patience * _REPLAY_RATIO * cost)
            or self.lineage_bytes > max(_LINEAGE_BYTES, nbytes)
            or self.spilled_bytes > max(_SPILLED_BYTES, _REPLAY_RATIO * nbytes)
        )


class Checkpoint:
    """One that is under way. It holds its values until each has come, so that no later flush overwrites them."""

    def __init__(self, table: BufferTable, schedule: Schedule) -> None:
        self._table, self._schedule = table, schedule
        self._left = [value for value in table.unsaved if type(value.state) is not Absent]
        table.holds.update(self._left)
        self.nbytes = sum(table.unsaved.values())
        self._counted = schedule.replay_seconds, schedule.lineage_bytes, schedule.spilled_bytes
        self._began: float | None = None
        # The download that is unanswered.
        self.flush: Flush | None = None
        # Whether the server has no room for these values beside their successors, so that the work must wait.
        self.is_blocking = False

    @property
    def is_ready(self) -> bool:
        return self.flush is None and not any(type(value.state) is InFlight for value in self._left)

    def next_flush(self) -> Flush | None:
        batch: list[Value] = []
        nbytes = 0
        while self._left and nbytes < _CALL_BYTES and len(batch) < _CALL_VALUES:
            value = self._left.pop()
            if type(value.state) is Stored and type(value.origin) is Lineage:
                batch.append(value)
                nbytes += self._table.unsaved[value]
            else:
                self._table.unhold([value])
        if batch:
            self._began = self._began or time.monotonic()
            program = Program(len(batch), (), tuple(range(len(batch))))
            self.flush = Flush(program, tuple(batch), downloaded=dict(enumerate(batch)))
        return self.flush

    def save(self, copies: Sequence[Operand]) -> None:
        assert self.flush is not None
        for value, copy in zip(self.flush.inputs, copies, strict=True):
            self._table.save(value, copy)
        self._table.unhold(self.flush.inputs)
        self.flush = None

    def end(self, *, is_due_again: bool = False) -> bool:
        """Whether it has downloaded all that it set out to, and that was anything."""
        is_complete = self._began is not None and not (self._left or self.flush)
        self._table.unhold((*self._left, *(self.flush.inputs if self.flush else ())))
        schedule, (seconds, lineage_bytes, spilled_bytes) = self._schedule, self._counted
        if not is_due_again:
            schedule.replay_seconds = max(schedule.replay_seconds - seconds, 0)
            schedule.lineage_bytes -= lineage_bytes
            schedule.spilled_bytes -= spilled_bytes
        if self._began and is_complete:
            schedule.note_checkpoint(self.nbytes, time.monotonic() - self._began)
        return is_complete
