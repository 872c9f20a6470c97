"""Large buffers as a run of chunk messages.

A chunk is field 1 of any request or reply. Writing its tag and length by hand gives valid protobuf
without the two copies that the protobuf runtime would make.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.indices import Array
from gradwire_protos.v1.service_pb2 import Reply

CHUNK_BYTES = 1 << 20
_CHUNK_TAG = 0x0A

M = TypeVar("M", bound=Message)


def parse(kind: type[M], message: bytes) -> M:
    try:
        return kind.FromString(message)
    except DecodeError as error:
        raise InvalidArgument(f"the message is not valid protobuf: {error}") from None


def _prefix(length: int) -> bytes:
    prefix = bytearray([_CHUNK_TAG])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def pieces(array: Array) -> Iterator[memoryview]:
    """The little-endian, row-major bytes of any array, at most a chunk at a time."""
    little_endian = array.dtype.newbyteorder("<")
    if array.nbytes <= CHUNK_BYTES or (array.flags.c_contiguous and array.dtype == little_endian):
        memory = bytes_of(np.ascontiguousarray(array, dtype=little_endian))
        for start in range(0, len(memory), CHUNK_BYTES):
            yield memory[start : start + CHUNK_BYTES]
        return
    # A strided array is copied a few rows at a time, so that it never exists twice.
    rows = CHUNK_BYTES // (array.nbytes // len(array))
    for start in range(0, len(array), max(rows, 1)):
        yield from pieces(array[start : start + rows] if rows else array[start])


def chunks(arrays: Iterable[Array]) -> Iterator[bytes]:
    for array in arrays:
        for piece in pieces(array):
            yield b"".join((_prefix(len(piece)), piece))


def _payload(message: bytes) -> memoryview:
    for size in range(2, 6):
        if len(message) > size and message[:size] == _prefix(len(message) - size):
            return memoryview(message)[size:]
    # Protobuf allows other encodings of the same field, such as a padded length.
    parsed = parse(Reply, message)
    if not parsed.chunk or parsed.ByteSize() != len(_prefix(len(parsed.chunk))) + len(parsed.chunk):
        raise InvalidArgument("expected a chunk of data and nothing else, since the call is not complete")
    return memoryview(parsed.chunk)


def fill(arrays: list[Array], next_message: Callable[[], bytes | None]) -> None:
    """Reads chunks into contiguous arrays until they are exactly full."""
    expected = sum(array.nbytes for array in arrays)
    received = 0
    payload = memoryview(b"")
    for array in arrays:
        room = bytes_of(array)
        while room:
            if not payload:
                message = next_message()
                if message is None:
                    raise InvalidArgument(f"the stream ended after {received} of {expected} bytes")
                payload = _payload(message)
                received += len(payload)
            count = min(len(room), len(payload))
            # NumPy copies without the interpreter lock, so gRPC's threads keep reading meanwhile.
            np.copyto(np.asarray(room[:count]), np.asarray(payload[:count]))
            room, payload = room[count:], payload[count:]
    if payload:
        raise InvalidArgument(f"the chunks hold {received} bytes; expected {expected}")
