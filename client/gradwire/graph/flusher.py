"""Decides what part of a journal's backlog runs when, runs it, and hands out the data and the errors."""

import copy
import threading
import traceback
from collections.abc import Sequence
from typing import Any

from gradwire.graph import sites, spill
from gradwire.graph.backlog import MOST_VALUES, Backlog, FlushPlan
from gradwire.graph.keeper import Keeper, Lost
from gradwire.graph.shelf import Job, size_of
from gradwire.graph.values import Ref, Value
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire_protos.errors import DeadlineExceeded, Error, LimitExceeded, ServerError
from gradwire_protos.ir.spec import Layout
from gradwire_protos.wire import codec, failures

# A small result that has been read is copied, since that frees its history for next to nothing.
_SAVED_READ_BYTES = 16 << 10


class Flusher:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        # Held while recording and for the length of a flush. The garbage collector never takes it.
        self.lock = threading.RLock()
        self.backlog = Backlog()
        # The error in the data that the next `sync` raises, unless a read raises it first.
        self._first_error: Error | None = None

    def read(self, refs: Sequence[Ref], homes: Sequence[Home]) -> list[Operand]:
        """The data of these values, each at its home, in one round trip at most."""
        with self.lock:
            self.raise_failure(refs)
            # Taken first, because without recovery a flush drops the client's copy of what it uploads.
            saved = {ref.value: copied for ref in refs if (copied := _saved_as_result(ref.value))}
            libraries = {home.library for home in homes}
            sent = self._download(refs, saved, libraries.pop().allocate if len(libraries) == 1 else codec.empty)
            found: list[Operand] = []
            taken: set[Value] = set()
            for ref, home in zip(refs, homes, strict=True):
                data = sent.get(ref.value) or saved[ref.value]
                # Each result owns its memory, so only the first use of a download can take that over.
                convert = home.from_host if ref.value in sent and ref.value not in taken else home.copy_of
                taken.add(ref.value)
                found.append(data.with_values(convert(spill.loaded(data.values), data.spec.dtype)))
            return found

    def _download(
        self, refs: Sequence[Ref], saved: dict[Value, Operand], allocate: codec.Allocate
    ) -> dict[Value, Operand]:
        """The data of those values that are not among the `saved`."""
        absent = list({ref.value: ref for ref in refs if ref.value not in saved}.values())
        sent: dict[Value, Operand] = {}
        for start in range(0, len(absent), MOST_VALUES):
            sent |= self.flush(absent[start : start + MOST_VALUES], send=True, allocate=allocate)
        if not absent and not all(ref.value.is_known for ref in refs):
            # Only a checkpoint has spared this read its flush. Where a recording is cut can change the last bits of a
            # sum, so it is cut here all the same, and results do not depend on when checkpoints fall.
            self.flush(refs)
        self.raise_failure(refs)
        for ref in refs:
            ref.value.is_known |= self._is_worth_saving(ref.value)
        return sent

    def _is_worth_saving(self, value: Value) -> bool:
        return self._keeper.recovers and size_of(value.spec) <= _SAVED_READ_BYTES

    def sync(self) -> None:
        with self.lock:
            self.flush()
            error, self._first_error = self._first_error, None
            if error:
                raise copy.copy(error)

    def raise_failure(self, refs: Sequence[Ref]) -> None:
        for ref in refs:
            if error := ref.value.failure:
                if error is self._first_error:
                    self._first_error = None
                # A copy, so that the value holds no traceback, and with it the frames of whoever read it.
                raise copy.copy(error)

    def flush(
        self, needed: Sequence[Ref] = (), *, send: bool = False, allocate: codec.Allocate = codec.empty
    ) -> dict[Value, Operand]:
        """Runs what is recorded, or at least what the `needed` values depend on. With `send`, gives their data.

        If it raises, what has not run stays recorded, and runs with a later flush.
        """
        with self.lock:
            values = [ref.value for ref in needed]
            is_whole = not (needed and self.backlog.stalled)
            while True:
                try:
                    while portion := self.backlog.next_portion(values, is_whole=is_whole):
                        self._run(self.backlog.plan(portion, send=False, is_whole=False), allocate)
                    sent = self._run(self.backlog.plan(values, send=send, is_whole=is_whole), allocate)
                    break
                except Lost:
                    # Adding the records again fails those that read a lost value.
                    self.backlog = self.backlog.left_with(self.backlog.records, self.backlog.uploads)
                except Error as error:
                    # The frames hold every reachable value, and the caller may want to free some and go on.
                    traceback.clear_frames(error.__traceback__)
                    # The cause may be some other value, which must not make the needed ones unreadable.
                    could_do_less = is_whole and needed and (self.backlog.records or self.backlog.uploads)
                    if not (isinstance(error, LimitExceeded | ServerError) and could_do_less):
                        raise
                    is_whole = False
            self._keeper.checkpoint_if_due()
            return sent

    def _run(self, plan: FlushPlan, allocate: codec.Allocate) -> dict[Value, Operand]:
        shelf = self._keeper.shelf
        for value in plan.inputs:
            # A local operand that the program can still reach, as after `x[...] = local`, is there to stay.
            if (ref := value.ref()) and ref.handle is None and value.spec.layout is not Layout.SCALAR:
                ref.handle = shelf.handle_for(value)
        handles = {value: shelf.handle_for(value) for value in plan.kept}
        sent = self._send(plan, allocate) if plan.outputs or plan.inputs else {}
        for value, ref in plan.reachable.items():
            if value in handles and value.failure is None:
                ref.handle = handles[value]
        self.backlog = self.backlog.left_with(plan.later, plan.later_uploads)
        return sent

    def _send(self, plan: FlushPlan, allocate: codec.Allocate) -> dict[Value, Operand]:
        job = Job(plan.program, plan.inputs, dict(enumerate(plan.kept)), plan.send, plan.finished, allocate)
        try:
            outcome = self._keeper.run(job)
        except (DeadlineExceeded, ServerError) as error:
            if plan.records:
                self.backlog.stall(plan.records)
                error.args = (f"{error}; {_way_out(plan)}",)
            raise
        self._note_failures(outcome.answer.failures, plan)
        sent = {plan.outputs[position]: data for position, data in outcome.sent.items()}
        for value, data in sent.items():
            if value.saved is None and self._is_worth_saving(value):
                self._keeper.save(value, data)
        self._keeper.remember(job)
        return sent

    def _note_failures(self, found: Sequence[Any], plan: FlushPlan) -> None:
        for failure in found:
            error = failures.read_error(failure.reason, failure.message, failure)
            sites.locate(error, [record.site for record in plan.records])
            self._first_error = self._first_error or error
            for position in failure.outputs:
                plan.outputs[position].failure = error


def _way_out(plan: FlushPlan) -> str:
    first, count = plan.records[0], len(plan.records)
    if count == 1:
        return f"it ran only {first.node.name}, recorded at {first.site}: drop what depends on that to go on without it"
    return f"its {count} ops stay recorded: try again to run them in smaller parts, or drop their results"


def _saved_as_result(value: Value) -> Operand | None:
    """The client's copy, unless it is a sparse tensor that was put unsorted or with duplicates, as no result is."""
    saved = value.saved
    return saved if saved and (saved.pattern is None or saved.pattern.canonical().first is None) else None
