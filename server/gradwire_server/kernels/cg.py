"""Conjugate gradients with a Jacobi preconditioner, differentiated by a second solve."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument, NotConverged
from gradwire_protos.ir.planning import Step
from gradwire_server.kernels.registry import Budget, Context, backward_of, kernel
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import matrix_of, sample_product
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.sums import take
from gradwire_server.sparse.tensor import Sparse, align, spread
from gradwire_server.torch_types import TORCH

# A matrix built as B^H B is Hermitian only to within rounding, in units of its type's precision.
_HERMITIAN_SLACK = 32


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return torch.linalg.vecdot(x, y, dim=0).real  # type: ignore[no-any-return]


@dataclass
class _Solver:
    pattern: Pattern
    diagonal: Tensor
    rtol: float
    maxiter: int
    budget: Budget

    def solve(self, values: Tensor, b: Tensor) -> Tensor:
        if not bool(b.isfinite().all()):
            # Only a cotangent gets here. Loss scaling finds an overflow by the NaN that it leaves in the gradient.
            return torch.full_like(b, torch.nan)
        a = torch.sparse_csr_tensor(*matrix_of(self.pattern).csr(values), device=b.device)
        # With each column scaled to 1, no square overflows or underflows.
        scale = b.abs().amax(0)
        b = b / torch.where(scale > 0, scale, 1)
        size = _dot(b, b)
        goal = size * self.rtol**2
        x, residual, steps = torch.zeros_like(b), b.clone(), 0
        # The iteration's own residual drifts from the true one, so it restarts until that is small too.
        while not bool((_dot(residual, residual) <= goal).all()):
            if steps >= self.maxiter:
                worst = float((_dot(residual, residual) / size.clamp(min=1)).max().sqrt())
                raise NotConverged(
                    f"sparse.cg: the relative residual is {worst:.3g} after {steps} iterations; "
                    f"expected at most {self.rtol:.3g}"
                )
            steps += self._iterate(a, x, residual, goal, self.maxiter - steps)
            residual = b - a @ x
        return x * scale

    def _iterate(self, a: Tensor, x: Tensor, residual: Tensor, goal: Tensor, most: int) -> int:
        """Improves x in place, leaving alone the columns that have converged. Returns the steps taken."""
        direction = residual / self.diagonal
        energy = _dot(residual, direction)
        for step in range(most):
            self.budget.check()
            active = ~(_dot(residual, residual) <= goal)
            if not bool(active.any()):
                return step
            image = a @ direction
            curvature = _dot(direction, image)
            if bool((active & ~(curvature > 0)).any()):
                raise InvalidArgument("a is not positive definite")
            length = torch.where(active, energy / curvature, 0)
            x.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            preconditioned = residual / self.diagonal
            previous, energy = energy, _dot(residual, preconditioned)
            direction = preconditioned.addcmul_(direction, torch.where(active, energy / previous, 0))
        return most


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solver: _Solver, values: Tensor, b: Tensor) -> Tensor:
        x = solver.solve(values, b.resolve_conj().contiguous())
        ctx.solver = solver
        ctx.save_for_backward(values, x)
        return x

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        values, x = ctx.saved_tensors
        return None, *_gradients(ctx.solver, values, x, cotangent)


def _gradients(solver: _Solver, values: Tensor, x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
    # The adjoint system has the matrix a^H. That equals a, but its derivative does not.
    for_b = _Solve.apply(solver, _adjoint(Sparse(solver.pattern, values)).values, cotangent)
    return -sample_product(matrix_of(solver.pattern), for_b, x.conj()), for_b


def _adjoint(a: Sparse) -> Sparse:
    pattern, order = a.pattern.permuted((1, 0))
    return Sparse(pattern, take(a.values, order).conj())


def _prepare(context: Context, a: Sparse, rtol: float, maxiter: int | None) -> tuple[_Solver, Tensor]:
    """A solver and the values of `a` in double precision, on a symmetric pattern."""
    n = a.shape[0]
    pattern, values, mirrored = align(a, _adjoint(a), union=True)
    row, col = patterns.divide(pattern.keys, n)
    diagonal = spread(values.detach()[row == col], row[row == col], n).real.double()
    if not bool(values.isfinite().all()):
        raise InvalidArgument("a holds NaN or infinity")
    if not bool((diagonal > 0).all()):
        at = int(diagonal.argmin())
        raise InvalidArgument(f"a[{at}, {at}] is {float(diagonal[at])}, so a is not positive definite")
    dtype = TORCH[context.operands[0].dtype]
    slack = _HERMITIAN_SLACK * torch.finfo(dtype).eps if context.operands[0].dtype.is_inexact else 0
    root = diagonal.sqrt()
    skewed = (values - mirrored).abs() > min(slack, 2**-7) * take(root, row) * take(root, col)
    if bool(skewed.any()):
        at = int(skewed.nonzero()[0])
        i, j = int(row[at]), int(col[at])
        raise InvalidArgument(
            f"a is not Hermitian: a[{i}, {j}] is {values[at].item()} but a[{j}, {i}] is {mirrored[at].conj().item()}"
        )
    return _Solver(pattern, diagonal[:, None], rtol, 10 * n if maxiter is None else maxiter, context.budget), values


def _double(context: Context, values: Tensor) -> Tensor:
    return values.to(torch.complex128 if context.result.dtype.is_complex else torch.float64)


def _columns(context: Context, b: Tensor) -> Tensor:
    return _double(context, b).reshape(len(b), -1)


def _iteration_bytes(step: Step) -> int:
    a, b = step.operands
    return 16 * (10 * prod(b.shape) + 12 * (a.nnz or 0) * prod(a.dense_shape))


@kernel("sparse.cg", promotes=False, extra_bytes=_iteration_bytes)
def cg(context: Context, a: Sparse, b: Tensor, *, rtol: float, maxiter: int | None) -> Tensor:
    if not b.numel():
        return b
    columns = _columns(context, b)
    if not bool(columns.isfinite().all()):
        raise InvalidArgument("b holds NaN or infinity")
    a = a.with_values(_double(context, a.values)).fully_sparse()
    solver, values = _prepare(context, a, rtol, maxiter)
    x: Tensor = _Solve.apply(solver, values, columns)
    return x.reshape(b.shape)


@backward_of("sparse.cg")
def cg_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x: Tensor, *, rtol: float, maxiter: int | None
) -> tuple[Tensor, Tensor]:
    if not x.numel():
        return torch.zeros_like(a.values), cotangent
    matrix = a.with_values(_double(context, a.values)).fully_sparse()
    solver, values = _prepare(context, matrix, rtol, maxiter)
    for_values, for_b = _gradients(solver, values, _columns(context, x), _columns(context, cotangent))
    for_a = Sparse(solver.pattern, for_values).values_on(matrix.pattern)
    return for_a.reshape(a.values.shape), for_b.reshape(b.shape)
