"""One run of a captured function, in a form that can be repeated on other tensors and compared with another run."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from gradwire.graph.refs import Cell, Ref
from gradwire.graph.sites import Site
from gradwire.graph.values import Counted
from gradwire.graph.watching import Recipe
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.shells import Make
from gradwire_protos.ir.spec import Shape

# Stands for a cell, or for a value that one phase leaves to a later one. A closed-over cell is its own name.
Name = Hashable


class Shell:
    """Stands for a tensor. Two are alike if their forms are equal."""

    def __init__(self, make: Make, cells: Sequence[Name], form: Hashable) -> None:
        self.make, self.cells, self.form = make, cells, (form, *cells)

    def around(self, cells: dict[Name, Any]) -> Any:
        return self.make([cells.get(name, name) for name in self.cells])


@dataclass
class Phase:
    """The ops up to a call that Python has to make each time, such as an optimizer's step, or up to the end."""

    recipe: Recipe
    # The recipe takes the values of these cells, and then these values.
    read: Sequence[Name]
    taken: Sequence[Name]
    # It gives the values of these cells, then those of new cells with their strides, and then these values.
    written: Sequence[Name]
    created: Sequence[tuple[Name, Shape | None]]
    left: Sequence[Name]
    # What the client knew of some outputs, by their positions.
    details: Sequence[tuple[int, Site | None, Counted | None]]
    # For `setattr`. A shell stands for a tensor.
    assignments: Sequence[tuple[Any, str, Any]]
    call: Callable[[], object] | None

    def run(self, runtime: Runtime, cells: dict[Name, Any], values: dict[Name, Ref], site: Site) -> None:
        with runtime.lock:
            given = [cells.get(name, name).ref for name in self.read] + [values[name] for name in self.taken]
            outputs = self.recipe.run(runtime, given, site)
            for position, own_site, counted in self.details:
                outputs[position].value.site, outputs[position].value.counted = own_site, counted
            results = iter(outputs)
            for name, ref in zip(self.written, results, strict=False):
                cells.get(name, name).write(ref)
        for (name, strides), ref in zip(self.created, results, strict=False):
            cells[name] = Cell(ref)
            if strides is not None:
                cells[name].strides = strides
        values.update(zip(self.left, results, strict=True))
        for owner, attribute, x in self.assignments:
            setattr(owner, attribute, x.around(cells) if type(x) is Shell else x)


class Event(NamedTuple):
    """An op or an effect. Two runs did the same if the `form`s of their events are equal."""

    form: object
    name: str
    site: Site | None = None

    def __str__(self) -> str:
        return f"{self.name} at {self.site}" if self.site else self.name


@dataclass(eq=False)
class Recording:
    phases: Sequence[Phase]
    # From the cells by their names, and the call's arguments, to what the function returns.
    result: Callable[[dict[Name, Any], Sequence[Any]], Any]
    events: Sequence[Event]
    # It holds for as long as each of these functions gives what it gave.
    settings: Sequence[tuple[Callable[[], Any], Any]]
    # Each gives the cells, by name, of something that the function finds anew at each call, such as a gradient.
    finders: Sequence[Callable[[], dict[Name, Cell]]]
    closed_over: set[Cell]
    written: set[Name]
    # Cells that it was given or found, and that the function might also close over. The recording holds only for these
    # very cells, until a run with others has recorded the same.
    doubtful: dict[Name, weakref.ref[Cell]]

    def holds(self) -> bool:
        return all(read() == expected for read, expected in self.settings)

    def fits(self, cells: dict[Name, Any]) -> bool:
        """Adds the cells that the function finds by itself, and says whether the recording holds for them all."""
        for find in self.finders:
            cells.update(find())
        return all(cells[name] is known() for name, known in self.doubtful.items())

    def would_lose_a_write(self, cells: dict[Name, Any]) -> bool:
        """Whether it writes to a cell that has two names in this call, which its ops take for two tensors."""
        if len(set(cells.values())) < len(cells) and not self.written.isdisjoint(cells):
            return True
        shared = [(name, cell) for name, cell in cells.items() if cell in self.closed_over]
        return not all(map(self.written.isdisjoint, shared))

    def writes_to(self, others: Iterable[Cell], cells: dict[Name, Any]) -> bool:
        return not {cells.get(name, name) for name in self.written}.isdisjoint(others)

    def clear_doubts(self, earlier: "Recording") -> None:
        """A cell is not closed over if an earlier run did the same with another in its place."""
        doubts = [name for name, known in self.doubtful.items() if name in earlier.doubtful]
        self.doubtful = {name: self.doubtful[name] for name in doubts if self.doubtful[name] == earlier.doubtful[name]}

    def repeat(self, runtime: Runtime, cells: dict[Name, Any], arguments: Sequence[Any], site: Site) -> Any:
        values: dict[Name, Ref] = {}
        for phase in self.phases:
            phase.run(runtime, cells, values, site)
            if phase.call:
                phase.call()
        return self.result(cells, arguments)

    def difference_from(self, earlier: "Recording") -> str | None:
        for now, then in zip_longest(self.events, earlier.events):
            if now is None or then is None or now.form != then.form:
                if now and then and str(now) == str(then):
                    return f"{now} has other operands, numbers or attributes than before"
                return f"it has {now or 'nothing more'} where it had {then or 'nothing more'}"
        return None
