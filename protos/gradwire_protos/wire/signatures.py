"""Each op's operands and parameters, read from the descriptor of its message."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.v1.tensor_pb2 import Tensor
from gradwire_protos.wire import codec


class Params(dict[str, Any]):
    """An op's parameters, which must not change. They can key a cache, because 1, 1.0 and True count as different."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__(params)
        self._key = repr(self)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Params) and self._key == other._key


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


def _as_string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


_COERCIONS: dict[int, tuple[Callable[[Any], Any], str]] = {
    FieldDescriptor.TYPE_INT64: (as_integer, "an integer"),
    FieldDescriptor.TYPE_BOOL: (_as_bool, "True or False"),
    FieldDescriptor.TYPE_STRING: (_as_string, "a string"),
    FieldDescriptor.TYPE_DOUBLE: (lambda value: float(_as_number(value)), "a real number"),  # type: ignore[arg-type]
    FieldDescriptor.TYPE_MESSAGE: (_as_number, "a number"),
    FieldDescriptor.TYPE_ENUM: (lambda value: dtypes.by_name(value.name), "a type"),
}


def _is_repeated(field: Any) -> bool:
    # protobuf 7 drops `label`, and protobuf 4 lacks `is_repeated`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


@dataclass(frozen=True)
class _Parameter:
    type: int
    repeated: bool
    has_presence: bool


class Signature:
    def __init__(self, fields: Iterable[Any]) -> None:
        self.operands: list[str] = []
        self.variadic = False
        self._parameters: dict[str, _Parameter] = {}
        for field in fields:
            if field.message_type is Tensor.DESCRIPTOR:
                self.operands.append(field.name)
                self.variadic = _is_repeated(field)
            elif field.name not in ("chunk", "call"):
                self._parameters[field.name] = _Parameter(field.type, _is_repeated(field), field.has_presence)

    def operand_name(self, position: int) -> str:
        return f"{self.operands[0]}[{position}]" if self.variadic else self.operands[position]

    def tensors(self, message: Message) -> list[Tensor]:
        if self.variadic:
            return list(getattr(message, self.operands[0]))
        return [getattr(message, name) for name in self.operands]

    def add_tensors(self, message: Message, count: int) -> list[Tensor]:
        if self.variadic:
            return [getattr(message, self.operands[0]).add() for _ in range(count)]
        return self.tensors(message)

    def coerce(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Params:
        """A caller's parameters in the types that the wire has. None stands for the default."""
        params = {}
        for name, parameter in self._parameters.items():
            value = given.get(name)
            if value is None:
                params[name] = _default(name, parameter, defaults)
                continue
            coerce, expected = _COERCIONS[parameter.type]
            if parameter.repeated:
                coerce, expected = as_integers, "an integer or a list of integers"
            try:
                params[name] = coerce(value)
            except (TypeError, OverflowError):
                raise InvalidArgument(f"{name} is {value!r}; expected {expected}") from None
        return Params(params)

    def write(self, message: Message, params: Params) -> None:
        message.SetInParent()
        for name, parameter in self._parameters.items():
            value = params[name]
            if value is None:
                continue
            if parameter.repeated:
                getattr(message, name).extend(value)
            elif parameter.type == FieldDescriptor.TYPE_MESSAGE:
                codec.write_number(getattr(message, name), value)
            else:
                setattr(message, name, value.code if parameter.type == FieldDescriptor.TYPE_ENUM else value)

    def read(self, message: Message, defaults: Mapping[str, Any]) -> Params:
        params = {}
        for name, parameter in self._parameters.items():
            value = getattr(message, name)
            if parameter.has_presence and not message.HasField(name):
                value = _default(name, parameter, defaults)
            elif parameter.repeated:
                value = tuple(value)
            elif parameter.type == FieldDescriptor.TYPE_MESSAGE:
                value = codec.read_number(value)
            elif parameter.type == FieldDescriptor.TYPE_ENUM:
                value = dtypes.by_code(value)
            params[name] = value
        return Params(params)


def _default(name: str, parameter: _Parameter, defaults: Mapping[str, Any]) -> Any:
    if parameter.repeated:
        return ()
    if name not in defaults:
        raise InvalidArgument(f"{name} is required")
    return defaults[name]
