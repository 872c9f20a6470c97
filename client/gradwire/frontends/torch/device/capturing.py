"""Watches what a captured function does to torch's objects: gradients, modes, optimizers and schedulers.

An optimizer's or a scheduler's step runs as Python at every call, so its counts and rates need no imitating.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, NoReturn
from weakref import WeakSet, WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from gradwire.frontends.torch.device import autocast, private, shells
from gradwire.frontends.torch.device.tensor import DeviceTensor, SparseTensor
from gradwire.graph.refs import Cell
from gradwire.graph.watching import current_watcher, intercepted, setting
from gradwire.local.torch_modes import is_in_backward
from gradwire.runtime.runtime import Runtime
from gradwire.transforms.recordings import Name
from gradwire.transforms.shells import Make
from gradwire.transforms.step_watcher import StepWatcher

_GRAD: Any = Tensor.grad
_REQUIRES_GRAD: Any = Tensor.requires_grad
_MODES = (torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.get_default_dtype, autocast.state)


def _traits(x: DeviceTensor) -> object:
    gradient = _GRAD.__get__(x)
    own = shells.taken_apart(x) if isinstance(x, SparseTensor) else None
    other = shells.taken_apart(gradient)[0] if type(gradient) is DeviceTensor else type(gradient)
    return x._held, own, x.requires_grad, other


def _gradient_cell(x: DeviceTensor) -> dict[Name, Cell]:
    return {("gradient", id(x)): _GRAD.__get__(x)._held._cell}


def _options_of(optimizer: Optimizer) -> list[Any]:
    return [value for group in optimizer.param_groups for value in group.values()]


def _marked_options_of(optimizer: Optimizer) -> list[Any]:
    """Each float becomes an object of its own, so that even the assignment of an equal one shows."""
    for group in optimizer.param_groups:
        group.update({name: value * 1.0 for name, value in group.items() if type(value) is float})
    return _options_of(optimizer)


def _step(runtime: Runtime, optimizer: Optimizer) -> None:
    # The gradients leave early here, so the server works on them while the optimizer's Python runs.
    runtime.begin_backward()
    optimizer.step()


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, make: Make, cells: Sequence[Cell]) -> Any:
        return make(cells)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> NoReturn:
        raise RuntimeError(
            "a captured function that runs a backward pass leaves no graph behind its results; "
            "take this gradient within it"
        )


class TorchWatcher:
    """For one run. `optimizers` are those that earlier runs have stepped."""

    def __init__(self, watcher: StepWatcher, arguments: Sequence[Any], optimizers: WeakSet[Optimizer]) -> None:
        self.watcher, self._optimizers = watcher, optimizers
        # By id: the tensors and modules that need no further look.
        self._known: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._arguments = {at: x for at, x in enumerate(arguments) if isinstance(x, DeviceTensor)}
        self._known.update({id(x): x for x in self._arguments.values()})
        self._written: set[Cell] = set()
        # Each closed-over tensor, with whether it required a gradient, and the gradient that it last had.
        self._closed_over: dict[int, tuple[DeviceTensor, bool, Any]] = {}
        self._modes: dict[Module, bool] = {}
        self._options = {each: _marked_options_of(each) for each in optimizers}
        self._has_run_backward = False
        # While an optimizer or a scheduler steps: that one, and the way back to watching.
        self._call: tuple[object, Any] | None = None
        # The calls of `super().step()` that are under way within it, for which torch runs its hooks again.
        self._inner_calls = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with ExitStack() as stack:
                for owner, name, replacement in _interceptions():
                    stack.enter_context(intercepted(owner, name, replacement))
                for mode in _MODES:
                    setting(mode)
                yield
        finally:
            _current.reset(token)

    def note_made(self, x: object) -> None:
        self._known[id(x)] = x
        self._has_run_backward |= is_in_backward()

    def note_tensor(self, x: DeviceTensor) -> None:
        if id(x) in self._known:
            return
        self._known[id(x)], watcher = x, self.watcher
        with watcher.suspended():
            if not x.is_leaf:
                return watcher.rule_out("it uses a tensor whose autograd graph begins outside it")
            watcher.settings[partial(_traits, x)], gradient = _traits(x), _GRAD.__get__(x)
            self._closed_over[id(x)] = x, x.requires_grad, gradient
            if type(gradient) is DeviceTensor:
                self._known[id(gradient)] = gradient
                watcher.note_found(partial(_gradient_cell, x))

    def note_mode(self, module: Module, is_training: bool | None = None) -> None:
        """It is being read, or set to `is_training`."""
        if id(module) in self._known or "training" not in vars(module):
            self._known[id(module)] = module
        elif is_training is not None:
            self._modes[module] = is_training
        elif module not in self._modes:
            self.watcher.settings[partial(vars(module).get, "training")] = vars(module)["training"]

    def note_changes(self) -> None:
        """At the end of a phase."""
        watcher = self.watcher
        if self._call:
            watcher.rule_out("a step of an optimizer or a scheduler has failed within it")
        if any(x.requires_grad or _GRAD.__get__(x) is not None for x in self._arguments.values()):
            watcher.rule_out("it makes an argument require a gradient; write x = x.detach().requires_grad_()")
        self._written.update(watcher.written)
        for x, required_gradient, old in list(self._closed_over.values()):
            if x.requires_grad != required_gradient:
                watcher.rule_out("it changes whether a tensor requires a gradient")
            if isinstance(x, SparseTensor) and x._held._cell in watcher.written:
                watcher.rule_out("it writes to a sparse tensor")
            if (gradient := _GRAD.__get__(x)) is not old:
                watcher.note_assignment(x, "grad", gradient)
            self._closed_over[id(x)] = x, required_gradient, gradient
        for module, is_training in self._modes.items():
            watcher.note_assignment(module, "training", is_training)
        for optimizer, options in self._options.items():
            if list(map(id, _options_of(optimizer))) != list(map(id, options)):
                watcher.rule_out("it sets an optimizer's options by itself, and not through one of torch's schedulers")

    def begin_call(self, owner: object, call: Callable[[], object], arguments: Sequence[Any]) -> None:
        if not all(isinstance(x, int | float | None) for x in arguments) or current_watcher.get() is not self.watcher:
            self.watcher.rule_out(f"it gives a closure or a tensor to the step of {type(owner).__name__}")
        self.note_changes()
        self.watcher.note_effect((id(owner), repr(arguments)), f"a step of {type(owner).__name__}")
        self.watcher.end_phase(call)
        self._call = owner, current_watcher.set(None)

    def begin_inner_call(self, owner: object) -> None:
        self._inner_calls += bool(self._call and self._call[0] is owner)

    def end_call(self, owner: object) -> None:
        if self._call and self._call[0] is owner and self._inner_calls:
            self._inner_calls -= 1
        elif self._call and self._call[0] is owner:
            if isinstance(owner, Optimizer):
                self._optimizers.add(owner)
            self._options = {each: _marked_options_of(each) for each in self._optimizers}
            current_watcher.reset(self._call[1])
            self._call = None

    def is_option(self, x: object) -> bool:
        numbers = [each for options in self._options.values() for each in options if isinstance(each, float)]
        return isinstance(x, float) and x != 0 and x in numbers

    def is_closed_over(self, x: object) -> bool:
        return id(x) in self._closed_over

    def count_writes(self) -> Callable[[Sequence[Any]], None]:
        """From a call's arguments, tells autograd of the writes, by which it guards the tensors that it has saved."""
        own = [x for x, _, _ in self._closed_over.values() if x._held._cell in self._written]
        given = [at for at, x in self._arguments.items() if x._held._cell in self._written]
        return lambda arguments: torch.autograd.graph.increment_version([*own, *[arguments[at] for at in given]])

    def result_maker(self, x: Any, make: Make, *, is_new: bool) -> Make:
        """A result that requires a gradient still does, so that asking for one is an error and not a zero."""
        if isinstance(x, DeviceTensor) and not is_new and not any(x is old for _, _, old in self._closed_over.values()):
            self.watcher.rule_out("it returns a view of a tensor from outside it, which autograd must know of")
        if not getattr(x, "requires_grad", False):
            return make
        if not self._has_run_backward:
            self.watcher.rule_out("its result has a gradient; run backward within it, or use torch.no_grad()")
        return partial(_WithoutGradient.apply, torch.empty(0, device="cpu", requires_grad=True), make)


