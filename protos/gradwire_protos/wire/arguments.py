"""An op's operands and attributes to and from a message: one of its own, or the generic `NamedOp`."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.op import Op
from gradwire_protos.ir.spec import Shape
from gradwire_protos.v1.program_pb2 import NamedOp
from gradwire_protos.v1.tensor_pb2 import Tensor
from gradwire_protos.wire import codec

TOO_OLD = "this server is too old to know"


def operand_fields(op: Op, message: Any) -> list[Tensor]:
    """In an op's own message, each operand and attribute has a field of its name."""
    fields = [getattr(message, name) for name in op.operands]
    return [*fields[:-1], *fields[-1]] if op.is_variadic else fields


def write_fields(op: Op, message: Any, params: Params) -> None:
    message.SetInParent()
    for name, attribute in op.attributes.items():
        value = params[name]
        if value is None:
            continue
        if attribute.type == Shape:
            getattr(message, name).extend(value)
        elif attribute.type == dtypes.Number:
            codec.write_number(getattr(message, name), value)
        else:
            setattr(message, name, value.code if attribute.type is dtypes.DType else value)


def read_fields(op: Op, message: Any) -> Params:
    given = {}
    try:
        for name in op.attributes:
            field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
            if field.has_presence and not message.HasField(name):
                continue
            if field.type == FieldDescriptor.TYPE_MESSAGE:
                value = codec.read_number(value)
            given[name] = dtypes.by_code(value) if field.type == FieldDescriptor.TYPE_ENUM else value
        return op.bind(given)
    except InvalidArgument as error:
        raise InvalidArgument(f"{op.name}: {error}") from None


def write_attributes(op: Op, message: NamedOp, params: Mapping[str, Any]) -> None:
    """Defaults are left out."""
    for name, attribute in op.attributes.items():
        value = params[name]
        if repr(value) == repr(attribute.default):
            continue
        written = message.attributes.add(name=name)
        if attribute.type == Shape:
            written.integers.values.extend(value)
        elif attribute.type is str:
            written.text = value
        elif attribute.type is dtypes.DType:
            written.dtype = value.code
        else:
            codec.write_number(written.number, value)


_READERS: dict[str | None, Any] = {
    "number": codec.read_number,
    "integers": lambda integers: tuple(integers.values),
    "text": str,
    "dtype": dtypes.by_code,
}


def read_attributes(op: Op, message: NamedOp) -> Params:
    given = {}
    try:
        for attribute in message.attributes:
            kind = attribute.WhichOneof("value")
            if kind is None or attribute.name not in op.attributes:
                raise InvalidArgument(f"the attribute {attribute.name[:40]!r} has no value, or is one that {TOO_OLD}")
            given[attribute.name] = _READERS[kind](getattr(attribute, kind))
        return op.bind(given)
    except InvalidArgument as error:
        raise InvalidArgument(f"{op.name}: {error}") from None
