"""Spares a loop the work of lowering its ops again: a call that has been seen before is recorded from its recipe.

A front end gives each call a key, which must hold all that could change the ops that the call comes to.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

from gradwire.graph import sites
from gradwire.graph.refs import Cell, Graph, Ref
from gradwire.graph.values import number_in
from gradwire.graph.watching import Recipe, Watcher, current_watcher
from gradwire_protos.ir.spec import Layout

# Learning costs about as much as two calls, and shapes or numbers that never come again must not pay for it.
LEARNT_AT_SIGHTING = 3
_MOST_KEYS = 8_192
# Between the user's code and `sites.caller`: `Repeats.call`, the function that made the key, and what called that.
_OWN_FRAMES = 3
_REF_OF = attrgetter("ref")

# From the call's tensors, and the refs that the recipe gave, to what the call returns.
Rebuild = Callable[[Sequence[Any], Sequence[Ref]], Any]
# From what a call returned and its tensors, to the refs that are new in that. None if it cannot be rebuilt.
Describe = Callable[[Any, Sequence[Any]], tuple[list[Ref], Rebuild] | None]


@dataclass(slots=True)
class _Repetition:
    # None for a call that only takes a view.
    recipe: Recipe | None
    settings: Sequence[tuple[Callable[[], Any], Any]]
    # Positions of the cells that get the recipe's last outputs.
    written: Sequence[int]
    rebuild: Rebuild


class Repeats:
    """One runtime's. It holds no ref of that runtime, which would tie the two in a cycle."""

    def __init__(self) -> None:
        # None for a call that cannot be repeated.
        self._known: dict[Hashable, _Repetition | None] = {}
        self._sightings: dict[Hashable, int] = {}

    def call(
        self,
        key: Hashable,
        tensors: Sequence[Any],
        cells: Sequence[Cell],
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        describe: Describe,
        numbers: Sequence[float] = (),
    ) -> Any:
        """`function(*args, **kwargs)`, whose only values on the server are those of these tensors, in these cells.

        The key may leave out `numbers` that the function uses once each, as they are.
        """
        refs = []
        for cell in cells:
            refs.append(cell.ref)
        # A recipe holds only for operands that alias each other in the same way. Two is the commonest count.
        if len(refs) == 2:
            if refs[0] is refs[1]:
                key = key, cells[0] is cells[1]
        elif len(refs) > 2 and len(set(refs)) < len(refs):
            key = key, _repetitions_among(refs), _repetitions_among(cells)
        known = self._known.get(key)
        if known is None:
            if self._is_worth_learning(key):
                return self._learn(key, tensors, cells, refs, partial(function, *args, **kwargs), describe, numbers)
            return function(*args, **kwargs)
        for read, expected in known.settings:
            if read() != expected:
                self._known.pop(key, None)
                return function(*args, **kwargs)
        if (recipe := known.recipe) is None:
            return known.rebuild(tensors, refs)
        graph, site = refs[0].graph, sites.caller((), _OWN_FRAMES)
        if numbers:
            refs += map(graph.number, numbers)
        if not known.written:
            return known.rebuild(tensors, recipe.run(graph, refs, site))
        with graph.lock:
            # Another thread may have written since they were read.
            refs[: len(cells)] = map(_REF_OF, cells)
            results = recipe.run(graph, refs, site)
            for at, position in enumerate(known.written, -len(known.written)):
                cells[position].write(results[at])
        return known.rebuild(tensors, results)

    def _is_worth_learning(self, key: Hashable) -> bool:
        if key in self._known:
            return False
        if len(self._sightings) > _MOST_KEYS:
            self._sightings = {}
        sightings = self._sightings[key] = self._sightings.get(key, 0) + 1
        return sightings >= LEARNT_AT_SIGHTING

    def _learn(
        self,
        key: Hashable,
        tensors: Sequence[Any],
        cells: Sequence[Cell],
        refs: list[Ref],
        run: Callable[[], Any],
        describe: Describe,
        numbers: Sequence[float],
    ) -> Any:
        versions = {cell: cell.version for cell in cells}
        watcher, context = Watcher(refs[0].graph), copy_context()
        # In a context of its own, no Ctrl-C can leave the watcher in force.
        context.run(current_watcher.set, watcher)
        result = context.run(run)
        if len(self._known) > _MOST_KEYS:
            self._known = {}
        self._sightings.pop(key, None)
        uses = [_uses_of(number, watcher) for number in numbers]
        is_learnt = watcher.is_repeatable and all(len(each) == 1 for each in uses) and len(set(numbers)) == len(numbers)
        described = describe(result, tensors) if is_learnt else None
        written = [cell for cell, version in versions.items() if cell.version != version]
        self._known[key] = described and _repetition(watcher, refs + [x for (x,) in uses], cells, written, *described)
        return result


def _repetitions_among(items: Sequence[Hashable]) -> tuple[int, ...]:
    return tuple(map(dict(zip(items, count())).__getitem__, items))


def _uses_of(number: float, watcher: Watcher) -> list[Ref]:
    outside = [each for sources in watcher.sources.values() for each in sources if isinstance(each, Ref)]
    return [ref for ref in outside if type(found := number_in(ref.value)) is float and found == number]


def _repetition(
    watcher: Watcher, refs: list[Ref], cells: Sequence[Cell], written: list[Cell], results: list[Ref], rebuild: Rebuild
) -> _Repetition | None:
    outputs = [watcher.source_of(ref) for ref in (*results, *[cell.ref for cell in written])]
    recipe = watcher.recipe(refs, outputs)
    if any(ref.value.spec.layout is not Layout.SCALAR for ref in recipe.constants):
        return None
    # A ref of the runtime would keep that alive, and a number needs no graph.
    nowhere: Graph = None  # type: ignore[assignment]
    recipe.constants = [Ref(ref.value, nowhere) for ref in recipe.constants]
    positions = list(map({cell: at for at, cell in enumerate(cells)}.__getitem__, written))
    return _Repetition(recipe if outputs or recipe.draws else None, list(watcher.settings.items()), positions, rebuild)
