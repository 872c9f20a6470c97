"""`capture`: runs a function's Python a few times, and from then on records its ops from what it has seen.

A recording is repeated only once a second run has agreed with it, and the Python runs again at growing intervals.
A function whose effects cannot be repeated is simply run at each call, which is always right.
"""

import gc
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice
from typing import Any
from weakref import WeakSet, ref

from gradwire.callers import warn_caller
from gradwire.graph import sites
from gradwire.graph.refs import Cell, current_trace
from gradwire.graph.watching import current_watcher
from gradwire.local import readers, trees
from gradwire.local.generators import is_seeded_anew, refusing_draws
from gradwire.local.side_effects import ARGUMENT, SideEffects
from gradwire.local.surroundings import Surroundings
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.capture_arguments import CaptureArguments
from gradwire.transforms.recordings import Name, Recording, Shell
from gradwire.transforms.shells import front_end_of
from gradwire.transforms.step_watcher import OTHER_THREAD, StepWatcher
from gradwire_protos.errors import InvalidArgument

# The Python runs again after so many repetitions, and then after twice as many each time, up to the second figure.
_FIRST_CHECK, _LONGEST_UNCHECKED = 8, 256
_MOST_SIGNATURES = 256
_MOST_VARIANTS = 8
# Recording costs a few plain calls, so it stops once this many in a row have led to no repetition.
_MOST_VAIN_RUNS = 32
_ADVICE = "draw outside it and pass the result as an argument, or draw on the device"
_KEEPS = "it keeps a tensor that it has made; return that, or write it to one that exists"
_CHANGES = "it changes the Python state in "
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
    # Runs since the last repetition.
    vain_runs: int = 0
    # Obstacles that count only the second time, since a first run may fill a cache.
    pardoned: set[str] = field(default_factory=set)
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
            if self._new_signatures > _MOST_VAIN_RUNS:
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
        variant.left, known.vain_runs, self._new_signatures = variant.left - 1, 0, 0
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
        run = _Run(self._runtime, given, self._optimizers)
        result, recording, obstacle = run.watch(function)
        if versions != _versions([*given.sliced, *given.sliced.values()]):
            known.obstacle = _SHARES
            raise InvalidArgument(f"{_name_of(function)} has begun to write to a slice that it was given; pass a copy")
        known.vain_runs += 1
        if is_seeded_anew(known.own_seeds, run.own_seeds):
            recording, obstacle = None, "it makes or seeds a generator"
        known.own_seeds = run.own_seeds or known.own_seeds
        if obstacle and obstacle not in known.pardoned and obstacle.startswith((_KEEPS, _CHANGES, OTHER_THREAD)):
            known.pardoned.add(obstacle)
        elif obstacle:
            known.obstacle = obstacle
        elif known.vain_runs > _MOST_VAIN_RUNS:
            known.obstacle = "the variables or tensors that it closes over change from call to call"
        if recording and (
            difference := _take_in(
                known, variant, _Variant(recording, Surroundings(function, given.objects)), is_same_case
            )
        ):
            raise InvalidArgument(
                f"{_name_of(function)} is captured, and has recorded other ops than before: {difference}. "
                "Its latest calls may have missed that change; pass what changes as an argument"
            )
        return result


def _name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def _versions(cells: Sequence[Cell]) -> list[int]:
    return [cell.version for cell in cells]


def _lost_effect(effects: SideEffects) -> str | None:
    names = (x.name for x in effects.changes() if x.is_used or x.old_tensors or x.new_tensors or x.name == ARGUMENT)
    return next((f"{_CHANGES}{name}" for name in names), None)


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
        known.obstacle = f"{_CHANGES}{ARGUMENT}"
    return result


