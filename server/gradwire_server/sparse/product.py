"""Sparse times sparse.

Each term multiplies an entry of a with one of b, and adds to an entry of the result. There can be
far more terms than entries, so they are listed a block at a time and never all kept.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_server.kernels.registry import Budget, Context
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import unread
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.sums import add_up, take
from gradwire_server.sparse.tensor import Sparse
from gradwire_server.torch_types import is_inexact

_BLOCK_TERMS = 1 << 20
_BYTES_PER_TERM = 128
_BYTES_PER_ENTRY = 56


class _Terms:
    """The terms of a product. `a_inner` is the row of b that each entry of a meets."""

    def __init__(self, a_row: Tensor, a_inner: Tensor, b: Pattern, rows: int, budget: Budget) -> None:
        self._budget = budget
        self._a_row = a_row
        self._shape = (rows, b.shape[-1])
        b_row, self._b_col = patterns.divide(b.keys, b.shape[-1])
        self._first = torch.searchsorted(b_row, a_inner)
        self._counts = torch.searchsorted(b_row, a_inner, right=True) - self._first
        self._sole_block: tuple[Tensor, Tensor, Tensor] | None = None

    def find_pattern(self, itemsize: int) -> Tensor:
        """The result's keys, after reserving room for as many as the patterns could give."""
        _, row_of, entries = torch.unique_consecutive(self._a_row, return_inverse=True, return_counts=True)
        per_row = add_up(self._counts, row_of, len(entries))
        most = int(per_row.clamp(max=len(torch.unique(self._b_col))).sum())
        # Blocks end with whole rows, so that no two share an entry of the result.
        _, rows_per_block = torch.unique_consecutive(per_row.cumsum(0) // _BLOCK_TERMS, return_counts=True)
        self._edges = [0, *take(entries.cumsum(0), rows_per_block.cumsum(0) - 1).tolist()]
        longest = min(int(per_row.sum()), _BLOCK_TERMS + int(per_row.max())) if len(per_row) else 0
        try:
            self._budget.reserve(most * (_BYTES_PER_ENTRY + 3 * itemsize) + longest * _BYTES_PER_TERM)
        except LimitExceeded as error:
            raise LimitExceeded(f"the product fills in to as many as {most} entries, so {error}") from None
        blocks = [self._a_row[:0]]
        for of_a, of_b, keys in self._list():
            pattern, of_result = patterns.grouped(keys, self._shape)
            blocks.append(pattern.keys)
            if len(self._edges) == 2:
                self._sole_block = (of_a, of_b, of_result)
        self._keys = torch.cat(blocks)
        return self._keys

    def _list(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for start, stop in pairwise(self._edges):
            self._budget.check()
            counts = self._counts[start:stop]
            owner = torch.repeat_interleave(counts)
            shift = self._first[start:stop] - (counts.cumsum(0) - counts)
            of_a, of_b = owner + start, take(shift, owner) + patterns.arange(len(owner), owner)
            yield of_a, of_b, take(self._a_row, of_a) * self._shape[1] + take(self._b_col, of_b)

    def blocks(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """For each term, its entry of a, of b and of the result."""
        if self._sole_block:
            yield self._sole_block
        else:
            for of_a, of_b, keys in self._list():
                yield of_a, of_b, torch.searchsorted(self._keys, keys)

    def length(self, side: int) -> int:
        return len((self._a_row, self._b_col, self._keys)[side])


class _Contract(torch.autograd.Function):
    """Sums the terms of two of the three sides (a, b, result) onto the third. Its gradients do the same."""

    @staticmethod
    def forward(ctx: Any, terms: _Terms, sides: tuple[int, int, int], x: Tensor, y: Tensor, skip: bool) -> Tensor:
        ctx.terms, ctx.sides = terms, sides
        ctx.save_for_backward(x, y)
        of_x, of_y, onto = sides
        if skip:
            return unread(x, terms.length(onto))
        total = x.new_zeros(terms.length(onto))
        for block in terms.blocks():
            total.index_add_(0, block[onto], take(x, block[of_x]) * take(y, block[of_y]))
        return total

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        of_x, of_y, onto = ctx.sides
        _, _, needs_x, needs_y, _ = ctx.needs_input_grad
        for_x = _Contract.apply(ctx.terms, (onto, of_y, of_x), cotangent, y.conj(), False) if needs_x else None
        for_y = _Contract.apply(ctx.terms, (onto, of_x, of_y), cotangent, x.conj(), False) if needs_y else None
        return None, None, for_x, for_y, None


def sparse_times_sparse(context: Context, a: Sparse, b: Sparse, shape: tuple[int, ...]) -> Sparse:
    """For matrices or batches without dense dims. `shape` is the product's."""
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
    pattern = Pattern(shape, terms.find_pattern(max(a_values.element_size(), 8)))
    x, y = (a_values, b.values) if is_inexact(a_values) else (a_values.long(), b.values.long())
    return Sparse(pattern, _Contract.apply(terms, (0, 1, 2), x, y, context.graph_only).to(a_values.dtype))


def _checked_size(batch: int, matrix_shape: tuple[int, ...]) -> int:
    if batch * prod(matrix_shape) >= 2**63:
        raise LimitExceeded(f"a, repeated for {batch} batches, would have more than 2^63 - 1 elements")
    return prod(matrix_shape)
