"""The iteration of conjugate gradients where reading a number costs nothing, so a lone column's are Python's."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from gradwire_server.backend import Csr, Descent, Progress
from gradwire_server.kernels.cpu import sparsetools
from gradwire_server.kernels.plain import descent, products

_STEPS_PER_LOOK = 8
# With fewer entries than this, waking other threads for each op of an iteration costs more than they save.
_ENTRIES_FOR_THREADS = 1 << 21
# The longest vectors that NumPy's dot product, and torch's elementwise ops, leave to one thread.
_SERIAL_DOT, _SERIAL_OP = 8192, 32767


class _Vector:
    """A column, and the views of it that an iteration needs, made once.

    Every coefficient is real, so all but the matrix product can treat a complex column as a longer real one.
    """

    def __init__(self, like: Tensor, *, is_threaded: bool) -> None:
        length = len(like) * (1 + like.is_complex())
        width = min(length, _SERIAL_DOT)
        self._real = like.new_zeros(length + -length % width, dtype=torch.float64)
        self._rows = None if is_threaded else self._real.numpy().reshape(-1, width)
        self.column = self._real[:length].view(like.dtype)
        self.parts = (self._real,) if is_threaded else self._real.split(_SERIAL_OP)

    def dot(self, other: "_Vector") -> float:
        if self._rows is None or other._rows is None:
            return self._real.dot(other._real).item()
        return float(sum(map(np.dot, self._rows, other._rows)))


def _product(a: Csr, x: Tensor, out: Tensor, *, is_threaded: bool) -> Callable[[], object]:
    if is_threaded:
        return partial(out.addmv_, products.for_torch(a), x, beta=0)
    return partial(
        sparsetools.times_vector, sparsetools.Rows(*(part.numpy() for part in a[:3])), x.numpy(), out.numpy()
    )


def descend(task: Descent) -> Progress:
    if task.residual.shape[1] > 1:
        return descent.descend(task, _STEPS_PER_LOOK)
    column, goal, is_threaded = task.residual.view(-1), float(task.goal), len(task.a.col) >= _ENTRIES_FOR_THREADS
    x, residual, preconditioned, direction, image, inverse = (
        _Vector(column, is_threaded=is_threaded) for _ in range(6)
    )
    residual.column.copy_(column)
    inverse.column.view(torch.float64).view(len(column), -1).copy_(task.inverse_diagonal)
    multiply = _product(task.a, direction.column, image.column, is_threaded=is_threaded)
    least, most = map(float, task.inverse_diagonal.aminmax())
    # The judged norm is at least the energy times this, so it need not be computed until the energy is small.
    judged, bound = (preconditioned, least) if task.judges_preconditioned else (residual, 1 / most)
    previous = torch.inf
    for step in range(task.most_steps):
        if not step % _STEPS_PER_LOOK:
            task.check()
        for part, weights, out in zip(residual.parts, inverse.parts, preconditioned.parts, strict=True):
            torch.mul(part, weights, out=out)
        energy = residual.dot(preconditioned)
        if not energy or (energy * bound <= 2 * goal and judged.dot(judged) <= goal):
            return Progress(x.column[:, None], step, True)
        for part, out in zip(preconditioned.parts, direction.parts, strict=True):
            torch.add(part, out, alpha=energy / previous, out=out)
        multiply()
        curvature = direction.dot(image)
        if not curvature > 0:
            return Progress(x.column[:, None], step, False)
        for out, part in zip(x.parts, direction.parts, strict=True):
            out.add_(part, alpha=energy / curvature)
        for out, part in zip(residual.parts, image.parts, strict=True):
            out.sub_(part, alpha=energy / curvature)
        previous = energy
    return Progress(x.column[:, None], task.most_steps, True)
