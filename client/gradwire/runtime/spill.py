"""Keeps the client's copies of large values in unlinked temporary files, and not in memory.

Files are only ever added to, because a forked child shares them. Space comes back by compaction instead: once a file
is mostly garbage, its live copies move to a newer one.
"""

import mmap
import os
import tempfile
import time
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from gradwire.local import dense
from gradwire.local.operand import Operand
from gradwire_protos.errors import LimitExceeded
from gradwire_protos.ir.indices import Array
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import framing

_SPILLED_FROM_BYTES = 256 << 10
# A file is full at this size, or at this share of all files if that is more. So their number grows as a logarithm.
_FILE_BYTES = 64 << 20
_FILE_SHARE = 8
_COMPACTION_SECONDS = 1.0


class _File:
    def __init__(self, capacity: int) -> None:
        self.stream = tempfile.TemporaryFile(prefix="gradwire-", buffering=0)  # noqa: SIM115
        self.size, self.capacity = 0, capacity
        self.writer = os.getpid()
        self.copies: list[weakref.ref[Spilled]] = []
        self._mapping: weakref.ref[mmap.mmap] | None = None
        weakref.finalize(self, self.stream.close)

    def mapping(self) -> mmap.mmap:
        """Shared by all who read at one time, because each mapping takes a file descriptor of its own."""
        mapping = self._mapping() if self._mapping else None
        if mapping is None or len(mapping) < self.size:
            mapping = mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return mapping

    def append(self, array: Array) -> int:
        offset = self.size + -self.size % mmap.PAGESIZE
        self.stream.seek(offset)
        for piece in framing.pieces(array):
            while piece:
                piece = piece[self.stream.write(piece) :]
        self.size = offset + array.nbytes
        return offset


class Spilled:
    place: tuple[_File, int]

    def __init__(self, array: Array) -> None:
        self._shape, self._dtype = array.shape, array.dtype.newbyteorder("<")
        self.nbytes = array.nbytes

    def load(self) -> Array:
        """A read-only array, which takes memory only for as long as it is held."""
        file, offset = self.place
        return np.ndarray(self._shape, self._dtype, file.mapping(), offset)


def loaded(values: Any) -> Array:
    array: Array = values.load() if isinstance(values, Spilled) else values
    return array


class Spill:
    """Any thread may `copy`, and one may `compact`."""

    def __init__(self) -> None:
        self._files: list[weakref.ref[_File]] = []
        # Those with room. A writer takes one out while it writes, which needs no lock.
        self._open: list[weakref.ref[_File]] = []
        self._compact_at = 0.0

    def copy(self, operand: Operand) -> Operand:
        array = dense.to_host(operand.values)
        try:
            values = dense.snapshot(array) if array.nbytes < _SPILLED_FROM_BYTES else self._write(Spilled(array), array)
        except OSError as error:
            raise LimitExceeded(
                f"a copy of {format_size(array.nbytes)} cannot be kept in {tempfile.gettempdir()}: {error.strerror}; "
                "point TMPDIR at more room"
            ) from None
        return Operand(operand.spec, values, pattern=operand.pattern)

    def _write(self, spilled: Spilled, array: Array) -> Spilled:
        file = None
        with suppress(IndexError):
            file = self._open.pop()()
        if file is None or file.writer != os.getpid():
            total = sum(each.size for known in self._files.copy() if (each := known()))
            file, self._compact_at = _File(max(_FILE_BYTES, total // _FILE_SHARE)), 0.0
            self._files.append(weakref.ref(file))
        try:
            spilled.place = file, file.append(array)
            file.copies.append(weakref.ref(spilled))
        finally:
            if file.size < file.capacity:
                self._open.append(weakref.ref(file))
        return spilled

    def compact(self) -> None:
        """Cheap to call often. What it moves is never more than what it frees."""
        if time.monotonic() < self._compact_at:
            return
        self._compact_at = time.monotonic() + _COMPACTION_SECONDS
        for known in self._files.copy():
            if (file := known()) is None:
                self._files.remove(known)
            elif file.size >= file.capacity:
                live = [copy for each in file.copies.copy() if (copy := each()) and copy.place[0] is file]
                if 2 * sum(copy.nbytes for copy in live) <= file.size:
                    # On a full disk, the copies are safe where they are.
                    with suppress(OSError):
                        for copy in live:
                            self._write(copy, copy.load())
