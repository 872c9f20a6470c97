"""Watches what a piece of Python records, so that the same ops can be recorded again without running it.

This serves one lowering or operator, a captured function, and the body of a loop alike.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from gradwire.graph import blocks, records
from gradwire.graph.records import Block, Record, Signature
from gradwire.graph.refs import Cell, Graph, Ref
from gradwire.graph.sites import Site
from gradwire.graph.values import Value, number_in
from gradwire_protos.ir.gathering import Gather, gatherer

T = TypeVar("T")
Draw = Callable[[], int]
# Where an operand comes from: a result of the watched code, a number, or the very ref by which it came from outside.
Source = Value | Ref


@dataclass(slots=True, eq=False)
class Recipe:
    """The ops that led from some refs to others.

    Refs are numbered: first those that `run` is given, then the constants, then the seeds, then the block's results.
    """

    # The block's, or None if there is no op.
    signature: Signature | None
    constants: list[Ref]
    # Each gives a seed. All are called in turn, so that their generators move on as they would have.
    draws: Sequence[Draw]
    operands: Sequence[int]
    outputs: Sequence[int]
    _gather_operands: Gather = field(init=False)
    _gather_outputs: Gather = field(init=False)

    def __post_init__(self) -> None:
        self._gather_operands, self._gather_outputs = gatherer(self.operands), gatherer(self.outputs)

    def run(self, graph: Graph, given: list[Ref], site: Site) -> Sequence[Ref]:
        refs = given + self.constants
        for draw in self.draws:
            refs.append(graph.number(draw()))
        if self.signature:
            refs += graph.repeat(self.signature, self._gather_operands(refs), site)
        return self._gather_outputs(refs)


class Watcher:
    """The code runs as ever, and its ops are recorded as ever. This only takes notes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.records: list[Record] = []
        self.sources: dict[Record, list[Source]] = {}
        self.made: set[Value] = set()
        # How each seed was drawn. One that is drawn twice, as under activation checkpointing, is one draw.
        self.draws: dict[int, Draw] = {}
        # What the code has read of the process's settings, by the function that reads each.
        self.settings: dict[Callable[[], Any], Any] = {}
        # False once the code has done what its ops alone would not do again.
        self.is_repeatable = True
        # The local operands so far, by their contents.
        self.snapshots: dict[Hashable, Any] = {}

    def note_record(self, record: Record, operands: Sequence[Ref], graph: Graph) -> None:
        self.is_repeatable &= graph is self.graph
        self.records.append(record)
        self.sources[record] = list(map(self.source_of, operands))
        self.made.update(record.results)

    def note_read(self, refs: Sequence[Ref]) -> None:
        """The code is about to see these values, or their number of entries."""
        self.is_repeatable = False

    def source_of(self, ref: Ref) -> Source:
        return ref.value if ref.value in self.made else ref

    def sources_of(self, refs: Iterable[Ref]) -> list[Ref]:
        """Those from outside that these depend on, numbers included."""
        return self.sources_behind(list(map(self.source_of, refs)))

    def sources_behind(self, ends: Sequence[Source]) -> list[Ref]:
        return self._dependencies(ends)[1]

    def _dependencies(self, ends: Sequence[Source]) -> tuple[list[Record], list[Ref]]:
        needed = records.needed_for(self.records, [each for each in ends if isinstance(each, Value)])
        sources = [*[source for record in needed for source in self.sources[record]], *ends]
        return needed, [each for each in dict.fromkeys(sources) if isinstance(each, Ref)]

    def seed_in(self, ref: Ref) -> int | None:
        """The seed that a number is, if it is one."""
        return number if self.draws and type(number := number_in(ref.value)) is int and number in self.draws else None

    def recipe(self, given: Sequence[Ref], outputs: Sequence[Source], *, keeps_sites: bool = False) -> Recipe:
        """`outputs` are from `source_of`. All else that they depend on becomes a constant.

        Without `keeps_sites`, an error names the line that runs the recipe.
        """
        needed, outside = self._dependencies(outputs)
        position_of: dict[Source, int] = {ref: position for position, ref in enumerate(given)}
        seeds = {ref: seed for ref in outside if (seed := self.seed_in(ref)) is not None}
        constants = [ref for ref in outside if ref not in position_of and ref not in seeds]
        position_of.update({ref: position for position, ref in enumerate(constants, len(given))})
        first_seed, drawn = len(given) + len(constants), list(self.draws)
        position_of.update({ref: first_seed + drawn.index(seed) for ref, seed in seeds.items()})
        results = [each for each in dict.fromkeys(outputs) if isinstance(each, Value)]
        position_of.update({value: position for position, value in enumerate(results, first_seed + len(drawn))})

        operands = [self.sources[record] for record in needed]
        inputs = [each for each in dict.fromkeys([x for own in operands for x in own]) if isinstance(each, Ref)]
        block: Block = blocks.block_of(needed, operands, inputs, results)
        if keeps_sites:
            signature = blocks.signature_of(block._replace(sites=tuple([record.site for record in needed])))
        else:
            signature = blocks.shared_signature_of(block)
        positions = [position_of[each] for each in inputs], [position_of[each] for each in outputs]
        return Recipe(signature if needed else None, constants, list(self.draws.values()), *positions)


