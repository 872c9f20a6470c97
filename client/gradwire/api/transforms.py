"""The functions that `fuse`, `value_and_grad` and `capture` return."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from gradwire.transforms import gradients
from gradwire.transforms.capture import Capture
from gradwire.transforms.dispatch import Dispatcher


@dataclass(frozen=True)
class Transform:
    dispatcher: Dispatcher
    # The `argnums` and `has_aux` of `value_and_grad`, or None for `fuse`.
    gradient: tuple[int | Sequence[int], bool] | None = None

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.gradient is None:
            return self.dispatcher.call_fused(function, args, kwargs)
        return gradients.value_and_grad(self.dispatcher, *self.gradient, function, args, kwargs)


class Capturing:
    """A copy starts with no recordings, since those refer to the original's tensors."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self._capture = dispatcher, Capture(dispatcher.runtime)

    def __call__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._capture(function, args, kwargs)

    def __copy__(self) -> "Capturing":
        return Capturing(self.dispatcher)


class Transformed:
    """Wraps a bound method or another callable with state. A deep copy wraps the copy of that state."""

    def __init__(self, run: Transform | Capturing, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._run = run
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._function, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Transformed":
        return Transformed(copy.copy(self._run), copy.deepcopy(self._function, memo))


def transformed(run: Transform | Capturing, function: Callable[..., Any]) -> Any:
    """A callable like `function`, whose calls go to `run(function, args, kwargs)`."""
    if not isinstance(function, FunctionType):
        return Transformed(run, function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return run(function, args, kwargs)

    return call
