"""The program's side of flushing: when the recording is sent, what waits for it, and where its errors are raised."""

import copy
import threading
import time
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from gradwire.graph import sites
from gradwire.graph.refs import Ref
from gradwire.graph.values import Pending, Value
from gradwire.graph.watching import current_watcher
from gradwire.local.library import Home
from gradwire.runtime import process
from gradwire.runtime.backlog import Backlog, Request
from gradwire.runtime.buffers import is_counted
from gradwire.runtime.planning import copy_as_result
from gradwire.runtime.read_cache import ReadCache
from gradwire.runtime.rollback import Transaction
from gradwire.runtime.scheduler import Scheduler
from gradwire.runtime.steps import LoopCutter, LossPredictor, has_long_recurrence
from gradwire.transport.connection import Connection
from gradwire.transport.forking import at_exit
from gradwire.transport.interrupts import wait_for
from gradwire.transport.worker import Worker
from gradwire_protos.errors import Error
from gradwire_protos.wire import codec

# `put` sends this much at once, so that it uploads while earlier work runs. Less goes with the next flush.
_PUT_AT_ONCE_BYTES = 1 << 20
# It waits for one above this share of the server's ample room, so that a refusal comes at its own line.
_AWAITED_PUT_SHARE = 8
# A forward pass leaves early only if all its results together are within this share of the server's ample room.
_EARLY_SHARE = 4


