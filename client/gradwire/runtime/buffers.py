"""The table of the client's values on the server. Sending, settling and aborting a flush are all that change it."""

import weakref
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import compress

from gradwire.graph.records import Record
from gradwire.graph.refs import Ref
from gradwire.graph.values import Absent, Failed, InFlight, Pending, Producer, State, Stored, Value
from gradwire.local.operand import Operand
from gradwire.runtime import spill
from gradwire.runtime.backlog import Segment
from gradwire.transport.connection import Connection
from gradwire.transport.flushes import Arguments, Executable, executable_of
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.program_pb2 import RETENTION_IRREPLACEABLE, RETENTION_REBUILDABLE
from gradwire_protos.wire import codec, frames

# What the server needs beside the data: for each value, and for the forms that it derives from each sparse entry.
_STORED_BYTES = 2 << 10
_DERIVED_BYTES = 24
# A flush's uploads go ahead of it if they take more than this, or than this part of the server's memory.
_UPLOAD_BYTES = 256 << 20
_UPLOAD_SHARE = 8
_ON_SERVER = (InFlight, Stored)
# Takes a third of the time of a NamedTuple's own constructor, which counts for each value of each step.
_new = tuple.__new__
_place = cache(frames.place)


def size_of(spec: Spec) -> int:
    return spec.values_bytes + 8 * (spec.nnz or 0)


def is_counted(spec: Spec) -> bool:
    """A sparse result can be named in a call only once a reply has told its number of entries."""
    return spec.listed or not spec.is_sparse


@lru_cache(4096)
def _sizes_of(spec: Spec) -> tuple[int, int]:
    """That of the data, and what the server needs for it."""
    # The spec of a sparse result that has not been counted is only a bound, and may be a wild one.
    nbytes = size_of(spec) if is_counted(spec) else 0
    return nbytes, nbytes + _STORED_BYTES + _DERIVED_BYTES * (spec.nnz or 0 if nbytes else 0)


def executable_for(program: Program, inputs: Sequence[Value], outputs: Sequence[Spec]) -> Executable:
    return executable_of(program, tuple([value.latest_spec for value in inputs]), tuple(outputs))


@dataclass(eq=False)
class Flush:
    """A program to run on values, and what becomes of its outputs, by their positions."""

    executable: Executable
    inputs: tuple[Value, ...]
    kept: dict[int, Value] = field(default_factory=dict)
    downloaded: dict[int, Value] = field(default_factory=dict)
    # What it runs for the first time. A replay or a checkpoint has none.
    segment: Segment | None = None
    # A record for each node. None if the plan was an earlier segment's, until something asks.
    records: Sequence[Record] | None = ()
    # Reads that its downloads will answer.
    joined_reads: list[Segment] = field(default_factory=list)
    # Filled in as it is sent: the inputs that it stores, the ids of the values that it frees, and what it holds.
    uploaded: list[Value] = field(default_factory=list)
    freed: dict[Value, bytes] = field(default_factory=dict)
    held: Collection[Value] = ()
    sent_at: float = 0.0

    def __post_init__(self) -> None:
        self.is_empty = not (self.inputs or self.executable.program.outputs)
        # The inputs that are no numbers.
        self.tensors = list(map(self.inputs.__getitem__, self.executable.tensors))


class _Watch(weakref.ref[Ref]):
    __slots__ = ("value",)
    value: Value


