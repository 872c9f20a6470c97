"""The table of the client's values on the server. Sending, settling and aborting a flush are all that change it."""

import os
import weakref
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from gradwire.graph.records import Record
from gradwire.graph.refs import Ref
from gradwire.graph.values import Absent, Failed, InFlight, Lineage, Pending, Producer, State, Stored, Value
from gradwire.local.operand import Operand
from gradwire.runtime import spill
from gradwire.runtime.backlog import Segment
from gradwire.transport.connection import Connection
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.v1 import program_pb2
from gradwire_protos.wire import codec

# What the server needs beside the data: for each value, and for the forms that it derives from each sparse entry.
_STORED_BYTES = 2 << 10
_DERIVED_BYTES = 24


def size_of(spec: Spec) -> int:
    return spec.values_bytes + 8 * (spec.nnz or 0)


def is_counted(spec: Spec) -> bool:
    """A sparse result can be named in a call only once a reply has told its number of entries."""
    return spec.listed or not spec.is_sparse


@dataclass(eq=False)
class Flush:
    """A program to run on values, and what becomes of its outputs, by their positions."""

    program: Program
    inputs: tuple[Value, ...]
    kept: dict[int, Value] = field(default_factory=dict)
    downloaded: dict[int, Value] = field(default_factory=dict)
    # What it runs for the first time, with a record for each node. A replay or a checkpoint has neither.
    segment: Segment | None = None
    records: Sequence[Record] = ()
    # Filled in as it is sent: the inputs that it stores, the ids of the values that it frees, and what it holds.
    uploaded: list[Value] = field(default_factory=list)
    freed: dict[Value, bytes] = field(default_factory=dict)
    held: Collection[Value] = ()
    sent_at: float = 0.0

    @property
    def is_empty(self) -> bool:
        return not (self.inputs or self.program.outputs)


class _Watch(weakref.ref[Ref]):
    __slots__ = ("value",)
    value: Value


