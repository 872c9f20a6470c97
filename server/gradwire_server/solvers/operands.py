"""A kernel's operands as the solvers take them: finite, in double precision, and both inside and outside autograd."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.kernels.registry import Context
from gradwire_server.kernels.usage import Sizes, elements
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.solvers import checks
from gradwire_server.solvers.operators import Operator
from gradwire_server.sparse.matrix import matrix_of, multiply
from gradwire_server.sparse.tensor import Sparse


def itemsize_of(sizes: Sizes) -> int:
    return 16 if sizes.is_complex else 8


def operator_bytes(sizes: Sizes, a: Spec) -> tuple[int, int]:
    """What a matrix's `Operator` and its adjoint keep besides the forms of its pattern, and what making them takes."""
    entries, itemsize = elements(a), itemsize_of(sizes)
    return (1 + (a.dtype.itemsize != itemsize)) * itemsize * entries, (16 + itemsize) * entries + sorting(entries)


def double(context: Context, values: Tensor) -> Tensor:
    return values.to(torch.complex128 if any(x.dtype.is_complex for x in context.results) else torch.float64)


def columns(context: Context, b: Tensor) -> Tensor:
    return double(context, b).reshape(len(b), -1)


def constant_columns(context: Context, name: str, b: Tensor) -> Tensor:
    found = columns(context, b.detach()).resolve_conj().resolve_neg().contiguous()
    checks.require_finite(name, found)
    return found


class MatrixOperand(NamedTuple):
    operator: Operator
    # The same values as the operator's, as autograd follows them.
    values: Tensor

    @classmethod
    def of(cls, context: Context, name: str, a: Sparse) -> "MatrixOperand":
        """A stored matrix keeps its operator, and so is checked once."""

        def compute() -> MatrixOperand:
            whole = a.with_values(double(context, a.values)).fully_sparse()
            checks.require_finite(name, whole.values)
            return cls(Operator(matrix_of(whole.pattern), whole.values), whole.values)

        if derived.memo_of(a.values) and not a.values.requires_grad:
            return a.derive(("operator", any(x.dtype.is_complex for x in context.results)), compute)
        return compute()

    def product(self, values: Tensor, x: Tensor, adjoint: bool = False) -> Tensor:
        """With other values, in ops that autograd follows."""
        if adjoint:
            return multiply(self.operator.matrix, values, x.conj(), transposed=True).conj()
        return multiply(self.operator.matrix, values, x)

    def times(self, tensors: Sequence[Tensor], x: Tensor, adjoint: bool) -> Tensor:
        return self.product(tensors[0], x, adjoint)

    def hermitian_product(self, values: Tensor, x: Tensor) -> Tensor:
        """With the Hermitian part, so that mirrored entries share their gradient equally."""
        return (self.product(values, x) + self.product(values, x, adjoint=True)) / 2
