"""From the arguments of a call of an op to its operands and attributes, wherever it will run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS

T = TypeVar("T")

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
# Two of these that are equal and of one type mean the same. Floats do not: 0.0 equals -0.0.
_KEYS = frozenset((type(None), bool, int, str, DType))


def read_operands(
    op: Op, arguments: Sequence[Any], read: Callable[[Any], T], read_number: Callable[[Number], T]
) -> list[T]:
    """Numbers alone are read as 0-d arrays, since nothing beside them would give the result a type."""
    operands: list[T] = []
    try:
        for argument in arguments:
            if op.numbers and isinstance(argument, _NUMBERS) and not _are_numbers(arguments):
                operands.append(read_number(argument.item() if isinstance(argument, np.generic) else argument))
            else:
                operands.append(read(argument))
    except InvalidArgument as error:
        raise type(error)(f"{op.name}: {op.operand_name(len(operands))}: {error}") from None
    return operands


def _are_numbers(arguments: Sequence[Any]) -> bool:
    return isinstance(arguments[0], _NUMBERS) and all(isinstance(argument, _NUMBERS) for argument in arguments)


def node_for(
    op: Op, specs: Sequence[Spec], given: Mapping[str, Any], prefer_double: bool, count_entries: Callable[[], int]
) -> Apply:
    """`count_entries` gives the number of distinct positions in the first operand."""
    if op.for_sparse and any(spec.is_sparse for spec in specs):
        op = OPS[op.for_sparse]
    if op.entry_count and specs[0].is_sparse:
        given = {**given, op.entry_count: count_entries()}
    try:
        key = _key_of(given.values())
        if key is None:
            return Apply(op, (), op.bind(given), prefer_double)
        return _remembered_node(op, prefer_double, tuple(given.items()), key)
    except InvalidArgument as error:
        raise InvalidArgument(op.explain(error, specs)) from None


def _key_of(values: Iterable[Any]) -> tuple[type, ...] | None:
    """The types of attributes that can key a cache, or None if they cannot."""
    kinds = []
    for value in values:
        kind = type(value)
        if not (kind in _KEYS or (kind is float and value) or (kind is tuple and {int}.issuperset(map(type, value)))):
            return None
        kinds.append(kind)
    return tuple(kinds)


@lru_cache(4096)
def _remembered_node(op: Op, prefer_double: bool, given: tuple[tuple[str, Any], ...], kinds: object) -> Apply:
    return Apply(op, (), op.bind(dict(given)), prefer_double)
