"""A `cached_property` without a lock. Python 3.11's has one for all instances, so one slow call would stop all."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy_property(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        found = vars(instance)[self._compute.__name__] = self._compute(instance)
        return found
