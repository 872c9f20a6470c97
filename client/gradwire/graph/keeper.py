"""Keeps values on the server: runs flushes, takes checkpoints, and after a loss rebuilds values from those.

A replay runs the very programs that ran before, cut at the same places, so it gives the same bits.
"""

import time
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, NoReturn, TypeVar

from gradwire.graph import spill
from gradwire.graph.checkpoints import Schedule
from gradwire.graph.exchange import from_wire
from gradwire.graph.values import Flushed, Ref, Value
from gradwire.local.operand import Operand
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle, Handles
from gradwire_protos.errors import CacheMiss, LimitExceeded, ServerError, StateLost, Unavailable
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.program_pb2 import Flush
from gradwire_protos.wire import codec
from gradwire_protos.wire.replies import Answer

T = TypeVar("T")

# What history takes in memory, as measured for the Python objects of an input and of a node.
_INPUT_BYTES = 600
_NODE_BYTES = 200
_REMEMBERED_PROGRAMS = 64
# What the server needs beside the data: for each value, and for the forms that it derives from each sparse entry.
_STORED_BYTES = 2 << 10
_DERIVED_BYTES = 24
# A checkpoint is downloaded in calls of about this size, which bounds the memory that it passes through.
_CHECKPOINT_CALL_BYTES = 32 << 20
_CHECKPOINT_CALL_VALUES = 2_000
# Each loss halves the work between checkpoints, so after this many without one, nothing is getting done.
_LOSSES_IN_A_ROW = 25


def size_of(spec: Spec) -> int:
    return spec.values_bytes + 8 * (spec.nnz or 0)


class _Tally:
    def __init__(self) -> None:
        self.nbytes = 0


class _ValueHandle(Handle):
    """Counts toward the client's live bytes while it is stored."""

    def __init__(self, owner: Handles, tally: _Tally) -> None:
        super().__init__(owner)
        self._tally = tally
        self.nbytes = 0

    def weigh(self, nbytes: int) -> None:
        self._tally.nbytes += nbytes - self.nbytes
        self.nbytes = nbytes

    def __del__(self) -> None:
        self.weigh(0)
        self.release()


def _mark(handle: Handle, spec: Spec | None) -> None:
    """Notes that the server holds a value of this spec under the handle, or with None that it does not."""
    handle.is_stored = spec is not None
    if isinstance(handle, _ValueHandle):
        handle.weigh(size_of(spec) + _STORED_BYTES + _DERIVED_BYTES * (spec.nnz or 0) if spec else 0)


def is_stored(value: Value) -> bool:
    handle = value.handle()
    return handle is not None and handle.is_stored


class Outcome(NamedTuple):
    # The outputs that were asked for and did not fail, by position, as they came off the wire.
    sent: dict[int, Operand]
    answer: Answer


class Lost(Exception):
    """Values are gone for good. Each has been given its failure."""


