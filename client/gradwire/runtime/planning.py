"""From a segment of the recording to the flush that runs it: which ops are needed, and which results are kept."""

from collections.abc import Iterable, Sequence

from gradwire.graph import records
from gradwire.graph.records import Record
from gradwire.graph.refs import Ref, Write
from gradwire.graph.values import Absent, Pending, Value
from gradwire.local.operand import Operand
from gradwire.runtime.backlog import Backlog, Segment
from gradwire.runtime.buffers import Flush
from gradwire_protos import limits


def reachable_results(recorded: Iterable[Record]) -> dict[Value, Ref]:
    return {value: ref for record in recorded for value in record.results if (ref := value.ref())}


def overwritten_by(segment: Segment) -> list[Value]:
    """What cells held before the segment's writes, and get back if those fail."""
    writes = [each for entry in segment.writes for each in ([entry] if type(entry) is Write else entry.writes)]
    return [write.old for write in writes if write.cell()]


def read_later(segments: Sequence[Segment], backlog: Backlog) -> set[Value]:
    """The values that these unsent segments and the backlog need.

    Other threads go on recording. A value is reachable until the op that reads it is in the backlog, so a caller that
    first finds a value unreachable, and only then asks here, cannot miss both.
    """
    needed = set(reachable_results(record for segment in segments for record in segment.records))
    recent = backlog.peek()
    needed.update(value for record in recent.records for value in record.operands)
    for segment in (*segments, recent):
        needed.update(segment.wanted, overwritten_by(segment))
    for segment in reversed(segments):
        for record in records.needed_for(segment.records, needed):
            needed.update(record.operands)
    return needed


def copy_as_result(value: Value) -> Operand | None:
    """The client's copy, unless it is a sparse tensor that was put unsorted or with duplicates, as no result is."""
    copy = value.origin
    is_usable = isinstance(copy, Operand) and (copy.pattern is None or copy.pattern.canonical().first is None)
    return copy if is_usable else None  # type: ignore[return-value]


def plan(segment: Segment, needed: set[Value]) -> Flush:
    """`needed` has the results that the program can reach, and all that later work reads."""
    request, downloads = segment.request, []
    for value in segment.wanted if request and request.allocate else ():
        if request and (copy := copy_as_result(value)):
            request.copies[value] = copy
        elif not value.error:
            downloads.append(value)
    live = [record for record in records.needed_for(segment.records, needed) if not record.results[0].error]
    kept = [x for record in live for x in record.results if x in needed and type(x.state) is Pending]
    outputs = list(dict.fromkeys((*kept, *downloads)))
    uploads = [value for value in segment.uploads if value.ref() and type(value.state) is Absent]
    program, inputs = records.to_program(live, outputs, uploads)
    asked = set(downloads)
    downloaded = {position: value for position, value in enumerate(outputs) if value in asked}
    return Flush(program, inputs, dict(enumerate(kept)), downloaded, segment, live)


def exceeds_limits(flush: Flush) -> bool:
    operands = max(len(flush.inputs), len(flush.program.outputs))
    return operands > limits.MAX_OPERANDS or sum([x.signature.weight for x in flush.records]) > limits.MAX_PROGRAM_NODES