_current: ContextVar[TorchWatcher | None] = ContextVar("gradwire_torch_watcher", default=None)


def _watching() -> TorchWatcher | None:
    return _current.get() if current_watcher.get() else None


def _get_held(x: DeviceTensor) -> Any:
    if current := _watching():
        current.note_tensor(x)
    return vars(x)["_held"]


def _set_held(x: DeviceTensor, held: Any) -> None:
    if (current := _watching()) and "_held" not in vars(x):
        current.note_made(x)
    vars(x)["_held"] = held


def _get_grad(x: DeviceTensor) -> Any:
    _get_held(x)
    return _GRAD.__get__(x)


def _set_grad(x: DeviceTensor, gradient: Tensor | None) -> None:
    _get_held(x)
    _GRAD.__set__(x, gradient)


def _set_requires_grad(x: DeviceTensor, requires_grad: bool = True) -> Tensor:
    _get_held(x)
    return Tensor.requires_grad_(x, requires_grad)


def _assign_requires_grad(x: DeviceTensor, requires_grad: bool) -> None:
    _get_held(x)
    _REQUIRES_GRAD.__set__(x, requires_grad)


def _get_training(module: Module) -> Any:
    if "training" not in vars(module):
        # Python then asks the module's `__getattr__`, as a scripted one needs.
        raise AttributeError("training")
    if current := _watching():
        current.note_mode(module)
    return vars(module)["training"]


