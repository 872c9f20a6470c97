"""SciPy's compiled loops over CSR arrays. They are private, so every use of them is in this file.

The public classes copy and check their arrays, and allocate results. These loops do neither, and free the interpreter.
"""

import numpy as np
from scipy.sparse import _sparsetools  # type: ignore[attr-defined]

from gradwire_protos.ir.indices import Array

IN_FIRST, IN_SECOND = 1, 2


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
