"""Sparse times sparse.

Each term multiplies an entry of a with one of b, and adds to an entry of the result. There can be
far more terms than entries, so they are listed a block at a time and never all kept.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import LimitExceeded
from gradwire_protos.ir.spec import Layout, Shape
from gradwire_server import backend
from gradwire_server.kernels.registry import Budget, Context
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import matrix_of, unread
from gradwire_server.sparse.pattern import Compressed, Pattern
from gradwire_server.sparse.sums import add_up
from gradwire_server.sparse.tensor import Sparse
from gradwire_server.sparse.totals import Totals
from gradwire_server.torch_types import is_inexact

_BLOCK_TERMS = 1 << 20
_BYTES_PER_TERM = 96
# For an entry of the result: its key twice, its total, and its indices as they are sent.
_BYTES_PER_ENTRY = 48
# The same for a result that stays in compressed rows throughout.
_BYTES_PER_COMPRESSED_ENTRY = 8
# Beyond this many rows or columns for each entry, compressed rows would cost more than the entries themselves.
_LINES_PER_ENTRY = 4

# For each term of a block: its entry of a, of b and of the result.
Block = tuple[Tensor, Tensor, Tensor]


def _reserve(budget: Budget, entry_bytes: int, entries: int, temporaries: int) -> None:
    try:
        budget.reserve(entries * entry_bytes + temporaries)
    except LimitExceeded as error:
        raise LimitExceeded(f"the product fills in to as many as {entries} entries, so {error}") from None


class _Terms:
    """The terms of a product. `a_inner` is the row of b that each entry of a meets."""

    def __init__(self, a_row: Tensor, a_inner: Tensor, b: Pattern, rows: int, budget: Budget) -> None:
        self._budget = budget
        self._a_row = a_row
        self._shape = (rows, b.shape[-1])
        b_row, self._b_col = patterns.divide(b.keys, b.shape[-1])
        first = torch.searchsorted(b_row, a_inner)
        # How many terms the earlier entries of a have.
        self._before = functional.pad((torch.searchsorted(b_row, a_inner, right=True) - first).cumsum(0), (1, 0))
        # Added to a term's number, this gives its entry of b.
        self._shift = first.sub_(self._before[:-1])
        self._sole_block: Block | None = None

    def cut_into_blocks(self, entry_bytes: int) -> None:
        """Also reserves room for a block, and for as many entries as the patterns could give."""
        a_row, before = self._a_row, self._before
        ends_row = functional.pad(a_row[1:] != a_row[:-1], (0, 1), value=True)[: len(a_row)]
        row_start = torch.searchsorted(a_row, a_row)
        per_row = functional.pad((before[1:] - before.index_select(0, row_start)) * ends_row, (0, 1))
        used_columns = (backend.active().sort_keys(self._b_col, self._shape[1])[0].diff() != 0).sum() + 1
        total, widest, most = torch.stack([before[-1], per_row.max(), per_row.minimum(used_columns).sum()]).tolist()
        _reserve(self._budget, entry_bytes, most, min(total, _BLOCK_TERMS + widest) * _BYTES_PER_TERM)
        # Where each block starts, and the last one ends: an entry of a, and the number of that entry's first term.
        edges = {(0, 0), (len(a_row), total)}
        if total > _BLOCK_TERMS:
            # Blocks start with a row, so that no two share an entry of the result.
            marks = torch.arange(_BLOCK_TERMS, total, _BLOCK_TERMS, device=a_row.device)
            cuts = row_start.index_select(0, torch.searchsorted(before, marks, right=True) - 1)
            edges.update(zip(*torch.stack([cuts, before.index_select(0, cuts)]).tolist(), strict=True))
        self._edges = sorted(edges)

    def find_keys(self) -> Tensor:
        """The result's keys. If all terms fit in one block, that is kept, so that they are listed only once."""
        found = [self._a_row[:0]]
        for of_a, of_b, keys in self._list():
            pattern, of_result = patterns.sorted_out(keys, self._shape)
            found.append(pattern.keys)
            if len(self._edges) == 2:
                self._sole_block = (of_a, of_b, of_result)
        self.keys = torch.cat(found)
        return self.keys

    def _list(self) -> Iterator[Block]:
        """For each term: its entry of a, its entry of b, and its key in the result."""
        for (start, first_term), (stop, last_term) in pairwise(self._edges):
            self._budget.check()
            counts = self._before[start : stop + 1].diff()
            of_a = torch.repeat_interleave(counts, output_size=last_term - first_term).add_(start)
            of_b = self._shift.index_select(0, of_a).add_(torch.arange(first_term, last_term, device=of_a.device))
            keys = self._b_col.index_select(0, of_b).add_(self._a_row.index_select(0, of_a), alpha=self._shape[1])
            yield of_a, of_b, keys

    def _blocks(self) -> Iterator[Block]:
        for of_a, of_b, keys in self._list():
            yield of_a, of_b, torch.searchsorted(self.keys, keys)

    def length(self, side: int) -> int:
        return len((self._a_row, self._b_col, self.keys)[side])

    def contract(self, sides: tuple[int, int, int], x: Tensor, y: Tensor) -> Tensor:
        """Multiplies values on two of the three sides (a, b, result), and sums the terms onto the third."""
        of_x, of_y, onto = sides

        def multiplied(block: Block) -> Tensor:
            return x.index_select(0, block[of_x]) * y.index_select(0, block[of_y])

        if len(self._edges) == 2:
            block = self._sole_block = self._sole_block or next(self._blocks())
            return add_up(multiplied(block), block[onto], self.length(onto))
        totals = Totals(x, self.length(onto))
        for block in self._blocks():
            totals.add(block[onto], multiplied(block))
        return totals.result()


