"""Runs a large call as tiles: smaller calls of the same program, on parts of its operands.

Several are under way at once, so uploads, kernels and downloads overlap. Each is retried by itself.
"""

import errno
import mmap
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from math import ceil, prod
from typing import Any

import numpy as np

from gradwire.calls.tiles import Part, Tile
from gradwire.local import dense, numpy_library
from gradwire.local.library import Home
from gradwire.local.operand import Operand
from gradwire.transport.connection import Connection
from gradwire.transport.progress import Progress
from gradwire_protos.errors import DeadlineExceeded, LimitExceeded
from gradwire_protos.ir.cuts import Cut, cuts_of
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.planning import plan
from gradwire_protos.ir.program import Program
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.wire import codec

# Operands and results together. Smaller tiles fill the pipeline sooner, and larger ones pay for fewer calls.
_TILE_BYTES = 8 << 20
# A tile's work takes several times its bytes, and the server must hold all those under way beside other clients'.
_TILE_SHARE = 32
_TILES_AT_ONCE = 4
# A tile that is this many times as long as its margin repeats little.
_THRIFTY_MARGINS = 8
# A tile that the server refuses is cut into this many.
_SPLIT = 4
# A call below this size is not cut to fit beside other clients' values. It waits for them to go.
SMALLEST_SPLIT_BYTES = 512 << 10
_MAPPED_FROM_BYTES = 256 << 20


def _bytes_of(specs: Sequence[Spec]) -> int:
    return sum([spec.values_bytes for spec in specs])


