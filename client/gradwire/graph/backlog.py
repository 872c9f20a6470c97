"""The ops that a journal has recorded and not yet run, and the plan of a flush that runs them."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from gradwire.graph import recording
from gradwire.graph.recording import Record
from gradwire.graph.shelf import is_stored
from gradwire.graph.values import Ref, Value
from gradwire.transport.handles import Handle
from gradwire_protos.ir.program import Program

# A backlog is full at this many nodes, inputs or results, well within the protocol's limits on each.
MOST_VALUES = 4_000
# So is one whose results come to this much, since a flush has to finish within one timeout and one server's life.
_MOST_RESULT_BYTES = 32 << 30
# And one with this much of the caller's data waiting to go with it.
_MOST_WAITING_BYTES = 64 << 20


class FlushPlan(NamedTuple):
    records: list[Record]
    program: Program
    inputs: tuple[Value, ...]
    outputs: list[Value]
    # The outputs that stay on the server, which come first.
    kept: list[Value]
    # The positions of the outputs to download.
    send: list[int]
    # The inputs that nothing will use again.
    finished: set[Value]
    # Held so that no result becomes unreachable, and loses its handle, while the flush is under way.
    reachable: dict[Value, Ref]
    # What is left for a later flush.
    later: list[Record]
    later_uploads: list[Value]


class Backlog:
    def __init__(self) -> None:
        self.records: list[Record] = []
        # Values that were put, and go with the next flush even if no op reads them.
        self.uploads: list[Value] = []
        # The local operands so far, by their contents.
        self.snapshots: dict[Hashable, Any] = {}
        # Of the caller's data that is to go with the next flush.
        self.waiting_bytes = 0
        # The records of flushes that ran out of time or made the server fail, and how many of them the next may take.
        self.stalled: set[Record] = set()
        self._portion = 0
        self._length = self._result_count = self._result_bytes = 0
        # What the records read from before. Holding the handles keeps those values on the server until the flush.
        self._inputs: dict[Value, Handle | None] = {}

    def has_room_for(self, record: Record) -> bool:
        return (
            self._length + record.outline.length <= MOST_VALUES
            and self._result_count <= MOST_VALUES
            and len(self._inputs) + len(record.operands) <= MOST_VALUES
            and self._result_bytes < _MOST_RESULT_BYTES
        )

    def has_room_for_data(self) -> bool:
        return self.waiting_bytes < _MOST_WAITING_BYTES and len(self.uploads) < MOST_VALUES

    def add(self, record: Record) -> None:
        """If an operand has failed, so do the results, and there is nothing to run."""
        for operand in record.operands:
            if operand.failure:
                for result in record.results:
                    result.failure, result.is_pending = operand.failure, False
                return
            if not operand.is_pending:
                self._inputs[operand] = operand.handle()
        self.records.append(record)
        self._length += record.outline.length
        self._result_count += len(record.results)
        self._result_bytes += record.outline.result_bytes

    def plan(self, wanted: Sequence[Value], *, send: bool, is_whole: bool) -> FlushPlan:
        """For all that the program can still reach, or unless `is_whole`, for what the `wanted` values need."""
        self.snapshots = {}
        reachable, wanted = self._reachable(), [value for value in wanted if value.failure is None]
        records, later = recording.needed_for(self.records, reachable), []
        if not is_whole:
            live, records = records, recording.needed_for(records, wanted)
            chosen = set(records)
            later = [record for record in live if record not in chosen]
        read_later = {value for record in later for value in record.operands}
        kept = [x for record in records for x in record.results if x in reachable or x in read_later]
        outputs = list(dict.fromkeys([*kept, *wanted] if send else kept))
        uploads = [x for x in self.uploads if is_whole and x.ref() and x.saved and not is_stored(x)]
        program, inputs = recording.to_program(records, outputs, uploads)
        finished = {value for value in inputs if not value.ref() and value not in read_later}
        asked = set(wanted if send else ())
        positions = [position for position, value in enumerate(outputs) if value in asked]
        left = later, [] if is_whole else self.uploads
        return FlushPlan(records, program, inputs, outputs, kept, positions, finished, reachable, *left)

    def _reachable(self) -> dict[Value, Ref]:
        return {value: ref for record in self.records for value in record.results if (ref := value.ref())}

    def stall(self, records: Sequence[Record]) -> None:
        """A flush of these has failed as a whole, and would do so again. The next ones take half as many."""
        self.stalled.update(records)
        self._portion = max(len(records) // 2, 1)

    def next_portion(self, wanted: Sequence[Value], *, is_whole: bool) -> list[Value]:
        """The values to compute first, for as long as the flush would have too many stalled records."""
        if not self.stalled:
            return []
        needed = recording.needed_for(self.records, self._reachable() if is_whole else wanted)
        stalled = [record for record in needed if record in self.stalled]
        first = stalled[: self._portion] if len(stalled) > self._portion else []
        return [value for record in first for value in record.results]

    def left_with(self, records: Sequence[Record], uploads: list[Value]) -> "Backlog":
        """A backlog of some of these records. The others have run, or never will."""
        for record in self.records:
            for value in record.results:
                value.is_pending = False
        left = Backlog()
        left.uploads, left.stalled, left._portion = uploads, self.stalled.intersection(records), self._portion
        for record in records:
            for value in record.results:
                value.is_pending = True
            left.add(record)
        return left
