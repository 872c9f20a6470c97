"""Sparse times dense, and dense times dense on a pattern. Each is the other's gradient."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_server import backend, derived
from gradwire_server.backend import Csr
from gradwire_server.derived import Memo
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Compressed, Pattern
from gradwire_server.torch_types import is_inexact

INTEGER_BLOCK = 1 << 18
# A kernel adds a row's terms one after the other, which is slow and loses digits in a long row.
# So longer rows than this are multiplied in pieces, and a second product adds the pieces up.
PIECE = 256


class Matrix(Memo):
    """The positions of a sparse matrix's entries, in row-major order."""

    def __init__(self, index: Compressed, columns: int) -> None:
        super().__init__()
        self.index = index
        self.shape = (len(index.crow) - 1, columns)

    @classmethod
    def of_sorted(cls, row: Tensor, col: Tensor, shape: tuple[int, int]) -> "Matrix":
        return cls(Compressed.of_sorted(row, col, shape), shape[1])

    def __len__(self) -> int:
        return self.index.col.shape[0]

    def csr(self, values: Tensor) -> Csr:
        return Csr(*self.index, _plain(values), self.shape)

    def transposed(self) -> tuple["Matrix", Tensor]:
        """The transpose, and where each of its entries comes from."""

        def compute() -> tuple[Matrix, Tensor]:
            row, order = backend.active().sort_keys(self.index.col, self.shape[1])
            transpose = Matrix.of_sorted(row, self.index.rows().index_select(0, order), self.shape[::-1])
            return transpose, order.to(self.index.col.dtype)

        return self.derive("transposed", compute)

    def in_pieces(self) -> tuple["Matrix", "Matrix"] | None:
        """A matrix with a row for each piece, and one that gathers each row's pieces. None if no row is long."""
        return self.derive("pieces", self._cut) if min(len(self), self.shape[1]) > PIECE else None

    def _cut(self) -> tuple["Matrix", "Matrix"] | None:
        crow, col = self.index
        counts = (crow.diff() - 1).div(PIECE, rounding_mode="floor") + 1
        most, total = torch.stack([counts.max().long(), counts.sum()]).tolist()
        if most == 1:
            return None
        number = patterns.arange(total, crow)
        gatherer = Compressed.narrowed(functional.pad(counts.cumsum(0), (1, 0)), number, total)
        starts = (crow - PIECE * gatherer.crow.long()).index_select(0, gatherer.rows()) + PIECE * number
        pieces = Compressed(torch.cat([starts.to(crow.dtype), crow[-1:]]), col)
        return Matrix(pieces, self.shape[1]), Matrix(gatherer, total)


def stacked(pattern: Pattern, *, diagonal: bool) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Rows, columns and shape of a batch as one matrix: one below the other, or along the diagonal."""
    rows, columns = prod(pattern.shape[:-1]), pattern.shape[-1]
    row, col = patterns.divide(pattern.keys, columns)
    if not diagonal:
        return row, col, (rows, columns)
    return row, col.add_(pattern.coordinate(0), alpha=columns), (rows, pattern.shape[0] * columns)


def matrix_of(pattern: Pattern, *, diagonal: bool = False) -> Matrix:
    if diagonal:
        return pattern.derive("diagonal matrix", lambda: Matrix.of_sorted(*stacked(pattern, diagonal=True)))
    return pattern.derive("matrix", lambda: Matrix(pattern.compressed, pattern.shape[-1]))


def _plain(tensor: Tensor) -> Tensor:
    """A tensor whose memory holds just what it stands for, as a kernel that reads it by address needs."""
    return (tensor.detach() if tensor.requires_grad else tensor).resolve_conj().resolve_neg().contiguous()


def unread(like: Tensor, *shape: int) -> Tensor:
    """Zeros that take no memory, to stand for a result that only autograd's graph needs."""
    return like.new_zeros(()).expand(shape)