class BufferTable:
    """Without `recovers`, nothing can rebuild a value, so the client keeps no copy."""

    def __init__(self, connection: Connection, *, recovers: bool) -> None:
        self._connection = connection
        self._recovers = recovers
        self._retention = RETENTION_REBUILDABLE if recovers else RETENTION_IRREPLACEABLE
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
        # Until a value has failed, nothing need look for one.
        self.has_failures = False

    def enter(self, value: Value, state: State) -> None:
        value.state = state
        if value in self._sizes:
            self._untrack(value)
        if type(state) is Failed:
            self.has_failures = True
        elif not isinstance(state, Pending | Failed):
            self._track(value, state)

    def _track(self, value: Value, state: InFlight | Stored | Absent) -> None:
        nbytes, on_server = _sizes_of(state.spec)
        if type(state.origin) is Producer:
            self.unsaved[value] = nbytes
        self._sizes[value] = on_server = 0 if type(state) is Absent else on_server
        self.nbytes += on_server
        self._watch(value)

    def _watch(self, value: Value) -> None:
        if ref := value.ref():
            watch = self._watches[value] = _Watch(ref, self._dropped.append)
            watch.value = value
            self._orphans.discard(value)
        else:
            self._orphans.add(value)

    def _untrack(self, value: Value) -> None:
        self.nbytes -= self._sizes.pop(value, 0)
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
        found = self._orphans.union([value for value in others if not value.ref()])
        return found.difference(self.holds) if self.holds else found

    def reachable_bytes(self) -> int:
        """Unlike `nbytes`, it does not depend on how far a checkpoint has got."""
        return self.nbytes - sum([self._sizes[value] for value in self._orphans])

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
            if isinstance(state := value.state, _ON_SERVER) and state.id in ours:
                ours.discard(state.id)
                freed[value] = state.id
                value.retire(_new(Absent, state[1:]))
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

    def send(self, flush: Flush, finished: set[Value], producer: Producer | None) -> Arguments:
        """Nothing will use the `finished` values after this flush."""
        executable, tensors, handles = flush.executable, flush.tensors, self._connection.handles()
        flush.freed = self.free(finished.difference(tensors))
        release, frame, outputs = sorted(flush.freed.values()), handles.new_frame(), len(executable.program.outputs)
        ids, uploads = [], {}
        for position, value in zip(executable.tensors, tensors, strict=True):
            if isinstance(state := value.state, _ON_SERVER):
                ids.append(state.id)
                continue
            copy, keep_as = value.origin, b"" if value in finished else frame + _place(outputs + position)
            assert isinstance(copy, Operand)
            if keep_as:
                handles.held.add(keep_as)
                self.enter(value, InFlight(keep_as, copy.spec, copy))
                flush.uploaded.append(value)
            ids.append(keep_as)
            uploads[position] = codec.HostTensor(copy.spec, spill.loaded(copy.values), copy.index, keep_as)
        # The server may overwrite a donated input, so a second attempt needs the lineage to rebuild it.
        given_up = self.free(finished.intersection(tensors))
        flush.freed |= given_up
        donated = tuple(compress(executable.tensors, map(given_up.__contains__, tensors)))
        kept_as = [b""] * outputs
        for position, value in flush.kept.items():
            entry_id = kept_as[position] = frame + _place(position)
            handles.held.add(entry_id)
            if type(state := value.state) is Absent:
                self.enter(value, InFlight(entry_id, *state))
            else:
                state = _new(InFlight, (entry_id, value.spec, producer))
                value.state, value.output = state, position
                self._track(value, state)
        numbers = [flush.inputs[position].state.origin.values for position in executable.numbers]  # type: ignore[union-attr]
        return Arguments(ids, uploads, numbers, kept_as, tuple(flush.downloaded), donated, release, self._retention)

    def uploads_ahead_of(self, flush: Flush) -> list[Flush]:
        """Flushes that store the inputs of this one that are to be sent, if those are large.

        An op cannot write over an upload of its own call, so after a loss a step would need room for its state twice.
        """
        absent = [value for value in flush.tensors if type(value.state) is Absent]
        if not (absent and flush.executable.program.nodes):
            return []
        nbytes, limits = sum([size_of(value.latest_spec) for value in absent]), self._connection.limits()
        most_bytes = min(_UPLOAD_BYTES, limits.memory_limit // _UPLOAD_SHARE)
        if nbytes <= most_bytes or self.nbytes + nbytes > limits.cache_limit:
            return []
        batches: list[list[Value]] = []
        for value in absent:
            if (nbytes := nbytes + size_of(value.latest_spec)) > most_bytes:
                batches.append([])
                nbytes = size_of(value.latest_spec)
            batches[-1].append(value)
        return [Flush(executable_for(Program(len(batch), (), ()), batch, ()), tuple(batch)) for batch in batches]

    def settle(self, flush: Flush, entry_counts: Sequence[int]) -> None:
        """The flush has run. Its outputs that failed must have been dropped."""
        for position in flush.executable.sparse_outputs:
            value = flush.kept.get(position)
            if value and isinstance(state := value.state, InFlight | Absent) and not is_counted(state.spec):
                counted = state._replace(spec=state.spec._replace(nnz=entry_counts[position], listed=True))
                self.enter(value, counted)
        for value in (*flush.uploaded, *flush.kept.values()):
            if type(state := value.state) is InFlight:
                value.state = _new(Stored, state if self._recovers else (state.id, state.spec, None))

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
