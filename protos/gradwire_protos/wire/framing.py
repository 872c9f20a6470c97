"""Large buffers as a run of chunk messages.

A chunk is field 1 of any request or reply. Writing its tag and length by hand gives valid protobuf
without the two copies that the protobuf runtime would make.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.indices import Array

CHUNK_BYTES = 1 << 20
# Up to this total, chunks are half as long, so that the reader has work while the writer copies the next.
_SHORT_RUN_BYTES = 8 << 20
# A short remainder joins the chunk before it, since each message has a cost of its own.
SLACK_BYTES = 128 << 10
# For a link so slow that a long chunk would look like a stall.
_SHORT_CHUNK_BYTES = 32 << 10
_CHUNK_TAG = 0x0A
# The tag, and the length as a varint.
_PREFIX = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]")
# NumPy copies without the interpreter lock, so that gRPC's threads keep reading. It is slower to start.
_UNLOCKED_COPY_BYTES = 64 << 10
_NOTHING = memoryview(b"")

M = TypeVar("M", bound=Message)


def parse(kind: type[M], message: bytes) -> M:
    try:
        return kind.FromString(message)
    except DecodeError as error:
        raise InvalidArgument(f"the message is not valid protobuf: {error}") from None


@lru_cache(256)
def _prefix(length: int) -> bytes:
    prefix = bytearray([_CHUNK_TAG])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


@lru_cache(256)
def _span_after(prefix: bytes) -> tuple[int, int]:
    length = sum([(byte & 0x7F) << 7 * place for place, byte in enumerate(prefix[1:])])
    return len(prefix), len(prefix) + length


class LazyArray:
    """Stands for an array that is made a block at a time as it is sent, and so never takes its own size in memory."""

    def __init__(self, blocks: Iterable[Array], size: int, itemsize: int) -> None:
        self.blocks, self.itemsize, self.nbytes = blocks, itemsize, size * itemsize


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array."""
    return array.data.cast("B") if array.size else _NOTHING


def _is_plain(array: Array | LazyArray) -> bool:
    """Whether its memory holds just what the wire does."""
    return not isinstance(array, LazyArray) and array.flags.c_contiguous and array.dtype.str[0] != ">"


def pieces(array: Array | LazyArray, longest: int = CHUNK_BYTES) -> Iterator[memoryview]:
    """The little-endian, row-major bytes of any array, a piece at a time."""
    if isinstance(array, LazyArray):
        for block in array.blocks:
            yield from pieces(block, longest)
        return
    is_plain = _is_plain(array)
    if is_plain or array.nbytes <= longest:
        memory = bytes_of(array if is_plain else np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        for start in range(0, len(memory), longest):
            yield memory[start : start + longest]
        return
    # A strided array is copied a few rows at a time, so that it never exists twice.
    rows = longest // (array.nbytes // len(array))
    for start in range(0, len(array), max(rows, 1)):
        yield from pieces(array[start : start + rows] if rows else array[start], longest)


def one_message(header: bytes, arrays: Sequence[Array], nbytes: int) -> bytes:
    """For contiguous little-endian arrays that hold `nbytes`."""
    return b"".join((_prefix(nbytes), *arrays, header))  # type: ignore[arg-type]


def messages(
    header: bytes, arrays: Sequence[Array], nbytes: int, short_chunks: bool = False
) -> Iterable[tuple[bytes, bool]]:
    """The arrays, which hold `nbytes`, as chunks, each with whether it is the last. `header` joins the first."""
    longest, slack = (_SHORT_CHUNK_BYTES, 0) if short_chunks else (CHUNK_BYTES, SLACK_BYTES)
    # What fits one message goes as one, since a second costs more than the overlap gains.
    if nbytes <= longest + slack:
        if nbytes and len(header) <= CHUNK_BYTES and all(map(_is_plain, arrays)):
            return ((one_message(header, arrays, nbytes), True),)
    elif nbytes <= _SHORT_RUN_BYTES:
        longest = min(longest, CHUNK_BYTES // 2)
    return _in_pieces(header, arrays, longest, slack)


def _in_pieces(header: bytes, arrays: Sequence[Array], longest: int, slack: int) -> Iterator[tuple[bytes, bool]]:
    batch: list[memoryview] = []
    size = 0
    for array in arrays:
        for piece in pieces(array, longest):
            if len(header) > CHUNK_BYTES:
                yield header, False
                header = b""
            if size + len(piece) > longest + slack:
                yield b"".join((_prefix(size), *batch, header)), False
                batch, size, header = [], 0, b""
            batch.append(piece)
            size += len(piece)
    if size or header:
        yield b"".join((_prefix(size), *batch, header)) if size else header, True


def split(message: bytes) -> tuple[memoryview, bytes]:
    """The chunk that a message starts with, if any, and its other fields."""
    if prefix := _PREFIX.match(message):
        start, end = _span_after(prefix[0])
        if end <= len(message):
            return memoryview(message)[start:end], message[end:]
    return _NOTHING, message


class Filler:
    """Copies chunks into contiguous arrays until they are exactly full."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays = arrays
        # What remains to be filled, with the next room last.
        self._rooms = [bytes_of(array) for array in reversed(arrays) if array.size]
        self._received = 0

    @property
    def is_full(self) -> bool:
        return not self._rooms

    def add(self, message: bytes | None) -> None:
        """None is the end of the stream."""
        if message is None:
            raise InvalidArgument(f"the stream ended after {self._received} of {self._total()} bytes")
        payload, others = split(message)
        if others or not payload:
            raise InvalidArgument("expected a chunk of data and nothing else, since the call is not complete")
        self.copy(payload)

    def fill(self, next_message: Callable[[], bytes | None]) -> None:
        while self._rooms:
            self.add(next_message())

    def copy(self, payload: memoryview) -> None:
        self._received += len(payload)
        while payload:
            if not self._rooms:
                raise InvalidArgument(f"the chunks hold {self._received} bytes; expected {self._total()}")
            room = self._rooms.pop()
            count = min(len(room), len(payload))
            if count < _UNLOCKED_COPY_BYTES:
                room[:count] = payload[:count]
            else:
                np.copyto(np.asarray(room[:count]), np.asarray(payload[:count]))
            if count < len(room):
                self._rooms.append(room[count:])
            payload = payload[count:]

    def _total(self) -> int:
        return sum([array.nbytes for array in self._arrays])
