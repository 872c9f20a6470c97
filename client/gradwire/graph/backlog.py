"""The ops that a journal has recorded and not yet run, and the flush that runs them."""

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
    # The inputs that nothing will use again.
    finished: set[Value]
    # Held so that no result becomes unreachable, and loses its handle, while the flush is under way.
    reachable: dict[Value, Ref]
    # The records that are left for a later flush.
    later: list[Record]


class Backlog:
    def __init__(self) -> None:
        self.records: list[Record] = []
        # Values that were put, and go with the next flush even if no op reads them.
        self.uploads: list[Value] = []
        # The local operands so far, by their contents.
        self.snapshots: dict[Hashable, Any] = {}
        self.waiting_bytes = 0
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
        reachable = {value: ref for record in self.records for value in record.results if (ref := value.ref())}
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
        return FlushPlan(records, program, inputs, outputs, kept, finished, reachable, later)

    def left_with(self, records: Sequence[Record], uploads: list[Value]) -> "Backlog":
        """A backlog of some of these records. The others have run, or never will."""
        for record in self.records:
            for value in record.results:
                value.is_pending = False
        left = Backlog()
        left.uploads = uploads
        for record in records:
            for value in record.results:
                value.is_pending = True
            left.add(record)
        return left
