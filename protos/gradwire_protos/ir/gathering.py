"""Picks values by their numbers, as each op of a repeated program does on both sides."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

Gather = Callable[[Sequence[Any]], Sequence[Any]]


def gatherer(numbers: Sequence[int]) -> Gather:
    """Several times as fast as a comprehension. Unlike `itemgetter`, it gives a sequence even for one number."""
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))
