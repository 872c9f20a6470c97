"""Records a client's ops on its values on the server. flusher.py decides when they are sent."""

import weakref
from collections.abc import Sequence
from typing import Any

from gradwire.containers import CONTAINER, SparseContainer
from gradwire.graph import assembly, records, strides
from gradwire.graph.recorder import Recorder
from gradwire.graph.records import Signature
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.repeats import Repeats
from gradwire.graph.sites import Site
from gradwire.graph.symbolic import Symbolic
from gradwire.graph.values import Pending, Stored, Value
from gradwire.graph.varying import MAY_VARY, Variations
from gradwire.graph.watching import CellWatcher, current_watcher
from gradwire.local import dense, numpy_library, readers
from gradwire.local.labelled import stand_in_within
from gradwire.local.operand import NUMPY, Kind, Operand
from gradwire.local.torch_modes import is_recording_gradients
from gradwire.runtime import process
from gradwire.runtime.backlog import MOST_UPLOAD_BYTES, MOST_VALUES
from gradwire.runtime.buffers import size_of
from gradwire.runtime.flusher import Flusher
from gradwire.runtime.read_cache import digest_of_contents
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle
from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Apply, Node
from gradwire_protos.ir.spec import Layout


class Runtime(Flusher, Recorder):
    """For the program's own threads. scheduler.py has the locking contract."""

    has_gradients = False

    def __init__(self, connection: Connection, stand_in: type[Symbolic], *, recovers: bool) -> None:
        super().__init__(connection, recovers=recovers)
        self.stand_in = stand_in
        self._pins: weakref.WeakKeyDictionary[Handle, Symbolic] = weakref.WeakKeyDictionary()
        self.repeats, self.variations = Repeats(), Variations()
        # Goes into cache keys in place of the runtime, which they must not keep alive.
        self.identity = object()
        # The array API namespace and the `torch.device`, which their front ends make on first use.
        self.namespace: Any = None
        self.device: Any = None
        process.runtimes[connection.target.client_id, id(self)] = self

    @property
    def runtime(self) -> "Runtime":
        return self

    def explain_no_data(self, value: Value, use: str, function: str) -> str:
        return f"this value lives on the server, so it cannot be {use}; remote.get downloads it"

    def own(self, ref: Ref) -> Ref:
        if ref.graph is not self:
            raise InvalidArgument("the values belong to two clients; move one over with remote.put(other.get(x))")
        return ref

    def lift(self, argument: Any) -> Symbolic:
        if isinstance(argument, Symbolic):
            recorder = argument._cell.ref.graph
            if recorder is self:
                return argument
            if isinstance(recorder, Runtime):
                self.own(argument._cell.ref)
            return self._lift_pin(argument._to_operand())
        if isinstance(argument, SparseContainer) and argument._is_symbolic():
            return assembly.assemble(self, argument, lambda value: None)
        if (within := stand_in_within(argument)) is not None:
            return self.lift(within)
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
        key = (operand.spec, layout, *_fingerprints(operand))
        watcher = current_watcher.get()
        found: Symbolic | None = (watcher or self._backlog).snapshots.get(key)
        if found is None:
            found = self.wrap_local(self._snapshot(operand), operand, _as_numpy(operand.kind))
            (watcher or self._backlog).snapshots[key] = found
            found._cell.ref.value.digest = digest_of_contents((operand.spec, *key[2:]))
        return found

    def number(self, number: Number) -> Ref:
        return Ref(Value.of(readers.number_operand(number)), self)

    def lift_number(self, number: Number) -> Symbolic:
        return self.stand_in._of(Cell(self.number(number)), NUMPY)

    def _lift_pin(self, operand: Operand) -> Symbolic:
        handle = operand.handle
        found = self._pins.get(handle) if handle else None
        if found is None:
            value = Value.of(operand.with_values(operand.values))
            found = self.wrap(Ref(value, self), _as_numpy(operand.kind))
            if handle and handle.is_stored:
                value.state, self._pins[handle] = Stored(handle.id, operand.spec, value.origin), found
        return found

    def _snapshot(self, operand: Operand) -> Ref:
        if self._backlog.upload_bytes >= MOST_UPLOAD_BYTES or len(self._backlog.uploads) >= MOST_VALUES:
            self._send_backlog()
        self._backlog.upload_bytes += size_of(operand.spec)
        return Ref(Value.of(self.scheduler.spill.copy(operand)), self)

    def put(self, operand: Operand) -> Ref:
        """A snapshot that stays on the server for as long as it can be reached. It goes with the next flush."""
        ref = self._snapshot(operand)
        self._backlog.uploads.append(ref.value)
        if current_watcher.get():
            ref.value.digest = digest_of_contents((operand.spec, *_fingerprints(operand)))
        return ref

    def put_if_tensor(self, argument: Any) -> Any:
        """A local tensor as a value in a cell of its own. Anything else is given back as it is."""
        if isinstance(argument, Symbolic) or not readers.is_tensor(argument):
            return argument
        return self.lift(argument)._copy()

    def record(self, node: Node, operands: Sequence[Ref], site: Site) -> list[Ref]:
        signature = records.signature_of(node, *map(records.SPEC_OF, operands))
        if type(node) is Apply and node.op in MAY_VARY and not isinstance(current_watcher.get(), CellWatcher):
            general, operands = self.variations.general_form(self, node, operands, site)
            signature = signature if general is node else records.signature_of(general, *map(records.SPEC_OF, operands))
        if signature.weight > MOST_VALUES // 2:
            if node.name == "cat" and len(operands) > MOST_VALUES:
                parts = [operands[at : at + MOST_VALUES] for at in range(0, len(operands), MOST_VALUES)]
                return self.record(node, [self.record(node, part, site)[0] for part in parts], site)
            _check_size(node, len(operands))
        return self.repeat(signature, operands, site)

    def repeat(self, signature: Signature, operands: Sequence[Ref], site: Site) -> list[Ref]:
        record, backlog = records.record_of(signature, operands, site), self._backlog
        loop, weight = self._loop_cutter, backlog.weight + signature.weight
        is_long = weight > loop.least_weight or backlog.result_bytes >= loop.least_bytes
        if is_long and loop.should_cut(backlog, signature.weight, site):
            self._send_backlog()
        refs = []
        for result in record.results:
            refs.append(Ref(result, self))
        backlog.records.append(record)
        backlog.weight += signature.weight
        backlog.result_bytes += signature.result_bytes
        if watcher := current_watcher.get():
            watcher.note_record(record, operands, self)
        return refs

    def revive(self, value: Value) -> Ref | None:
        if current_watcher.get():
            # What a watcher sees must not depend on the views that earlier code has taken, nor on cuts.
            return None
        if found := value.ref():
            return found  # type: ignore[no-any-return]
        # The scheduler first marks a value as cut, and then looks for its ref. In this order, one sees the other.
        ref = Ref(value, self)
        return ref if value.state is Pending.RECORDED else None


def _fingerprints(operand: Operand) -> list[int]:
    return list(map(dense.fingerprint, (operand.values, *operand.index)))


def _check_size(node: Node, operand_count: int) -> None:
    """An op that no flush could carry is refused at its own line."""
    if max(operand_count, node.result_count) > limits.MAX_OPERANDS or node.length > limits.MAX_PROGRAM_NODES:
        raise LimitExceeded(
            f"{node.name} has {operand_count} operands, {node.result_count} results and {node.length} ops; "
            f"the limits are {limits.MAX_OPERANDS}, {limits.MAX_OPERANDS} and {limits.MAX_PROGRAM_NODES}"
        )


def _as_numpy(kind: Kind) -> Kind:
    """A local operand does not decide the library of a value on the server."""
    return kind if kind.home == numpy_library.HOME else Kind(form=CONTAINER if kind.form else None)


def runtime_of_client(client_id: str) -> Runtime | None:
    """All copies of a client in one process share a runtime, so that values pickled apart can meet again."""
    own = (runtime for (owner, _), runtime in list(process.runtimes.items()) if owner == client_id)
    return next((runtime for runtime in own if not runtime.connection.is_closed), None)
