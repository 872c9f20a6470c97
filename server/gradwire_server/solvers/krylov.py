"""Iterative methods for a `KrylovTask`, with any preconditioner. Those for general matrices take a column at a time."""

from collections.abc import Callable
from math import isfinite, sqrt
from typing import Any

import numpy as np
import torch
from scipy.linalg import get_lapack_funcs, solve_triangular
from torch import Tensor

from gradwire_server.backend import KrylovResult, KrylovTask
from gradwire_server.kernels.plain import cg
from gradwire_server.solvers.operators import Map

GMRES_CYCLE = 40
# A cycle of GMRES that leaves more than this of its residual has stagnated.
_STAGNATION = 0.999
# A vector that has lost more than this share of its norm to a projection is projected again.
CANCELLATION = 0.3


def norm(vector: Tensor) -> float:
    return sqrt(torch.vdot(vector, vector).real.item())


def coefficients(basis: Tensor, vector: Tensor) -> Tensor:
    """The inner product of each row of the basis with the vector."""
    return torch.mv(basis, vector.conj().resolve_conj()).conj().resolve_conj()


def conjugate_gradients(precondition: Map, task: KrylovTask) -> KrylovResult:
    return cg.conjugate_gradients(task, 1, precondition)


def direct(solve: Map, task: KrylovTask) -> KrylovResult:
    return KrylovResult(solve(task.residual), 1, True)


def _by_columns(
    method: Callable[[Map, Map, Tensor, float, KrylovTask], tuple[Tensor, int]], precondition: Map, task: KrylovTask
) -> KrylovResult:
    """`method` minimises a plain norm, so to judge a weighted residual, the rows are weighted."""
    weights = task.inverse_diagonal if task.judges_preconditioned else None

    def times(x: Tensor) -> Tensor:
        product = task.multiply(x[:, None])
        return (product if weights is None else product.mul_(weights)).view(-1)

    def inverse(x: Tensor) -> Tensor:
        return precondition(x[:, None] if weights is None else x[:, None] / weights).reshape(-1)

    solution, steps = task.residual if weights is None else task.residual.mul_(weights), 0
    for column, goal in zip(solution.unbind(1), task.goal.sqrt().tolist(), strict=True):
        x, taken = method(times, inverse, column.contiguous(), goal, task)
        column.copy_(x)
        steps = max(steps, taken)
    return KrylovResult(solution, steps, True)


def _gmres_cycle(times: Map, basis: Tensor, size: float, goal: float, task: KrylovTask) -> Tensor:
    """From a basis with its first row set: the combination of its rows that leaves the least residual."""
    dtype = np.complex128 if basis.is_complex() else np.float64
    triangle, projected = np.zeros((len(basis),) * 2, dtype), np.zeros(len(basis), dtype)
    projected[0] = size
    givens: Any = get_lapack_funcs("lartg", (triangle,))
    rotations: list[tuple[float, complex]] = []
    for step in range(len(basis) - 1):
        task.check()
        known, vector = basis[: step + 1], times(basis[step])
        length, parts = norm(vector), known.new_zeros(step + 1)
        for _ in range(2):
            parts += (along := coefficients(known, vector))
            before, length = length, norm(vector.addmv_(known.T, along, alpha=-1))
            if length > CANCELLATION * before:
                break
        column = [*parts.tolist(), length]
        for i, (cosine, sine) in enumerate(rotations):
            top, bottom = column[i : i + 2]
            column[i : i + 2] = cosine * top + sine * bottom, cosine * bottom - sine.conjugate() * top
        cosine, sine, column[step] = givens(column[step], length)
        if not (column[step] and isfinite(abs(column[step]))):
            break
        rotations.append((cosine, sine))
        triangle[: step + 1, step] = column[:-1]
        projected[step : step + 2] = cosine * projected[step], -sine.conjugate() * projected[step]
        if not length or abs(projected[step + 1]) <= goal:
            break
        torch.div(vector, length, out=basis[step + 1])
    count = len(rotations)
    if not count:
        return basis.new_zeros(0)
    return torch.from_numpy(solve_triangular(triangle[:count, :count], projected[:count], check_finite=False)).to(basis)


def _gmres(times: Map, inverse: Map, b: Tensor, goal: float, task: KrylovTask) -> tuple[Tensor, int]:
    x, residual, size, steps = torch.zeros_like(b), b, norm(b), 0
    basis = b.new_empty(min(GMRES_CYCLE, len(b), task.most_steps) + 1, len(b))
    while size > goal and steps < task.most_steps:
        torch.div(residual, size, out=basis[0])
        shares = _gmres_cycle(lambda v: times(inverse(v)), basis[: task.most_steps - steps + 1], size, goal, task)
        steps += max(len(shares), 1)
        better = x + inverse(shares @ basis[: len(shares)])
        before, size = size, norm(residual := b - times(better))
        x = better if size < before else x
        if not size < _STAGNATION * before:
            break
    return x, steps


def _bicgstab(times: Map, inverse: Map, residual: Tensor, goal: float, task: KrylovTask) -> tuple[Tensor, int]:
    """It ends at a breakdown, which the restart mends."""
    x, shadow, direction = torch.zeros_like(residual), residual.clone(), residual.clone()
    overlap = torch.vdot(shadow, residual).item()
    for step in range(task.most_steps):
        task.check()
        if not goal < norm(residual) < np.inf:
            return x, step
        image = times(half := inverse(direction))
        if not (slope := torch.vdot(shadow, image).item()):
            return x, step + 1
        x.add_(half, alpha=(length := overlap / slope))
        if norm(residual.sub_(image, alpha=length)) <= goal:
            return x, step + 1
        half_image = times(half := inverse(residual))
        damping = torch.vdot(half_image, residual).item() / (norm(half_image) ** 2 or np.inf)
        x.add_(half, alpha=damping)
        previous, overlap = overlap, torch.vdot(shadow, residual.sub_(half_image, alpha=damping)).item()
        if not (damping and overlap):
            return x, step + 1
        direction = torch.add(
            residual, direction.sub_(image, alpha=damping), alpha=overlap / previous * length / damping
        )
    return x, task.most_steps


def gmres(precondition: Map, task: KrylovTask) -> KrylovResult:
    column = task.residual[:, 0]
    with task.holding((min(GMRES_CYCLE, len(column)) + 1) * column.nbytes):
        return _by_columns(_gmres, precondition, task)


def bicgstab(precondition: Map, task: KrylovTask) -> KrylovResult:
    return _by_columns(_bicgstab, precondition, task)
