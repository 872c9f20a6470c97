"""Records the ops on a client's values on the server. They run when a value is read or enough have gathered."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

from gradwire.containers import CONTAINER, SparseContainer
from gradwire.graph import assembly, recording, strides
from gradwire.graph.flusher import Flusher
from gradwire.graph.keeper import Keeper
from gradwire.graph.recorder import Recorder
from gradwire.graph.shelf import size_of
from gradwire.graph.sites import Site
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Cell, Ref, Value
from gradwire.local import dense, numpy_library, readers
from gradwire.local.operand import NUMPY, Kind, Operand
from gradwire.local.torch_modes import is_recording_gradients
from gradwire.transport.connection import Connection
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Node
from gradwire_protos.ir.spec import Layout


class Journal(Recorder):
    has_gradients = False

    def __init__(self, connection: Connection, stand_in: type[Symbolic], *, recovers: bool) -> None:
        self.stand_in = stand_in
        self.keeper = Keeper(connection, recovers=recovers)
        self.flusher = Flusher(self.keeper)
        self.lock = self.flusher.lock
        # The array API namespace and the `torch.device`, which their front ends make on first use.
        self.namespace: Any = None
        self.device: Any = None
        _journals[connection.target.client_id, id(self)] = self

    @property
    def journal(self) -> "Journal":  # type: ignore[override]
        return self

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
        # A loop that uses the same local array at each turn sends it once for each flush.
        layout = operand.kind, strides.of_local(operand.values)
        key = (operand.spec, layout, *map(dense.fingerprint, (operand.values, *operand.index)))
        with self.lock:
            found: Symbolic | None = self.flusher.backlog.snapshots.get(key)
            if found is None:
                found = self.wrap_local(self._snapshot(operand), operand, _as_numpy(operand.kind))
                self.flusher.backlog.snapshots[key] = found
            return found

    def lift_number(self, number: Number) -> Symbolic:
        key = repr(number)
        found: Symbolic | None = self.flusher.backlog.snapshots.get(key)
        if found is None:
            operand = readers.number_operand(number)
            value = Value(operand.spec)
            value.saved = operand
            found = self.flusher.backlog.snapshots[key] = self.stand_in._of(Cell(Ref(value, self)), NUMPY)
        return found

    def _lift_pin(self, operand: Operand) -> Symbolic:
        found: Symbolic | None = self.flusher.backlog.snapshots.get(operand.handle)
        if found is None:
            value = Value.of(operand)
            value.saved, value.is_known, ref = operand.with_values(operand.values), True, Ref(value, self)
            found = self.wrap(ref, _as_numpy(operand.kind))
            if operand.handle:
                ref.handle, value.handle = operand.handle, weakref.ref(operand.handle)
                self.flusher.backlog.snapshots[operand.handle] = found
        return found

    def _snapshot(self, operand: Operand) -> Ref:
        if not self.flusher.backlog.has_room_for_data():
            self.flusher.flush()
        value = Value.of(operand)
        self.keeper.save(value, operand)
        self.keeper.note_upload(value)
        value.is_known = True
        self.flusher.backlog.waiting_bytes += size_of(value.spec)
        return Ref(value, self)

    def put(self, operand: Operand) -> Ref:
        """A snapshot that stays on the server for as long as it can be reached. It goes with the next flush."""
        with self.lock:
            ref = self._snapshot(operand)
            ref.handle = self.keeper.shelf.handle_for(ref.value)
            self.flusher.backlog.uploads.append(ref.value)
            return ref

    def put_if_tensor(self, argument: Any) -> Any:
        """A local tensor as a value in a cell of its own. Anything else is given back as it is."""
        if isinstance(argument, Symbolic) or not readers.is_tensor(argument):
            return argument
        return self.lift(argument)._copy()

    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        with self.lock:
            record = recording.new_record(node, operands, site)
            if not self.flusher.backlog.has_room_for(record):
                self.flusher.flush()
                # The flush has counted the entries of sparse operands, which the specs of the results depend on.
                record = recording.new_record(node, operands, site)
            self.flusher.backlog.add(record)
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
            self.flusher.flush(needed=[ref])
        self.flusher.raise_failure([ref])
        return value.spec.nnz or 0


def _as_numpy(kind: Kind) -> Kind:
    """A local operand does not decide the library of a value on the server."""
    return kind if kind.home == numpy_library.HOME else Kind(form=CONTAINER if kind.form else None)


_journals: weakref.WeakValueDictionary[tuple[str, int], Journal] = weakref.WeakValueDictionary()


def journal_of_client(client_id: str) -> Journal | None:
    """All copies of a client in one process share a journal, so that values pickled apart can meet again."""
    own = (journal for (owner, _), journal in list(_journals.items()) if owner == client_id)
    return next((journal for journal in own if not journal.keeper.connection.is_closed), None)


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
