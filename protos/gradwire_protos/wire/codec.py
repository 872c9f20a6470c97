"""Tensors to and from their messages.

Reading is the one gate for untrusted bytes. `Announced` checks a header and allocates nothing, so
that the reader can first decide whether it has room. `Incoming` then takes the data and checks
the indices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.indices import Array, Index, check_index, index_shapes
from gradwire_protos.ir.spec import Layout, Shape, Spec, check_spec
from gradwire_protos.v1 import tensor_pb2
from gradwire_protos.wire import framing

INLINE_BYTES = 256 << 10
ID_BYTES = 16
_NUMBER_BYTES = 20

Allocate = Callable[[Shape, DType], Array]


class Outline(NamedTuple):
    """All that a header says of a tensor, apart from inline data."""

    spec: Spec
    has_values: bool = True
    # None where there are no index buffers.
    index_type: DType | None = None
    # A scalar's bytes, which unlike the number itself tell 0.0 from -0.0.
    number: bytes = b""
    keep_as: bytes = b""
    kept_as: bytes = b""
    pattern_of: int | None = None


@dataclass(slots=True)
class HostTensor:
    """A tensor as it crosses the wire. Fields mean what they do in tensor.proto."""

    spec: Spec
    values: Array | None = None
    index: Index = ()
    keep_as: bytes = b""
    kept_as: bytes = b""
    pattern_of: int | None = None

    def outline(self) -> Outline:
        if self.spec.layout is Layout.SCALAR and self.values is not None:
            return Outline(self.spec, number=self.values.tobytes())
        index_type = (dtypes.INT64 if self.index[0].itemsize == 8 else dtypes.INT32) if self.index else None
        return Outline(self.spec, self.values is not None, index_type, b"", self.keep_as, self.kept_as, self.pattern_of)

    def buffers(self) -> tuple[Array, ...]:
        return self.index if self.values is None or self.spec.layout is Layout.SCALAR else (*self.index, self.values)


def take_apart(tensors: Sequence[HostTensor]) -> tuple[tuple[Outline, ...], list[Array], int]:
    """What the header says of the tensors, the arrays that follow it, and how many bytes those hold."""
    outlines, arrays, nbytes = [], [], 0
    for tensor in tensors:
        outlines.append(tensor.outline())
        for array in tensor.buffers():
            arrays.append(array)
            nbytes += array.nbytes
    return tuple(outlines), arrays, nbytes


def write_number(message: tensor_pb2.Scalar, number: Number) -> None:
    if isinstance(number, bool):
        message.boolean = number
    elif isinstance(number, int):
        message.integer = number
    elif isinstance(number, float):
        message.real = number
    else:
        message.complex.real, message.complex.imag = number.real, number.imag


def read_number(message: tensor_pb2.Scalar) -> Number:
    kind = message.WhichOneof("value")
    if kind is None:
        raise InvalidArgument("a Scalar has no value")
    number: Number = getattr(message, kind)
    return complex(message.complex.real, message.complex.imag) if kind == "complex" else number


def _buffer_layouts(outline: Outline) -> list[tuple[str, Shape, DType]]:
    """The field, shape and type of each buffer, in the order of the wire."""
    spec, layouts = outline.spec, []
    if outline.index_type:
        names = ("indices",) if spec.layout is Layout.COO else ("crow", "col")
        layouts = [(name, shape, outline.index_type) for name, shape in zip(names, index_shapes(spec), strict=True)]
    return [*layouts, ("values", spec.values_shape, spec.dtype)] if outline.has_values else layouts


def write_outline(message: tensor_pb2.Tensor, outline: Outline) -> list[tensor_pb2.Buffer]:
    """Writes a tensor whose buffers are all streamed, and returns them."""
    spec = outline.spec
    if spec.layout is Layout.SCALAR:
        write_number(message.scalar, np.frombuffer(outline.number, spec.dtype.storage).item())
        return []
    message.dtype = spec.dtype.code  # type: ignore[assignment]
    message.shape.extend(spec.shape)
    if outline.kept_as:
        message.kept_as = outline.kept_as
    elif outline.keep_as:
        message.keep_as = outline.keep_as
    if outline.pattern_of is not None:
        message.pattern_of = outline.pattern_of
    form: Any = getattr(message, spec.layout.name.lower())
    form.SetInParent()
    if spec.is_sparse:
        form.nnz = spec.nnz or 0
        form.index_type = outline.index_type.code if outline.index_type else 0
    if spec.layout is Layout.COO:
        form.sparse_dim = spec.sparse_dim
    buffers = []
    for name, shape, dtype in _buffer_layouts(outline):
        buffers.append(getattr(form, name))
        buffers[-1].streamed_bytes = prod(shape) * dtype.itemsize
    return buffers


def write_inline(messages: Sequence[tensor_pb2.Tensor], tensors: Sequence[HostTensor]) -> list[Array]:
    """Writes tensors with their small buffers inline, and returns the arrays that must follow as chunks."""
    room, streamed = INLINE_BYTES, []
    for message, tensor in zip(messages, tensors, strict=True):
        for buffer, array in zip(write_outline(message, tensor.outline()), tensor.buffers(), strict=True):
            if array.nbytes <= room:
                room -= array.nbytes
                buffer.data = b"".join(framing.pieces(array))
            else:
                streamed.append(array)
    return streamed


class Announced:
    """A tensor whose header has passed the gate. It never changes, so it can serve many calls."""

    def __init__(self, name: str, message: tensor_pb2.Tensor) -> None:
        self.name = name
        self.nbytes = 0
        # For each buffer: its inline data or None if it is streamed, its shape and type, and whether it is the values.
        self.buffers: list[tuple[bytes | None, Shape, DType, bool]] = []
        self.number: Number | None = None
        try:
            if message.HasField("scalar"):
                self.number = read_number(message.scalar)
                dtype = dtypes.of_number(self.number)
                number = np.array(self.number, dtype.storage).tobytes()
                self.outline = Outline(Spec(dtype, (), Layout.SCALAR), number=number)
                return
            self.outline = _read_outline(message)
            if not self.outline.kept_as:
                self._read_buffers(getattr(message, self.outline.spec.layout.name.lower()))
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(f"{name}: {error}") from None

    def _read_buffers(self, form: Any) -> None:
        for name, shape, dtype in _buffer_layouts(self.outline):
            streamed, data = getattr(form, name).streamed_bytes, getattr(form, name).data
            found, expected = streamed or len(data), prod(shape) * dtype.itemsize
            if found != expected:
                raise InvalidArgument(f"{name} has {found} bytes; expected {expected} for {dtype} of shape {shape}")
            self.nbytes += expected
            self.buffers.append((None if streamed else data, shape, dtype, name == "values"))


def announced_number(message: tensor_pb2.Tensor) -> Announced | None:
    """A shortcut for a plain number, since an optimizer's step repeats the same few for each parameter."""
    if not message.HasField("scalar"):
        return None
    scalar = message.scalar.SerializeToString()
    # Unknown fields can make it any length.
    return _announced_number(scalar) if len(scalar) <= _NUMBER_BYTES else None