def _set_training(module: Module, is_training: bool) -> None:
    if current := _watching():
        current.note_mode(module, is_training)
    vars(module)["training"] = is_training


def _following_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def followed(scheduler: LRScheduler, /, *args: Any, **kwargs: Any) -> Any:
        if not (current := _watching()):
            return step(scheduler, *args, **kwargs)
        current.begin_call(scheduler, partial(step, scheduler, *args, **kwargs), [*args, *kwargs.values()])
        result = step(scheduler, *args, **kwargs)
        current.end_call(scheduler)
        return result

    return followed


def _set_on_scheduler(scheduler: LRScheduler, name: str, value: Any) -> None:
    if current := _watching():
        current.watcher.rule_out("it changes a scheduler other than by calling `scheduler.step()` in just that way")
    object.__setattr__(scheduler, name, value)


def _interceptions() -> Iterator[tuple[type, str, Any]]:
    yield DeviceTensor, "_held", property(_get_held, _set_held)
    yield DeviceTensor, "grad", property(_get_grad, _set_grad, partial(_set_grad, gradient=None))
    yield DeviceTensor, "requires_grad_", _set_requires_grad
    yield DeviceTensor, "requires_grad", property(_REQUIRES_GRAD.__get__, _assign_requires_grad)
    yield Module, "training", property(_get_training, _set_training)
    yield LRScheduler, "__setattr__", _set_on_scheduler
    kinds = [LRScheduler]
    for kind in kinds:
        kinds += kind.__subclasses__()
        if "step" in vars(kind):
            yield kind, "step", _following_step(vars(kind)["step"])


def before_step(optimizer: Optimizer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """torch's hooks get the optimizer as the first of the `args`."""
    if current := _watching():
        runtime = current.watcher.runtime
        current.begin_call(optimizer, partial(_step, runtime, optimizer), [*args[1:], *kwargs.values()])
        runtime.begin_backward()
        if private.count_step_hooks() > 2:
            current.watcher.rule_out("a hook is registered for the steps of all optimizers")
    elif current := _current.get():
        current.begin_inner_call(optimizer)


def after_step(optimizer: Optimizer) -> None:
    if current := _current.get():
        current.end_call(optimizer)
