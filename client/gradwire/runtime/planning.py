"""From a segment of the recording to the flush that runs it: which ops are needed, and which results are kept."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from operator import attrgetter
from typing import NamedTuple

from gradwire.graph import blocks, records
from gradwire.graph.records import Record
from gradwire.graph.refs import Ref, Write
from gradwire.graph.values import Absent, Pending, Value
from gradwire.local.operand import Operand
from gradwire.runtime.backlog import Backlog, Segment
from gradwire.runtime.buffers import Flush, executable_for
from gradwire.transport.flushes import Executable
from gradwire_protos import limits
from gradwire_protos.ir.spec import Layout

# Plans are measured in nodes, each of which takes about 500 bytes.
_MOST_WEIGHT = 50_000
_PLAN_WEIGHT = 50
_SPARSE = (Layout.COO, Layout.CSR)
_RESULTS, _OPERANDS, _SIGNATURE, _STATE = map(attrgetter, ("results", "operands", "signature", "state"))


def reachable_results(recorded: Iterable[Record]) -> dict[Value, Ref]:
    return {value: ref for record in recorded for value in record.results if (ref := value.ref())}


def writes_of(segment: Segment) -> list[Write]:
    return [each for entry in segment.writes for each in ([entry] if type(entry) is Write else entry.writes)]


def overwritten_by(segment: Segment) -> list[Value]:
    """What cells held before the segment's writes, and get back if those fail."""
    return [write.old for write in writes_of(segment) if write.cell()]


def read_later(segments: Sequence[Segment], backlog: Backlog) -> set[Value]:
    """The values that these unsent segments and the backlog need.

    Other threads go on recording. A value is reachable until the op that reads it is in the backlog, so a caller that
    first finds a value unreachable, and only then asks here, cannot miss both.
    """
    needed = set(reachable_results(record for segment in segments for record in segment.records))
    recent = backlog.peek()
    needed.update(chain.from_iterable(map(_OPERANDS, recent.records)))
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


class _Plan(NamedTuple):
    """A flush, with each value as its place among those of the segment."""

    executable: Executable
    inputs: list[int]
    kept: list[int]
    outputs: list[int]

    @property
    def weight(self) -> int:
        return _PLAN_WEIGHT + self.executable.program.length + len(self.inputs) + len(self.outputs)


class Planner:
    """Remembers its plans by the form of their segments, so that each step of a loop is planned only once."""

    def __init__(self) -> None:
        self._plans: dict[Hashable, _Plan] = {}
        self._weight = 0

    def plan(self, segment: Segment, needed: set[Value]) -> Flush:
        """`needed` has the results that the program can reach, and all that later work reads."""
        downloads = _downloads_of(segment)
        uploads = [value for value in segment.uploads if value.ref() and type(value.state) is Absent]
        made = list(chain.from_iterable(map(_RESULTS, segment.records)))
        named = [*chain.from_iterable(map(_OPERANDS, segment.records)), *downloads, *uploads]
        values = list(dict.fromkeys(made + named))
        place_of = dict(zip(values, count())).__getitem__
        # Signatures tell the specs of operands, but not how many entries a sparse result has turned out to have.
        untold = [value for value in values[len(made) :] if value.spec.layout in _SPARSE] + downloads + uploads
        key = (
            tuple(map(_SIGNATURE, segment.records)),
            tuple(map(place_of, named)),
            bytes(map(needed.__contains__, made)),
            tuple([value.latest_spec for value in untold]),
            len(downloads),
        )
        is_untried = list(map(_STATE, made)).count(Pending.CUT) == len(made)
        live = None
        if not (is_untried and (known := self._plans.get(key))):
            segment.records = blocks.expanded(segment.records)
            live = [record for record in records.needed_for(segment.records, needed) if not record.results[0].error]
            kept = [x for record in live for x in record.results if x in needed and type(x.state) is Pending]
            outputs = list(dict.fromkeys((*kept, *downloads)))
            program, inputs = records.to_program(live, outputs, uploads, shares_numbers=False)
            places = [list(map(place_of, each)) for each in (inputs, kept, outputs)]
            known = _Plan(executable_for(program, inputs, [value.spec for value in outputs]), *places)
            if is_untried and not exceeds_limits(known.executable, live):
                self._remember(key, known)
        value_at = values.__getitem__
        asked = {*downloads, *(segment.request.expected if segment.request else ())}
        downloaded = {at: x for at, x in enumerate(map(value_at, known.outputs)) if x in asked} if asked else {}
        stored = dict(enumerate(map(value_at, known.kept)))
        return Flush(known.executable, tuple(map(value_at, known.inputs)), stored, downloaded, segment, live)

    def _remember(self, key: Hashable, plan: _Plan) -> None:
        self._plans[key] = plan
        self._weight += plan.weight
        while self._weight > _MOST_WEIGHT:
            self._weight -= self._plans.pop(next(iter(self._plans))).weight


def _downloads_of(segment: Segment) -> list[Value]:
    request, downloads = segment.request, []
    for value in segment.wanted if request and request.allocate else ():
        if request and (copy := copy_as_result(value)):
            request.copies[value] = copy
        elif not value.error:
            downloads.append(value)
    return downloads


def records_of(flush: Flush) -> Sequence[Record]:
    """One for each node of its program."""
    if flush.records is None:
        assert flush.segment is not None
        flush.segment.records = blocks.expanded(flush.segment.records)
        flush.records = records.needed_for(flush.segment.records, flush.kept.values())
    return flush.records


def exceeds_limits(executable: Executable, live: Sequence[Record]) -> bool:
    program, weight = executable.program, sum([record.signature.weight for record in live])
    return max(program.arity, len(program.outputs)) > limits.MAX_OPERANDS or weight > limits.MAX_PROGRAM_NODES
