"""Downloads the live values now and then, beside the work, so that the lineage behind them can be dropped."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwire.calls.exchange import from_wire
from gradwire.graph.values import Absent, InFlight, Stored, Value
from gradwire.local.operand import Operand
from gradwire.runtime.buffers import BufferTable, Flush, executable_for
from gradwire.runtime.spill import Spill, Spilled
from gradwire.transport.attempts import Reply
from gradwire.transport.connection import Connection
from gradwire.transport.pipeline import Pipeline
from gradwire.transport.worker import Job
from gradwire_protos.errors import CacheMiss, ProgramMiss, Unavailable
from gradwire_protos.ir.program import Program
from gradwire_protos.wire import codec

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


OnMiss = Callable[[Flush, CacheMiss], None]


class Schedule:
    def __init__(self) -> None:
        self._seconds_per_byte = _FIRST_SECONDS_PER_BYTE
        self._round_trip = self.replay_seconds = 0.0
        self.lineage_bytes = self.spilled_bytes = self._losses = 0

    def note_lineage(self, flush: Flush, new_nodes: int) -> None:
        self.lineage_bytes += _INPUT_BYTES * len(flush.inputs) + _NODE_BYTES * new_nodes
        # The data that a flush sends may stay in the lineage too.
        for value in flush.tensors:
            if type(state := value.state) is Absent and isinstance(state.origin, Operand):
                if isinstance(state.origin.values, Spilled):
                    self.spilled_bytes += state.origin.values.nbytes
                else:
                    self.lineage_bytes += state.origin.values.nbytes

    def note_loss(self) -> None:
        """The work since the checkpoint will be done, and counted, again."""
        self._losses += 1
        self.replay_seconds = 0.0

    def start_over(self) -> tuple[float, int, int]:
        """A checkpoint has begun. Gives the counts that it covers."""
        covered = self.replay_seconds, self.lineage_bytes, self.spilled_bytes
        self.replay_seconds, self.lineage_bytes, self.spilled_bytes = 0.0, 0, 0
        return covered

    def count_again(self, seconds: float, lineage_bytes: int, spilled_bytes: int) -> None:
        self.replay_seconds += seconds
        self.lineage_bytes += lineage_bytes
        self.spilled_bytes += spilled_bytes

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


class Checkpointer:
    """Runs on the scheduler's thread, to which `post` leads. `on_miss` hears of values that the server has lost."""

    def __init__(
        self, connection: Connection, table: BufferTable, spill: Spill, post: Callable[[Job], None], on_miss: OnMiss
    ) -> None:
        self._connection, self._table, self._spill = connection, table, spill
        self._post, self._on_miss = post, on_miss
        self._pipeline = Pipeline(connection)
        self.schedule = Schedule()
        self.count = self.nbytes = 0
        # The values of the checkpoint under way are held until they have come, so that no later flush overwrites them.
        self._left: list[Value] = []
        self._flush: Flush | None = None
        self._began = 0.0
        self._covered = (0.0, 0, 0)
        # Whether the work must wait for it, as when the server has no room for its values beside their successors.
        self.is_blocking = False

    @property
    def is_active(self) -> bool:
        return bool(self._left or self._flush)

    def start_if_due(self) -> None:
        if not self.is_active and self.schedule.is_due(lambda: sum(self._table.unsaved.values())):
            self.start()

    def start(self) -> None:
        table = self._table
        self._left = [value for value in table.unsaved if type(value.state) is not Absent]
        table.holds.update(self._left)
        self.nbytes, self._began, self.is_blocking = sum(table.unsaved.values()), 0.0, False
        self._covered = self.schedule.start_over()

    def advance(self) -> None:
        """Asks for the next values, once the flushes that store them have been answered."""
        if self._flush or any(type(value.state) is InFlight for value in self._left):
            return
        batch: list[Value] = []
        nbytes = 0
        while self._left and nbytes < _CALL_BYTES and len(batch) < _CALL_VALUES:
            if type((value := self._left.pop()).state) is Stored and value in self._table.unsaved:
                batch.append(value)
                nbytes += self._table.unsaved[value]
            else:
                self._table.unhold([value])
        if batch:
            self._began = self._began or time.monotonic()
            program = Program(len(batch), (), tuple(range(len(batch))))
            executable = executable_for(program, batch, [value.spec for value in batch])
            flush = self._flush = Flush(executable, tuple(batch), downloaded=dict(enumerate(batch)))
            try:
                call = self._connection.new_flush(flush.executable, self._table.send(flush, set(), None), codec.empty)
                self._pipeline.send(call, partial(self._copy, flush))
            except Unavailable:
                self.cancel()

    def _copy(self, flush: Flush, outcome: Reply | Exception) -> None:
        """On the reader's thread, so that writing to disk holds up no flush."""
        found: Any = outcome
        try:
            if isinstance(outcome, Reply):
                found = [self._spill.copy(from_wire(result, (), None)) for result in outcome.results]
        except Exception as error:
            found = error
        self._post(partial(self._settle, flush, found))

    def _settle(self, flush: Flush, found: list[Operand] | Exception) -> None:
        if flush is not self._flush:
            return
        if isinstance(found, list):
            self._pipeline.note_reply()
            for value, copy in zip(flush.inputs, found, strict=True):
                self._table.save(value, copy)
            self._end_download()
            if not self._left:
                self.count += 1
                self.schedule.note_checkpoint(self.nbytes, time.monotonic() - self._began)
        elif isinstance(found, CacheMiss):
            self._on_miss(flush, found)
        else:
            # The program's own work has succeeded, and the lineage still protects it.
            is_passing = isinstance(found, Unavailable | ProgramMiss)
            self.cancel(is_due_again=is_passing)
            if not is_passing:
                warnings.warn(f"a checkpoint was put off, so its history stays in memory: {found}", stacklevel=1)

    def _end_download(self) -> None:
        self._pipeline.end()
        self._table.unhold(self._flush.inputs if self._flush else ())
        self._flush = None

    def cancel(self, *, is_due_again: bool = True) -> None:
        if self.is_active and is_due_again:
            self.schedule.count_again(*self._covered)
        self._end_download()
        self._table.unhold(self._left)
        self._left = []
