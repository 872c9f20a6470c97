"""Records the ops on a client's values on the server, and sends them when a value is read or enough have gathered."""

import copy
import os
import threading
import traceback
import uuid
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from gradwire.containers import CONTAINER, SparseContainer
from gradwire.graph import assembly, recording, sites, spill
from gradwire.graph.arguments import check_units
from gradwire.graph.keeper import Keeper, Lost, is_stored, size_of
from gradwire.graph.recorder import Recorder
from gradwire.graph.recording import Record
from gradwire.graph.sites import Site
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Ref, Value
from gradwire.local import dense, numpy_library, readers
from gradwire.local.library import Home
from gradwire.local.operand import NUMPY, Kind, Operand
from gradwire.local.torch_modes import is_recording_gradients
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire_protos.errors import Error, InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Node
from gradwire_protos.ir.spec import Layout
from gradwire_protos.wire import codec, failures

# A recording is sent on at this many nodes, inputs or results, well within the protocol's limits on each.
_FLUSHED_AT = 4_000
# It is also sent on once this much of the caller's data waits to go with it.
_WAITING_BYTES = 64 << 20
# A small result that has been read is copied, since that frees its history for next to nothing.
_SAVED_READ_BYTES = 16 << 10


class Journal(Recorder):
    def __init__(self, connection: Connection, stand_in: type[Symbolic], *, recovers: bool, key: str = "") -> None:
        self.stand_in = stand_in
        self.keeper = Keeper(connection, recovers=recovers)
        # Held while recording and for the length of a flush. The garbage collector never takes it.
        self.lock = threading.RLock()
        # The array API namespace, which its front end makes on first use.
        self.namespace: Any = None
        self._key = key or uuid.uuid4().hex
        self._first_error: Error | None = None
        self._start_recording()
        _journals[self._key] = self

    @property
    def journal(self) -> "Journal":  # type: ignore[override]
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _journal_copy, (self._key, self.keeper.connection.settings(), self.stand_in, self.keeper.recovers)

    def _start_recording(self) -> None:
        self._records: list[Record] = []
        self._length = self._result_count = 0
        # What the records read from before. Holding the handles keeps those values on the server until the flush.
        self._inputs: dict[Value, Handle | None] = {}
        self._snapshots: dict[Hashable, Symbolic] = {}
        self._uploads: list[Value] = []
        self.waiting_bytes = 0

    def explain_no_data(self, value: Value, use: str, function: str) -> str:
        return f"this value lives on the server, so it cannot be {use}; remote.get downloads it"

    def own(self, ref: Ref) -> Ref:
        if ref.recorder is not self:
            raise InvalidArgument("the values belong to two clients; move one over with remote.put(other.get(x))")
        return ref

    def lift(self, argument: Any) -> Symbolic:
        if isinstance(argument, Symbolic):
            recorder = argument._cell.ref.recorder
            if recorder is self:
                return argument
            if isinstance(recorder, Journal):
                self.own(argument._cell.ref)
            return self._lift_pin(argument._to_operand())
        if isinstance(argument, SparseContainer) and argument._is_symbolic():
            return assembly.assemble(self, argument, lambda value: None)
        operand = readers.to_operand(argument)
        if operand.is_pin:
            return self._lift_pin(operand)
        if operand.spec.layout is Layout.SCALAR:
            return self.lift_number(operand.values.item())
        if operand.requires_grad and is_recording_gradients():
            raise InvalidArgument(
                "a local tensor that requires grad would get no gradient from a value on the server; "
                "move it with .to(remote.device), or pass its .detach()"
            )
        # A loop that uses the same local array at each turn sends it once.
        key = (operand.spec, *map(dense.fingerprint, (operand.values, *operand.index)))
        with self.lock:
            found = self._snapshots.get(key)
            if found is None:
                found = self._snapshots[key] = self.wrap(self._snapshot(operand), _as_numpy(operand.kind))
            return found

    def lift_number(self, number: Number) -> Symbolic:
        key = repr(number)
        found = self._snapshots.get(key)
        if found is None:
            operand = readers.number_operand(number)
            value = Value(operand.spec)
            value.saved = operand
            found = self._snapshots[key] = self.wrap(Ref(value, self), NUMPY)
        return found

    def _lift_pin(self, operand: Operand) -> Symbolic:
        value = Value.of(operand)
        value.saved, ref = operand.with_values(operand.values), Ref(value, self)
        if operand.handle:
            ref.handle, value.handle = operand.handle, weakref.ref(operand.handle)
        return self._snapshots.setdefault(operand.handle or id(ref), self.wrap(ref, _as_numpy(operand.kind)))

    def _snapshot(self, operand: Operand) -> Ref:
        check_units([operand.unit])
        if self.waiting_bytes >= _WAITING_BYTES or len(self._uploads) >= _FLUSHED_AT:
            self.flush()
        value = Value.of(operand)
        self.keeper.save(value, operand)
        self.keeper.note_upload(value)
        self.waiting_bytes += size_of(value.spec)
        return Ref(value, self)

    def put(self, operand: Operand) -> Ref:
        """A snapshot that stays on the server for as long as it can be reached. It goes with the next flush."""
        with self.lock:
            ref = self._snapshot(operand)
            ref.handle = self.keeper.handle_for(ref.value)
            self._uploads.append(ref.value)
            return ref

    def put_if_tensor(self, argument: Any) -> Any:
        """A local tensor as a value in a cell of its own. Anything else is given back as it is."""
        if isinstance(argument, Symbolic) or not readers.is_tensor(argument):
            return argument
        return self.lift(argument)._copy()

    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        with self.lock:
            length = node.length
            if max(self._length + length, self._result_count, len(self._inputs) + len(operands)) > _FLUSHED_AT:
                self.flush()
            record = recording.new_record(node, [ref.value for ref in operands], site)
            if not _pass_on_failure(record):
                for ref in operands:
                    if not ref.value.is_pending:
                        self._inputs[ref.value] = ref.handle
                self._records.append(record)
                self._length += length
                self._result_count += len(record.results)
            return [Ref(result, self) for result in record.results]

    def revive(self, value: Value) -> Ref | None:
        with self.lock:
            return value.ref() or (Ref(value, self) if value.is_pending else None)

    def count_entries(self, ref: Ref) -> int:
        value = ref.value
        if value.counted is not None:
            return value.counted.count_distinct()
        if value.is_pending:
            self.flush(needed=[ref])
        self._raise_failure([ref])
        return value.spec.nnz or 0

    def read(self, refs: Sequence[Ref], homes: Sequence[Home]) -> list[Operand]:
        """The data of these values, each at its home, in one round trip at most."""
        with self.lock:
            self._raise_failure(refs)
            absent = {ref.value: ref for ref in refs if not _is_saved_as_result(ref.value)}
            libraries = {home.library for home in homes}
            allocate = libraries.pop().allocate if len(libraries) == 1 else codec.empty
            sent: dict[Value, Operand] = {}
            wanted = list(absent.values())
            for start in range(0, len(wanted), _FLUSHED_AT):
                sent |= self.flush(needed=wanted[start : start + _FLUSHED_AT], send=True, allocate=allocate)
            self._raise_failure(refs)
            found: list[Operand] = []
            taken: set[Value] = set()
            for ref, home in zip(refs, homes, strict=True):
                data = sent.get(ref.value) or ref.value.saved
                assert data is not None
                # Each result owns its memory, so only the first use of a download can take that over.
                convert = home.from_host if ref.value in sent and ref.value not in taken else home.copy_of
                taken.add(ref.value)
                found.append(data.with_values(convert(spill.loaded(data.values), data.spec.dtype)))
            return found

    def sync(self) -> None:
        with self.lock:
            self.flush()
            error, self._first_error = self._first_error, None
            if error:
                raise copy.copy(error)

    def _raise_failure(self, refs: Sequence[Ref]) -> None:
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

        If it raises, the recording stays as it was, and runs with the next flush.
        """
        with self.lock:
            is_whole = True
            while True:
                try:
                    sent = self._flush(needed, send, allocate, is_whole)
                    break
                except Lost:
                    self._drop_failed_records()
                except Error as error:
                    # The frames hold every reachable value, and the caller may want to free some and go on.
                    traceback.clear_frames(error.__traceback__)
                    # What does not fit may be some other value, which must not make these unreadable.
                    could_do_less = is_whole and needed and (self._records or self._uploads)
                    if not (isinstance(error, LimitExceeded) and could_do_less):
                        raise
                    is_whole = False
            self.keeper.checkpoint_if_due()
            return sent

    def _flush(
        self, needed: Sequence[Ref], send: bool, allocate: codec.Allocate, is_whole: bool
    ) -> dict[Value, Operand]:
        self._snapshots = {}
        wanted = [ref.value for ref in needed if ref.value.failure is None]
        reachable = {value: ref for record in self._records for value in record.results if (ref := value.ref())}
        live = recording.needed_for(self._records, reachable)
        records = live if is_whole else recording.needed_for(live, wanted)
        chosen = set(map(id, records))
        later = [] if is_whole else [record for record in live if id(record) not in chosen]
        read_later = {value for record in later for value in record.operands}
        keeps = [x for record in records for x in record.results if x in reachable or x in read_later]
        outputs = list(dict.fromkeys([*keeps, *wanted] if send else keeps))
        uploads = [x for x in self._uploads if x.ref() and not is_stored(x) and x.saved] if is_whole else []
        program, inputs = recording.to_program(records, outputs, uploads)
        for value in inputs:
            # A local operand that the program can still reach, as after `x[...] = local`, is there to stay.
            if (ref := value.ref()) and ref.handle is None and value.spec.layout is not Layout.SCALAR:
                ref.handle = self.keeper.handle_for(value)
        handles = {value: self.keeper.handle_for(value) for value in keeps}
        sent: dict[Value, Operand] = {}
        if outputs or inputs:
            kept, asked = dict(enumerate(keeps)), set(wanted if send else ())
            positions = [position for position, value in enumerate(outputs) if value in asked]
            finished = {value for value in inputs if not value.ref() and value not in read_later}
            outcome = self.keeper.run(program, inputs, kept, positions, finished, allocate)
            self._note_failures(outcome.answer.failures, records, outputs)
            sent = {outputs[position]: data for position, data in outcome.sent.items()}
            for value, data in sent.items():
                if self.keeper.recovers and value.saved is None and size_of(value.spec) <= _SAVED_READ_BYTES:
                    self.keeper.save(value, data)
            self.keeper.remember(program, inputs, kept)
        for value, ref in reachable.items():
            if value in handles and value.failure is None:
                ref.handle = handles[value]
        self._carry_over(later, {**self._inputs, **handles}, [] if is_whole else self._uploads)
        return sent

    def _note_failures(self, found: Sequence[Any], records: Sequence[Record], outputs: Sequence[Value]) -> None:
        for failure in found:
            error = failures.read_error(failure.reason, failure.message, failure)
            sites.locate(error, [record.site for record in records])
            self._first_error = self._first_error or error
            for position in failure.outputs:
                outputs[position].failure = error

    def _carry_over(self, later: list[Record], handles: dict[Value, Handle | None], uploads: list[Value]) -> None:
        """Starts a new recording with the records that have yet to run."""
        for record in self._records:
            for value in record.results:
                value.is_pending = False
        self._start_recording()
        self._records, self._uploads = later, uploads
        for record in later:
            self._inputs.update((value, handles.get(value)) for value in record.operands if not value.is_pending)
            for value in record.results:
                value.is_pending = True
            self._length += record.node.length
            self._result_count += len(record.results)
        self._drop_failed_records()

    def _drop_failed_records(self) -> None:
        self._records = [record for record in self._records if not _pass_on_failure(record)]


def _pass_on_failure(record: Record) -> bool:
    """If an operand has failed, so do the results, and there is nothing to run."""
    for operand in record.operands:
        if operand.failure:
            for result in record.results:
                result.failure, result.is_pending = operand.failure, False
            return True
    return False


def _is_saved_as_result(value: Value) -> bool:
    """A sparse value that the caller put may be unsorted or have duplicates, which no result has."""
    saved = value.saved
    return saved is not None and (saved.pattern is None or saved.pattern.canonical().first is None)


def _as_numpy(kind: Kind) -> Kind:
    """A local operand does not decide the library of a value on the server."""
    return kind if kind.home == numpy_library.HOME else Kind(form=CONTAINER if kind.form else None)


_journals: weakref.WeakValueDictionary[str, Journal] = weakref.WeakValueDictionary()


def _journal_copy(key: str, settings: tuple[Any, ...], stand_in: type[Symbolic], recovers: bool) -> Journal:
    """All copies of a client in one process share a journal, so that values pickled apart can meet again."""
    found = _journals.get(key)
    if found and not found.keeper.connection.is_closed:
        return found
    return Journal(Connection(*settings), stand_in, recovers=recovers, key=key)


_held_over_fork: list[Journal] = []


def _before_fork() -> None:
    """The child must not inherit a recording that another thread is in the middle of."""
    held = [journal for _, journal in sorted(_journals.items())]
    for journal in held:
        journal.lock.acquire()
    _held_over_fork.extend(held)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


# Hooks run before a fork in reverse order, so this one runs ahead of the transport's, which would stop a flush.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
