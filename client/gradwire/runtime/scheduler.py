"""Sends a client's flushes without waiting for their replies, settles them, and recovers when the server is lost.

The locking contract:

- All of this runs on one thread of its own, which alone changes the state of a value. Python handles signals on the
  main thread only, so no Ctrl-C can stop a change halfway.
- That thread takes no lock that a program's thread can hold. Those only append to the `Backlog`, post a `Request`,
  and wait on the request's latches. Each step is atomic, so they can be interrupted or re-entered between any two.
- The pipelines' readers hand each reply to this thread, and touch nothing else.
- `Runtime.lock` orders the writes to cells among the program's threads. A read waits without it.
"""

import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial

from gradwire.calls.exchange import from_wire
from gradwire.graph import sites
from gradwire.graph.values import Failed, InFlight, Pending, Stored, Value
from gradwire.local.operand import Operand
from gradwire.runtime import donation, planning
from gradwire.runtime.backlog import Backlog, Request, Segment
from gradwire.runtime.buffers import BufferTable, Flush, is_counted, size_of
from gradwire.runtime.checkpoints import Checkpointer
from gradwire.runtime.cuts import Cutter
from gradwire.runtime.flow_control import FlowControl
from gradwire.runtime.handover import Handover
from gradwire.runtime.lineage import Recovery, is_lost, lost_for_good
from gradwire.runtime.rollback import Rollback
from gradwire.runtime.spill import Spill
from gradwire.transport.attempts import Reply
from gradwire.transport.connection import CLOSED, Connection
from gradwire.transport.forking import gate
from gradwire.transport.pipeline import Pipeline
from gradwire.transport.worker import Worker
from gradwire_protos.errors import CacheMiss, LimitExceeded, ProgramMiss, Unavailable
from gradwire_protos.wire import codec, failures
from gradwire_protos.wire.replies import Answer

# A small result that has been read is copied, since that frees its lineage for next to nothing.
_SAVED_READ_BYTES = 16 << 10
_HALT_SECONDS = 3.0


def _is_for_memory(error: Exception) -> bool:
    return isinstance(error, LimitExceeded) or (isinstance(error, Unavailable) and error.needed_bytes > 0)


