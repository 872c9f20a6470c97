"""The functions that `fuse` and `value_and_grad` return."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

Run = Callable[[Callable[..., Any], Sequence[Any], Mapping[str, Any]], Any]


class _Transformed:
    """Wraps a bound method or another callable with state. A deep copy wraps the copy of that state."""

    def __init__(self, run: Run, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._run = run
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._function, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Transformed":
        return _Transformed(self._run, copy.deepcopy(self._function, memo))


def transformed(run: Run, function: Callable[..., Any]) -> Any:
    """A callable like `function`, whose calls go to `run(function, args, kwargs)`."""
    if not isinstance(function, FunctionType):
        return _Transformed(run, function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return run(function, args, kwargs)

    return call
