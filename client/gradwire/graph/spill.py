"""Large arrays in unlinked temporary files, and not in memory: copies of values on the server, and huge results."""

import errno
import mmap
import os
import shutil
import tempfile
import weakref
from math import prod
from typing import Any

import numpy as np

from gradwire.local import dense
from gradwire_protos.errors import LimitExceeded
from gradwire_protos.ir.indices import Array
from gradwire_protos.sizes import format_size
from gradwire_protos.wire import framing

SPILLED_FROM_BYTES = 256 << 10
# Copies share a file, to spare file descriptors. Its space comes back once all of them have gone.
_FILE_BYTES = 64 << 20


class _File:
    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(prefix="gradwire-", buffering=0)  # noqa: SIM115
        self.size = 0
        # A forked child shares the file's contents, so it may read them but must not add to them.
        self.writer = os.getpid()
        self._mapping: weakref.ref[mmap.mmap] | None = None
        weakref.finalize(self, self.stream.close)

    def mapping(self) -> mmap.mmap:
        """Shared by all who read at one time, because each mapping takes a file descriptor of its own."""
        mapping = self._mapping() if self._mapping else None
        if mapping is None or len(mapping) < self.size:
            mapping = mmap.mmap(self.stream.fileno(), self.size, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return mapping


class Spilled:
    def __init__(self, file: _File, offset: int, array: Array) -> None:
        self._file, self._offset = file, offset
        self._shape, self._dtype = array.shape, array.dtype.newbyteorder("<")
        self.nbytes = array.nbytes

    def load(self) -> Array:
        """A read-only array, which takes memory only for as long as it is held."""
        return np.ndarray(self._shape, self._dtype, self._file.mapping(), self._offset)


def loaded(values: Any) -> Array:
    array: Array = values.load() if isinstance(values, Spilled) else values
    return array


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def mapped_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array in an unlinked temporary file."""
    # Writing to a mapping that the disk has no room for would kill the process.
    if shutil.disk_usage(tempfile.gettempdir()).free < prod(shape) * dtype.itemsize:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile(prefix="gradwire-") as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class Spill:
    def __init__(self) -> None:
        self._file: weakref.ref[_File] | None = None

    def copy(self, values: Any) -> Array | Spilled:
        array = dense.to_host(values)
        if array.nbytes < SPILLED_FROM_BYTES:
            return dense.snapshot(array)
        try:
            return self._write(array)
        except OSError as error:
            raise LimitExceeded(
                f"a copy of {format_size(array.nbytes)} cannot be kept in {tempfile.gettempdir()}: {error.strerror}; "
                "point TMPDIR at more room"
            ) from None

    def _write(self, array: Array) -> Spilled:
        file = self._file() if self._file else None
        if file is None or file.writer != os.getpid() or file.size + array.nbytes > _FILE_BYTES:
            file = _File()
            self._file = weakref.ref(file)
        offset = file.size + -file.size % mmap.PAGESIZE
        file.stream.seek(offset)
        for piece in framing.pieces(array):
            while piece:
                piece = piece[file.stream.write(piece) :]
        file.size = offset + array.nbytes
        return Spilled(file, offset, array)
