"""Sparse systems and least squares. `solvers/` finds the answers, and its one adjoint their gradients."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import InvalidArgument, NotConverged
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import Keeps, Sizes, Use, elements
from gradwire_server.solvers import checks
from gradwire_server.solvers import lsqr as scipy_lsqr
from gradwire_server.solvers.adjoint import Inverse
from gradwire_server.solvers.least_squares import LeastSquares
from gradwire_server.solvers.operands import MatrixOperand, columns, constant_columns, itemsize_of, operator_bytes
from gradwire_server.solvers.operators import Operator, norms
from gradwire_server.solvers.refinement import Goal
from gradwire_server.solvers.systems import System
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import Matrix
from gradwire_server.sparse.pattern import Compressed
from gradwire_server.sparse.tensor import Sparse
from gradwire_server.torch_types import TORCH

_STEPS_PER_ROW, _FEWEST_STEPS = 10, 1000


def _vector_bytes(sizes: Sizes) -> int:
    """Of the right-hand sides or the solutions in double precision. Damping adds a row for each unknown."""
    b, x = elements(sizes.operands[1]), elements(sizes.results[0])
    return itemsize_of(sizes) * (b + x if sizes.params.get("damp") else max(b, x))


def _system_use(sizes: Sizes) -> Use:
    """Set-ups and the basis of GMRES claim their own memory."""
    vector, (kept, building) = _vector_bytes(sizes), operator_bytes(sizes, sizes.x)
    solving = kept + max(building, 12 * vector) + 32 * sizes.x.shape[0]
    backward = solving + vector
    return Use(solving, backward, kept + vector, Keeps.NOTHING, vector, backward, casts=0, derives_forms=True)


def _fitting_use(sizes: Sizes) -> Use:
    """It keeps a scaled copy of the matrix. Its gradient holds three solutions and their partners at once."""
    a, vector = sizes.x, _vector_bytes(sizes)
    if sizes.params["damp"]:
        a = a._replace(nnz=(a.nnz or 0) + a.shape[1])
    kept, building = operator_bytes(sizes, a)
    kept += (2 if sizes.params["damp"] else 1) * (4 + itemsize_of(sizes)) * elements(a) + 16 * sum(a.shape)
    solving = kept + max(building, 11 * vector)
    backward = solving + 8 * vector
    return Use(solving, backward, kept + 2 * vector, Keeps.NOTHING, 14 * vector, backward, casts=0, derives_forms=True)


def _most_steps(a: MatrixOperand, maxiter: int | None, fewest: int = _FEWEST_STEPS) -> int:
    return max(_STEPS_PER_ROW * min(a.operator.shape), fewest) if maxiter is None else maxiter


def _without_overflow(context: Context, x: Tensor) -> Tensor:
    if not bool(x.to(TORCH[context.result.dtype]).isfinite().all()):
        raise InvalidArgument(f"the solution overflows {context.result.dtype}")
    return x


def _system(
    context: Context, a: Sparse, *, method: str = "jacobi", rtol: float, maxiter: int | None
) -> tuple[System, Inverse, Tensor]:
    """The solver, the same for autograd, and the values that it follows. `sparse.cg` has no `method`."""
    matrix, is_cg = MatrixOperand.of(context, "a", a), method == "jacobi"
    goal = Goal(rtol, _most_steps(matrix, maxiter, 0 if is_cg else _FEWEST_STEPS), yields_to_rounding=not rtol)
    slack = checks.hermitian_slack(a.values.dtype)
    system = System(context.budget, matrix.operator, "sparse.cg" if is_cg else "sparse.solve", method, goal, slack)
    return system, Inverse(matrix.times, partial(system.solve, is_gradient=True)), matrix.values


@kernel("sparse.solve", "sparse.solve_from", "sparse.cg", "sparse.cg_from", promotes=False, usage=_system_use)
def solve(context: Context, a: Sparse, b: Tensor, x0: Tensor | None = None, **options: Any) -> Tensor:
    if not b.numel():
        return b
    right, start = constant_columns(context, "b", b), None if x0 is None else constant_columns(context, "x0", x0)
    system, inverse, values = _system(context, a, **options)
    x = _without_overflow(context, system.solve(right, start=start))
    return inverse.apply([values], columns(context, b), x=x).reshape(b.shape)


@backward_of("sparse.solve")
@backward_of("sparse.cg")
def solve_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x: Tensor, **options: Any
) -> tuple[Tensor | None, ...]:
    if not x.numel():
        return None, None
    (_, inverse, values), x = _system(context, a, **options), columns(context, x)
    for_b, for_a = inverse.gradients([values], [0 in context.wanted], x, x, columns(context, cotangent), False)
    return _shaped(for_a, a.values), _shaped(for_b, b)


@backward_of("sparse.solve_from")
@backward_of("sparse.cg_from")
def solve_from_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x0: Tensor, x: Tensor, **options: Any
) -> tuple[Tensor | None, ...]:
    return *solve_backward(context, cotangent, a, b, x, **options), None


def _shaped(gradient: Tensor | None, operand: Tensor) -> Tensor | None:
    """Without the rows that damping has added."""
    return None if gradient is None else gradient.reshape(-1)[: operand.numel()].reshape(operand.shape)


class _Fit(NamedTuple):
    solver: LeastSquares
    inverse: Inverse
    values: Tensor
    b: Tensor


def _damped(a: MatrixOperand, damp: float) -> MatrixOperand:
    """With `damp` times the identity below it."""
    (crow, col), width = a.operator.matrix.index, a.operator.shape[1]
    positions = patterns.arange(width, crow)
    index = Compressed.narrowed(torch.cat([crow, positions + (len(col) + 1)]), torch.cat([col, positions]), width)
    values = functional.pad(a.values, (0, width), value=damp)
    return MatrixOperand(Operator(Matrix(index, width), values), values)


def _fit(context: Context, matrix: MatrixOperand, b: Tensor, *, damp: float, rtol: float, maxiter: int | None) -> _Fit:
    goal, right = Goal(rtol, _most_steps(matrix, maxiter), yields_to_rounding=not rtol), columns(context, b)
    if damp:
        matrix, right = _damped(matrix, damp), functional.pad(right, (0, 0, 0, matrix.operator.shape[1]))
    solver = LeastSquares(context.budget, matrix.operator, "sparse.lstsq", goal, may_factorise=maxiter is None)
    inverse = Inverse(matrix.times, solver.solve, is_onto=False, is_one_to_one=bool(damp))
    return _Fit(solver, inverse, matrix.values, right)


@kernel("sparse.lstsq", promotes=False, usage=_fitting_use)
def lstsq(context: Context, a: Sparse, b: Tensor, **options: Any) -> Tensor:
    if not (b.numel() and a.shape[1]):
        return b.new_zeros(context.result.shape)
    solver, inverse, values, right = _fit(context, MatrixOperand.of(context, "a", a), b, **options)
    x = _without_overflow(context, solver.solve(constant_columns(context, "b", right)))
    return inverse.apply([values], right, x=x).reshape(context.result.shape)


@kernel("sparse.lsqr", promotes=False, usage=_fitting_use)
def lsqr(context: Context, a: Sparse, b: Tensor, *, maxiter: int | None, **options: Any) -> tuple[Tensor, Tensor]:
    matrix, right, rtol = MatrixOperand.of(context, "a", a), constant_columns(context, "b", b), options["atol"]
    x, report = scipy_lsqr.run(context.budget, matrix.operator, right, maxiter=_most_steps(matrix, maxiter), **options)
    reason, steps = map(int, report[:2])
    if reason == scipy_lsqr.OUT_OF_STEPS and maxiter is None:
        residual = report[2] / float(norms(right))
        message = f"sparse.lsqr: the relative residual is {residual:.3g} after {steps} iterations, and still changing"
        raise NotConverged(f"{message}; pass damp, or a limit on iterations", residual=residual, iterations=steps)
    _without_overflow(context, x)
    if matrix.values.requires_grad or b.requires_grad:
        if reason in scipy_lsqr.CUT_SHORT:
            raise InvalidArgument("an iterate that was cut short has no gradient; regularise by damp instead")
        limit = _most_steps(matrix, None)
        _, inverse, values, right = _fit(context, matrix, b, damp=options["damp"], rtol=rtol, maxiter=limit)
        x = inverse.apply([values], right, x=x)
    return x.view(-1), torch.tensor(report, dtype=torch.float64, device=context.device)


@backward_of("sparse.lstsq")
def lstsq_backward(
    context: Context, cotangent: Tensor, a: Sparse, b: Tensor, x: Tensor, **options: Any
) -> tuple[Tensor | None, ...]:
    if not (b.numel() and x.numel()):
        return None, None
    _, inverse, values, right = _fit(context, MatrixOperand.of(context, "a", a), b, **options)
    solution, seed = columns(context, x), columns(context, cotangent)
    for_b, for_a = inverse.gradients([values], [0 in context.wanted], right, solution, seed, False)
    return _shaped(for_a, a.values), _shaped(for_b, b)
