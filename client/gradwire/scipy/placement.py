"""Whether a call runs on the server, or is SciPy's own."""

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


def or_own(module: ModuleType) -> Callable[[F], F]:
    """A decorator. A call with no value on the server goes to the function of the same name in SciPy's `module`."""

    def decorate(function: F) -> F:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tuple(map(_unwrapped, args)), {name: _unwrapped(each) for name, each in kwargs.items()}
            is_ours = is_on_server((*args, *kwargs.values()))
            return (function if is_ours else getattr(module, function.__name__))(*args, **kwargs)

        return cast(F, call)

    return decorate
