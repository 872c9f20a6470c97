"""What a program's threads hand to the scheduler: recorded ops, and requests to run them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradwire.graph import blocks
from gradwire.graph.records import Record, fail_dependants
from gradwire.graph.refs import Ref
from gradwire.graph.values import Value
from gradwire.local.operand import Operand
from gradwire.transport.worker import latch
from gradwire_protos.errors import Error
from gradwire_protos.wire import codec

# A backlog is full at this many nodes, results or uploads, well within the protocol's limits on each.
MOST_VALUES = 4_000
# So is one whose results come to this much, since a flush has to finish within one timeout and one server's life.
MOST_RESULT_BYTES = 32 << 30
# And one with this much of the caller's data waiting to go with it.
MOST_UPLOAD_BYTES = 64 << 20


class Request:
    """Asks for the values of `refs`, or without any, for all that has been sent so far to be settled.

    With `cuts`, or if it needs a recorded op, the backlog is sent. With `allocate`, the values are downloaded.
    """

    def __init__(self, refs: Sequence[Ref] = (), allocate: codec.Allocate | None = None, *, cuts: bool = False) -> None:
        self.refs = refs
        self.values = [ref.value for ref in refs]
        self.allocate = allocate
        self.cuts = cuts
        # Results that its flush also brings back, because they are likely to be read.
        self.expected: Sequence[Value] = ()
        # Set for the two parts of a training step whose forward pass leaves early.
        self.is_forward_pass = self.is_rest_of_step = False
        # Opened once its last flush is on its way, and once that has been answered.
        self.sent, self.done = latch(), latch()
        self.is_sent = False
        # Whether an earlier flush had failed as a whole when this came, so that the caller should await the outcome.
        self.is_retry = False
        # Whether it runs only what its values need.
        self.is_partial = False
        self.downloads: dict[Value, Operand] = {}
        self.copies: dict[Value, Operand] = {}
        self.error: Exception | None = None

    def data_of(self, value: Value) -> Operand:
        return self.downloads.get(value) or self.copies[value]

    def first_failure(self) -> Error | None:
        """For a request that is done: the error of the first of its values that has failed."""
        have = self.downloads.keys() | self.copies.keys()
        return next((error for value in self.values if value not in have and (error := value.error)), None)

    def note_sent(self) -> None:
        if not self.is_sent:
            self.is_sent = True
            self.sent.release()

    def finish(self, error: Exception | None = None) -> None:
        self.refs, self.error = (), error
        self.note_sent()
        self.done.release()


@dataclass(eq=False)
class Segment:
    """A stretch of the recording that goes as one flush. It is kept until that has been answered."""

    records: list[Record] = field(default_factory=list)
    # Values that were put, and go even if no op reads them.
    uploads: list[Value] = field(default_factory=list)
    writes: list[Any] = field(default_factory=list)
    request: Request | None = None
    # Its part of the request's values, and whether the request ends with it.
    wanted: Sequence[Value] = ()
    is_last: bool = False
    # The error of an earlier flush, if that has failed a result of this one that is needed.
    inherited_error: Error | None = None

    def split(self, count: int) -> "Segment":
        """Takes the first so many records out, as a segment that must go before this one."""
        first, self.records = Segment(self.records[:count], request=self.request), self.records[count:]
        return first

    def fail_dependants(self) -> None:
        """Fails the results that depend on a failed value. A block is taken apart, since it may fail in part."""
        self.records = blocks.expanded(self.records)
        fail_dependants(self.records)


class Backlog:
    """Any thread appends to its lists, and the scheduler takes from their fronts. Each of those is one atomic step."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.uploads: list[Value] = []
        self.writes: list[Any] = []
        self._start_over()

    def _start_over(self) -> None:
        # The local operands so far, by their contents.
        self.snapshots: dict[Hashable, Any] = {}
        # These only decide when to cut, so a count that two threads garble does no harm.
        self.weight = self.result_bytes = self.upload_bytes = 0

    def take(self) -> Segment:
        self._start_over()
        # A write is logged after the op that it writes, so taking the writes first never leaves that op behind.
        writes = _take_all(self.writes)
        return Segment(_take_all(self.records), _take_all(self.uploads), writes)

    def put_back(self, segment: Segment) -> None:
        self.records[:0], self.uploads[:0], self.writes[:0] = segment.records, segment.uploads, segment.writes
        self.weight += sum(record.signature.weight for record in segment.records)

    def peek(self) -> Segment:
        return Segment(self.records.copy(), writes=self.writes.copy())


def _take_all(items: list[Any]) -> list[Any]:
    taken = items.copy()
    del items[: len(taken)]
    return taken
