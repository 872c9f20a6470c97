"""The iteration of conjugate gradients for one column on one thread, where the cost of each call is what counts."""

import numpy as np
import torch
from scipy.linalg.blas import daxpy, ddot

from gradwire_protos.ir.indices import Array
from gradwire_server.backend import Csr, KrylovResult, KrylovTask
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.host_arrays import array_of
from gradwire_server.kernels.plain import cg

_STEPS_PER_CHECK = 8
# With fewer entries than this, waking other threads for each op of an iteration costs more than they save.
_ENTRIES_FOR_THREADS = 1 << 22
# BLAS leaves a vector of this length to one thread.
_PART = 8192


class _Vector:
    """Every coefficient is real, so all but the matrix product can treat a complex column as a longer real one."""

    def __init__(self, column: Array) -> None:
        self.column = column
        real = column.view(np.float64)
        self.parts = np.split(real, range(_PART, len(real), _PART))

    def dot(self, other: "_Vector") -> float:
        return float(sum(map(ddot, self.parts, other.parts)))

    def add(self, other: "_Vector", factor: float) -> None:
        for part, out in zip(other.parts, self.parts, strict=True):
            daxpy(part, out, a=factor)


def conjugate_gradients(a: Csr, task: KrylovTask) -> KrylovResult:
    if task.residual.shape[1] > 1 or len(a.col) >= _ENTRIES_FOR_THREADS:
        return cg.conjugate_gradients(task, _STEPS_PER_CHECK)
    solution = torch.zeros_like(task.residual)
    # As on a device, an overflow shows only in the numbers, which the solver then judges.
    with np.errstate(all="ignore"):
        return KrylovResult(solution, *_improve(_Vector(solution.view(-1).numpy()), a, task))


def _improve(x: _Vector, matrix: Csr, task: KrylovTask) -> tuple[int, bool]:
    """The steps taken, and whether the matrix was positive definite along them."""
    a, goal = sparsetools.Rows(*map(array_of, matrix[:3])), float(task.goal)
    residual = _Vector(task.residual.view(-1).numpy())
    preconditioned, direction, image = (_Vector(np.zeros_like(x.column)) for _ in range(3))
    inverse = task.inverse_diagonal.view(-1).numpy()
    # The judged norm is at least the energy times this, so it need not be computed until the energy is small.
    bound = float(inverse.min() if task.judges_preconditioned else 1 / inverse.max())
    previous = np.inf
    for step in range(task.most_steps):
        if not step % _STEPS_PER_CHECK:
            task.check()
        np.multiply(residual.column, inverse, out=preconditioned.column)
        energy = residual.dot(preconditioned)
        judged = preconditioned if task.judges_preconditioned else residual
        if not energy or (energy * bound <= 2 * goal and judged.dot(judged) <= goal):
            return step, True
        # The new direction is built in place of the preconditioned residual, so the two swap their memory.
        preconditioned.add(direction, energy / previous)
        direction, preconditioned = preconditioned, direction
        sparsetools.times_vector(a, direction.column, image.column)
        curvature = direction.dot(image)
        if not curvature > 0:
            return step, False
        x.add(direction, energy / curvature)
        residual.add(image, -energy / curvature)
        previous = energy
    return task.most_steps, True