class Keeper:
    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self.connection = connection
        self.recovers = recovers
        self.spill = spill.Spill()
        self.replays = self.checkpoints = 0
        self._schedule = Schedule()
        self._numbers = count()
        self._tally = _Tally()
        self._handles: weakref.WeakSet[Handle] = weakref.WeakSet()
        # The reachable values that only their history can rebuild.
        self._unsaved: weakref.WeakSet[Ref] = weakref.WeakSet()
        self._programs: dict[Program, Program] = {}

    def handle_for(self, value: Value) -> Handle:
        """The value's id on the server, which stays valid for as long as someone holds the handle."""
        handle = value.handle()
        if handle is None:
            handle = _ValueHandle(self.connection.handles(), self._tally)
            self._handles.add(handle)
            value.handle = weakref.ref(handle)
        return handle

    def run(
        self,
        program: Program,
        inputs: Sequence[Value],
        kept: Mapping[int, Value],
        send: Sequence[int] = (),
        finished: Collection[Value] = (),
        allocate: codec.Allocate = codec.empty,
    ) -> Outcome:
        """Runs a flush, whatever the server has lost. The caller holds a handle for each of the `kept` outputs.

        `finished` are inputs that nothing will use again.
        """
        return self._persist(inputs, lambda: self._send(program, inputs, kept, send, finished, allocate))

    def remember(self, program: Program, inputs: tuple[Value, ...], kept: Mapping[int, Value]) -> None:
        """Adds a flush that has run to the history of its outputs."""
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
        values = self.spill.copy(operand.values)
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
            except LimitExceeded as error:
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
            outcome = self._send(Program(len(batch), (), positions), batch, {}, positions)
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
            except _Missed as missed:
                losses = 1 if self.checkpoints > checkpoints else losses + 1
                checkpoints = self.checkpoints
                self._note_loss(missed.values, is_first=losses == 1)
            if losses > _LOSSES_IN_A_ROW:
                raise Unavailable(
                    f"the server has lost this client's values {losses} times in a row, sooner than they could be "
                    "rebuilt; either it keeps restarting, or other clients need more of its cache than there is"
                )

    def _note_loss(self, missing: Sequence[Value], *, is_first: bool) -> None:
        is_eviction = is_first and all(value.saved for value in missing)
        if self.recovers and not is_eviction:
            # Most likely the server is a new one, and finding each loss by itself would take a replay for each.
            self._schedule.note_loss()
            for each in self._handles:
                _mark(each, None)
        for value in missing:
            if handle := value.handle():
                _mark(handle, None)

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
            held.update((value, self.handle_for(value)) for value in (*kept.values(), *reused))
            donated = [x for x in finished if x in held and not x.ref()]
            outcome = self._send(flushed.program, flushed.inputs, kept, (), donated)
            if difference := _difference(kept, outcome.answer):
                for value in kept.values():
                    _mark(held[value], None)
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

    def _send(
        self,
        program: Program,
        inputs: Sequence[Value],
        kept: Mapping[int, Value],
        send: Sequence[int],
        finished: Collection[Value] = (),
        allocate: codec.Allocate = codec.empty,
    ) -> Outcome:
        flush = Flush(send=send)
        handles = [value.handle() for value in inputs]
        tensors, ours, others = [], self.connection.handles(), self._tally.nbytes
        for position, (value, handle) in enumerate(zip(inputs, handles, strict=True)):
            # A pin outlives the value that stands for it here.
            is_finished = value in finished and isinstance(handle, _ValueHandle)
            if handle and handle.is_stored:
                tensors.append(codec.HostTensor(value.spec, kept_as=handle.id))
                others -= handle.nbytes if isinstance(handle, _ValueHandle) else 0
                # Without history, a retry could not do without it. After a fork, the parent still needs it.
                if is_finished and self.recovers and handle.owner is ours:
                    flush.donated.append(position)
            else:
                assert value.saved is not None
                data, keep_as = spill.loaded(value.saved.values), handle.id if handle and not is_finished else b""
                tensors.append(codec.HostTensor(value.spec, data, value.saved.index, keep_as))
        outputs = {position: self.handle_for(value) for position, value in kept.items()}
        flush.keep_as.extend([outputs[i].id if i in outputs else b"" for i in range(len(program.outputs))])
        flush.other_live_bytes = max(others, 0)
        try:
            results, answer, seconds = self.connection.call(program, tensors, allocate, flush)
        except CacheMiss as miss:
            named = [i for i, tensor in enumerate(tensors) if tensor.kept_as]
            missing = [inputs[i] for i in named if i in miss.positions or not miss.positions]
            if not missing:
                raise ServerError(f"the server asks for data that it was sent: {miss}") from None
            raise _Missed(missing) from None
        self._schedule.replay_seconds += seconds
        for position, (value, handle, tensor) in enumerate(zip(inputs, handles, tensors, strict=True)):
            if handle and tensor.keep_as and position not in answer.declined:
                _mark(handle, value.spec)
                if not self.recovers and isinstance(handle, _ValueHandle):
                    value.saved = None
        for position in flush.donated:
            if handle := handles[position]:
                _mark(handle, None)
                handle.disown()
                inputs[position].handle = lambda: None  # type: ignore[assignment]
        failed = {position for failure in answer.failures for position in failure.outputs}
        for position, value in kept.items():
            if position not in failed:
                if value.spec.is_sparse and not value.spec.listed:
                    value.spec = value.spec._replace(nnz=answer.entry_counts[position], listed=True)
                _mark(outputs[position], value.spec)
        arrived = [position for position in send if position not in failed]
        return Outcome({i: from_wire(result, (), None) for i, result in zip(arrived, results, strict=True)}, answer)


class _Missed(Exception):
    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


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
