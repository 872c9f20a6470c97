"""Keeps values on the server: runs flushes, takes checkpoints, and after a loss rebuilds values from those.

A replay runs the very programs that ran before, cut at the same places, so it gives the same bits.
"""

import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import NoReturn, TypeVar

from gradwire.graph import spill
from gradwire.graph.checkpoints import Schedule
from gradwire.graph.shelf import Job, Missed, Outcome, Shelf, is_stored, size_of
from gradwire.graph.values import Flushed, Ref, Value
from gradwire.local.operand import Operand
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire_protos.errors import DeadlineExceeded, LimitExceeded, StateLost, Unavailable
from gradwire_protos.ir.program import Program
from gradwire_protos.wire.replies import Answer

T = TypeVar("T")

# What history takes in memory, as measured for the Python objects of an input and of a node.
_INPUT_BYTES = 600
_NODE_BYTES = 200
_REMEMBERED_PROGRAMS = 64
# A checkpoint is downloaded in calls of about this size, which bounds the memory that it passes through.
_CHECKPOINT_CALL_BYTES = 32 << 20
_CHECKPOINT_CALL_VALUES = 2_000
# Each loss halves the work between checkpoints, so after this many without one, nothing is getting done.
_LOSSES_IN_A_ROW = 25


class Lost(Exception):
    """Values are gone for good. Each has been given its failure."""


