"""Watches one run of a captured function, and makes a `Recording` of it."""

import copy
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

from gradwire.graph import blocks
from gradwire.graph.records import Block
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.sites import Site
from gradwire.graph.values import Count, Value, number_in
from gradwire.graph.watching import CellWatcher, Recipe, Source, current_watcher
from gradwire.local.torch_modes import is_in_backward
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.recordings import Event, Name, Phase, Recording, Shell
from gradwire.transforms.shells import form_of_value, front_end_of
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Layout, Shape

_READ = (
    "a captured function cannot read a value on the server, since its later calls run no Python; "
    "return the value and read it outside, or choose with where(). Masks, nonzero and unique read a count"
)


class Obstacle(NamedTuple):
    """Why a captured function has to run at each call."""

    reason: str
    # Whether it counts only the second time, since a first run may fill a cache.
    may_be_set_up: bool = False


@dataclass
class _Notes:
    """What a phase did. They name no cell that the function made, so those can die."""

    watcher: "StepWatcher"
    read: dict[Ref, Name]
    written: dict[Name, Source]
    created: list[tuple[Name, Shape | None, Source]]
    assignments: list[tuple[Any, str, Any]]
    call: Callable[[], object] | None
    # Each is a form, and words for it.
    effects: list[tuple[object, str]]


