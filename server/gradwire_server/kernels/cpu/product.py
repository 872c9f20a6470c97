"""Sparse times sparse, a block of rows at a time on all cores.

SciPy's own product drops sums that are zero and leaves rows unsorted. So a block lists its terms, sorts them by
transposing twice, which takes linear time, and adds up the neighbours that share a column.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from gradwire_protos.ir.indices import Array
from gradwire_server.backend import Csr
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.cpu.blocks import THREADS, joined, map_blocks
from gradwire_server.kernels.cpu.sparsetools import Rows

_BLOCK_TERMS = 1 << 17
# A row of `a` with more entries than this could lose digits in its sums, which then get a wider type.
_LONG_ROW = 256
_WIDER = {"f": np.float64, "d": np.longdouble, "F": np.complex128, "D": np.clongdouble}


def multiply_sparse(a: Csr, b: Csr, reserve: Callable[[int, int], None], check: Callable[[], None]) -> Csr:
    columns = b.shape[1]
    a_crow, a_col, a_values = (x.numpy() for x in a[:3])
    b_crow, b_col, b_values = (x.numpy() for x in b[:3])
    terms_before_entry = np.zeros(len(a_col) + 1, np.int64)
    np.cumsum(np.diff(b_crow).take(a_col), out=terms_before_entry[1:])
    terms_before_row = terms_before_entry.take(a_crow)
    # Transposing takes time for every column, so a block should have more terms than that.
    step = max(_BLOCK_TERMS, 2 * columns)
    cuts = terms_before_row.searchsorted(np.arange(step, terms_before_row[-1], step))
    edges = np.unique(np.concatenate([[0], cuts, [a.shape[0]]]))
    longest = int(np.diff(terms_before_row.take(edges)).max())
    most = int(np.diff(terms_before_row).clip(max=np.count_nonzero(np.bincount(b_col))).sum())
    index_type = np.int32 if max(most, longest, len(a_col), len(b_col), *a.shape, columns) < 2**31 - 1 else np.int64
    per_term = 2 * np.dtype(index_type).itemsize + 4 * a_values.itemsize
    reserve(most, min(THREADS, len(edges) - 1) * (longest * per_term + 8 * columns))
    right = Rows(b_crow.astype(index_type, copy=False), b_col.astype(index_type, copy=False), b_values)

    def multiply(span: tuple[int, int]) -> Rows:
        check()
        crow = a_crow[span[0] : span[1] + 1]
        entries = slice(crow[0], crow[-1])
        starts = terms_before_entry[crow[0] : crow[-1] + 1] - terms_before_entry[crow[0]]
        terms = sparsetools.scaled_rows(right, a_col[entries], a_values[entries], starts)
        terms = terms._replace(crow=terms.crow.take(crow - crow[0]))
        terms = sparsetools.transposed(terms, columns)
        terms = sparsetools.transposed(terms, len(crow) - 1)
        if np.diff(crow).max() > _LONG_ROW:
            terms = terms._replace(values=terms.values.astype(_WIDER.get(a_values.dtype.char, a_values.dtype)))
        sums = sparsetools.add_duplicates(terms, columns)
        # A block that shrank much is copied, or it would hold on to the memory of its terms.
        has_shrunk = 1.1 * len(sums.col) < len(terms.col)
        with np.errstate(over="ignore"):
            values = sums.values.astype(a_values.dtype, copy=has_shrunk)
        return Rows(np.diff(sums.crow), sums.col.copy() if has_shrunk else sums.col, values)

    lengths, cols, sums = zip(*map_blocks(multiply, list(pairwise(edges))), strict=True)
    crow: Array = np.cumsum(np.concatenate([[0], *lengths]), dtype=index_type)
    col, values = (joined(parts) if len(parts) > 1 else torch.from_numpy(parts[0]) for parts in (cols, sums))
    return Csr(torch.from_numpy(crow), col, values, (a.shape[0], columns))
