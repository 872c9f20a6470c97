"""The iteration of conjugate gradients where reading a number costs nothing, so a lone column's are Python's."""

import torch
from torch import Tensor

from gradwire_server.backend import Descent, Progress
from gradwire_server.kernels.plain import descent, products

_STEPS_PER_LOOK = 8


def _as_real(vector: Tensor) -> Tensor:
    return torch.view_as_real(vector).view(-1) if vector.is_complex() else vector


def descend(task: Descent) -> Progress:
    if task.residual.shape[1] > 1:
        return descent.descend(task, _STEPS_PER_LOOK)
    a, goal, column = products.for_torch(task.a), float(task.goal), task.residual.view(-1)
    solution, factor, product = (torch.zeros_like(column) for _ in range(3))
    # Every coefficient is real, so all but the product can treat a complex vector as a longer real one.
    x, direction, image, residual = map(_as_real, (solution, factor, product, column))
    inverse_diagonal = task.inverse_diagonal.expand(-1, 1 + column.is_complex()).reshape(-1)
    preconditioned = residual * inverse_diagonal
    judged = preconditioned if task.judges_preconditioned else residual
    previous = torch.inf
    for step in range(task.most_steps):
        if not step % _STEPS_PER_LOOK:
            task.check()
        if judged.dot(judged).item() <= goal or not (energy := residual.dot(preconditioned).item()):
            return Progress(solution[:, None], step, True)
        torch.add(preconditioned, direction, alpha=energy / previous, out=direction)
        product.addmv_(a, factor, beta=0)
        curvature = direction.dot(image).item()
        if not curvature > 0:
            return Progress(solution[:, None], step, False)
        x.add_(direction, alpha=energy / curvature)
        residual.sub_(image, alpha=energy / curvature)
        torch.mul(residual, inverse_diagonal, out=preconditioned)
        previous = energy
    return Progress(solution[:, None], task.most_steps, True)
