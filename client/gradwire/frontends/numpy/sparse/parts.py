"""Keeps a sparse matrix and its `data` in step. While anything holds that, a write to either gives both new values."""

import weakref

from gradwire.frontends.numpy.core import sparse_forms
from gradwire.frontends.numpy.sparse import counts
from gradwire.graph.refs import Cell, Ref
from gradwire.graph.symbolic import Symbolic
from gradwire.local.operand import NUMPY
from gradwire_protos.ir.spec import Layout

OUT_OF_STEP = "at home this write would also reach a matrix or its data, which it cannot here; write to a copy"


class Parts:
    """Ties the cell of a matrix, which owns this, to that of its `data`.

    The data is sorted by rows or by columns, or else `index` lists its positions. Both refer to the value in the cell,
    and not to a transposed view of that.
    """

    def __init__(self, cell: Cell, data: Symbolic, by_columns: bool, index: Symbolic | None = None) -> None:
        self.by_columns, self.index = by_columns, index
        self._data_cell, self._view_of = weakref.ref(data._cell), data._maker()
        # Sorted data can be had again from the matrix, but would no longer tie that to another one.
        self.held = None if index is None and not data._cell.followers else data
        self._is_writing = False
        self.move_to(cell)
        if data._graph is cell.ref.graph:
            data._cell.add_follower(self)

    def move_to(self, cell: Cell) -> None:
        self._cell, cell.parts = weakref.ref(cell), self
        cell.add_follower(self)

    def data(self) -> Symbolic | None:
        cell = self._data_cell()
        return self._view_of(cell) if cell else None

    def follow(self, written: Cell) -> None:
        cell, data = self._cell(), self.data()
        if self._is_writing or cell is None or data is None or cell.parts is not self:
            return
        self._is_writing = True
        try:
            if written is data._cell:
                cell.write(with_values(cell.ref, data._ref(), self.by_columns, self.index))
            elif written is cell and self.index is None:
                data._assign(data._of(Cell(values_in(cell.ref, self.by_columns)), NUMPY))
            elif written is cell:
                # A sum of duplicates cannot be taken apart again.
                cell.parts = None
                data._cell.may_alias(cell, OUT_OF_STEP)
        finally:
            self._is_writing = False


def values_in(matrix: Ref, by_columns: bool) -> Ref:
    counts.counted(matrix)
    return matrix.graph.op("sparse.values", matrix.graph.op("t", matrix) if by_columns else matrix)


def with_values(matrix: Ref, values: Ref, by_columns: bool, index: Symbolic | None) -> Ref:
    op, spec = matrix.graph.op, matrix.value.spec
    if index is not None:
        listed = op("coo", matrix.graph.lift(index)._ref(), values, shape=spec.shape)
        listed.value.counted = matrix.value.counted
        return op("to_sparse_csr", listed) if spec.layout is Layout.CSR else listed
    counts.counted(matrix)
    if by_columns:
        return op("t", op("sparse.with_values", op("t", matrix), values))
    return op("sparse.with_values", matrix, values)


def is_cell_by_columns(x: Symbolic) -> bool:
    return sparse_forms.is_by_columns(x) != sparse_forms.is_transposed(x)


def attach(x: Symbolic, data: Symbolic, index: Symbolic | None = None) -> Symbolic:
    """Makes `data` that of `x`, which has these values already. Without `index`, they are sorted."""
    Parts(x._cell, data, is_cell_by_columns(x), index)
    return x
