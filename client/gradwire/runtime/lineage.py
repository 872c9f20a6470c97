"""Rebuilds the values that the server has lost.

A replay runs the very programs that ran before, cut at the same places, so it gives the same bits.
"""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import count

from gradwire.graph.values import Absent, Failed, Producer, Value
from gradwire.local.operand import Operand
from gradwire.runtime.buffers import BufferTable, Flush, executable_for, size_of
from gradwire.runtime.checkpoints import Checkpointer
from gradwire_protos.errors import StateLost, Unavailable
from gradwire_protos.wire.replies import Answer

# Each loss halves the work between checkpoints, so after this many without one, nothing is getting done.
_LOSSES_IN_A_ROW = 25
# On a crowded server a value may be evicted before any checkpoint can ask for it. So after this many losses,
# a replayed flush brings its results back in its own reply, unless they are too much for the client's memory.
_LOSSES_BEFORE_SAVING = 3
_MOST_SAVED_BYTES = 256 << 20


def is_lost(value: Value) -> bool:
    """Whether it takes more than an upload to bring it to the server."""
    state = value.state
    return type(state) is Absent and not isinstance(state.origin, Operand)


def lost_for_good(value: Value, reason: str) -> Failed:
    return Failed(StateLost(f"the server has lost this value ({value.spec}), and {reason}"))


class Recovery:
    def __init__(self, table: BufferTable, checkpointer: Checkpointer) -> None:
        self._table = table
        self._checkpointer, self._schedule = checkpointer, checkpointer.schedule
        self.replays = 0
        # The losses since the program's own work, or a checkpoint, last got anywhere.
        self.losses = self._checkpoints_then = 0
        # The rest of the replay under way, and how many reasons it has to keep each value.
        self.flushes: deque[Flush] = deque()
        self.uses: Counter[Value] = Counter()
        self._numbers = count()

    def producer_for(self, flush: Flush) -> Producer:
        executable = flush.executable
        self._schedule.note_lineage(flush, 0 if executable.has_run else executable.program.length)
        executable.has_run = True
        return Producer(next(self._numbers), executable.program, flush.inputs, executable.outputs)

    def note_loss(self, missing: Sequence[Value]) -> None:
        self._checkpointer.cancel()
        if self._checkpointer.count > self._checkpoints_then:
            self.losses, self._checkpoints_then = 0, self._checkpointer.count
        self.losses += any(value in self._table for value in missing)
        # Values that can simply be sent again may have been evicted from a server that still has the rest.
        is_eviction = self.losses <= 1 and all(isinstance(value.origin, Operand) for value in missing)
        if not is_eviction and any(value.origin and value in self._table for value in missing):
            # Most likely the server is a new one, and finding each loss by itself would take a replay for each.
            self._schedule.note_loss()
            self._table.forget(value for value in self._table.values() if value.origin)
        self._table.forget(missing)
        if self.losses > _LOSSES_IN_A_ROW:
            raise Unavailable(
                f"the server has lost this client's values {self.losses} times in a row, sooner than they could be "
                "rebuilt; either it keeps restarting, or other clients need more of its cache than there is"
            )

    def start(self, needed: set[Value]) -> None:
        """Plans the replay of the lost ones among these values, and of every other that the program can reach."""
        targets = [value for value in (*needed, *filter(lambda x: x.ref(), self._table.unsaved)) if is_lost(value)]
        self.uses = Counter(needed)
        for producer, kept in _ancestry(targets):
            if failed := next((value.state for value in producer.inputs if value.error), None):
                for value in kept.values():
                    self._table.enter(value, failed)
            else:
                self.flushes.append(Flush(executable_for(*producer[1:]), producer.inputs, kept))
                self.uses.update(producer.inputs)
        for value in targets:
            if is_lost(value) and not value.origin:
                reason = "with recover=False the client has nothing to rebuild it from"
                self._table.enter(value, lost_for_good(value, reason))
        self.replays += bool(self.flushes)

    def next_flush(self) -> tuple[Flush, set[Value]]:
        """With the values that are finished after it."""
        flush = self.flushes.popleft()
        self.uses.subtract(flush.inputs)
        if self.losses >= _LOSSES_BEFORE_SAVING:
            nbytes = sum(size_of(value.latest_spec) for value in flush.kept.values())
            flush.downloaded = dict(sorted(flush.kept.items())) if nbytes <= _MOST_SAVED_BYTES else {}
        finished = {value for value in self._table.unreachable(flush.tensors) if not self.uses[value]}
        if not self.flushes:
            self.stop()
        return flush, finished

    def stop(self) -> None:
        self.flushes, self.uses = deque(), Counter()

    def fail_differences(self, flush: Flush, answer: Answer) -> bool:
        """A server with other hardware may round differently, and so find other data-dependent shapes or errors."""
        found = {position: failure.message for failure in answer.failures for position in failure.outputs}
        for position, value in flush.kept.items():
            spec = value.latest_spec
            if spec.listed and position not in found and answer.entry_counts[position] != spec.nnz:
                found[position] = f"it has {answer.entry_counts[position]} entries, where it had {spec.nnz}"
        different = found.keys() & flush.kept.keys()
        for position in different:
            value = flush.kept[position]
            self._table.drop(value, lost_for_good(value, f"its replay went differently: {found[position]}"))
        return bool(different)


def _ancestry(targets: Iterable[Value]) -> list[tuple[Producer, dict[int, Value]]]:
    """The programs that rebuild these values, in order, each with the outputs that are needed of it."""
    found: dict[int, tuple[Producer, dict[int, Value]]] = {}
    waiting = list(targets)
    while waiting:
        value = waiting.pop()
        if type(value.state) is Absent and type(producer := value.origin) is Producer:
            if producer.number not in found:
                found[producer.number] = producer, {}
                waiting += producer.inputs
            found[producer.number][1][value.output] = value
    return [found[number] for number in sorted(found)]
