"""SciPy's compiled loops over CSR arrays. They are private, so every use of them is in this file.

The public classes copy and check their arrays, and allocate results. These loops do neither, and free the interpreter.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import _sparsetools

from gradwire_protos.ir.indices import Array

IN_FIRST, IN_SECOND = 1, 2


class Rows(NamedTuple):
    """A CSR matrix whose rows need not be sorted. `crow` and `col` share a type."""

    crow: Array
    col: Array
    values: Array


def merge(first: Array, second: Array) -> tuple[Array, Array]:
    """The union of increasing int64 keys, and for each key the sum of `IN_FIRST` and `IN_SECOND` as they apply."""
    # Each operand is a matrix of one row, whose columns are its keys.
    operands = [
        (np.array([0, len(keys)]), keys, np.full(len(keys), mark, np.uint8))
        for keys, mark in ((first, IN_FIRST), (second, IN_SECOND))
    ]
    most = len(first) + len(second)
    crow, keys, marks = np.empty(2, np.int64), np.empty(most, np.int64), np.empty(most, np.uint8)
    _sparsetools.csr_plus_csr(1, np.iinfo(np.int64).max, *operands[0], *operands[1], crow, keys, marks)
    return keys[: crow[1]], marks[: crow[1]]


def scaled_rows(matrix: Rows, chosen: Array, factors: Array, crow: Array) -> Rows:
    """The chosen rows, each times its factor. `crow` is the result's."""
    crow, chosen = (x.astype(matrix.col.dtype, copy=False) for x in (crow, chosen))
    col, values = np.empty(crow[-1], crow.dtype), np.empty(crow[-1], factors.dtype)
    _sparsetools.csr_row_index(len(chosen), chosen, *matrix, col, values)
    _sparsetools.csr_scale_rows(len(chosen), 0, crow, col, values, factors)
    return Rows(crow, col, values)


def transposed(matrix: Rows, columns: int) -> Rows:
    """Its rows are sorted, and repeats of a position keep their order."""
    result = Rows(np.empty(columns + 1, matrix.col.dtype), np.empty_like(matrix.col), np.empty_like(matrix.values))
    _sparsetools.csr_tocsc(len(matrix.crow) - 1, columns, *matrix, *result)
    return result


def add_duplicates(matrix: Rows, columns: int) -> Rows:
    """Works in place, on sorted rows. Sums that are zero stay stored."""
    _sparsetools.csr_sum_duplicates(len(matrix.crow) - 1, columns, *matrix)
    count = matrix.crow[-1]
    return Rows(matrix.crow, matrix.col[:count], matrix.values[:count])


def times_vector(matrix: Rows, vector: Array, out: Array) -> None:
    out.fill(0)
    _sparsetools.csr_matvec(len(out), len(vector), *matrix, vector, out)