class Scheduler:
    def __init__(self, connection: Connection, backlog: Backlog, *, recovers: bool) -> None:
        self._connection, self._backlog, self._recovers = connection, backlog, recovers
        self._worker = Worker(self._tick)
        self._pipeline, self._cutter, self.spill = Pipeline(connection), Cutter(backlog), Spill()
        self.table = BufferTable(connection, recovers=recovers)
        self.checkpointer = Checkpointer(connection, self.table, self.spill, self._post, self._on_miss)
        self._planner = planning.Planner()
        # What the program's values took on the server after its latest flush.
        self.reachable_bytes = 0
        self.recovery, self.rollback = Recovery(self.table, self.checkpointer), Rollback(self.table)
        self._handover = Handover(connection, self.table, self.checkpointer, recovers=recovers)
        # The three stages of the work: waiting for its turn, cut from the backlog, and unanswered.
        self._requests: deque[Request] = deque()
        self._unsent: deque[Segment] = deque()
        self._in_flight: deque[Flush] = deque()
        self._flow = FlowControl(connection, self.table, self.checkpointer, recovers=recovers)
        # Whether this thread holds the gate that keeps the process from forking.
        self._is_within_gate = False

    # For any thread.

    def submit(self, request: Request) -> None:
        self._post(partial(self._requests.append, request))

    def release_unreachable(self) -> None:
        """Returns once the connection has the ids of all that the program has let go of."""
        if self._worker.is_started:
            self.submit(request := Request())
            request.done.acquire()
            self._post(self._release)
            self._worker.wait()

    def halt(self) -> None:
        """Cancels the work under way. Its ops stay recorded."""
        if self._worker.is_started:
            self._post(self._halt)
            self._worker.wait(_HALT_SECONDS)

    def _post(self, event: Callable[[], object]) -> None:
        self._worker.post(partial(self._turn, event))

    def _post_reply(self, flush: Flush, outcome: Reply | Exception) -> None:
        self._post(partial(self._on_reply, flush, outcome))

    # The rest is for the scheduler's thread.

    def _tick(self) -> None:
        self._turn(self._release)

    def _turn(self, event: Callable[[], object]) -> None:
        """Handles an event, and then sends what can be sent. A fork waits until nothing is under way."""
        if not self._is_within_gate:
            gate.__enter__()
            self._is_within_gate = True
        while True:
            try:
                event()
                self._advance()
                break
            except Exception as error:
                event = partial(self._stall, error)
        if not self._in_flight:
            self._pipeline.end()
        if not (self._in_flight or self._unsent or self.checkpointer.is_active):
            self._is_within_gate = False
            gate.leave()
            if self._requests:
                self._worker.post(self._tick)
        self.spill.compact()

    def _advance(self) -> None:
        while True:
            while self._in_flight and self._in_flight[0].is_empty:
                self._finish(self._in_flight.popleft())
            self.checkpointer.advance()
            # A replay is finished first, since a checkpoint cannot save what is still lost.
            if (
                self._handover.is_due()
                and not self.recovery.flushes
                and (self._in_flight or not self._handover.advance())
            ):
                return
            if self._requests and not self._unsent and not gate.is_closing:
                if self._join_flush(request := self._requests.popleft()):
                    continue
                self._unsent += self._cutter.cut(request)
            if not (self._unsent and self._flow.has_room(self._in_flight, is_recovering=bool(self.recovery.losses))):
                return
            if self.recovery.flushes:
                self._send_uploads(*(replayed := self.recovery.next_flush()))
                self._send(*replayed)
            elif not self._send_segment():
                return

    def _join_flush(self, request: Request) -> bool:
        """Has a read wait for a flush that is bringing its values back anyway."""
        for flush in self._in_flight if request.allocate else ():
            host = flush.segment and flush.segment.request
            if host and host.expected and set(flush.downloaded.values()).issuperset(request.values):
                flush.joined_reads.append(Segment(request=request, wanted=request.values, is_last=True))
                request.note_sent()
                return True
        return False

    def _read_later(self, start: int) -> set[Value]:
        return planning.read_later(list(self._unsent)[start:], self._backlog)

    def _send_segment(self) -> bool:
        """Takes the first unsent segment a step further. False if it has to wait for a reply."""
        segment = self._unsent[0]
        reachable = planning.reachable_results(segment.records)
        needed = reachable.keys() | self._read_later(1)
        flush = self._planner.plan(segment, needed)
        if self.table.has_failures and any(type(value.state) is Failed for value in flush.tensors):
            segment.fail_dependants()
            segment.inherited_error = next((value.error for value in flush.kept.values() if value.error), None)
            flush = self._planner.plan(segment, needed)
        if flush.records and planning.exceeds_limits(flush.executable, flush.records):
            self._unsent.appendleft(segment.split((len(segment.records) + 1) // 2))
            return True
        for value in flush.tensors:
            state = value.state
            if type(state) is Stored:
                continue
            if type(state) is InFlight:
                if not is_counted(state.spec):
                    return False
            elif type(state) is Pending:
                value.state = lost_for_good(value, "the ops that gave it were dropped after their flush had failed")
                return True
            elif is_lost(value):
                if self._in_flight:
                    return False
                self.recovery.start(self._read_later(0))
                return True
        may_donate = self._recovers
        if self._flow.must_donate:
            is_risky, safe_from = donation.risk_of(segment, planning.records_of(flush))
            if safe_from:
                self._unsent.appendleft(segment.split(segment.records.index(safe_from)))
                return True
            may_donate = not is_risky
        finished = self.table.unreachable(flush.tensors)
        finished -= self._read_later(1) if self._backlog.records or self._backlog.writes else needed
        if not may_donate:
            # Nothing could rebuild these for a second attempt, or for undoing a failed write.
            flush.held = {*planning.overwritten_by(segment), *(x for each in segment.records for x in each.operands)}
            flush.held.update(flush.tensors)
            finished.difference_update(x for x in flush.held if not isinstance(x.origin, Operand) or x.ref())
        self._send_uploads(flush, finished)
        self._unsent.popleft()
        self._send(flush, finished)
        return True

    def _send_uploads(self, flush: Flush, finished: set[Value]) -> None:
        for upload in self.table.uploads_ahead_of(flush):
            self._send(upload, finished.difference(flush.tensors))

    def _send(self, flush: Flush, finished: set[Value]) -> None:
        segment, flush.sent_at = flush.segment, time.monotonic()
        request = segment and segment.request
        self._in_flight.append(flush)
        self.table.holds.update(flush.held)
        if not flush.is_empty:
            producer = self.recovery.producer_for(flush) if self._recovers and segment and flush.kept else None
            arguments = self.table.send(flush, finished, producer)
            allocate = (request and request.allocate) or codec.empty
            call = self._connection.new_flush(flush.executable, arguments, allocate)
            on_reply = partial(self._post_reply, flush)
            self._pipeline.send(call, on_reply, is_counted=not (request and request.is_rest_of_step))
            # What a forward pass keeps for the backward pass is not worth saving.
            if request and not request.is_forward_pass:
                self.reachable_bytes = self.table.reachable_bytes()
            if self._recovers and not (request and request.is_forward_pass) and (segment or flush.kept):
                self.checkpointer.start_if_due()
        # An empty flush with none ahead of it is settled first, so that its caller sees the errors that it inherits.
        if segment and request and segment.is_last and (len(self._in_flight) > 1 or not flush.is_empty):
            request.note_sent()

    def _on_reply(self, flush: Flush, outcome: Reply | Exception) -> None:
        if not (self._in_flight and self._in_flight[0] is flush):
            return
        if isinstance(outcome, Reply):
            self._pipeline.note_reply()
            self._settle(flush, outcome)
        elif _is_for_memory(outcome) and self._flow.reduce_memory(flush):
            self._abort()
        elif isinstance(outcome, Unavailable):
            self._abort()
            self._pipeline.sit_out(outcome, may_leave_values=self._recovers or not self.table.nbytes)
            if outcome.needed_bytes:
                self._let_reads_pass()
        elif isinstance(outcome, CacheMiss | ProgramMiss):
            self._pipeline.end_outage()
            self._on_miss(flush, outcome)
        else:
            raise outcome

    def _let_reads_pass(self) -> None:
        """Values that are stored can be read while a flush waits for room, which may take until its timeout."""

        def is_plain_read(request: Request | None) -> bool:
            values = request.values if request and request.allocate and not request.cuts else ()
            return bool(values) and all(type(value.state) is Stored for value in values)

        for request in list(filter(is_plain_read, self._requests)):
            self._requests.remove(request)
            self._unsent += self._cutter.cut(request)
        self._unsent = deque(sorted(self._unsent, key=lambda segment: not is_plain_read(segment.request)))

    def _on_miss(self, flush: Flush, miss: CacheMiss | ProgramMiss) -> None:
        self._abort()
        # It may have been sent before the reply that failed one of its inputs, and the server keeps no failed value.
        if isinstance(miss, CacheMiss) and not any(value.error for value in flush.inputs):
            self.recovery.note_loss([flush.inputs[position] for position in miss.positions])

    def _settle(self, flush: Flush, reply: Reply) -> None:
        segment, answer = flush.segment, reply.answer
        self.checkpointer.schedule.replay_seconds += reply.seconds
        went_differently = not segment and self.recovery.fail_differences(flush, answer)
        if segment and (answer.failures or self.rollback.undos):
            self._fail_results(flush, answer)
            segment.fail_dependants()
        self.table.settle(flush, answer.entry_counts)
        if not went_differently:
            self._take_downloads(flush, reply)
        self._in_flight.popleft()
        self._flow.note_reply(is_crowded=answer.crowded)
        if segment:
            self.recovery.losses = 0
            self._finish(flush)
        if went_differently or (answer.last and self._in_flight):
            self._abort()
        elif answer.last:
            self._pipeline.end()
            self._flow.is_probing = True

    def _fail_results(self, flush: Flush, answer: Answer) -> None:
        """Marks the results of the ops that failed on their data, with errors that name the user's lines."""
        for failure in answer.failures:
            ran, error = planning.records_of(flush), failures.read_error(failure.reason, failure.message, failure)
            results = ran[error.node_path[0]].results
            sites.locate(error, [record.site for record in ran])
            self.rollback.first_error = self.rollback.first_error or error
            for value in (*results, *(flush.kept[each] for each in failure.outputs if each in flush.kept)):
                self.table.drop(value, Failed(error))

    def _take_downloads(self, flush: Flush, reply: Reply) -> None:
        request = flush.segment and flush.segment.request
        arrived = [value for value in flush.downloaded.values() if not value.error]
        for value, result in zip(arrived, reply.results, strict=True):
            data = from_wire(result, (), None)
            if request:
                request.downloads[value] = data
            else:
                # The replay has made progress, so the count of losses restarts. It stays above 0 until the replay ends.
                self.recovery.losses = 1
            is_worth_saving = value in self.table.unsaved and (not request or size_of(data.spec) <= _SAVED_READ_BYTES)
            if is_worth_saving or (request and value in request.expected):
                self.table.save(value, self.spill.copy(data))

    def _finish(self, flush: Flush) -> None:
        segment = flush.segment
        assert segment is not None
        self.table.unhold(flush.held)
        self._cutter.suspects.difference_update(flush.records or ())
        if good_values := self.rollback.settle(segment):
            self._unsent.appendleft(good_values)
        if segment.request and segment.is_last:
            segment.request.finish()
        for read in flush.joined_reads:
            assert read.request is not None
            read.request.copies.update({x: copy for x in read.wanted if (copy := planning.copy_as_result(x))})
            read.request.finish()

    def _abort(self) -> None:
        """Ends the stream, and has every unanswered flush planned and sent again."""
        self._pipeline.end()
        self.recovery.stop()
        self._flow.is_probing = True
        while self._in_flight:
            flush = self._in_flight.pop()
            self.table.abort(flush)
            if flush.segment:
                self._unsent.extendleft([*reversed(flush.joined_reads), flush.segment])

    def _stall(self, error: Exception) -> None:
        """The first flush has failed as a whole, and would do so again."""
        # The frames hold values that the caller may want to free before it goes on.
        traceback.clear_frames(error.__traceback__)
        culprit = planning.records_of(self._in_flight[0]) if self._in_flight else ()
        self._abort()
        self._pipeline.end_outage()
        self.recovery.losses = 0
        unfinished, self._unsent = list(self._unsent), deque()
        reason = Unavailable(CLOSED) if self._connection.is_closed else error
        self._requests.extendleft(reversed(self._cutter.stall(reason, culprit, unfinished) if unfinished else ()))

    def _halt(self) -> None:
        self.checkpointer.cancel()
        self._stall(Unavailable(CLOSED))
        while self._requests:
            self._requests.popleft().finish(Unavailable(CLOSED))

    def _release(self) -> None:
        """Releases normally travel with the next flush. With none unanswered, they may take any way."""
        if not (self._in_flight or self._unsent) and (finished := self.table.unreachable()):
            freed = self.table.free(finished - self._read_later(0))
            self._connection.handles().released.extend(freed.values())
