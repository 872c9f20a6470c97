"""The client's account of which values the server holds, and the Flush call that changes it."""

import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeGuard

from gradwire.graph import spill
from gradwire.graph.exchange import from_wire
from gradwire.graph.values import Value
from gradwire.local.operand import Operand
from gradwire.transport.connection import Connection
from gradwire.transport.handles import Handle, Handles
from gradwire_protos.errors import CacheMiss, ServerError
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.program_pb2 import Flush
from gradwire_protos.wire import codec
from gradwire_protos.wire.replies import Answer

# What the server needs beside the data: for each value, and for the forms that it derives from each sparse entry.
_STORED_BYTES = 2 << 10
_DERIVED_BYTES = 24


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


def _is_held(handle: Handle | None) -> TypeGuard[Handle]:
    """False once the handle has been released. A value stored under it after that would never be freed."""
    return handle is not None and (handle.owner is None or handle.id in handle.owner.held)


def is_stored(value: Value) -> bool:
    handle = value.handle()
    return handle is not None and handle.is_stored


class Job(NamedTuple):
    """A program to run on values, and what to do with its outputs."""

    program: Program
    inputs: tuple[Value, ...]
    # The outputs that stay on the server, by position.
    kept: Mapping[int, Value]
    # The positions of the outputs to download.
    send: Sequence[int] = ()
    # The inputs that nothing will use again.
    finished: Collection[Value] = ()
    allocate: codec.Allocate = codec.empty


class Outcome(NamedTuple):
    # The outputs that were asked for and did not fail, by position, as they came off the wire.
    sent: dict[int, Operand]
    answer: Answer
    seconds: float


class Missed(Exception):
    """The server does not hold these inputs."""

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values


class Shelf:
    """Without `recovers`, nothing can rebuild a value, so the client keeps no copy and gives up no entry early."""

    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self._connection = connection
        self._recovers = recovers
        self._tally = _Tally()
        self._handles: weakref.WeakSet[Handle] = weakref.WeakSet()

    def handle_for(self, value: Value) -> Handle:
        """The value's id on the server, which stays valid for as long as someone holds the handle."""
        handle = value.handle()
        if handle is None:
            handle = _ValueHandle(self._connection.handles(), self._tally)
            self._handles.add(handle)
            value.handle = weakref.ref(handle)
        return handle

    def forget(self, values: Iterable[Value]) -> None:
        for value in values:
            if handle := value.handle():
                _mark(handle, None)

    def forget_all(self) -> None:
        for handle in self._handles:
            _mark(handle, None)

    def send(self, job: Job) -> Outcome:
        """Each input must be stored or saved, and the caller must hold a handle for each kept output."""
        program, inputs, kept, send, finished, allocate = job
        flush = Flush(send=send)
        handles = [value.handle() for value in inputs]
        tensors = self._name_inputs(inputs, handles, finished, flush)
        ids = {position: self.handle_for(value).id for position, value in kept.items()}
        flush.keep_as.extend([ids.get(position, b"") for position in range(len(program.outputs))])
        try:
            results, answer, seconds = self._connection.call(program, tensors, allocate, flush)
        except CacheMiss as miss:
            named = [i for i, tensor in enumerate(tensors) if tensor.kept_as]
            missing = [inputs[i] for i in named if i in miss.positions or not miss.positions]
            if not missing:
                raise ServerError(f"the server asks for data that it was sent: {miss}") from None
            raise Missed(missing) from None
        donated = set(flush.donated)
        for position, (value, handle, tensor) in enumerate(zip(inputs, handles, tensors, strict=True)):
            if handle and position in donated:
                _mark(handle, None)
                handle.disown()
                value.forget_handle()
            elif handle and tensor.keep_as and position not in answer.declined:
                _mark(handle, value.spec)
                if not self._recovers and isinstance(handle, _ValueHandle):
                    value.saved = None
        failed = {position for failure in answer.failures for position in failure.outputs}
        for position, value in kept.items():
            if position not in failed:
                if value.spec.is_sparse and not value.spec.listed:
                    value.spec = value.spec._replace(nnz=answer.entry_counts[position], listed=True)
                _mark(self.handle_for(value), value.spec)
        arrived = [position for position in send if position not in failed]
        sent = {position: from_wire(result, (), None) for position, result in zip(arrived, results, strict=True)}
        return Outcome(sent, answer, seconds)

    def _name_inputs(
        self, inputs: Sequence[Value], handles: Sequence[Handle | None], finished: Collection[Value], flush: Flush
    ) -> list[codec.HostTensor]:
        """Each by its id or with its data. Also tells `flush` which are donated, and how much else is live."""
        tensors, ours, others = [], self._connection.handles(), self._tally.nbytes
        for position, (value, handle) in enumerate(zip(inputs, handles, strict=True)):
            # A pin is never finished, since it outlives the value that stands for it in this flush.
            is_finished = value in finished and isinstance(handle, _ValueHandle)
            if handle and handle.is_stored:
                tensors.append(codec.HostTensor(value.spec, kept_as=handle.id))
                others -= handle.nbytes if isinstance(handle, _ValueHandle) else 0
                # The server may overwrite a donated input, so a retry needs history to rebuild it. A forked child
                # must not donate what its parent still needs.
                if is_finished and self._recovers and handle.owner is ours:
                    flush.donated.append(position)
            else:
                assert value.saved is not None
                keep_as = handle.id if _is_held(handle) and not is_finished else b""
                data = spill.loaded(value.saved.values)
                tensors.append(codec.HostTensor(value.spec, data, value.saved.index, keep_as))
        flush.other_live_bytes = max(others, 0)
        return tensors
