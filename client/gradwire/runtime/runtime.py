"""A client's values on the server, as its program sees them: ops are recorded, and only a read waits."""

import copy
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from gradwire.containers import CONTAINER, SparseContainer
from gradwire.graph import assembly, records, sites, strides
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
from gradwire.local.library import Home
from gradwire.local.operand import NUMPY, Kind, Operand
from gradwire.local.torch_modes import is_recording_gradients
from gradwire.runtime import spill
from gradwire.runtime.backlog import MOST_UPLOAD_BYTES, MOST_VALUES, Backlog, Request
from gradwire.runtime.buffers import is_counted, size_of
from gradwire.runtime.known import Known, digest_of_contents
from gradwire.runtime.planning import copy_as_result
from gradwire.runtime.rollback import Transaction
from gradwire.runtime.scheduler import Scheduler
from gradwire.runtime.steps import Loop, Training
from gradwire.transport.connection import Connection
from gradwire.transport.forking import at_exit
from gradwire.transport.handles import Handle
from gradwire.transport.interrupts import wait_for
from gradwire.transport.worker import Worker
from gradwire_protos import limits
from gradwire_protos.errors import Error, InvalidArgument, LimitExceeded
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.program import Apply, Node
from gradwire_protos.ir.spec import Layout
from gradwire_protos.wire import codec

# `put` sends this much at once, so that it uploads while earlier work runs. Less goes with the next flush.
_PUT_AT_ONCE_BYTES = 1 << 20
# It waits for one above this share of the server's ample room, so that a refusal comes at its own line.
_AWAITED_PUT_SHARE = 8
# A forward pass leaves early only if all its results together are within this share of the server's ample room.
_EARLY_SHARE = 4


class Runtime(Recorder):
    """For the program's own threads. scheduler.py has the locking contract."""

    has_gradients = False

    def __init__(self, connection: Connection, stand_in: type[Symbolic], *, recovers: bool) -> None:
        self.connection, self.stand_in, self.recovers = connection, stand_in, recovers
        self.lock = threading.RLock()
        self._backlog = Backlog()
        self.writes = self._backlog.writes
        self.scheduler = Scheduler(connection, self._backlog, recovers=recovers)
        # Resolves the futures of `get_async`, so that their callbacks can read values.
        self.futures = Worker()
        self._pins: weakref.WeakKeyDictionary[Handle, Symbolic] = weakref.WeakKeyDictionary()
        self._loop, self._training, self._known = Loop(), Training(), Known()
        self.repeats, self.variations = Repeats(), Variations()
        # Stands for this runtime where holding it would keep it alive.
        self.identity = object()
        # The array API namespace and the `torch.device`, which their front ends make on first use.
        self.namespace: Any = None
        self.device: Any = None
        # Hears for how many seconds the program has waited, and whether that was for a reply.
        self.on_wait: Callable[[float, bool], None] | None = None
        _runtimes[connection.target.client_id, id(self)] = self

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
            self._send_on()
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
        loop, weight = self._loop, backlog.weight + signature.weight
        is_long = weight > loop.least_weight or backlog.result_bytes >= loop.least_bytes
        if is_long and loop.should_cut(backlog, signature.weight, site):
            self._send_on()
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

    def count_entries(self, ref: Ref) -> int:
        if (watcher := current_watcher.get()) and not is_counted(ref.value.spec):
            watcher.note_read([ref])
        key = self._known.key_of([ref.value], self._backlog.records.copy()) if _is_recorded([ref.value]) else None
        if (count := self._known.recall(key)) is None:
            if not is_counted(ref.value.latest_spec) or ref.value.error:
                self._await(self._submit(Request([ref])))
            self._known.remember(key, count := ref.value.latest_spec.nnz or 0)
        return count  # type: ignore[no-any-return]

    def _submit(self, request: Request, *, is_foreseen: bool = False) -> Request:
        at_exit(_halt_all, 1)
        if not is_foreseen and (request.cuts or _is_recorded(request.values)):
            self._training.has_cut = True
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
        self._raise_failure(failure_in(request))

    def _await_sending(self, request: Request) -> None:
        """That takes no round trip, unless the window is full. A loop that reads nothing meets its errors here."""
        self._wait_for(request.sent, is_reply=False)
        if request.is_retry:
            wait_for(request.done)
            request.done.release()
            _raise_if_set(request.error)
        self._raise_failure(self.scheduler.rollback.spreading_error())

    def _send_on(self) -> None:
        self._await_sending(self._submit(Request(cuts=True)))

    def send_puts(self) -> None:
        nbytes = self._backlog.upload_bytes
        if nbytes >= _PUT_AT_ONCE_BYTES:
            may_be_refused = nbytes * _AWAITED_PUT_SHARE > self.connection.ample_bytes
            may_be_refused |= nbytes + self.scheduler.table.nbytes > self.connection.limits().cache_limit
            (self._await if may_be_refused else self._await_sending)(self._submit(Request(cuts=True)))

    def begin_backward(self) -> None:
        """Sends the forward pass if its loss will be waited for, and the server has ample room for its results."""
        training, recorded = self._training, self._backlog.records.copy()
        if training.begin_backward(recorded) and (expected := training.expected(recorded)):
            room = self.connection.ample_bytes
            if self._backlog.result_bytes * _EARLY_SHARE <= room and 2 * self.scheduler.reachable_bytes <= room:
                request = Request(cuts=True)
                request.expected, request.is_forward_pass, training.has_left_early = expected, True, True
                self._await_sending(self._submit(request, is_foreseen=True))

    def end_step(self) -> None:
        """Each step of a training loop is sent here, and so is one program, unless something else is sending it."""
        training, request = self._training, Request(cuts=True)
        self._loop.start_over()
        try:
            if not training.has_cut:
                request.expected = training.expected(self._backlog.records.copy())
                request.is_rest_of_step = training.has_left_early
                self._await_sending(self._submit(request))
        finally:
            training.has_cut = training.has_left_early = False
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
            key = self._known.key_of_read(request.values, self._backlog.records.copy(), sites.caller().place)
        if answers := self._known.recall(key):
            request.copies = dict(zip(request.values, answers, strict=True))
        is_foreseen = not answers and self._training.note_read(request.values, waits=waits)
        if is_known := all(value in request.copies or value.error for value in request.values):
            request.finish()
        else:
            self._submit(request, is_foreseen=is_foreseen)
        if waits:
            # A foreseen loss may be here already, but it has cost a reply all the same.
            self._await(request, is_known=is_known and not is_foreseen)
        else:
            self._await_sending(request)
        if key and not answers:
            self._known.remember(key, [self.scheduler.spill.copy(request.data_of(x)) for x in request.values])
        return request

    def _raise_failure(self, error: Error | None) -> None:
        if error:
            self.undo_failed_updates(error)
            _raise_if_set(error)

    def undo_failed_updates(self, raised: Exception) -> None:
        """It can be interrupted, since the notes that it acts on stay until the scheduler has seen its writes."""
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