class Tiling:
    def __init__(self, connection: Connection, program: Program, operands: Sequence[Operand]) -> None:
        self._connection = connection
        self._program = program
        self._operands = operands
        self._plan = plan(program, [operand.spec for operand in operands])
        self._cuts = [cut for cut in cuts_of(self._plan) if self._is_useful(cut)]
        # Sums are kept in double precision until the last tile has been added.
        self._is_summed = [any(cut.outputs[at] is None for cut in self._cuts) for at in range(len(self._plan.outputs))]
        self._lock = threading.Lock()
        self._error: BaseException | None = None

    def _is_useful(self, cut: Cut) -> bool:
        return any(dim is not None and x.shape[dim] > 1 for x, dim in zip(self._plan.inputs, cut.inputs, strict=True))

    @property
    def is_possible(self) -> bool:
        return bool(self._cuts)

    @property
    def is_thrifty(self) -> bool:
        """Whether tiles move little more than the whole call would. What is not cut travels with each of them."""
        specs = (*self._plan.inputs, *self._plan.outputs)
        repeated = [
            spec for at, spec in enumerate(specs) if any((*cut.inputs, *cut.outputs)[at] is None for cut in self._cuts)
        ]
        # A margin's share of a tile is least if every cut that has one is made.
        margins = prod([_THRIFTY_MARGINS * cut.margin or 1 for cut in self._cuts]) * sum(
            [x.dtype.itemsize for x in specs]
        )
        return self.is_possible and max(_bytes_of(repeated) * 16, margins) <= _TILE_BYTES

    def run(self, home: Home) -> list[Operand] | None:
        """None if the client itself has no room for the results."""
        began = time.monotonic()
        self._deadline = began + self._connection.timeout
        self._tile_bytes = min(_TILE_BYTES, ceil(self._connection.limits().memory_limit / _TILE_SHARE))
        inputs = [Part(x.spec, None if x.values is None else dense.to_host(x.values)) for x in self._operands]
        self._cuts.sort(key=lambda cut: (not cut.margin, _stride_of(cut, inputs)), reverse=True)
        is_mapped = home.library is numpy_library.LIBRARY and any(_is_mapped(part.array) for part in inputs)
        try:
            arrays = [
                _allocate(*output, home, is_mapped) for output in zip(self._plan.outputs, self._is_summed, strict=True)
            ]
        except (MemoryError, OSError, RuntimeError, ValueError):
            return None
        whole = Tile.whole(inputs, list(map(Part, self._plan.outputs, arrays)), self._cuts)
        self._tiles = self._cut_to_size(whole)
        with Progress(self._connection.progress, whole.nbytes()) as self._progress:
            self._work_together()
        self._connection.note_transfer(whole.nbytes(), time.monotonic() - began)
        return [
            Operand(spec, home.from_host(dense.rounded(array, spec.dtype) if is_summed else array, spec.dtype))
            for spec, array, is_summed in zip(self._plan.outputs, arrays, self._is_summed, strict=True)
        ]

    def _cut_to_size(self, tile: Tile) -> Iterator[Tile]:
        chosen, count = tile.next_cut(), ceil(tile.nbytes() / self._tile_bytes)
        if chosen is None or count <= 1:
            yield tile
            return
        cut, most = chosen
        for part in tile.split(cut, min(count, most)):
            yield from [part] if count <= most else self._cut_to_size(part)

    def _work_together(self) -> None:
        target = self._connection.target
        count = _TILES_AT_ONCE * (1 if target.balance == "sticky" else max(len(target.addresses), 1))
        helpers = [threading.Thread(target=self._work, name="gradwire-tiles", daemon=True) for _ in range(count - 1)]
        for helper in helpers:
            helper.start()
        self._work()
        if self._error is None:
            try:
                for helper in helpers:
                    helper.join()
            except BaseException as interrupt:
                self._error = interrupt
        # After an error, the tiles under way finish by themselves, into memory that nobody will read.
        if self._error:
            raise self._error

    def _work(self) -> None:
        try:
            while self._error is None:
                with self._lock:
                    tile = next(self._tiles, None)
                if tile is None:
                    return
                self._run_or_split(tile)
        except BaseException as error:
            self._error = self._error or error

    def _run_or_split(self, tile: Tile) -> None:
        try:
            self._run(tile)
        except LimitExceeded as error:
            if not error.lacks_memory:
                raise
            if not (chosen := tile.next_cut()):
                shapes = " and ".join(str(part.spec.shape) for part in tile.operands() if part.spec.shape)
                raise LimitExceeded(
                    f"{error}, even for the smallest tile, of shape {shapes}; "
                    "work along fewer or shorter dims at once, or raise the server's --memory-limit"
                ) from None
            cut, most = chosen
            for part in tile.split(cut, min(_SPLIT, most)):
                if self._error is None:
                    self._run_or_split(part)

    def _run(self, tile: Tile) -> None:
        targets = [part.array for part in tile.targets() if part.array is not None]
        # Results arrive in order, and a failed attempt has allocated either all of them or none.
        places = cycle(zip(targets, self._is_summed, strict=True))

        def allocate(shape: Shape, dtype: DType) -> Array:
            target, is_summed = next(places)
            is_direct = target.shape == shape and target.flags.c_contiguous and not is_summed
            return target if is_direct else codec.empty(shape, dtype)

        if time.monotonic() >= self._deadline:
            raise DeadlineExceeded(f"the call's tiles were not done within {self._connection.timeout:g} s")
        tensors = [codec.HostTensor(part.spec, part.array) for part in tile.operands()]
        can_shrink = tile.nbytes() >= SMALLEST_SPLIT_BYTES and tile.next_cut() is not None
        within = self._deadline, self._progress
        results = self._connection.call(self._program, tensors, allocate, within, lambda: can_shrink).results
        for at, (result, target, is_summed) in enumerate(zip(results, targets, self._is_summed, strict=True)):
            assert result.values is not None
            values = tile.without_margins(at, result.values)
            if is_summed:
                with self._lock:
                    target += dense.widened(values, result.spec.dtype)
            elif result.values is not target:
                target[...] = values


def _allocate(spec: Spec, is_summed: bool, home: Home, is_mapped: bool) -> Array:
    """Operands that are mapped from files may be larger than memory, and so may their results."""
    if is_summed:
        return np.zeros(spec.shape, complex if spec.dtype.is_complex else float)
    if is_mapped and spec.values_bytes >= _MAPPED_FROM_BYTES:
        return _mapped_array(spec.shape, spec.dtype.storage)
    return home.library.allocate(spec.shape, spec.dtype)


def _stride_of(cut: Cut, inputs: Sequence[Part]) -> int:
    """Cutting where memory is farthest apart reads a mapped file in the longest runs."""
    pairs = [(part.array, dim) for part, dim in zip(inputs, cut.inputs, strict=True) if part.array is not None]
    largest, dim = max(pairs, key=lambda pair: pair[0].size, default=(None, None))
    return -1 if largest is None or dim is None else int(abs(largest.strides[dim]))


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def _mapped_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array in an unlinked temporary file."""
    # Writing to a mapping that the disk has no room for would kill the process.
    if shutil.disk_usage(tempfile.gettempdir()).free < prod(shape) * dtype.itemsize:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile(prefix="gradwire-") as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