def _blocks(matrix: Matrix, width: int) -> list[slice]:
    step = max(INTEGER_BLOCK // width, 1)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def _multiply(matrix: Matrix, values: Tensor, dense: Tensor) -> Tensor:
    if not len(values) or not dense.numel():
        return dense.new_zeros(matrix.shape[0], dense.shape[1])
    if not is_inexact(values):
        return _multiply_integers(matrix, values, dense)
    pieces, gatherer = matrix.in_pieces() or (matrix, None)
    product = backend.active().multiply(pieces.csr(values), _plain(dense))
    if gatherer is None:
        return product
    parts = torch.view_as_real(product.contiguous()).flatten(1) if product.is_complex() else product
    sums = _multiply(gatherer, parts.new_ones(len(gatherer)), parts)
    return torch.complex(sums[:, ::2], sums[:, 1::2]) if product.is_complex() else sums


def _multiply_integers(matrix: Matrix, values: Tensor, dense: Tensor) -> Tensor:
    """Neither MKL nor cuSPARSE does this. Integer sums are exact, so their order does not matter."""
    product, rows = dense.new_zeros(matrix.shape[0], dense.shape[1], dtype=torch.int64), matrix.index.rows()
    for block in _blocks(matrix, dense.shape[1]):
        terms = values[block, None].long() * dense.index_select(0, matrix.index.col[block])
        product.index_add_(0, rows[block].long(), terms)
    return product.to(values.dtype)


def _sample(matrix: Matrix, left: Tensor, right: Tensor) -> Tensor:
    zeros = left.new_zeros(len(matrix))
    if not len(zeros) or not left.shape[1]:
        return zeros
    if is_inexact(left):
        return backend.active().sample(matrix.csr(zeros), _plain(left), _plain(right))
    rows = matrix.index.rows()
    for block in _blocks(matrix, left.shape[1]):
        zeros[block] = (left.index_select(0, rows[block]) * right.index_select(0, matrix.index.col[block])).sum(1)
    return zeros


def _transposed(matrix: Matrix, values: Tensor) -> tuple[Matrix, Tensor]:
    """The transpose with its values, outside autograd.

    Values that are kept on the server remember their transposed order, for the latest pattern that they were used with.
    """
    transpose, order = matrix.transposed()
    memo = derived.memo_of(values)
    known = memo.peek("transposed") if memo else None
    if known is None or known[0] is not order:
        known = (order, values.detach().index_select(0, order))
        if memo:
            memo.remember("transposed", known)
    return transpose, known[1]


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, values: Tensor, dense: Tensor, transposed: bool, skip: bool) -> Tensor:
        ctx.matrix, ctx.transposed = matrix, transposed
        _, for_values, for_dense, *_ = ctx.needs_input_grad
        ctx.save_for_backward(values if for_dense else None, dense if for_values else None)
        if skip:
            return unread(dense, matrix.shape[transposed], dense.shape[1])
        return _multiply(*(_transposed(matrix, values) if transposed else (matrix, values)), dense)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        values, dense = ctx.saved_tensors
        for_values = for_dense = None
        if ctx.needs_input_grad[1]:
            left, right = (dense.conj(), cotangent) if ctx.transposed else (cotangent, dense.conj())
            for_values = sample_product(ctx.matrix, left, right)
        if ctx.needs_input_grad[2]:
            # conj(A)^T g is computed as conj(A^T conj(g)). Conjugating the values would make a new tensor,
            # which lacks the transposed order that kept values remember.
            for_dense = multiply(ctx.matrix, values, cotangent.conj(), transposed=not ctx.transposed).conj()
        return None, for_values, for_dense, None, None


class _SampleProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, left: Tensor, right: Tensor, skip: bool) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        return unread(left, len(matrix)) if skip else _sample(matrix, left, right)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        _, needs_left, needs_right, _ = ctx.needs_input_grad
        for_left = multiply(ctx.matrix, cotangent, right.conj()) if needs_left else None
        for_right = multiply(ctx.matrix, cotangent, left.conj(), transposed=True) if needs_right else None
        return None, for_left, for_right, None


def multiply(matrix: Matrix, values: Tensor, dense: Tensor, *, transposed: bool = False, skip: bool = False) -> Tensor:
    """The sparse matrix, or its transpose, times a dense one. `skip` builds only the autograd graph."""
    if not (values.requires_grad or dense.requires_grad or transposed or skip):
        return _multiply(matrix, values, dense)
    product: Tensor = _Multiply.apply(matrix, values, dense, transposed, skip)
    return product


def sample_product(matrix: Matrix, left: Tensor, right: Tensor, *, skip: bool = False) -> Tensor:
    """The entries of `left @ right.T` at the matrix's positions."""
    values: Tensor = _SampleProduct.apply(matrix, left, right, skip)
    return values
