"""A snapshot of a sparse tensor's index arrays, and the little index work that the client must do."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import Array, Index, check_index, narrowest_index_type
from gradwire_protos.ir.spec import Layout, Shape

# Temporaries of this many entries stay in the cache. Those of a large pattern would be fresh pages, which cost more.
_BLOCK = 1 << 16


def _are_equal(a: Array, b: Array) -> bool:
    blocks = [slice(start, start + _BLOCK) for start in range(0, a.shape[-1], _BLOCK)]
    return a.shape == b.shape and all(np.array_equal(a[..., block], b[..., block]) for block in blocks)


class Canonical(NamedTuple):
    pattern: "Pattern"
    # For each distinct position, the first listed entry on it; None if the listing was canonical already.
    first: Array | None


class Pattern:
    """Positions within `shape`, the sparse dims, in the order listed and with any duplicates."""

    def __init__(self, shape: Shape, index: Index, *, is_canonical: bool = False) -> None:
        self.shape = shape
        self.index = index
        self.layout = Layout.COO if len(index) == 1 else Layout.CSR
        self._is_canonical = is_canonical
        self._canonical: Canonical | None = None

    @classmethod
    def snapshot(cls, shape: Shape, index: Index, likely: "Pattern | None" = None) -> "Pattern":
        """A copy of a caller's arrays, checked first so that narrowing them cannot hide a bad index.

        If they hold the `likely` pattern, that serves as the copy.
        """
        if likely is not None and likely.equals(cls(shape, index)):
            return likely
        check_index(index, shape)
        storage = narrowest_index_type(shape, index[-1].shape[-1]).storage
        return cls(shape, tuple(np.array(part, storage, order="C") for part in index))

    @classmethod
    def of_keys(cls, shape: Shape, keys: Array, layout: Layout, *, is_canonical: bool = True) -> "Pattern":
        """From row-major offsets, sorted at least by row."""
        storage = narrowest_index_type(shape, len(keys)).storage
        if layout is Layout.COO:
            indices = np.empty((len(shape), len(keys)), storage)
            for dim in reversed(range(len(shape))):
                keys, indices[dim] = np.divmod(keys, max(shape[dim], 1))
            return cls(shape, (indices,), is_canonical=is_canonical)
        batches, (rows, columns) = prod(shape[:-2]), shape[-2:]
        row, col = np.divmod(keys, max(columns, 1))
        crow = np.zeros((batches, rows + 1), storage)
        np.cumsum(np.bincount(row, minlength=batches * rows).reshape(batches, rows), axis=1, out=crow[:, 1:])
        return cls(shape, (crow.reshape(-1), col.astype(storage)), is_canonical=is_canonical)

    def __len__(self) -> int:
        return int(self.index[-1].shape[-1])

    def index_type(self, is_wide: bool) -> dtypes.DType:
        """What a caller gets: int32 only if it gave that, and the positions fit."""
        return dtypes.INT64 if is_wide or self.index[0].itemsize == 8 else dtypes.INT32

    def keys(self) -> Array:
        """Each entry's row-major offset."""
        if self.layout is Layout.CSR:
            crow, col = self.index
            lengths = np.diff(crow.reshape(-1, self.shape[-2] + 1)).reshape(-1)
            used = np.flatnonzero(lengths)
            row_keys: Array = np.repeat(used * self.shape[-1], lengths[used]) + col
            return row_keys
        keys = np.zeros(len(self), np.int64)
        for coordinate, length in zip(self.index[0], self.shape, strict=True):
            keys *= length
            keys += coordinate
        return keys

    def _keys_in_blocks(self) -> Iterator[Array]:
        """Each block ends with the first key of the next."""
        if self.layout is Layout.CSR:
            yield self.keys()
            return
        for start in range(0, len(self), _BLOCK):
            yield Pattern(self.shape, (self.index[0][:, start : start + _BLOCK + 1],)).keys()

    def canonical(self) -> Canonical:
        if self._canonical is None and not self._is_canonical:
            self._is_canonical = all((keys[1:] > keys[:-1]).all() for keys in self._keys_in_blocks())
            if not self._is_canonical:
                distinct, first = np.unique(self.keys(), return_index=True)
                self._canonical = Canonical(Pattern.of_keys(self.shape, distinct, self.layout), first)
        return self._canonical or Canonical(self, None)

    def count_distinct(self) -> int:
        return len(self.canonical().pattern)

    def equals(self, other: "Pattern") -> bool:
        is_alike = self.shape == other.shape and self.layout is other.layout
        return self is other or (is_alike and all(map(_are_equal, self.index, other.index)))

    def as_coo(self) -> "Pattern":
        if self.layout is Layout.COO:
            return self
        return Pattern.of_keys(self.shape, self.keys(), Layout.COO, is_canonical=self._is_canonical)

    def keys_within(self, shape: Shape) -> Array:
        """The keys once the sparse dims have grown to `shape`, so that each element of a block is an entry."""
        block = prod(shape[len(self.shape) :])
        if block == 1 or not len(self):
            return self.keys()
        keys: Array = self.keys()[:, None] * block + np.arange(block)
        return keys.reshape(-1)

    def union(self, other: "Pattern") -> "Pattern":
        """In this layout, with the sparse dims of the one that has more."""
        shape = max(self.shape, other.shape, key=len)
        return Pattern.of_keys(shape, np.union1d(self.keys_within(shape), other.keys_within(shape)), self.layout)

    def transposed(self) -> tuple["Pattern", Array]:
        """The pattern with its last two dims swapped, and where each of its entries comes from."""
        *batch, rows, columns = self.shape
        outer, col = np.divmod(self.keys(), max(columns, 1))
        matrix, row = np.divmod(outer, max(rows, 1))
        keys = (matrix * columns + col) * rows + row
        order = np.argsort(keys, kind="stable")
        return Pattern.of_keys((*batch, columns, rows), keys[order], self.layout, is_canonical=False), order
