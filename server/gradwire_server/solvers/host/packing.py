"""A set-up as one block of bytes, which crosses a pipe in one piece and is one entry of the cache.

It starts with the number of vectors, and then the type and length of each, all as int64.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

TYPES = ("int32", "int64", "float64", "complex128")
_ALIGNMENT = 64


def _padding(nbytes: int) -> int:
    return -nbytes % _ALIGNMENT


def pieces(arrays: Sequence[NDArray[Any]]) -> list[memoryview]:
    """The block is these, one after the other."""
    table = [len(arrays), *[fact for x in arrays for fact in (TYPES.index(x.dtype.name), x.size)]]
    vectors = [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in (np.array(table, np.int64), *arrays)]
    return [piece for x in vectors for piece in (x.data, memoryview(bytes(_padding(len(x)))))]


def table_bytes(count: int) -> int:
    return 8 * (1 + 2 * count)


def places(table: Sequence[int]) -> Iterator[tuple[str, slice]]:
    """The type of each vector, and where it lies in the block."""
    end = table_bytes(table[0])
    for code, length in zip(table[1::2], table[2::2], strict=True):
        start = end + _padding(end)
        end = start + length * np.dtype(TYPES[code]).itemsize
        yield TYPES[code], slice(start, end)
