"""An op's attributes: its arguments that are not tensors. Their types are the annotations of its shape rule."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from weakref import WeakValueDictionary

import numpy as np

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Shape


class Params(dict[str, Any]):
    """The values of an op's attributes, which must not change.

    Equal ones are the same object, so a program that holds them hashes quickly. 1, 1.0 and True count as different.
    """

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Params":
        params = Params(values)
        return _interned.setdefault(repr(params), params)


_interned: WeakValueDictionary[str, Params] = WeakValueDictionary()


def as_integer(value: Any) -> int:
    if isinstance(value, bool) or not -(2**63) <= operator.index(value) < 2**63:
        raise TypeError
    return operator.index(value)


def as_integers(value: Any) -> tuple[int, ...]:
    is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return tuple(map(as_integer, value)) if is_list else (as_integer(value),)


def _as_number(value: Any) -> dtypes.Number:
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, dtypes.Number):
        raise TypeError
    dtypes.of_number(number)
    return number


def _as_bool(value: Any) -> bool:
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _instance_of(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


# For each annotation, how a caller's value is converted, and what a refusal says was expected.
_CONVERSIONS: dict[Any, tuple[Callable[[Any], Any], str]] = {
    int: (as_integer, "an integer"),
    bool: (_as_bool, "True or False"),
    str: (_instance_of(str), "a string"),
    float: (lambda value: float(_as_number(value)), "a real number"),  # type: ignore[arg-type]
    dtypes.Number: (_as_number, "a number"),
    dtypes.DType: (_instance_of(dtypes.DType), "a type"),
    Shape: (as_integers, "an integer or a list of integers"),
}
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Attribute:
    name: str
    # One of the keys of `_CONVERSIONS`.
    type: Any
    default: Any
    # The strings that are allowed, if the annotation is a Literal.
    choices: tuple[str, ...] = ()

    @classmethod
    def of(cls, parameter: inspect.Parameter) -> "Attribute":
        kind, default = parameter.annotation, parameter.default
        if NoneType in get_args(kind):
            others = [each for each in get_args(kind) if each is not NoneType]
            kind = others[0] if len(others) == 1 else dtypes.Number
        if get_origin(kind) is Literal:
            return cls(parameter.name, str, default, get_args(kind))
        if kind not in _CONVERSIONS:
            raise TypeError(f"the attribute {parameter} has a type that cannot cross the wire")
        return cls(parameter.name, kind, () if kind == Shape else default)

    def read(self, value: Any) -> Any:
        """A caller's value in this attribute's type. None stands for the default."""
        if value is None:
            if self.default is REQUIRED:
                raise InvalidArgument(f"{self.name} is required")
            return self.default
        convert, expected = _CONVERSIONS[self.type]
        try:
            converted = convert(value)
        except (TypeError, OverflowError):
            raise InvalidArgument(f"{self.name} is {value!r}; expected {expected}") from None
        if self.choices and converted not in self.choices:
            raise InvalidArgument(f"{self.name} is {value!r}; expected one of {', '.join(map(repr, self.choices))}")
        return converted
