"""Sparse times dense, and dense times dense on a pattern. Each is the other's gradient."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.pattern import Memo, Pattern
from gradwire_server.sparse.tensor import take
from gradwire_server.torch_types import is_inexact

_INTEGER_BLOCK = 1 << 18


class Matrix(Memo):
    """The positions of a sparse matrix's entries, in row-major order."""

    def __init__(self, row: Tensor, col: Tensor, shape: tuple[int, int]) -> None:
        super().__init__()
        index_type = torch.int32 if max(len(row), *shape) < 2**31 else torch.int64
        self.crow = patterns.offsets(row, shape[0]).to(index_type)
        self.col = col.to(index_type)
        self.shape = shape

    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.crow.diff(), output_size=len(self.col))

    def transposed(self) -> tuple["Matrix", Tensor]:
        def compute() -> tuple[Matrix, Tensor]:
            row, order = patterns.sort_keys(self.col, self.shape[1])
            return Matrix(row, take(self.rows(), order), (self.shape[1], self.shape[0])), order

        return self.derive("transposed", compute)

    def csr(self, values: Tensor) -> Tensor:
        """For torch's kernels only. Its autograd would build the dense form."""
        return torch.sparse_csr_tensor(
            self.crow, self.col, _plain(values), self.shape, device=values.device, check_invariants=False
        )


def stacked(pattern: Pattern, *, diagonal: bool) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """Rows, columns and shape of a batch as one matrix: one below the other, or along the diagonal."""
    rows, columns = prod(pattern.shape[:-1]), pattern.shape[-1]
    row, col = patterns.divide(pattern.keys, columns)
    if not diagonal:
        return row, col, (rows, columns)
    return row, col.add_(pattern.coordinate(0), alpha=columns), (rows, pattern.shape[0] * columns)


def matrix_of(pattern: Pattern, *, diagonal: bool = False) -> Matrix:
    return pattern.derive(("matrix", diagonal), lambda: Matrix(*stacked(pattern, diagonal=diagonal)))


def _plain(tensor: Tensor) -> Tensor:
    plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # `contiguous` leaves any stride on a dim of length 1, and cuSPARSE takes a stride as the leading dimension.
    return plain.as_strided(plain.shape, (*plain.shape[1:], 1))


def unread(like: Tensor, *shape: int) -> Tensor:
    """Zeros that take no memory."""
    return like.new_zeros(()).expand(shape)


def _blocks(matrix: Matrix, width: int) -> list[slice]:
    step = max(_INTEGER_BLOCK // width, 1)
    return [slice(start, start + step) for start in range(0, len(matrix.col), step)]


def _multiply(matrix: Matrix, values: Tensor, dense: Tensor) -> Tensor:
    if not len(values) or not dense.numel():
        return dense.new_zeros(matrix.shape[0], dense.shape[1])
    if is_inexact(values):
        return matrix.csr(values) @ _plain(dense)
    # Neither MKL nor cuSPARSE multiplies integers.
    product, rows = dense.new_zeros(matrix.shape[0], dense.shape[1], dtype=torch.int64), matrix.rows()
    for block in _blocks(matrix, dense.shape[1]):
        product.index_add_(0, rows[block].long(), values[block, None].long() * take(dense, matrix.col[block]))
    return product.to(values.dtype)


def _sample(matrix: Matrix, left: Tensor, right: Tensor) -> Tensor:
    zeros = left.new_zeros(len(matrix.col))
    if not len(zeros) or not left.shape[1]:
        return zeros
    if is_inexact(left):
        sampled: Tensor = torch.sparse.sampled_addmm(matrix.csr(zeros), _plain(left), _plain(right).T, beta=0)
        return sampled.values()
    rows = matrix.rows()
    for block in _blocks(matrix, left.shape[1]):
        zeros[block] = (take(left, rows[block]) * take(right, matrix.col[block])).sum(1)
    return zeros


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, values: Tensor, dense: Tensor, transposed: bool, skip: bool) -> Tensor:
        ctx.matrix, ctx.transposed = matrix, transposed
        ctx.save_for_backward(values, dense)
        if skip:
            return unread(dense, matrix.shape[transposed], dense.shape[1])
        if transposed:
            matrix, order = matrix.transposed()
            values = take(values, order)
        return _multiply(matrix, values, dense)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        values, dense = ctx.saved_tensors
        for_values = for_dense = None
        if ctx.needs_input_grad[1]:
            left, right = (dense.conj(), cotangent) if ctx.transposed else (cotangent, dense.conj())
            for_values = sample_product(ctx.matrix, left, right)
        if ctx.needs_input_grad[2]:
            for_dense = multiply(ctx.matrix, values.conj(), cotangent, transposed=not ctx.transposed)
        return None, for_values, for_dense, None, None


class _SampleProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, left: Tensor, right: Tensor, skip: bool) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(left, right)
        return unread(left, len(matrix.col)) if skip else _sample(matrix, left, right).detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        _, needs_left, needs_right, _ = ctx.needs_input_grad
        for_left = multiply(ctx.matrix, cotangent, right.conj()) if needs_left else None
        for_right = multiply(ctx.matrix, cotangent, left.conj(), transposed=True) if needs_right else None
        return None, for_left, for_right, None


def multiply(matrix: Matrix, values: Tensor, dense: Tensor, *, transposed: bool = False, skip: bool = False) -> Tensor:
    """The sparse matrix, or its transpose, times a dense one. `skip` builds only the autograd graph."""
    product: Tensor = _Multiply.apply(matrix, values, dense, transposed, skip)
    return product


def sample_product(matrix: Matrix, left: Tensor, right: Tensor, *, skip: bool = False) -> Tensor:
    """The entries of `left @ right.T` at the matrix's positions."""
    values: Tensor = _SampleProduct.apply(matrix, left, right, skip)
    return values
