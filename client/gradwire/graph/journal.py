"""Records the ops on a client's values on the server, and sends them when a value is read or enough have gathered."""

import copy
import os
import threading
import traceback
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

from gradwire.containers import CONTAINER, SparseContainer
from gradwire.graph import assembly, recording, sites, spill
from gradwire.graph.arguments import check_units
from gradwire.graph.backlog import MOST_VALUES, Backlog
from gradwire.graph.keeper import Keeper, Lost
from gradwire.graph.recorder import Recorder
from gradwire.graph.recording import Record
from gradwire.graph.shelf import size_of
from gradwire.graph.sites import Site
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Cell, Ref, Value
from gradwire.local import dense, numpy_library, readers
from gradwire.local.library import Home
from gradwire.local.operand import NUMPY, Kind, Operand
from gradwire.local.torch_modes import is_recording_gradients
from gradwire.transport.connection import Connection
from gradwire_protos.errors import Error, InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Node
from gradwire_protos.ir.spec import Layout
from gradwire_protos.wire import codec, failures

# A small result that has been read is copied, since that frees its history for next to nothing.
_SAVED_READ_BYTES = 16 << 10


class Journal(Recorder):
    def __init__(self, connection: Connection, stand_in: type[Symbolic], *, recovers: bool, key: str = "") -> None:
        self.stand_in = stand_in
        self.keeper = Keeper(connection, recovers=recovers)
        # Held while recording and for the length of a flush. The garbage collector never takes it.
        self.lock = threading.RLock()
        # The array API namespace and the `torch.device`, which their front ends make on first use.
        self.namespace: Any = None
        self.device: Any = None
        self._key = key or uuid.uuid4().hex
        self._first_error: Error | None = None
        self._backlog = Backlog()
        _journals[self._key] = self

    @property
    def journal(self) -> "Journal":  # type: ignore[override]
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _journal_copy, (self._key, self.keeper.connection.settings(), self.stand_in, self.keeper.recovers)

    @property
    def waiting_bytes(self) -> int:
        """Of the caller's data that is to go with the next flush."""
        return self._backlog.waiting_bytes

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
            found: Symbolic | None = self._backlog.snapshots.get(key)
            if found is None:
                found = self._backlog.snapshots[key] = self.wrap(self._snapshot(operand), _as_numpy(operand.kind))
            return found

    def lift_number(self, number: Number) -> Symbolic:
        key = repr(number)
        found: Symbolic | None = self._backlog.snapshots.get(key)
        if found is None:
            operand = readers.number_operand(number)
            value = Value(operand.spec)
            value.saved = operand
            found = self._backlog.snapshots[key] = self.stand_in._of(Cell(Ref(value, self)), NUMPY)
        return found

    def _lift_pin(self, operand: Operand) -> Symbolic:
        found: Symbolic | None = self._backlog.snapshots.get(operand.handle)
        if found is None:
            value = Value.of(operand)
            value.saved, value.is_known, ref = operand.with_values(operand.values), True, Ref(value, self)
            found = self.wrap(ref, _as_numpy(operand.kind))
            if operand.handle:
                ref.handle, value.handle = operand.handle, weakref.ref(operand.handle)
                self._backlog.snapshots[operand.handle] = found
        return found

    def _snapshot(self, operand: Operand) -> Ref:
        check_units([operand.unit])
        if not self._backlog.has_room_for_data():
            self.flush()
        value = Value.of(operand)
        self.keeper.save(value, operand)
        self.keeper.note_upload(value)
        value.is_known = True
        self._backlog.waiting_bytes += size_of(value.spec)
        return Ref(value, self)

    def put(self, operand: Operand) -> Ref:
        """A snapshot that stays on the server for as long as it can be reached. It goes with the next flush."""
        with self.lock:
            ref = self._snapshot(operand)
            ref.handle = self.keeper.shelf.handle_for(ref.value)
            self._backlog.uploads.append(ref.value)
            return ref

    def put_if_tensor(self, argument: Any) -> Any:
        """A local tensor as a value in a cell of its own. Anything else is given back as it is."""
        if isinstance(argument, Symbolic) or not readers.is_tensor(argument):
            return argument
        return self.lift(argument)._copy()

    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        with self.lock:
            record = recording.new_record(node, operands, site)
            if not self._backlog.has_room_for(record):
                self.flush()
                # The flush has counted the entries of sparse operands, which the specs of the results depend on.
                record = recording.new_record(node, operands, site)
            self._backlog.add(record)
            refs = []
            for result in record.results:
                refs.append(Ref(result, self))
            return refs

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
            libraries = {home.library for home in homes}
            sent = self._download(refs, libraries.pop().allocate if len(libraries) == 1 else codec.empty)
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

    def _download(self, refs: Sequence[Ref], allocate: codec.Allocate) -> dict[Value, Operand]:
        """Those of these values that the client has no copy of."""
        absent = list({ref.value: ref for ref in refs if not _is_saved_as_result(ref.value)}.values())
        sent: dict[Value, Operand] = {}
        for start in range(0, len(absent), MOST_VALUES):
            sent |= self.flush(absent[start : start + MOST_VALUES], send=True, allocate=allocate)
        if not absent and not all(ref.value.is_known for ref in refs):
            # A checkpoint happens to have them. Where a recording is cut can change the last bits of a sum, so it
            # must not depend on when checkpoints fall.
            self.flush(refs)
        self._raise_failure(refs)
        for ref in refs:
            ref.value.is_known |= self.keeper.recovers and size_of(ref.value.spec) <= _SAVED_READ_BYTES
        return sent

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
                    self._backlog = self._backlog.left_with(self._backlog.records, self._backlog.uploads)
                except Error as error:
                    # The frames hold every reachable value, and the caller may want to free some and go on.
                    traceback.clear_frames(error.__traceback__)
                    # What does not fit may be some other value, which must not make these unreadable.
                    could_do_less = is_whole and needed and (self._backlog.records or self._backlog.uploads)
                    if not (isinstance(error, LimitExceeded) and could_do_less):
                        raise
                    is_whole = False
            self.keeper.checkpoint_if_due()
            return sent

    def _flush(
        self, needed: Sequence[Ref], send: bool, allocate: codec.Allocate, is_whole: bool
    ) -> dict[Value, Operand]:
        wanted = [ref.value for ref in needed if ref.value.failure is None]
        plan, keeper = self._backlog.plan(wanted, send=send, is_whole=is_whole), self.keeper
        for value in plan.inputs:
            # A local operand that the program can still reach, as after `x[...] = local`, is there to stay.
            if (ref := value.ref()) and ref.handle is None and value.spec.layout is not Layout.SCALAR:
                ref.handle = keeper.shelf.handle_for(value)
        handles = {value: keeper.shelf.handle_for(value) for value in plan.kept}
        sent: dict[Value, Operand] = {}
        if plan.outputs or plan.inputs:
            kept, asked = dict(enumerate(plan.kept)), set(wanted if send else ())
            positions = [position for position, value in enumerate(plan.outputs) if value in asked]
            outcome = keeper.run(plan.program, plan.inputs, kept, positions, plan.finished, allocate)
            self._note_failures(outcome.answer.failures, plan.records, plan.outputs)
            sent = {plan.outputs[position]: data for position, data in outcome.sent.items()}
            for value, data in sent.items():
                if keeper.recovers and value.saved is None and size_of(value.spec) <= _SAVED_READ_BYTES:
                    keeper.save(value, data)
            keeper.remember(plan.program, plan.inputs, kept)
        for value, ref in plan.reachable.items():
            if value in handles and value.failure is None:
                ref.handle = handles[value]
        self._backlog = self._backlog.left_with(plan.later, [] if is_whole else self._backlog.uploads)
        return sent

    def _note_failures(self, found: Sequence[Any], records: Sequence[Record], outputs: Sequence[Value]) -> None:
        for failure in found:
            error = failures.read_error(failure.reason, failure.message, failure)
            sites.locate(error, [record.site for record in records])
            self._first_error = self._first_error or error
            for position in failure.outputs:
                outputs[position].failure = error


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