class BufferTable:
    """Without `recovers`, nothing can rebuild a value, so the client keeps no copy and donates no input."""

    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self._connection = connection
        self._recovers = recovers
        # For each value on the server, or lost and still needed, what it takes up there.
        self._sizes: dict[Value, int] = {}
        self.nbytes = 0
        # The sizes of those among them that only their lineage can rebuild.
        self.unsaved: dict[Value, int] = {}
        # Values that must stay though the program has let go of them, each with its number of reasons.
        self.holds: Counter[Value] = Counter()
        self._watches: dict[Value, _Watch] = {}
        # The collector appends here, which runs no Python code, and so can neither swallow a Ctrl-C nor take a lock.
        self._dropped: deque[_Watch] = deque()
        self._orphans: set[Value] = set()

    def enter(self, value: Value, state: State) -> None:
        value.state = state
        self._untrack(value)
        if isinstance(state, Pending | Failed):
            return
        # The spec of a sparse result that has not been counted is only a bound, and may be a wild one.
        nbytes = size_of(state.spec) if is_counted(state.spec) else 0
        if type(state.origin) is Lineage:
            self.unsaved[value] = nbytes
        entries = state.spec.nnz or 0 if nbytes else 0
        self._sizes[value] = 0 if type(state) is Absent else nbytes + _STORED_BYTES + _DERIVED_BYTES * entries
        self.nbytes += self._sizes[value]
        self._watch(value)

    def _watch(self, value: Value) -> None:
        if ref := value.ref():
            watch = self._watches[value] = _Watch(ref, self._dropped.append)
            watch.value = value
            self._orphans.discard(value)
        else:
            self._orphans.add(value)

    def _untrack(self, value: Value) -> None:
        if value in self._sizes:
            self.nbytes -= self._sizes.pop(value)
            self.unsaved.pop(value, None)
            self._watches.pop(value, None)
            self._orphans.discard(value)

    def unreachable(self, others: Iterable[Value] = ()) -> set[Value]:
        """Those in the table, and among the `others`, that neither the program nor a hold keeps."""
        while self._dropped:
            if (value := self._dropped.popleft().value) in self._sizes:
                self._orphans.add(value)
        for value in [value for value in self._orphans if value.ref()]:
            self._watch(value)
        return {value for value in (*self._orphans, *others) if not (value.ref() or value in self.holds)}

    def unhold(self, values: Iterable[Value]) -> None:
        for value in values:
            self.holds[value] -= 1
            if not self.holds[value]:
                del self.holds[value]

    def free(self, values: Iterable[Value]) -> dict[Value, bytes]:
        """The ids to release. That of a pin is not ours to free, and nor is one from before a fork."""
        ours, freed = self._connection.handles().held, {}
        for value in values:
            self._untrack(value)
            if isinstance(state := value.state, InFlight | Stored) and state.id in ours:
                ours.discard(state.id)
                freed[value], value.state = state.id, Absent(state.spec, state.origin)
        return freed

    def save(self, value: Value, copy: Operand) -> None:
        """A copy of a value's data makes its lineage needless."""
        if isinstance(state := value.state, InFlight | Stored | Absent):
            value.state = state._replace(origin=copy)
            self.unsaved.pop(value, None)

    def drop(self, value: Value, state: State) -> None:
        """For a value that the server may or may not have."""
        if isinstance(old := value.state, InFlight | Stored) and value in self:
            self._connection.handles().release(old.id)
        self.enter(value, state)

    def __contains__(self, value: Value) -> bool:
        """False of a pin, whose entry on the server is its own."""
        return value in self._sizes

    def values(self) -> list[Value]:
        return list(self._sizes)

    def forget(self, values: Iterable[Value]) -> None:
        """Takes these values for lost."""
        for value in values:
            if type(state := value.state) is Stored:
                self.drop(value, Absent(state.spec, state.origin))

    def _new_id(self) -> bytes:
        self._connection.handles().held.add(entry_id := os.urandom(codec.ID_BYTES))
        return entry_id

    def send(
        self, flush: Flush, finished: Collection[Value], producer: Producer | None
    ) -> tuple[list[codec.HostTensor], program_pb2.Flush, list[bytes]]:
        """A flush's operands, options and releases. Nothing will use the `finished` values after it."""
        inputs = set(flush.inputs)
        flush.freed = self.free([value for value in finished if value not in inputs])
        options, releases = program_pb2.Flush(send=flush.downloaded), list(flush.freed.values())
        options.other_live_bytes = self.nbytes - sum([self._sizes.get(value, 0) for value in inputs])
        tensors = []
        for position, value in enumerate(flush.inputs):
            state = value.state
            if isinstance(state, InFlight | Stored):
                tensors.append(codec.HostTensor(state.spec, kept_as=state.id))
                # The server may overwrite a donated input, so a second attempt needs the lineage to rebuild it.
                if self._recovers and value in finished and (donated := self.free([value])):
                    flush.freed |= donated
                    options.donated.append(position)
                continue
            copy, keep_as = value.origin, b""
            assert isinstance(copy, Operand)
            if value not in finished and copy.spec.layout is not Layout.SCALAR:
                self.enter(value, InFlight(keep_as := self._new_id(), copy.spec, copy))
                flush.uploaded.append(value)
            tensors.append(codec.HostTensor(copy.spec, spill.loaded(copy.values), copy.index, keep_as))
        ids = [b""] * len(flush.program.outputs)
        for position, value in flush.kept.items():
            ids[position] = self._new_id()
            if type(state := value.state) is Absent:
                self.enter(value, InFlight(ids[position], *state))
            else:
                self.enter(value, InFlight(ids[position], value.spec, producer and Lineage(producer, position)))
        options.keep_as.extend(ids)
        return tensors, options, releases

    def settle(self, flush: Flush, entry_counts: Sequence[int]) -> None:
        """The flush has run. Its outputs that failed must have been dropped."""
        for position, value in flush.kept.items():
            if isinstance(state := value.state, InFlight | Absent) and not is_counted(state.spec):
                counted = state._replace(spec=state.spec._replace(nnz=entry_counts[position], listed=True))
                self.enter(value, counted)
        for value in (*flush.uploaded, *flush.kept.values()):
            if type(state := value.state) is InFlight:
                value.state = Stored(state.id, state.spec, state.origin if self._recovers else None)

    def abort(self, flush: Flush) -> None:
        """Takes back `send`, once that has been done for all later flushes.

        The server may have freed or overwritten values all the same. Naming one of those is a miss like any other.
        """
        for value, entry_id in flush.freed.items():
            self._connection.handles().held.add(entry_id)
            if type(state := value.state) is Absent:
                self.enter(value, Stored(entry_id, *state))
            else:
                self._connection.handles().release(entry_id)
        for value in (*flush.uploaded, *flush.kept.values()):
            if isinstance(state := value.state, InFlight | Stored):
                is_new = flush.segment and not isinstance(state.origin, Operand)
                self.drop(value, Pending.CUT if is_new else Absent(state.spec, state.origin))
        self.unhold(flush.held)
