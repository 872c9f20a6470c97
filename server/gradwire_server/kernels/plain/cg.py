"""The iteration of conjugate gradients, with every number left on the device.

The host looks at the outcome only now and then. Meanwhile a column that has reached its goal takes steps of length 0,
so the answer does not depend on how often it looks.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gradwire_server.backend import KrylovResult, KrylovTask


def dot(x: Tensor, y: Tensor) -> Tensor:
    """The real part of the inner product of each pair of columns."""
    product: Tensor = torch.vdot(x.view(-1), y.view(-1)) if x.shape[1] == 1 else torch.linalg.vecdot(x, y, dim=0)
    return product.real


def conjugate_gradients(
    task: KrylovTask, steps_per_check: int, precondition: Callable[[Tensor], Tensor] | None = None
) -> KrylovResult:
    """The preconditioner is by default the inverse diagonal."""
    residual, goal = task.residual, task.goal
    x = torch.zeros_like(residual)
    weighted = residual * task.inverse_diagonal
    preconditioned = precondition(residual) if precondition else weighted
    direction, energy = preconditioned.clone(), dot(residual, preconditioned)
    judged = weighted if task.judges_preconditioned else residual
    steps = 0
    while steps < task.most_steps:
        task.check()
        # The first look comes sooner, for easy systems and for restarts.
        planned = min(steps_per_check if steps else (steps_per_check + 1) // 2, task.most_steps - steps)
        arrivals, curvatures = [], []
        for _ in range(planned):
            has_arrived = dot(judged, judged) <= goal
            image = task.multiply(direction)
            curvature = dot(direction, image)
            length = (energy / curvature).view_as(goal).masked_fill_(has_arrived, 0)
            x.addcmul_(direction, length)
            residual.addcmul_(image, length, value=-1)
            torch.mul(residual, task.inverse_diagonal, out=weighted)
            preconditioned = precondition(residual) if precondition else weighted
            previous, energy = energy, dot(residual, preconditioned)
            kept = (energy / previous).view_as(goal).masked_fill_(has_arrived, 0)
            torch.addcmul(preconditioned, direction, kept, out=direction)
            arrivals.append(has_arrived)
            curvatures.append(curvature)
        arrived = torch.stack(arrivals)
        is_sound = arrived | (torch.stack(curvatures).view_as(arrived) > 0)
        idle, is_definite = torch.stack([arrived.all(1).sum(), is_sound.all().long()]).tolist()
        steps += planned - idle
        if idle or not is_definite:
            return KrylovResult(x, steps, bool(is_definite))
    return KrylovResult(x, steps, True)
