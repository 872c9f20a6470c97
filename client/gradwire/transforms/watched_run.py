"""One run of a captured function's Python, which gives its result and, if nothing rules that out, a recording."""

import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any
from weakref import WeakSet

from gradwire.local import readers, trees
from gradwire.local.draws import Draws, refusing_draws
from gradwire.local.side_effects import ARGUMENT, SideEffects
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.capture_arguments import CaptureArguments
from gradwire.transforms.recordings import Name, Recording, Shell
from gradwire.transforms.shells import front_end_of
from gradwire.transforms.step_watcher import Obstacle, StepWatcher

_ADVICE = "draw outside it and pass the result as an argument, or draw on the device"
_KEEPS = Obstacle("it keeps a tensor that it has made; return that, or write it to one that exists", may_be_set_up=True)


def changed_state(name: str) -> Obstacle:
    return Obstacle(f"it changes the Python state in {name}", may_be_set_up=True)


def _lost_effect(effects: SideEffects, draws: Draws) -> Obstacle | None:
    if draws.first_item:
        return Obstacle(f"it takes an item from {draws.first_item}; pass that as an argument", may_be_set_up=True)
    changes = effects.changes(draws.code_run)
    names = (x.name for x in changes if x.is_used or x.old_tensors or x.new_tensors or x.name == ARGUMENT)
    return next(map(changed_state, names), None)


class _Argument:
    """Stands in a result for the argument at this position."""

    def __init__(self, position: int) -> None:
        self.position = position


class WatchedRun:
    def __init__(self, runtime: Runtime, given: CaptureArguments, optimizers: WeakSet[Any]) -> None:
        self._runtime, self._given = runtime, given
        self._watcher = StepWatcher(runtime, given.cells)
        self._torch_watcher: Any = None
        self.own_seeds: dict[int, tuple[Any, int]] = {}
        if runtime.device:
            device = readers.mover_of(import_module("torch").Tensor)
            self._torch_watcher = device.TorchWatcher(self._watcher, given.tensors, optimizers)

    def watch(self, function: Callable[..., Any]) -> tuple[Any, Recording | None, Obstacle | None]:
        """Gives the function's result, and either a recording or what rules one out."""
        watcher, torch_watcher, (args, kwargs) = self._watcher, self._torch_watcher, self._given.with_copies()
        effects = SideEffects(function, [*args, *kwargs.values()])
        with watcher.active(), torch_watcher.active() if torch_watcher else nullcontext():
            with refusing_draws(function, (args, kwargs), "a captured function", _ADVICE) as draws:
                returned = function(*args, **kwargs)
            self.own_seeds = draws.own_seeds
            if torch_watcher:
                torch_watcher.note_changes()
            watcher.begin_result()
            template = trees.map_leaves(self._stand_in, returned)
            watcher.note_effect(_form_of(template), "what it returns")
            watcher.end_phase()
        if not watcher.is_repeatable:
            watcher.rule_out("it replaces a tensor's data or shape, or another thread writes to its tensors")
        if watcher.obstacle or bool(self._runtime.device) != bool(torch_watcher):
            return returned, None, watcher.obstacle
        del returned
        count_writes = torch_watcher.count_writes() if torch_watcher else lambda arguments: None

        def result(cells: dict[Name, Any], arguments: Sequence[Any]) -> Any:
            def filled(x: Any) -> Any:
                return x.around(cells) if type(x) is Shell else arguments[x.position] if type(x) is _Argument else x

            count_writes(arguments)
            return trees.map_leaves(filled, template)

        watcher.let_go()
        if watcher.has_survivors():
            gc.collect()
        obstacle = _KEEPS if watcher.has_survivors() else _lost_effect(effects, draws)
        recording = None if obstacle else watcher.recording(result)
        return result(watcher.cells(), self._given.tensors), recording, obstacle

    def _stand_in(self, x: Any) -> Any:
        if not front_end_of(x):
            if readers.is_tensor(x):
                self._watcher.rule_out("it returns a local tensor")
            elif self._torch_watcher and self._torch_watcher.is_option(x):
                self._watcher.rule_out("it returns a learning rate, or another of an optimizer's options")
            return x
        if positions := [at for at, each in enumerate(self._given.tensors) if each is x]:
            return _Argument(positions[0])
        shell = self._watcher.shell_of(x)
        is_new = all(map(self._watcher.is_made, shell.cells))
        if self._torch_watcher and self._torch_watcher.is_closed_over(x):
            return x
        if self._torch_watcher:
            shell.make = self._torch_watcher.result_maker(x, shell.make, is_new=is_new)
        return shell


def _form_of(template: Any) -> object:
    if (parts := trees.branches(template)) is not None:
        return type(template), *parts, *map(_form_of, parts.values())
    if type(template) in (Shell, _Argument):
        return template.form if type(template) is Shell else ("argument", template.position)
    return repr(template) if isinstance(template, int | float | complex | str | bytes | None) else id(template)
