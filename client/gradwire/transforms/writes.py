"""Writes to the arguments of a traced function, which reach the caller's tensors once the function has run."""

from collections.abc import Iterable
from typing import Any

from gradwire.graph.symbolic import Symbolic
from gradwire.local import readers
from gradwire.runtime import transfers
from gradwire_protos.errors import InvalidArgument


def _overlap(target: Any, other: Any) -> bool:
    if isinstance(target, Symbolic) or isinstance(other, Symbolic):
        return getattr(target, "_cell", None) is getattr(other, "_cell", None)
    return readers.library_of(target).overlaps(target, other)


def check(target: Any, others: Iterable[Any]) -> None:
    """`others` are the function's other tensors, which have not seen the write."""
    is_symbolic = isinstance(target, Symbolic) and not target._is_constant
    if not (is_symbolic or readers.library_of(target).can_overwrite(target)):
        raise InvalidArgument(
            f"the function writes to an argument, but this {type(target).__name__} cannot change; write to a .copy()"
        )
    if any(_overlap(target, other) for other in others):
        raise InvalidArgument(
            "the function writes to an argument that shares memory with another of its tensors; "
            "pass one of them, and take the view within the function"
        )


def write_back(target: Any, result: Any) -> None:
    if isinstance(target, Symbolic):
        target._assign(result)
    else:
        readers.library_of(target).overwrite(target, transfers.get(result) if isinstance(result, Symbolic) else result)
