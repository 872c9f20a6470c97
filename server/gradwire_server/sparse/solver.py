"""Solves a Hermitian positive definite system by conjugate gradients with a Jacobi preconditioner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument, NotConverged
from gradwire_server import backend
from gradwire_server.backend import Descent
from gradwire_server.sparse.matrix import matrix_of, multiply
from gradwire_server.sparse.pattern import Pattern

_EPS = torch.finfo(torch.float64).eps
_TINY = torch.finfo(torch.float64).tiny
# A restart counts as progress if it brings the residual below this share of the least so far.
_PROGRESS = 0.9
_FRUITLESS_RESTARTS = 3
_SHORT_RUN = 0.25
# Rounding makes a stalled residual vary, so one within this factor of the goal is given far more restarts.
_NEAR, _FRUITLESS_RESTARTS_WHEN_NEAR = 2, 100


def _largest(columns: Tensor) -> Tensor:
    """A divisor that brings each column to at most 1, where no square overflows and the largest does not underflow."""
    return columns.abs().amax(0).clamp(min=_TINY)


def _norms(columns: Tensor) -> Tensor:
    scale = _largest(columns)
    norms: Tensor = torch.linalg.vector_norm(columns / scale, dim=0) * scale
    return norms


class _BestResidual:
    """The least residual that restarts have reached, and whether more of them are worth trying."""

    def __init__(self, goal: float) -> None:
        self.least = inf
        self._goal = goal
        self._runs = self._fruitless = 0

    def note(self, residual: float) -> None:
        self._fruitless = 0 if residual < _PROGRESS * self.least else self._fruitless + 1
        self.least = min(self.least, residual)
        self._runs += 1

    @property
    def aim(self) -> float:
        """The least share of its residual that the next run aims for.

        One restart removes the drift. If that was not enough, a stall is likely, and short runs show it sooner.
        """
        return _EPS if self._runs <= 2 else _SHORT_RUN

    @property
    def has_stalled(self) -> bool:
        is_near = self.least < _NEAR * self._goal
        return self._fruitless >= (_FRUITLESS_RESTARTS_WHEN_NEAR if is_near else _FRUITLESS_RESTARTS)


@dataclass
class Solver:
    pattern: Pattern
    # Of shape (rows, 1).
    inverse_diagonal: Tensor
    rtol: float
    maxiter: int
    check: Callable[[], None]

    def solve(self, values: Tensor, b: Tensor, start: Tensor | None = None) -> Tensor:
        """Takes finite values in double precision, and `b` and any first guess as contiguous columns.

        The iteration's own residual drifts from the true one, so it is restarted until the true one is small.
        Rows with a huge diagonal, such as penalties for boundary values, can hide all the others from that norm.
        So it then goes on until the residual divided by the diagonal is small too, as far as it can.
        """
        matrix, scale = matrix_of(self.pattern), _largest(b)
        times_a = partial(multiply, matrix, values)
        b = b / scale
        sizes = torch.stack([_norms(b), _norms(b * self.inverse_diagonal)]).clamp(min=_TINY)
        records = _BestResidual(self.rtol), _BestResidual(self.rtol)
        x, residual, steps, is_definite = torch.zeros_like(b), b, 0, True
        if start is not None:
            # Where b is zero so is the answer, and no other would ever be near enough to it.
            x = torch.where(b.any(0), start / scale, 0)
            residual = b - times_a(x)
        accepted = None
        while True:
            forms = residual, residual * self.inverse_diagonal
            norms = torch.stack([_norms(form) for form in forms])
            worst = (norms / sizes).amax(1).tolist()
            is_small = worst[0] <= self.rtol
            if is_small:
                accepted = x
                if worst[1] <= self.rtol:
                    break
            judged = int(is_small)
            records[judged].note(worst[judged])
            if steps >= self.maxiter or records[judged].has_stalled or not is_definite:
                break
            unit = _largest(forms[judged])
            # Aiming a little past the goal keeps rounding from ending a restart before its first step.
            goal = torch.maximum(sizes[judged] * (self.rtol * (1 - 1e-9)), norms[judged] * records[judged].aim) / unit
            task = Descent(
                a=matrix.csr(values),
                multiply=times_a,
                inverse_diagonal=self.inverse_diagonal,
                residual=residual / unit,
                judges_preconditioned=is_small,
                goal=goal.square(),
                most_steps=self.maxiter - steps,
                check=self.check,
            )
            del forms, residual
            correction, taken, is_definite = backend.active().descend(task)
            del task
            steps += taken
            x = correction.mul_(unit).add_(x)
            residual = b - times_a(x)
            if not is_definite and accepted is None:
                raise InvalidArgument("a is not positive definite")
        if accepted is None:
            raise self._failure(records[0], worst[0], steps)
        return accepted * scale

    def _failure(self, record: _BestResidual, last: float, steps: int) -> NotConverged:
        reached = record.least if record.has_stalled else last
        cause = ", but rounding keeps it from falling further, so raise rtol" if record.has_stalled else ""
        return NotConverged(
            f"sparse.cg: the relative residual is {reached:.3g} after {steps} iterations; "
            f"expected at most {self.rtol:.3g}{cause}",
            residual=reached,
            iterations=steps,
        )