def _take_in(known: _Signature, old: _Variant | None, new: _Variant, is_same_case: bool) -> str | None:
    """Puts a new recording in the place of the old. Gives their difference, if that is an error."""
    others = [each for each in known.variants if each is not old]
    known.variants = [new, *others[: _MOST_VARIANTS - 1]]
    for earlier in [old] if old else others:
        if not (difference := new.recording.difference_from(earlier.recording)):
            new.recording.take_certainty(earlier.recording)
            new.left = new.interval = min(max(2 * earlier.interval, _FIRST_CHECK), _LONGEST_UNCHECKED)
            return None
    if old and is_same_case:
        # A first run may differ, since it sets things up. Nothing has been repeated by then.
        new.has_differed = not (old.interval or old.has_differed)
        return None if new.has_differed else difference
    return None


class _Argument:
    """Stands in a result for the argument at this position."""

    def __init__(self, position: int) -> None:
        self.position = position


class _Run:
    """One run of the function's Python."""

    def __init__(self, runtime: Runtime, given: CaptureArguments, optimizers: WeakSet[Any]) -> None:
        self._runtime, self._given = runtime, given
        self._watcher = StepWatcher(runtime, given.cells)
        self._follower: Any = None
        self.own_seeds: dict[int, tuple[Any, int]] = {}
        if runtime.device:
            device = readers.mover_of(import_module("torch").Tensor)
            self._follower = device.Follower(self._watcher, given.tensors, optimizers)

    def watch(self, function: Callable[..., Any]) -> tuple[Any, Recording | None, str | None]:
        """Gives the function's result, and either a recording or what rules one out."""
        watcher, follower, (args, kwargs) = self._watcher, self._follower, self._given.with_copies()
        effects = SideEffects(function, [*args, *kwargs.values()])
        with watcher.active(), follower.active() if follower else nullcontext():
            with refusing_draws(function, "a captured function", _ADVICE) as draws:
                returned = function(*args, **kwargs)
            self.own_seeds = draws.own_seeds
            if follower:
                follower.note_changes()
            watcher.begin_result()
            template = trees.map_leaves(self._stand_in, returned)
            watcher.note_effect(_form_of(template), "what it returns")
            watcher.end_phase()
        if not watcher.is_repeatable:
            watcher.rule_out("it replaces a tensor's data or shape, or another thread writes to its tensors")
        if watcher.obstacle or bool(self._runtime.device) != bool(follower):
            return returned, None, watcher.obstacle
        del returned
        count_writes = follower.count_writes() if follower else lambda arguments: None

        def result(cells: dict[Name, Any], arguments: Sequence[Any]) -> Any:
            def filled(x: Any) -> Any:
                return x.around(cells) if type(x) is Shell else arguments[x.position] if type(x) is _Argument else x

            count_writes(arguments)
            return trees.map_leaves(filled, template)

        watcher.let_go()
        if watcher.has_survivors():
            gc.collect()
        obstacle = _KEEPS if watcher.has_survivors() else _lost_effect(effects)
        recording = None if obstacle else watcher.recording(result)
        return result(watcher.cells(), self._given.tensors), recording, obstacle

    def _stand_in(self, x: Any) -> Any:
        if not front_end_of(x):
            if readers.is_tensor(x):
                self._watcher.rule_out("it returns a local tensor")
            elif self._follower and self._follower.is_option(x):
                self._watcher.rule_out("it returns a learning rate, or another of an optimizer's options")
            return x
        if positions := [at for at, each in enumerate(self._given.tensors) if each is x]:
            return _Argument(positions[0])
        shell = self._watcher.shell_of(x)
        is_new = all(map(self._watcher.is_made, shell.cells))
        if self._follower and self._follower.is_closed_over(x):
            return x
        shell.make = self._follower.result_maker(x, shell.make, is_new=is_new) if self._follower else shell.make
        return shell


def _form_of(template: Any) -> object:
    if (parts := trees.branches(template)) is not None:
        return type(template), *parts, *map(_form_of, parts.values())
    if type(template) in (Shell, _Argument):
        return template.form if type(template) is Shell else ("argument", template.position)
    return repr(template) if isinstance(template, int | float | complex | str | bytes | None) else id(template)
