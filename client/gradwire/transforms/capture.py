"""`capture`: runs a function's Python a few times, and from then on records its ops from what it has seen.

A recording is repeated only once a second run has agreed with it, and the Python runs again at growing intervals.
A function whose effects cannot be repeated is simply run at each call, which is always right.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from weakref import WeakSet, ref

from gradwire.callers import warn_caller
from gradwire.graph import sites
from gradwire.graph.refs import Cell, current_trace
from gradwire.graph.watching import current_watcher
from gradwire.local import trees
from gradwire.local.draws import is_seeded_anew
from gradwire.local.side_effects import ARGUMENT, SideEffects
from gradwire.local.surroundings import Surroundings
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.capture_arguments import CaptureArguments
from gradwire.transforms.recordings import Recording
from gradwire.transforms.shells import front_end_of
from gradwire.transforms.step_watcher import Obstacle
from gradwire.transforms.watched_run import WatchedRun, changed_state
from gradwire_protos.errors import InvalidArgument

# The Python runs again after so many repetitions, and then after twice as many each time, up to the second figure.
_FIRST_CHECK, _LONGEST_UNCHECKED = 8, 256
_MOST_SIGNATURES = 256
_MOST_VARIANTS = 8
# Recording costs a few plain calls, so it stops once this many in a row have led to no repetition.
_MOST_UNREPEATED_RUNS = 32
_SHARES = "it writes to an argument that is a slice, or returns a view of one"


@dataclass(eq=False)
class _Variant:
    """A recording for one state of the modes, gradients and settings that the function looks at."""

    recording: Recording
    surroundings: Surroundings
    # How often it may be repeated before the Python runs again, and that figure after the last run.
    left: int = 0
    interval: int = 0
    has_differed: bool = False


@dataclass(eq=False)
class _Signature:
    # Why the function has to run each time, if it does.
    obstacle: str | None
    variants: list[_Variant] = field(default_factory=list)
    only_reads_slices: bool = False
    # Watched runs since the last repetition.
    unrepeated_runs: int = 0
    # Obstacles that may have been set-up, and count if they come again.
    seen_once: set[Obstacle] = field(default_factory=set)
    own_seeds: dict[int, tuple[Any, int]] = field(default_factory=dict)
    # The arguments that it knows by their identity. It is of no use once one of them has gone.
    objects: Sequence[ref[Any]] = ()


class Capture:
    """What is known of one function."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._signatures: dict[Hashable, _Signature] = {}
        self._optimizers: WeakSet[Any] = WeakSet()
        self._obstacles: set[str] = set()
        # Signatures that have been new since the last repetition.
        self._new_signatures = 0

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if current_trace.get() or current_watcher.get():
            return function(*args, **kwargs)
        given = CaptureArguments(self._runtime, args, kwargs)
        if known := self._signatures.pop(given.signature, None):
            self._signatures[given.signature] = known
        else:
            known = self._add_signature(function, given)
            if self._new_signatures > _MOST_UNREPEATED_RUNS:
                return function(*args, **kwargs)
        if known.obstacle:
            self._warn_once(function, known.obstacle)
            return function(*args, **kwargs)
        if given.sliced and not known.only_reads_slices:
            return _try_with_slices(known, given, function, args, kwargs)
        variant = next((each for each in known.variants if each.recording.holds()), None)
        if variant is None:
            return self._record(function, known, given, None, is_same_case=False)
        recording, cells = variant.recording, given.cells.copy()
        is_same_case = recording.fits(cells)
        if recording.would_lose_a_write(cells) or (given.sliced and recording.writes_to(given.sliced.values(), cells)):
            return function(*args, **kwargs)
        if not (is_same_case and variant.left > 0) or variant.surroundings.have_changed(given.objects):
            # An argument that is also closed over gives another recording, though nothing has changed.
            is_same_case &= recording.closed_over.isdisjoint(cells.values())
            return self._record(function, known, given, variant, is_same_case=is_same_case)
        variant.left, known.unrepeated_runs, self._new_signatures = variant.left - 1, 0, 0
        return recording.repeat(self._runtime, cells, given.tensors, sites.caller())

    def _add_signature(self, function: Callable[..., Any], given: CaptureArguments) -> _Signature:
        self._new_signatures += 1
        if self._new_signatures > _MOST_SIGNATURES:
            self._warn_once(function, "its shapes or plain arguments change from call to call")
        others = self._signatures.copy()
        useless = [key for key, known in others.items() if known.objects and any(x() is None for x in known.objects)]
        for key in useless or islice(others, len(others) >= _MOST_SIGNATURES):
            self._signatures.pop(key, None)
        new = self._signatures[given.signature] = _Signature(given.obstacle, objects=list(map(ref, given.objects)))
        return new

    def _warn_once(self, function: Callable[..., Any], obstacle: str) -> None:
        if obstacle not in self._obstacles:
            self._obstacles.add(obstacle)
            warn_caller(f"{_name_of(function)} is captured, but has to run at each call, since {obstacle}")

    def _record(
        self,
        function: Callable[..., Any],
        known: _Signature,
        given: CaptureArguments,
        variant: _Variant | None,
        *,
        is_same_case: bool,
    ) -> Any:
        versions = _versions([*given.sliced, *given.sliced.values()])
        run = WatchedRun(self._runtime, given, self._optimizers)
        result, recording, obstacle = run.watch(function)
        if versions != _versions([*given.sliced, *given.sliced.values()]):
            known.obstacle = _SHARES
            raise InvalidArgument(f"{_name_of(function)} has begun to write to a slice that it was given; pass a copy")
        known.unrepeated_runs += 1
        if is_seeded_anew(known.own_seeds, run.own_seeds):
            recording, obstacle = None, Obstacle("it makes or seeds a generator")
        known.own_seeds = run.own_seeds or known.own_seeds
        if obstacle and obstacle.may_be_set_up and obstacle not in known.seen_once:
            known.seen_once.add(obstacle)
        elif obstacle:
            known.obstacle = obstacle.reason
        elif known.unrepeated_runs > _MOST_UNREPEATED_RUNS:
            known.obstacle = "the variables or tensors that it closes over change from call to call"
        new = recording and _Variant(recording, Surroundings(function, given.objects))
        if new and (difference := _replace_variant(known, variant, new, is_same_case)):
            raise InvalidArgument(
                f"{_name_of(function)} is captured, and has recorded other ops than before: {difference}. "
                "Its latest calls may have missed that change; pass what changes as an argument"
            )
        return result


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _versions(cells: Sequence[Cell]) -> list[int]:
    return [cell.version for cell in cells]