class Keeper:
    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self.connection = connection
        self.recovers = recovers
        self.shelf = Shelf(connection, recovers=recovers)
        self._spill = spill.Spill()
        self.replays = self.checkpoints = 0
        self._schedule = Schedule()
        self._numbers = count()
        # The reachable values that only their history can rebuild.
        self._unsaved: weakref.WeakSet[Ref] = weakref.WeakSet()
        self._programs: dict[Program, Program] = {}

    def run(self, job: Job) -> Outcome:
        """As `Shelf.send`, whatever the server has lost."""
        return self._persist(job.inputs, lambda: self._send(job))

    def remember(self, job: Job) -> None:
        """Adds a flush that has run to the history of its outputs."""
        program, inputs, kept = job.program, job.inputs, job.kept
        if not self.recovers or not kept:
            return
        # A loop's programs are equal, so its history holds one of them.
        shared = self._programs.setdefault(program, program)
        if len(self._programs) > _REMEMBERED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        new_nodes = program.length if shared is program else 0
        self._schedule.history_bytes += _INPUT_BYTES * len(inputs) + _NODE_BYTES * new_nodes
        flushed = Flushed(next(self._numbers), shared, inputs)
        for position, value in kept.items():
            if value.saved is None and value.failure is None:
                value.source = (flushed, position)
                if ref := value.ref():
                    self._unsaved.add(ref)

    def save(self, value: Value, operand: Operand) -> None:
        """Keeps a copy of a value's data, which makes its history needless."""
        values = self._spill.copy(operand.values)
        value.saved, value.source = Operand(operand.spec, values, pattern=operand.pattern), None
        if ref := value.ref():
            self._unsaved.discard(ref)

    def note_upload(self, value: Value) -> None:
        """Data that the caller sent stays in the history until the next checkpoint."""
        assert value.saved is not None
        if isinstance(value.saved.values, spill.Spilled):
            self._schedule.spilled_bytes += value.saved.values.nbytes
        else:
            self._schedule.history_bytes += value.saved.values.nbytes

    def checkpoint_if_due(self) -> None:
        if self.recovers and self._schedule.is_due(lambda: sum(size_of(ref.value.spec) for ref in self._unsaved)):
            refs = list(self._unsaved)
            values = [ref.value for ref in refs]
            try:
                self._persist(values, lambda: self._checkpoint(values))
            except Lost:
                # Each lost value raises when it is read.
                return
            except (LimitExceeded, DeadlineExceeded) as error:
                # The caller's own work has succeeded, and the history still protects it.
                warnings.warn(f"a checkpoint was put off, so its history stays in memory: {error}", stacklevel=1)
                self._schedule.start_over()

    def _checkpoint(self, values: Iterable[Value]) -> None:
        began, total = time.monotonic(), 0
        left = [value for value in values if value.saved is None]
        while left:
            batch: list[Value] = []
            nbytes = 0
            while left and nbytes < _CHECKPOINT_CALL_BYTES and len(batch) < _CHECKPOINT_CALL_VALUES:
                batch.append(left.pop())
                nbytes += size_of(batch[-1].spec)
            positions = tuple(range(len(batch)))
            outcome = self._send(Job(Program(len(batch), (), positions), tuple(batch), {}, positions))
            for position, value in enumerate(batch):
                self.save(value, outcome.sent[position])
            total += nbytes
        self.checkpoints += bool(total)
        self._schedule.note_checkpoint(total, time.monotonic() - began)

    def _persist(self, inputs: Sequence[Value], attempt: Callable[[], T]) -> T:
        losses, checkpoints = 0, self.checkpoints
        while True:
            try:
                if not all(value.saved or is_stored(value) for value in inputs):
                    self._rebuild(inputs)
                return attempt()
            except Missed as missed:
                losses = 1 if self.checkpoints > checkpoints else losses + 1
                checkpoints = self.checkpoints
                self._note_loss(missed.values, is_first=losses == 1)
            if losses > _LOSSES_IN_A_ROW:
                raise Unavailable(
                    f"the server has lost this client's values {losses} times in a row, sooner than they could be "
                    "rebuilt; either it keeps restarting, or other clients need more of its cache than there is"
                )

    def _note_loss(self, missing: Sequence[Value], *, is_first: bool) -> None:
        # Values that can simply be sent again may have been evicted from a server that still has the rest.
        is_eviction = is_first and all(value.saved for value in missing)
        if self.recovers and not is_eviction:
            # Most likely the server is a new one, and finding each loss by itself would take a replay for each.
            self._schedule.note_loss()
            self.shelf.forget_all()
        self.shelf.forget(missing)

    def _rebuild(self, inputs: Sequence[Value]) -> None:
        """Replays the history of the lost inputs, and of every other lost value that the program can reach."""
        if not self.recovers:
            self._give_up(inputs, "with recover=False the client has nothing to rebuild it from")
        self.replays += 1
        refs = list(self._unsaved)
        targets = {*inputs, *(ref.value for ref in refs)}
        flushes, wanted = _history_of(targets)
        last_use = {value: flushed.number for flushed in flushes for value in flushed.inputs}
        held: dict[Value, Handle] = {}
        for flushed in flushes:
            kept = wanted[flushed.number]
            finished = {x for x in flushed.inputs if last_use[x] == flushed.number and x not in targets}
            reused = [x for x in flushed.inputs if x not in finished and x.spec.shape]
            held.update((value, self.shelf.handle_for(value)) for value in (*kept.values(), *reused))
            donated = [x for x in finished if x in held and not x.ref()]
            outcome = self._send(Job(flushed.program, flushed.inputs, kept, finished=donated))
            if difference := _difference(kept, outcome.answer):
                self.shelf.forget(kept.values())
                self._give_up(targets, f"its replay went differently: {difference}")
            for value in finished:
                held.pop(value, None)
            if self._schedule.is_due(lambda: sum(size_of(x.spec) for x in held if x.saved is None)):
                self._checkpoint(held)

    def _give_up(self, values: Iterable[Value], reason: str) -> NoReturn:
        for value in values:
            if not (value.saved or is_stored(value)):
                value.failure = StateLost(f"the server has lost this value ({value.spec}), and {reason}")
                value.source = None
                if ref := value.ref():
                    self._unsaved.discard(ref)
        raise Lost

    def _send(self, job: Job) -> Outcome:
        outcome = self.shelf.send(job)
        self._schedule.replay_seconds += outcome.seconds
        return outcome


def _history_of(targets: Iterable[Value]) -> tuple[list[Flushed], dict[int, dict[int, Value]]]:
    """The flushes that rebuild the lost ones among these values, in order, and the outputs needed of each."""
    flushes: dict[int, Flushed] = {}
    wanted: dict[int, dict[int, Value]] = {}
    waiting = list(targets)
    while waiting:
        value = waiting.pop()
        if value.source is None or is_stored(value):
            continue
        flushed, position = value.source
        if flushed.number not in flushes:
            flushes[flushed.number] = flushed
            waiting += flushed.inputs
        wanted.setdefault(flushed.number, {})[position] = value
    return [flushes[number] for number in sorted(flushes)], wanted


def _difference(kept: Mapping[int, Value], answer: Answer) -> str | None:
    """A server with other hardware may round differently, and so find other data-dependent shapes."""
    for failure in answer.failures:
        if not kept.keys().isdisjoint(failure.outputs):
            return failure.message
    for position, value in kept.items():
        if value.spec.is_sparse and answer.entry_counts[position] != value.spec.nnz:
            return f"{value.spec} has {answer.entry_counts[position]} entries, where it had {value.spec.nnz}"
    return None