@lru_cache(1024)
def _announced_number(scalar: bytes) -> Announced | None:
    message = tensor_pb2.Tensor(scalar=tensor_pb2.Scalar.FromString(scalar))
    return Announced("a number", message) if message.scalar.WhichOneof("value") else None


def _read_outline(message: tensor_pb2.Tensor) -> Outline:
    kind = message.WhichOneof("form")
    if kind not in ("dense", "coo", "csr"):
        raise InvalidArgument(f"its form is {kind or 'unset'}; expected dense, coo, csr or scalar")
    form = getattr(message, kind)
    dtype, shape = dtypes.by_code(message.dtype), tuple(message.shape)
    if kind == "dense":
        spec = Spec(dtype, shape)
    elif kind == "coo":
        spec = Spec(dtype, shape, Layout.COO, form.sparse_dim, form.nnz, listed=True)
    else:
        spec = Spec(dtype, shape, Layout.CSR, len(shape), form.nnz, listed=True)
    check_spec(spec)
    cache = message.WhichOneof("cache")
    if cache and len(getattr(message, cache)) != ID_BYTES:
        raise InvalidArgument(f"{cache} has {len(getattr(message, cache))} bytes; expected {ID_BYTES}")
    if message.kept_as:
        if any(field.message_type for field, _ in form.ListFields()):
            raise InvalidArgument("it has both kept_as and data; expected one of them")
        return Outline(spec, has_values=False, kept_as=message.kept_as)
    pattern_of, index_type = message.pattern_of if message.HasField("pattern_of") else None, None
    if spec.is_sparse and pattern_of is None:
        index_type = dtypes.BY_CODE.get(form.index_type)
        if index_type not in (dtypes.INT32, dtypes.INT64):
            raise InvalidArgument(f"index_type is {index_type or form.index_type}; expected int32 or int64")
    has_values = form.HasField("values") or 0 in spec.values_shape
    if message.keep_as and not has_values:
        raise InvalidArgument("it has keep_as but no values to keep")
    return Outline(spec, has_values, index_type, keep_as=message.keep_as, pattern_of=pattern_of)


def empty(shape: Shape, dtype: DType) -> Array:
    return np.empty(shape, dtype.storage)


class Incoming:
    """The arrays of announced tensors, allocated and waiting for their data."""

    def __init__(self, announced: Sequence[Announced], allocate_values: Allocate = empty) -> None:
        self._announced = announced
        self._streamed: list[Array] = []
        self._tensors = [self._allocate(each, allocate_values) for each in announced]
        self.filler = framing.Filler(self._streamed)

    def _allocate(self, announced: Announced, allocate_values: Allocate) -> HostTensor:
        spec, has_values, _, number, keep_as, kept_as, pattern_of = announced.outline
        if number:
            return HostTensor(spec, np.frombuffer(number, spec.dtype.storage).reshape(()).copy())
        arrays: list[Array] = []
        for data, shape, dtype, is_values in announced.buffers:
            array = allocate_values(shape, dtype) if is_values else empty(shape, dtype)
            arrays.append(array)
            if data is None:
                self._streamed.append(array)
            elif data:
                framing.bytes_of(array)[:] = data
        values = arrays.pop() if has_values else None
        return HostTensor(spec, values, tuple(arrays), keep_as, kept_as, pattern_of)

    def receive(self, next_message: Callable[[], bytes | None], first_chunk: memoryview) -> list[HostTensor]:
        self.filler.copy(first_chunk)
        self.filler.fill(next_message)
        return self.checked()

    def checked(self) -> list[HostTensor]:
        """The tensors, once the `filler` is full."""
        for announced, tensor in zip(self._announced, self._tensors, strict=True):
            if tensor.spec.dtype is dtypes.BOOL and tensor.values is not None:
                # Kernels assume that a true byte is exactly 1.
                raw = tensor.values.view(np.uint8)
                np.minimum(raw, np.uint8(1), out=raw)
            if tensor.index:
                try:
                    check_index(tensor.index, tensor.spec.sparse_shape)
                except InvalidArgument as error:
                    raise InvalidArgument(f"{announced.name}: {error}") from None
        return self._tensors