class _Contract(torch.autograd.Function):
    """`_Terms.contract`, whose gradients are contractions too. `known` stands for a result that needs no computing."""

    @staticmethod
    def forward(
        ctx: Any, terms: _Terms, sides: tuple[int, int, int], x: Tensor, y: Tensor, known: tuple[Tensor] | None
    ) -> Tensor:
        ctx.terms, ctx.sides = terms, sides
        ctx.save_for_backward(x, y)
        return known[0] if known else terms.contract(sides, x.detach(), y.detach())

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        of_x, of_y, onto = ctx.sides
        _, _, needs_x, needs_y, _ = ctx.needs_input_grad
        for_x = _Contract.apply(ctx.terms, (onto, of_y, of_x), cotangent, y.conj(), None) if needs_x else None
        for_y = _Contract.apply(ctx.terms, (onto, of_x, of_y), cotangent, x.conj(), None) if needs_y else None
        return None, None, for_x, for_y, None


def _by_rows(context: Context, a: Sparse, b: Sparse, shape: Shape) -> Sparse | None:
    """The product outside autograd, if the backend has a kernel for compressed rows and these operands suit it."""
    multiply = backend.active().multiply_sparse
    entries = len(a.pattern), len(b.pattern)
    if not multiply or len(shape) != 2 or not all(entries) or max(*a.shape, *shape) > _LINES_PER_ENTRY * sum(entries):
        return None
    is_compressed = context.result.layout is Layout.CSR and not (a.values.requires_grad or b.values.requires_grad)
    entry_bytes = (_BYTES_PER_COMPRESSED_ENTRY if is_compressed else _BYTES_PER_ENTRY) + 2 * a.values.element_size()
    left, right = (matrix_of(x.pattern).csr(x.values) for x in (a, b))
    crow, col, values, _ = multiply(left, right, partial(_reserve, context.budget, entry_bytes), context.budget.check)
    return Sparse(Pattern(shape, Compressed.narrowed(crow, col, shape[1])), values)


def sparse_times_sparse(context: Context, a: Sparse, b: Sparse, shape: Shape) -> Sparse:
    """For matrices or batches without dense dims. `shape` is the product's."""
    if not is_inexact(a.values) and a.values.dtype != torch.int64:
        wide = sparse_times_sparse(context, a.with_values(a.values.long()), b.with_values(b.values.long()), shape)
        return wide.with_values(wide.values.to(a.values.dtype))
    product = _by_rows(context, a, b, shape)
    if product and not (a.values.requires_grad or b.values.requires_grad):
        return product
    keys, a_values = a.pattern.keys, a.values
    if a.sparse_dim < b.sparse_dim and len(keys):
        # The one matrix serves each batch in which b has entries.
        batches = torch.unique_consecutive(b.pattern.coordinate(0))
        context.budget.reserve(len(batches) * len(keys) * _BYTES_PER_TERM)
        keys = (batches[:, None] * _checked_size(shape[0], a.shape) + keys).reshape(-1)
        a_values = a_values.repeat(len(batches))
    a_row, a_inner = patterns.divide(keys, a.shape[-1])
    if b.sparse_dim == 3:
        a_inner += patterns.divide(a_row, a.shape[-2])[0] * a.shape[-1]
    terms = _Terms(a_row, a_inner, b.pattern, prod(shape[:-1]), context.budget)
    terms.cut_into_blocks(0 if product else _BYTES_PER_ENTRY + 3 * max(a_values.element_size(), 8))
    if product:
        pattern, terms.keys = product.pattern, product.pattern.keys
    else:
        pattern = Pattern(shape, terms.find_keys())
    known = (product.values,) if product else (unread(a_values, len(pattern)),) if context.graph_only else None
    return Sparse(pattern, _Contract.apply(terms, (0, 1, 2), a_values, b.values, known))


def _checked_size(batch: int, matrix_shape: Shape) -> int:
    if batch * prod(matrix_shape) >= 2**63:
        raise LimitExceeded(f"a, repeated for {batch} batches, would have more than 2^63 - 1 elements")
    return prod(matrix_shape)
