"""Where the recording is cut. After a flush has failed as a whole, its ops are tried again in smaller parts."""

from collections.abc import Sequence

from gradwire.graph import blocks, records
from gradwire.graph.records import Record
from gradwire.graph.values import Pending
from gradwire.runtime import planning
from gradwire.runtime.backlog import MOST_VALUES, Backlog, Request, Segment
from gradwire_protos.errors import DeadlineExceeded, LimitExceeded, ServerError


class Cutter:
    """Cuts the backlog into the segments that a request needs. Normally that is all of it, as one."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self.is_stalled = False
        # The records of flushes that ran out of time or made the server fail, and how many the next one may take.
        self.suspects: set[Record] = set()
        self._portion = 0

    def cut(self, request: Request) -> list[Segment]:
        states = {value.state for value in request.values if type(value.state) is Pending}
        request.is_retry = self.is_stalled
        segments = [Segment()]
        if request.cuts or Pending.RECORDED in states or (states and self.is_stalled):
            segments = self._take(request)
        wanted = list(dict.fromkeys(request.values))
        segments[-1].wanted = wanted[:MOST_VALUES]
        segments += [
            Segment(wanted=wanted[at : at + MOST_VALUES]) for at in range(MOST_VALUES, len(wanted), MOST_VALUES)
        ]
        for segment in segments:
            segment.request = request
        segments[-1].is_last = True
        return segments

    def _take(self, request: Request) -> list[Segment]:
        segment = self._backlog.take()
        for record in segment.records:
            for value in record.results:
                # From here on, no thread can revive a result that is unreachable.
                if value.state is Pending.RECORDED:
                    value.state = Pending.CUT
        return self._in_portions(request, segment) if self.is_stalled or self.suspects else [segment]

    def _in_portions(self, request: Request, segment: Segment) -> list[Segment]:
        segment.records = blocks.expanded(segment.records)
        needed = planning.reachable_results(segment.records).keys() | planning.read_later((), self._backlog)
        live = records.needed_for(segment.records, needed)
        self.suspects.intersection_update(live)
        # Reads step around the suspects, but the ops that they leave behind must not pile up for ever.
        request.is_partial |= bool(request.values and self.suspects and len(live) < len(self.suspects) + MOST_VALUES)
        chosen = records.needed_for(live, request.values) if request.is_partial else live
        # Ops that only an undo could need stay with the writes, where they run only if it comes to that.
        undoable = records.needed_for(segment.records, {*needed, *planning.overwritten_by(segment)})
        count = max((at + 1 for at, record in enumerate(chosen) if record in self.suspects), default=0)
        first = chosen if request.is_partial else chosen[:count]
        size = self._portion if count else len(first) + 1
        portions = [Segment(first[at : at + size]) for at in range(0, len(first), size)]
        taken = set(first)
        segment.records = [record for record in undoable if record not in taken]
        if request.is_partial:
            self._backlog.put_back(segment)
            return portions or [Segment()]
        self.is_stalled = False
        return [*portions, segment]

    def stall(self, error: Exception, culprit: Sequence[Record], unfinished: Sequence[Segment]) -> list[Request]:
        """Gives the reads among their requests that may yet succeed. `culprit` are the ops of the first's flush."""
        self.is_stalled = True
        if culprit and isinstance(error, DeadlineExceeded | ServerError):
            self.suspects.update(culprit)
            self._portion = max(len(culprit) // 2, 1)
            error.args = (f"{error}; {_way_out(culprit)}",)
        for segment in reversed(unfinished):
            self._backlog.put_back(segment)
        spoilt = {value for record in culprit for value in record.results}
        for record in (record for segment in unfinished for record in segment.records):
            if not spoilt.isdisjoint(record.operands):
                spoilt.update(record.results)
        again = []
        for request in dict.fromkeys(segment.request for segment in unfinished if segment.request):
            is_spared = request is not unfinished[0].request and spoilt.isdisjoint(request.values)
            # The cause may be some other value, which must not make these unreadable.
            may_do_less = not request.is_partial and isinstance(error, LimitExceeded | ServerError)
            if request.values and (may_do_less or (is_spared and not isinstance(error, ConnectionError))):
                request.is_partial = True
                again.append(request)
            else:
                request.finish(error)
        return again


def _way_out(culprit: Sequence[Record]) -> str:
    first, count = culprit[0], len(culprit)
    if count == 1:
        return f"it ran only {first.node.name}, recorded at {first.site}: drop what depends on that to go on without it"
    return f"its {count} ops stay recorded: try again to run them in smaller parts, or drop their results"
