"""A sparse matrix in double precision, outside autograd, and the arithmetic on columns that the solvers share."""

from collections.abc import Callable, Sequence
from math import frexp

import torch
from torch import Tensor

from gradwire_server.backend import Csr
from gradwire_server.derived import Memo
from gradwire_server.sparse.matrix import Matrix, multiply
from gradwire_server.sparse.pattern import Compressed

EPS = torch.finfo(torch.float64).eps
TINY = torch.finfo(torch.float64).tiny

# A linear function of a matrix's columns.
Map = Callable[[Tensor], Tensor]


class Operator(Memo):
    def __init__(self, matrix: Matrix, values: Tensor) -> None:
        super().__init__()
        self.matrix, self.shape = matrix, matrix.shape
        self.values = (values.detach() if values.requires_grad else values).resolve_conj().resolve_neg().contiguous()

    @classmethod
    def of_parts(cls, parts: Sequence[Tensor], columns: int) -> "Operator":
        crow, col, values = parts
        return cls(Matrix(Compressed(crow, col), columns), values)

    def __call__(self, x: Tensor) -> Tensor:
        return multiply(self.matrix, self.values, x)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def csr(self) -> Csr:
        return self.matrix.csr(self.values)

    @property
    def adjoint(self) -> "Operator":
        """It is this one itself if that is exactly Hermitian."""

        def compute() -> Operator | None:
            transpose, order = self.matrix.transposed()
            other = Operator(transpose, self.values.index_select(0, order).conj())
            is_same = self.shape == other.shape and all(map(torch.equal, self.csr[:3], other.csr[:3]))
            return None if is_same else other

        other = self.derive("adjoint", compute)
        return self if other is None else other

    @property
    def unit(self) -> float:
        """A power of two near the largest entry. Divided by it, the matrix can be squared without overflow."""
        most = float(self.values.abs().max()) if len(self) else 0
        return 2.0 ** (frexp(most)[1] - 1) if most > TINY else 1.0

    def magnitudes_times(self, x: Tensor) -> Tensor:
        """`|a| |x|`, the size of the terms that `a x` adds up, which its rounding is relative to."""
        return multiply(self.matrix, self.values.abs(), x.abs())

    @property
    def row_sums(self) -> Tensor:
        """Of the magnitudes, as a column."""
        ones = self.values.real.new_ones
        return self.derive("row sums", lambda: self.magnitudes_times(ones(self.shape[1], 1)))

    @property
    def diagonal(self) -> Tensor:
        """As a column."""

        def compute() -> Tensor:
            index = self.matrix.index
            return multiply(
                self.matrix, self.values * (index.rows() == index.col), self.values.new_ones(self.shape[1], 1)
            )

        return self.derive("diagonal", compute)


def largest(columns: Tensor) -> Tensor:
    """A divisor that brings each column to at most 1, where no square overflows and the largest does not underflow."""
    return columns.abs().amax(0).clamp(min=TINY)


def norms(columns: Tensor) -> Tensor:
    scale = largest(columns)
    found: Tensor = torch.linalg.vector_norm(columns / scale, dim=0) * scale
    return found


def reciprocal(sizes: Tensor) -> Tensor:
    """With 1 for a size of 0."""
    return torch.where(sizes.abs() < TINY, 1, sizes).reciprocal_()


def fixed_random(like: Tensor, *shape: int, seed: int = 0) -> Tensor:
    """Positive values that are the same in every run, and on every device."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu").to(like)