def _fingerprints(operand: Operand) -> list[int]:
    return list(map(dense.fingerprint, (operand.values, *operand.index)))


def _is_recorded(values: Sequence[Value]) -> bool:
    return any(value.state is Pending.RECORDED for value in values)


def _is_number(value: Value) -> bool:
    return not value.spec.is_sparse and prod(value.spec.shape) == 1


def _raise_if_set(error: Exception | None) -> None:
    if error:
        # A copy, so that a failed value holds no traceback, and with it the frames of whoever read it.
        raise copy.copy(error) from (None if isinstance(error, Error) else error)


def failure_in(request: Request) -> Error | None:
    """That of the first value that has failed, for a request that is done."""
    have = request.downloads.keys() | request.copies.keys()
    return next((error for value in request.values if value not in have and (error := value.error)), None)


def data_of(request: Request, homes: Sequence[Home]) -> list[Operand]:
    """Each value of a read that has succeeded, at its home."""
    found, unclaimed = [], set(request.downloads)
    for value, home in zip(request.values, homes, strict=True):
        data = request.data_of(value)
        # Each result owns its memory, so only the first use of a download can take that over.
        convert = home.from_host if value in unclaimed else home.copy_of
        unclaimed.discard(value)
        found.append(data.with_values(convert(spill.loaded(data.values), data.spec.dtype)))
    return found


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


_runtimes: weakref.WeakValueDictionary[tuple[str, int], Runtime] = weakref.WeakValueDictionary()


def runtime_of_client(client_id: str) -> Runtime | None:
    """All copies of a client in one process share a runtime, so that values pickled apart can meet again."""
    own = (runtime for (owner, _), runtime in list(_runtimes.items()) if owner == client_id)
    return next((runtime for runtime in own if not runtime.connection.is_closed), None)


def _halt_all() -> None:
    """At exit, no flush may store a value after the last releases have gone."""
    for runtime in list(_runtimes.values()):
        runtime.scheduler.halt()


_held_over_fork: list[Runtime] = []


def _before_fork() -> None:
    """The child must not inherit a write that another thread is in the middle of."""
    held = [runtime for _, runtime in sorted(_runtimes.items())]
    for runtime in held:
        runtime.lock.acquire()
    _held_over_fork.extend(held)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


# Hooks run before a fork in reverse order, so this one runs ahead of the transport's, which would stop a flush.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
