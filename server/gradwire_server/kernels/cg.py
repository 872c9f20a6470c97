"""Conjugate gradients with a Jacobi preconditioner, differentiated by a second solve."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server import derived
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import Keeps, Sizes, Use, elements, sorting
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import matrix_of, sample_product
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.solver import Solver
from gradwire_server.sparse.tensor import Sparse, align
from gradwire_server.torch_types import TORCH

# A matrix built as B^H B is Hermitian only to within rounding, in units of its type's precision.
_HERMITIAN_SLACK = 32


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, solver: Solver, values: Tensor, b: Tensor, start: Tensor | None) -> Tensor:
        # Only a cotangent can have overflowed. Loss scaling finds that by the NaN that it leaves in the gradient.
        is_finite = b.isfinite().all()
        columns = torch.where(is_finite, b.detach(), 0).resolve_conj().contiguous()
        x = solver.solve(values.detach().resolve_conj(), columns, start).masked_fill_(~is_finite, torch.nan)
        ctx.solver = solver
        ctx.save_for_backward(values, x)
        return x

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        values, x = ctx.saved_tensors
        return None, *_gradients(ctx.solver, values, x, cotangent), None


def _gradients(solver: Solver, values: Tensor, x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
    # The adjoint system has the matrix a^H. That equals a, but its derivative does not.
    for_b = _Solve.apply(solver, _adjoint(Sparse(solver.pattern, values)).values, cotangent, None)
    return -sample_product(matrix_of(solver.pattern), for_b, x.conj()), for_b


def _adjoint(a: Sparse) -> Sparse:
    pattern, order = a.pattern.permuted((1, 0))
    return Sparse(pattern, a.values.index_select(0, order).conj())


class _System(NamedTuple):
    """A checked matrix in double precision, on a symmetric pattern."""

    pattern: Pattern
    values: Tensor
    inverse_diagonal: Tensor


def _diagonal(pattern: Pattern, values: Tensor) -> Tensor:
    wanted = patterns.arange(pattern.shape[0], values) * (pattern.shape[0] + 1)
    if not len(pattern):
        return wanted.new_zeros(len(wanted), dtype=torch.float64)
    nearest = torch.searchsorted(pattern.keys, wanted).clamp_(max=len(pattern) - 1)
    return torch.where(pattern.keys[nearest] == wanted, values.detach()[nearest].real, 0)


def _slack(context: Context) -> float:
    # Doubles have often been through single precision. Slack is safe, since the residual is that of `a` as given.
    dtype = context.operands[0].dtype
    eps = max(torch.finfo(TORCH[dtype]).eps if dtype.is_inexact else 0, torch.finfo(torch.float32).eps)
    return min(_HERMITIAN_SLACK * eps, 2**-7)


def _checked(context: Context, a: Sparse) -> _System:
    a = a.with_values(_double(context, a.values)).fully_sparse()
    pattern, values, mirrored = align(a, _adjoint(a), union=True)
    diagonal = _diagonal(pattern, values)
    row, col = patterns.divide(pattern.keys, a.shape[0])
    root = diagonal.sqrt()
    skewed = (values.detach() - mirrored.detach()).abs() > _slack(context) * root[row] * root[col]
    is_finite, is_positive, is_skewed = torch.stack(
        [values.isfinite().all(), (diagonal > 0).all(), skewed.any()]
    ).tolist()
    if not is_finite:
        raise InvalidArgument("a holds NaN or infinity")
    if not is_positive:
        at = int(diagonal.argmin())
        raise InvalidArgument(f"a[{at}, {at}] is {float(diagonal[at])}, so a is not positive definite")
    if is_skewed:
        at = int(skewed.nonzero()[0])
        i, j = int(row[at]), int(col[at])
        raise InvalidArgument(
            f"a is not Hermitian: a[{i}, {j}] is {values[at].item()} but a[{j}, {i}] is {mirrored[at].conj().item()}. "
            "If that is rounding, pass (a + a.conj().T) / 2; if not, solve a.conj().T @ a with a.conj().T @ b"
        )
    return _System(pattern, values, diagonal.reciprocal()[:, None])


def _prepare(context: Context, a: Sparse, rtol: float, maxiter: int | None) -> tuple[Solver, Tensor]:
    """A solver, and the values that it takes. A pin is checked once."""
    if derived.memo_of(a.values) and not a.values.requires_grad:
        system = a.derive(("system", context.result.dtype.is_complex), lambda: _checked(context, a))
    else:
        system = _checked(context, a)
    steps = 10 * a.shape[0] if maxiter is None else maxiter
    return Solver(system.pattern, system.inverse_diagonal, rtol, steps, context.budget.check), system.values


def _double(context: Context, values: Tensor) -> Tensor:
    return values.to(torch.complex128 if context.result.dtype.is_complex else torch.float64)


def _columns(context: Context, b: Tensor) -> Tensor:
    return _double(context, b).reshape(len(b), -1)


def _iteration_use(sizes: Sizes) -> Use:
    """Ten vectors for each column, and the index work of comparing `a` with its adjoint."""
    a, b = sizes.operands[:2]
    itemsize, entries = 16 if sizes.dtype.is_complex else 8, elements(a)
    solving = 10 * itemsize * elements(b) + 40 * a.shape[0] + (48 + 5 * itemsize) * entries + sorting(entries)
    kept = itemsize * (elements(b) + entries) + 48 * entries
    backward = solving + 2 * itemsize * elements(b)
    return Use(solving, backward, kept, Keeps.NOTHING, kept, backward, casts=0, derives_forms=True)


@kernel("sparse.cg", "sparse.cg_from", promotes=False, usage=_iteration_use)
def cg(context: Context, a: Sparse, b: Tensor, x0: Tensor | None = None, *, rtol: float, maxiter: int | None) -> Tensor:
    if not b.numel():
        return b
    columns = _columns(context, b)
    if not bool(columns.isfinite().all()):
        raise InvalidArgument("b holds NaN or infinity")
    start = None if x0 is None else _columns(context, x0.detach()).resolve_conj().contiguous()
    if start is not None and not bool(start.isfinite().all()):
        raise InvalidArgument("x0 holds NaN or infinity")
    solver, values = _prepare(context, a, rtol, maxiter)
    x: Tensor = _Solve.apply(solver, values, columns, start)
    return x.reshape(b.shape)


@backward_of("sparse.cg")
def cg_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x: Tensor, *, rtol: float, maxiter: int | None
) -> tuple[Tensor, Tensor]:
    if not x.numel():
        return torch.zeros_like(a.values), cotangent
    solver, values = _prepare(context, a, rtol, maxiter)
    for_values, for_b = _gradients(solver, values, _columns(context, x), _columns(context, cotangent))
    for_a = Sparse(solver.pattern, for_values).values_on(a.fully_sparse().pattern)
    return for_a.reshape(a.values.shape), for_b.reshape(b.shape)


@backward_of("sparse.cg_from")
def cg_from_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x0: Tensor, x: Tensor, **limits: Any
) -> tuple[Tensor | None, ...]:
    return *cg_backward(context, cotangent, a, b, x, **limits), None