current_watcher: ContextVar[Watcher | None] = ContextVar("gradwire_watcher", default=None)


def drawn(draw: Draw) -> int:
    """A seed, which a repetition draws anew."""
    seed = draw()
    if watcher := current_watcher.get():
        watcher.draws.setdefault(seed, draw)
    return seed


def rule_out_repeating() -> None:
    """For code that has an effect beyond its ops and its writes."""
    if watcher := current_watcher.get():
        watcher.is_repeatable = False


def setting(read: Callable[[], T]) -> T:
    """A setting of the process that decides which ops are recorded."""
    found = read()
    if watcher := current_watcher.get():
        watcher.settings[read] = found
    return found


class Alias(Ref):
    """A second ref to a value, by which a watcher tells apart the cells that hold the same one."""

    __slots__ = ("original",)

    def __init__(self, original: Ref) -> None:
        self.value, self.graph = original.value, original.graph
        self.original: Ref = getattr(original, "original", original)


class CellWatcher(Watcher):
    """For code that finds its tensors by itself. It notes the cells from outside that the code reads and writes.

    Within another one, it passes on all but its records, which are a draft of what the outer code will then record.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.read: dict[Cell, Alias] = {}
        self.written: dict[Cell, None] = {}
        self.outer: CellWatcher | None = None
        # The cells that the code makes are marked with this, since a list of them would keep their values.
        self._mark = object()

    @contextmanager
    def active(self) -> Iterator[Self]:
        outer = current_watcher.get()
        self.outer = outer if isinstance(outer, CellWatcher) else None
        try:
            current_watcher.set(self)
            _active[self] = threading.get_ident()
            with intercepted(Cell, "ref", property(_get_ref, _set_ref)):
                yield self
        finally:
            _active.pop(self, None)
            current_watcher.set(outer)
        if outer:
            outer.draws.update({seed: outer.draws.get(seed, draw) for seed, draw in self.draws.items()})
            outer.settings.update(self.settings)
            outer.is_repeatable &= self.is_repeatable

    def is_own(self, cell: Cell) -> bool:
        """Whether the watched code has made it."""
        return self._mark in vars(cell).get("_marks", ())

    def note_new(self, cell: Cell) -> None:
        vars(cell).setdefault("_marks", set()).add(self._mark)
        if self.outer:
            self.outer.note_new(cell)

    def disown(self, cell: Cell) -> None:
        """From now on it counts as one from outside."""
        vars(cell)["_marks"].remove(self._mark)

    def ref_in(self, cell: Cell) -> Ref:
        ref: Ref = self.outer.ref_in(cell) if self.outer else vars(cell)["ref"]
        if ref.graph is not self.graph or self.is_own(cell) or cell in self.written:
            return ref
        alias = self.read.get(cell) or self.read.setdefault(cell, Alias(ref))
        if alias.value is not ref.value:
            # Another thread has written to it.
            self.is_repeatable = False
            return ref
        return alias

    def note_write(self, cell: Cell) -> None:
        """A cell from outside is about to be written to."""
        self.written[cell] = None
        if self.outer and not self.outer.is_own(cell):
            self.outer.note_write(cell)

    def note_unwatched(self, cell: Cell, *, is_write: bool, is_own_thread: bool) -> None:
        """Code that is not being watched uses a cell while this watcher is at work."""
        self.is_repeatable &= is_own_thread or not self.is_own(cell)


# The active watchers, with their threads.
_active: dict[CellWatcher, int] = {}


def _tell_unwatched(cell: Cell, *, is_write: bool) -> None:
    for watcher, thread in _active.copy().items():
        watcher.note_unwatched(cell, is_write=is_write, is_own_thread=thread == threading.get_ident())


def _get_ref(cell: Cell) -> Ref:
    if not (watcher := current_watcher.get()):
        _tell_unwatched(cell, is_write=False)
    return watcher.ref_in(cell) if isinstance(watcher, CellWatcher) else vars(cell)["ref"]


def _set_ref(cell: Cell, ref: Ref) -> None:
    if isinstance(watcher := current_watcher.get(), CellWatcher):
        if "ref" not in vars(cell):
            watcher.note_new(cell)
        elif ref.graph is watcher.graph and not watcher.is_own(cell):
            watcher.note_write(cell)
    elif not watcher:
        _tell_unwatched(cell, is_write=True)
    vars(cell)["ref"] = ref


_lock = threading.RLock()
# For each attribute of a class that is intercepted now: what the class had there, and a token for each watcher.
_intercepted: dict[tuple[type, str], tuple[Any, set[object]]] = {}


@contextmanager
def intercepted(owner: type, name: str, replacement: Any) -> Iterator[None]:
    """For attributes that every op uses, and that must cost nothing more unless a watcher needs to hear of them."""
    token = object()
    try:
        with _lock:
            _, tokens = _intercepted.setdefault((owner, name), (vars(owner).get(name), set()))
            if not tokens:
                setattr(owner, name, replacement)
            tokens.add(token)
        yield
    finally:
        with _lock:
            original, tokens = _intercepted.get((owner, name), (None, {None}))
            tokens.discard(token)
            if not tokens:
                del _intercepted[owner, name]
                if original is not None:
                    setattr(owner, name, original)
                elif name in vars(owner):
                    delattr(owner, name)
