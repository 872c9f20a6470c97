"""SciPy's compiled loops over CSR arrays. They are private, so every use of them is in this file.

The public classes copy and check their arrays, and allocate results. These loops do neither, and free the interpreter.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import _sparsetools

from gradwire_protos.ir.indices import Array


class SparseVector(NamedTuple):
    """A sparse vector: increasing int64 keys, and a value for each."""

    keys: Array
    values: Array


class Rows(NamedTuple):
    """A CSR matrix whose rows need not be sorted. `crow` and `col` share a type."""

    crow: Array
    col: Array
    values: Array


def _combine(loop: Callable[..., None], first: SparseVector, second: SparseVector) -> SparseVector:
    """Runs one of SciPy's elementwise loops on two matrices of one row. It drops the results that are zero."""
    operands = [part for keys, values in (first, second) for part in (np.array([0, len(keys)]), keys, values)]
    most = len(first.keys) + len(second.keys)
    crow, keys, values = np.empty(2, np.int64), np.empty(most, np.int64), np.empty(most, first.values.dtype)
    loop(1, np.iinfo(np.int64).max, *operands, crow, keys, values)
    return SparseVector(keys[: crow[1]], values[: crow[1]])


plus = partial(_combine, _sparsetools.csr_plus_csr)
minus = partial(_combine, _sparsetools.csr_minus_csr)
times = partial(_combine, _sparsetools.csr_elmul_csr)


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


def counting_sort(values: Array, digits: Array, radix: int, out: Array) -> Array:
    """Writes the values in the stable order of their digits, and gives the edges of the digits' runs."""
    crow = np.empty(radix + 1, digits.dtype)
    # The digits are the rows of a matrix. Its columns are never looked at, so the digits serve for those too.
    _sparsetools.coo_tocsr(radix, 0, len(values), digits, digits, values, crow, np.empty_like(digits), out)
    return crow


def gather_runs(values: Array, edges: Array, chosen: Array, out: Array) -> None:
    """Writes the chosen runs of int64 values end to end. Run `i` is `values[edges[i] : edges[i + 1]]`."""
    # The values are the columns of a matrix. Its own values are never looked at, so any bytes serve for those.
    unread = values.view(np.int8)
    _sparsetools.csr_row_index(len(chosen), chosen, edges, values, unread, out, np.empty(len(out), np.int8))


def add_duplicates(matrix: Rows, columns: int) -> Rows:
    """Works in place, on sorted rows. Sums that are zero stay stored."""
    _sparsetools.csr_sum_duplicates(len(matrix.crow) - 1, columns, *matrix)
    count = matrix.crow[-1]
    return Rows(matrix.crow, matrix.col[:count], matrix.values[:count])


def times_vector(matrix: Rows, vector: Array, out: Array) -> None:
    out.fill(0)
    _sparsetools.csr_matvec(len(out), len(vector), *matrix, vector, out)