class Flusher:
    """The part of `Runtime` that posts requests to the scheduler, and waits for them."""

    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self.connection, self.recovers = connection, recovers
        self.lock = threading.RLock()
        self._backlog = Backlog()
        self.writes = self._backlog.writes
        self.scheduler = Scheduler(connection, self._backlog, recovers=recovers)
        # Resolves the futures of `get_async`, so that their callbacks can read values.
        self.futures = Worker()
        self._loop_cutter, self._losses, self._read_cache = LoopCutter(), LossPredictor(), ReadCache()
        # Hears for how many seconds the program has waited, and whether that was for a reply.
        self.on_wait: Callable[[float, bool], None] | None = None

    def count_entries(self, ref: Ref) -> int:
        if (watcher := current_watcher.get()) and not is_counted(ref.value.spec):
            watcher.note_read([ref])
        key = self._read_cache.key_of([ref.value], self._backlog.records.copy()) if _is_recorded([ref.value]) else None
        if (count := self._read_cache.recall(key)) is None:
            if not is_counted(ref.value.latest_spec) or ref.value.error:
                self._await(self._submit(Request([ref])))
            self._read_cache.remember(key, count := ref.value.latest_spec.nnz or 0)
        return count  # type: ignore[no-any-return]

    def _submit(self, request: Request, *, is_predicted: bool = False) -> Request:
        at_exit(process.halt_all, 1)
        if not is_predicted and (request.cuts or _is_recorded(request.values)):
            self._losses.has_cut = True
        self.scheduler.submit(request)
        return request

    def _wait_for(self, latch: Any, *, is_reply: bool) -> None:
        if self.on_wait is None:
            return wait_for(latch)
        start = time.perf_counter()
        wait_for(latch)
        self.on_wait(time.perf_counter() - start, is_reply)

    def _await(self, request: Request, *, is_known: bool = False) -> None:
        self._wait_for(request.done, is_reply=not is_known)
        _raise_if_set(request.error)
        self._raise_failure(request.first_failure())

    def _await_sending(self, request: Request) -> None:
        """It takes no round trip, unless the window is full. A loop that reads nothing meets its errors here."""
        self._wait_for(request.sent, is_reply=False)
        if request.is_retry:
            wait_for(request.done)
            request.done.release()
            _raise_if_set(request.error)
        self._raise_failure(self.scheduler.rollback.spreading_error())

    def _send_backlog(self) -> None:
        self._await_sending(self._submit(Request(cuts=True)))

    def send_puts(self) -> None:
        nbytes = self._backlog.upload_bytes
        if nbytes >= _PUT_AT_ONCE_BYTES:
            may_be_refused = nbytes * _AWAITED_PUT_SHARE > self.connection.ample_bytes
            may_be_refused |= nbytes + self.scheduler.table.nbytes > self.connection.limits().cache_limit
            (self._await if may_be_refused else self._await_sending)(self._submit(Request(cuts=True)))

    def begin_backward(self) -> None:
        """Sends the forward pass if its loss will be waited for, and the server has ample room for its results."""
        losses, recorded = self._losses, self._backlog.records.copy()
        if losses.begin_backward(recorded) and (expected := losses.expected(recorded)):
            if self.connection.limits().device == "cpu" and has_long_recurrence(recorded):
                return
            room = self.connection.ample_bytes
            if self._backlog.result_bytes * _EARLY_SHARE <= room and 2 * self.scheduler.reachable_bytes <= room:
                request = Request(cuts=True)
                request.expected, request.is_forward_pass, losses.has_left_early = expected, True, True
                self._await_sending(self._submit(request, is_predicted=True))

    def end_step(self) -> None:
        """Sends a training step, so that all steps are one program, unless something else has cut this one."""
        losses, request = self._losses, Request(cuts=True)
        self._loop_cutter.start_over()
        try:
            if not losses.has_cut:
                request.expected = losses.expected(self._backlog.records.copy())
                request.is_rest_of_step = losses.has_left_early
                self._await_sending(self._submit(request))
        finally:
            losses.has_cut = losses.has_left_early = False
        self._raise_failure(self.scheduler.rollback.spreading_error())

    def sync(self) -> None:
        self._await(self._submit(Request(cuts=True)))
        self.futures.wait()
        rollback = self.scheduler.rollback
        self._raise_failure(rollback.first_error or rollback.failed_update())
        rollback.latest_errors.clear()

    def start_read(self, refs: Sequence[Ref], homes: Sequence[Home], *, waits: bool) -> Request:
        """Takes one round trip at most, and none for values of which the client has a copy."""
        if watcher := current_watcher.get():
            watcher.note_read(refs)
        libraries = {home.library for home in homes}
        request = Request(refs, libraries.pop().allocate if len(libraries) == 1 else codec.empty)
        request.copies = {value: found for value in request.values if (found := copy_as_result(value))}
        key = None
        if waits and _is_recorded(request.values) and all(map(_is_number, request.values)):
            key = self._read_cache.key_of_read(request.values, self._backlog.records.copy(), sites.caller().place)
        if answers := self._read_cache.recall(key):
            request.copies = dict(zip(request.values, answers, strict=True))
        is_predicted = not answers and self._losses.note_read(request.values, waits=waits)
        if is_known := all(value in request.copies or value.error for value in request.values):
            request.finish()
        else:
            self._submit(request, is_predicted=is_predicted)
        if waits:
            # A predicted loss may be here already, but it has cost a reply all the same.
            self._await(request, is_known=is_known and not is_predicted)
        else:
            self._await_sending(request)
        if key and not answers:
            self._read_cache.remember(key, [self.scheduler.spill.copy(request.data_of(x)) for x in request.values])
        return request

    def _raise_failure(self, error: Error | None) -> None:
        if error:
            self.undo_failed_updates(error)
            _raise_if_set(error)

    def undo_failed_updates(self, raised: Exception) -> None:
        """Gives cells their last good values back. If it is interrupted, the next call finds the same undos."""
        rollback = self.scheduler.rollback
        with self.lock:
            # Only once every write so far has run is it known which of them have failed.
            wait_for(self._submit(Request(cuts=bool(self.writes))).done)
            for known, (failed, good) in rollback.undos.copy().items():
                if (cell := known()) and cell.ref.value is failed:
                    cell.write(good, is_update=False)
            for owner, transaction in rollback.transactions.copy().items():
                transaction.restore()
                self.writes += [Transaction(owner, transaction.restore)] * 2
            if self.writes:
                wait_for(self._submit(Request(cuts=True)).done)
            rollback.latest_errors.clear()
            if rollback.first_error is raised:
                rollback.first_error = None

    def close(self) -> None:
        self.scheduler.halt()
        self.connection.close()


def _is_recorded(values: Sequence[Value]) -> bool:
    return any(value.state is Pending.RECORDED for value in values)


def _is_number(value: Value) -> bool:
    return not value.spec.is_sparse and prod(value.spec.shape) == 1


def _raise_if_set(error: Exception | None) -> None:
    if error:
        # A copy, so that a failed value holds no traceback, and with it the frames of whoever read it.
        raise copy.copy(error) from (None if isinstance(error, Error) else error)
