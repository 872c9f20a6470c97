"""From the arguments of a call of an op to its operands and attributes, wherever it will run."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from gradwire.graph.values import Counted
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops import OPS

T = TypeVar("T")

_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_KEYS = frozenset((type(None), bool, int, float, str, DType))
_INTEGER = frozenset((int,))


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
    op: Op, specs: Sequence[Spec], given: Mapping[str, Any], prefer_double: bool, operands: Sequence[Counted] = ()
) -> Apply:
    """The first of the `operands` is asked for its number of entries, if the op needs that."""
    if op.for_sparse and any(spec.is_sparse for spec in specs):
        op = OPS[op.for_sparse]
    if op.entry_count and specs[0].is_sparse:
        given = {**given, op.entry_count: operands[0].count_distinct()}
    try:
        key = _key_of(given)
        return Apply(op, (), op.bind(given), prefer_double) if key is None else _remembered_node(op, prefer_double, key)
    except InvalidArgument as error:
        raise InvalidArgument(op.explain(error, specs)) from None


def _key_of(given: Mapping[str, Any]) -> tuple[tuple[str, Any, object], ...] | None:
    """Each attribute with what tells it from an equal one, as 1 from 1.0 and 0.0 from -0.0. None if nothing does."""
    key = []
    for name, value in given.items():
        kind = type(value)
        if kind in _KEYS:
            key.append((name, value, repr(value) if kind is float and not value else kind))
        elif (kind is tuple or kind is list) and _INTEGER.issuperset(map(type, value)):
            key.append((name, tuple(value), tuple))
        else:
            return None
    return tuple(key)


@lru_cache(4096)
def _remembered_node(op: Op, prefer_double: bool, key: tuple[tuple[str, Any, object], ...]) -> Apply:
    return Apply(op, (), op.bind({name: value for name, value, _ in key}), prefer_double)
