"""What our modules leave to SciPy's own: calls with no value on the server, and names that we do not define."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from gradwire.frontends.numpy.core.primitives import Flattened
from gradwire.graph.symbolic import Symbolic

F = TypeVar("F", bound=Callable[..., Any])


def is_on_server(argument: Any) -> bool:
    """Whether it is a value on the server, or a list, a tuple or an array of objects that holds one."""
    if isinstance(argument, np.ndarray) and argument.dtype == object:
        return is_on_server(argument.tolist())
    if isinstance(argument, list | tuple):
        # A list of numbers may be long, and the set of their types is quick to find.
        kinds = set(map(type, argument))
        is_plain = not any(issubclass(kind, Symbolic | list | tuple) for kind in kinds)
        return not is_plain and any(map(is_on_server, argument))
    return isinstance(argument, Symbolic)


def _unwrapped(argument: Any) -> Any:
    """The Array within an xarray object or `array.flat`. SciPy would download it, and likewise drop the labels."""
    if isinstance(argument, Flattened):
        return argument.to_vector()
    held = getattr(argument, "data", None) if type(argument).__module__.startswith("xarray.") else None
    return held if isinstance(held, Symbolic) else argument


def falls_back_to(module: ModuleType) -> Callable[[F], F]:
    """A decorator. A call with no value on the server goes to the function of the same name in SciPy's `module`."""

    def decorate(function: F) -> F:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tuple(map(_unwrapped, args)), {name: _unwrapped(each) for name, each in kwargs.items()}
            is_ours = is_on_server((*args, *kwargs.values()))
            return (function if is_ours else getattr(module, function.__name__))(*args, **kwargs)

        return cast(F, call)

    return decorate


def module_getattr(module: ModuleType, *, passed_on: str) -> Callable[[str], Any]:
    """A `__getattr__` for our version of SciPy's `module`. `passed_on` names its helpers that take no large data."""
    helpers = frozenset(passed_on.split())

    def look_up(name: str) -> Any:
        if name in helpers:
            return getattr(module, name)
        message = f"module 'gradwire.{module.__name__}' has no attribute {name!r}"
        if name in module.__all__:
            message += f": it does not run on the server; call {module.__name__}.{name} on remote.get(x)"
        raise AttributeError(message)

    return look_up
