"""What a module of ours answers for a name that it does not define."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


def beyond_ours(module: ModuleType, *, passed_on: str) -> Callable[[str], Any]:
    """A `__getattr__` for our twin of SciPy's `module`. `passed_on` names its helpers that take no large data."""
    helpers = frozenset(passed_on.split())

    def look_up(name: str) -> Any:
        if name in helpers:
            return getattr(module, name)
        message = f"module 'gradwire.{module.__name__}' has no attribute {name!r}"
        if name in module.__all__:
            message += f": it does not run on the server; call {module.__name__}.{name} on remote.get(x)"
        raise AttributeError(message)

    return look_up