class StepWatcher(CellWatcher):
    def __init__(self, runtime: Runtime, arguments: dict[Name, Cell]) -> None:
        super().__init__(runtime)
        self.runtime = runtime
        self.obstacle: Obstacle | None = None
        self._given = dict(arguments)
        self._names: dict[Cell, Name] = {cell: name for name, cell in reversed(arguments.items())}
        self._finders: list[tuple[Callable[[], dict[Name, Cell]], Set[Name]]] = []
        self._in_shells: set[Name] = set()
        # The cells that earlier phases have written, or the calls between them.
        self._written_before: weakref.WeakSet[Cell] = weakref.WeakSet()
        self._own: weakref.WeakSet[Cell] = weakref.WeakSet()
        self._phases: list[_Notes] = []
        self._created: list[tuple[Name, Shape | None, Source]] = []
        self._effects: list[tuple[object, str]] = []
        self._assignments: list[tuple[Any, str, Any]] = []
        self._count = self._before_result = 0
        # The cells that only the function's result has, with their values and strides.
        self._returned: dict[Name, tuple[weakref.ref[Cell], Ref, Shape | None]] = {}

    @contextmanager
    def suspended(self) -> Iterator[None]:
        token = current_watcher.set(None)
        try:
            yield
        finally:
            current_watcher.reset(token)

    def rule_out(self, reason: str, *, may_be_set_up: bool = False) -> None:
        self.obstacle = self.obstacle or Obstacle(reason, may_be_set_up)

    def note_new(self, cell: Cell) -> None:
        super().note_new(cell)
        self._own.add(cell)

    def note_unwatched(self, cell: Cell, *, is_write: bool, is_own_thread: bool) -> None:
        if is_own_thread and is_write:
            self._written_before.add(cell)
        elif not is_own_thread and (cell in self._names or self.is_own(cell)):
            self.rule_out("another thread uses its arguments, or tensors that it has made", may_be_set_up=True)

    def note_read(self, refs: Sequence[Ref]) -> None:
        """A count that follows from closed-over integers alone, as a graph's self loops do, is a constant."""
        if is_in_backward():
            return self.rule_out("its backward pass reads a value, or counts the entries of a sparse gradient")
        cells: dict[Ref, Cell] = {alias: cell for cell, alias in self.read.items() if cell not in self._names}
        for ref in self.sources_of(refs):
            spec = ref.value.spec
            is_fixed = ref in cells and (spec.is_sparse or not spec.dtype.is_inexact)
            if not (is_fixed or (spec.layout is Layout.SCALAR and self.seed_in(ref) is None)):
                raise InvalidArgument(_READ)
            if is_fixed and cells[ref] in self._written_before:
                self.rule_out("it reads a tensor that it has written")
            elif is_fixed:
                self.settings[lambda cell=cells[ref]: cell.ref.value] = ref.value  # type: ignore[misc]
        if not all(x.value.spec.is_sparse or prod(x.value.spec.shape) == 1 for x in refs):
            raise InvalidArgument(_READ)

    def note_found(self, find: Callable[[], dict[Name, Cell]]) -> None:
        """For cells that a repetition has to look up anew."""
        found = find()
        if any(cell in self._names or cell in self.read or cell in self.written for cell in found.values()):
            self.rule_out("it reaches a gradient in two ways")
        self._finders.append((find, found.keys()))
        self._given.update(found)
        self._names.update({cell: name for name, cell in found.items()})

    def shell_of(self, x: Any) -> Shell:
        """For a tensor that outlasts the phase."""
        front_end = front_end_of(x)
        make = front_end.maker(x)
        form, cells = front_end.taken_apart(x)
        for cell in cells:
            if self.is_own(cell):
                if cell.is_in_doubt:
                    self.rule_out("it gives a reshape that may or may not be a view")
                self._count += 1
                self._names[cell] = name = ("made", self._count)
                self._created.append((name, cell.strides, self.source_of(cell.ref)))
                self._own.discard(cell)
                self.disown(cell)
        names = [self._names.get(cell, cell) for cell in cells]
        self._in_shells.update(names)
        return Shell(make, names, form)

    @staticmethod
    def is_made(name: Name) -> bool:
        """Whether it is that of a cell which the function has made."""
        return type(name) is tuple and name[0] == "made"

    def note_assignment(self, owner: Any, attribute: str, x: Any) -> None:
        x = self.shell_of(x) if front_end_of(x) else x
        self._assignments.append((owner, attribute, x))
        self.note_effect((id(owner), attribute, x.form if type(x) is Shell else x), f"an assignment to .{attribute}")

    def note_effect(self, form: object, words: str) -> None:
        self._effects.append((form, words))

    def end_phase(self, call: Callable[[], object] | None = None) -> None:
        read: dict[Ref, Name] = {alias: self._names.get(cell, cell) for cell, alias in self.read.items()}
        written = {self._names.get(cell, cell): self.source_of(cell.ref) for cell in self.written}
        for cell, alias in self.read.items():
            if alias.value.spec.is_sparse and cell not in self._names:
                self.settings[lambda cell=cell: form_of_value(cell.ref.value)] = form_of_value(alias.value)  # type: ignore[misc]
        # Otherwise the old weights would stay on the server beside the new ones until the function has returned.
        held = {vars(cell)["ref"] for cell in (*self._own, *self._names, *self.written)}
        for alias in self.read.values():
            if alias not in held and not alias.value.spec.is_sparse:
                del alias.original
        self._written_before.update(self.written)
        notes = copy.copy(self)
        notes.read, notes.written, notes._names, notes._given, notes._phases = {}, {}, {}, {}, []
        self._phases.append(_Notes(notes, read, written, self._created, self._assignments, call, self._effects))
        self.records, self.sources, self.made, self.draws, self.read, self.written = [], {}, set(), {}, {}, {}
        self._created, self._assignments, self._effects = [], [], []

    def begin_result(self) -> None:
        self._before_result = self._count

    def let_go(self) -> None:
        """After the last phase: of the cells that the function has made for its result, only the values are kept."""
        last = {("made", number + 1) for number in range(self._before_result, self._count)}
        self._returned = {name: (weakref.ref(x), x.ref, x.strides) for x, name in self._names.items() if name in last}
        self._names = {cell: name for cell, name in self._names.items() if name not in last}
        self.snapshots.clear()

    def has_survivors(self) -> bool:
        """Whether Python holds on to a tensor that the function has made, which a repetition would not give it."""
        return bool(self._own) or any(known() for known, _, _ in self._returned.values())

    def cells(self) -> dict[Name, Cell]:
        found = {name: cell for cell, name in self._names.items()}
        for name, (known, ref, strides) in self._returned.items():
            found[name] = known() or Cell(ref)
            found[name].strides = strides
        return found

    def recording(self, result: Callable[[dict[Name, Any], Sequence[Any]], Any]) -> Recording:
        phases: list[Phase] = []
        events: list[Event] = []
        # For each phase, the values that later ones take from it.
        left: list[dict[Source, Name]] = [{} for _ in self._phases]
        for number in reversed(range(len(self._phases))):
            notes = self._phases[number]
            outputs = [*notes.written.values(), *[source for _, _, source in notes.created], *left[number]]
            outside = notes.watcher.sources_behind(outputs)
            read = {ref: notes.read[ref] for ref in outside if ref in notes.read}
            taken = {ref: name for ref in outside if (name := self._leave(ref, left[:number]))}
            recipe = notes.watcher.recipe([*read, *taken], outputs, keeps_sites=True)
            created = [(name, strides) for name, strides, _ in notes.created]
            details = [(at, *_details_of(x)) for at, x in enumerate(outputs) if _has_details(x)]
            names = [*read.values()], [*taken.values()], [*notes.written], created, [*left[number].values()]
            phases.insert(0, Phase(recipe, *names, details, notes.assignments, notes.call))
            effects = [((*names[2:], len(recipe.draws)), "the tensors that it writes and returns")]
            events[:0] = _ops_in(recipe, [*read.values(), *taken.values()]) + [
                Event(*each) for each in notes.effects + effects
            ]
        written = {name for phase in phases for name in phase.written}
        named = self._in_shells.union(written, *[phase.read for phase in phases])
        closed_over = {name for name in named if isinstance(name, Cell)}
        finders = [find for find, names in self._finders if not named.isdisjoint(names)]
        doubtful = {name: weakref.ref(cell) for name, cell in self._given.items() if name in named}
        settings = list(self.settings.items())
        # Without recovery, a local operand is lost with the server, and only the Python can send it again.
        uploads = [x.value for phase in phases for x in phase.recipe.constants if number_in(x.value) is None]
        settings += [(partial(getattr, value, "error"), None) for value in uploads]
        return Recording(phases, result, events, settings, finders, closed_over, written, doubtful)

    def _leave(self, ref: Ref, earlier: list[dict[Source, Name]]) -> Name | None:
        """Has the earlier phase that made or read it leave it, if one did."""
        for number, left in enumerate(earlier):
            notes = self._phases[number]
            if ref in notes.read or ref.value in notes.watcher.made:
                return left.setdefault(notes.watcher.source_of(ref), ("left", number, len(left)))
        return None


def _has_details(x: Source) -> bool:
    return isinstance(x, Value) and (not x.spec.shape or x.counted is not None)


def _details_of(x: Any) -> tuple[Site | None, Count | None]:
    """A read is predicted by the line of its value, and a sparse value's gradient needs its number of entries."""
    return x.site, Count(x.counted.count_distinct()) if x.counted else None


def _contents_of(constant: Value) -> Hashable:
    return constant.digest or constant if (number := number_in(constant)) is None else repr(number)


def _ops_in(recipe: Recipe, names: Sequence[Name]) -> list[Event]:
    constants = [(ref.value.spec, _contents_of(ref.value)) for ref in recipe.constants]
    sources = [*names, *constants, *[("seed", number) for number in range(len(recipe.draws))]]
    events = []
    if recipe.signature and isinstance(block := recipe.signature.node, Block):
        for node, inputs, site in zip(blocks.nodes_of(block), block.inputs, block.sites, strict=True):
            operands = [sources[recipe.operands[x]] if x < block.arity else x - block.arity for x in inputs]
            events.append(Event((node, operands), node.name, site))
        sources += [number - block.arity for number in block.outputs]
    return [*events, Event([sources[at] for at in recipe.outputs], "the values that it writes and returns")]