def _try_with_slices(
    known: _Signature, given: CaptureArguments, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Copies can stand for the slices only if that makes no difference."""
    cells = list(given.sliced.values())
    effects = SideEffects(function, [*args, *kwargs.values()])
    versions, result = _versions(cells), function(*args, **kwargs)
    returned = [front_end.symbolic(x)._cell for x in trees.leaves(result) if (front_end := front_end_of(x))]
    known.only_reads_slices = versions == _versions(cells) and set(cells).isdisjoint(returned)
    known.obstacle = None if known.only_reads_slices else _SHARES
    if any(change.name == ARGUMENT for change in effects.changes()):
        # The containers around the copies would be copies too.
        known.obstacle = changed_state(ARGUMENT).reason
    return result


def _replace_variant(known: _Signature, old: _Variant | None, new: _Variant, is_same_case: bool) -> str | None:
    """Puts a new recording in the place of the old. Gives their difference, if that is an error."""
    others = [each for each in known.variants if each is not old]
    known.variants = [new, *others[: _MOST_VARIANTS - 1]]
    for earlier in [old] if old else others:
        if not (difference := new.recording.difference_from(earlier.recording)):
            new.recording.clear_doubts(earlier.recording)
            new.left = new.interval = min(max(2 * earlier.interval, _FIRST_CHECK), _LONGEST_UNCHECKED)
            return None
    if old and is_same_case:
        # A first run may differ, since it sets things up. Nothing has been repeated by then.
        new.has_differed = not (old.interval or old.has_differed)
        return None if new.has_differed else difference
    return None
