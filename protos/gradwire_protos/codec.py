"""Tensors to and from their messages.

Reading is the one gate for untrusted bytes. `Announced` checks a header and allocates nothing, so
that the reader can first decide whether it has room. `allocate` and `receive` then take the data
and check the indices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from gradwire_protos import dtypes, framing
from gradwire_protos.dtypes import DType, Number
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.indices import Array, Index, check_index, index_shapes
from gradwire_protos.spec import Layout, Shape, Spec, check_spec
from gradwire_protos.v1 import tensor_pb2

INLINE_BYTES = 256 << 10
ID_BYTES = 16

Allocate = Callable[[Shape, DType], Array]


@dataclass(slots=True)
class HostTensor:
    """A tensor as it crosses the wire. Fields mean what they do in tensor.proto."""

    spec: Spec
    values: Array | None = None
    index: Index = ()
    keep_as: bytes = b""
    kept_as: bytes = b""
    pattern_of: int | None = None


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


class Writer:
    """Writes the tensors of one header, and collects the buffers that must follow it as chunks."""

    def __init__(self) -> None:
        self.streamed: list[Array] = []
        self._inline_room = INLINE_BYTES

    def write(self, message: tensor_pb2.Tensor, tensor: HostTensor) -> None:
        spec = tensor.spec
        if spec.layout is Layout.SCALAR:
            assert tensor.values is not None
            write_number(message.scalar, tensor.values.item())
            return
        message.dtype = spec.dtype.code  # type: ignore[assignment]
        message.shape.extend(spec.shape)
        if tensor.kept_as:
            message.kept_as = tensor.kept_as
        elif tensor.keep_as:
            message.keep_as = tensor.keep_as
        if tensor.pattern_of is not None:
            message.pattern_of = tensor.pattern_of
        form = self._write_pattern(message, tensor) if spec.is_sparse else message.dense
        form.SetInParent()
        if tensor.values is not None:
            self._write_buffer(form.values, tensor.values)

    def _write_pattern(self, message: tensor_pb2.Tensor, tensor: HostTensor) -> tensor_pb2.Coo | tensor_pb2.Csr:
        form: tensor_pb2.Coo | tensor_pb2.Csr
        if tensor.spec.layout is Layout.COO:
            form, buffers = message.coo, [message.coo.indices]
            message.coo.sparse_dim = tensor.spec.sparse_dim
        else:
            form, buffers = message.csr, [message.csr.crow, message.csr.col]
        form.nnz = tensor.spec.nnz or 0
        if tensor.index:
            form.index_type = dtypes.by_name(tensor.index[0].dtype.name).code  # type: ignore[assignment]
            for buffer, array in zip(buffers, tensor.index, strict=True):
                self._write_buffer(buffer, array)
        return form

    def _write_buffer(self, message: tensor_pb2.Buffer, array: Array) -> None:
        if array.nbytes <= self._inline_room:
            self._inline_room -= array.nbytes
            message.data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        else:
            message.streamed_bytes = array.nbytes
            self.streamed.append(array)


class Announced:
    """A tensor whose header has passed the gate, and whose data has yet to be taken."""

    def __init__(self, name: str, message: tensor_pb2.Tensor) -> None:
        self.name = name
        self.has_values = True
        self.nbytes = 0
        self._buffers: list[tuple[tensor_pb2.Buffer, Shape, DType]] = []
        try:
            self.tensor = self._read_header(message)
        except (InvalidArgument, LimitExceeded) as error:
            raise type(error)(f"{name}: {error}") from None

    def _read_header(self, message: tensor_pb2.Tensor) -> HostTensor:
        kind = message.WhichOneof("form")
        if kind == "scalar":
            number = read_number(message.scalar)
            dtype = dtypes.of_number(number)
            return HostTensor(Spec(dtype, (), Layout.SCALAR), np.array(number, dtype.storage))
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
        tensor = HostTensor(check_spec(spec), keep_as=message.keep_as, kept_as=message.kept_as)
        cache = message.WhichOneof("cache")
        if cache and len(getattr(message, cache)) != ID_BYTES:
            raise InvalidArgument(f"{cache} has {len(getattr(message, cache))} bytes; expected {ID_BYTES}")
        if tensor.kept_as:
            if any(field.message_type for field, _ in form.ListFields()):
                raise InvalidArgument("it has both kept_as and data; expected one of them")
            return tensor
        if message.HasField("pattern_of"):
            tensor.pattern_of = message.pattern_of
        elif spec.is_sparse:
            index_type = dtypes.BY_CODE.get(form.index_type)
            if index_type is None or index_type not in (dtypes.INT32, dtypes.INT64):
                raise InvalidArgument(f"index_type is {index_type or form.index_type}; expected int32 or int64")
            names = ("indices",) if kind == "coo" else ("crow", "col")
            for name, index_shape in zip(names, index_shapes(spec), strict=True):
                self._expect(name, getattr(form, name), index_shape, index_type)
        self.has_values = form.HasField("values") or 0 in spec.values_shape
        if self.has_values:
            self._expect("values", form.values, spec.values_shape, dtype)
        elif tensor.keep_as:
            raise InvalidArgument("it has keep_as but no values to keep")
        return tensor

    def _expect(self, name: str, buffer: tensor_pb2.Buffer, shape: Shape, dtype: DType) -> None:
        found, expected = buffer.streamed_bytes or len(buffer.data), prod(shape) * dtype.itemsize
        if found != expected:
            raise InvalidArgument(f"{name} has {found} bytes; expected {expected} for {dtype} of shape {shape}")
        self.nbytes += expected
        self._buffers.append((buffer, shape, dtype))

    def allocate(self, allocate_values: Allocate) -> list[Array]:
        """Makes the tensor's arrays, and returns those that chunks must fill."""
        arrays, streamed = [], []
        for position, (buffer, shape, dtype) in enumerate(self._buffers, 1):
            is_values = self.has_values and position == len(self._buffers)
            array = allocate_values(shape, dtype) if is_values else empty(shape, dtype)
            if buffer.streamed_bytes:
                streamed.append(array)
            elif array.size:
                framing.bytes_of(array)[:] = buffer.data
            if is_values:
                self.tensor.values = array
            else:
                arrays.append(array)
        self.tensor.index = tuple(arrays)
        return streamed

    def check_contents(self) -> None:
        tensor = self.tensor
        if tensor.spec.dtype is dtypes.BOOL and tensor.values is not None:
            # Kernels assume that a true byte is exactly 1.
            raw = tensor.values.view(np.uint8)
            np.minimum(raw, 1, out=raw)
        if tensor.index:
            try:
                check_index(tensor.index, tensor.spec.sparse_shape)
            except InvalidArgument as error:
                raise InvalidArgument(f"{self.name}: {error}") from None


def empty(shape: Shape, dtype: DType) -> Array:
    return np.empty(shape, dtype.storage)


def allocate(announced: Sequence[Announced], allocate_values: Allocate = empty) -> list[Array]:
    return [array for tensor in announced for array in tensor.allocate(allocate_values)]


def receive(
    announced: Sequence[Announced], streamed: list[Array], next_message: Callable[[], bytes | None]
) -> list[HostTensor]:
    """Fills the arrays that `allocate` left for the chunks, and checks what the tensors then hold."""
    if streamed:
        framing.fill(streamed, next_message)
    for tensor in announced:
        tensor.check_contents()
    return [tensor.tensor for tensor in announced]
