"""Judges a system's solution by its true residual, and restarts a method until that is small."""

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import NotConverged
from gradwire_server.backend import KrylovResult, KrylovTask
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers.operators import EPS, TINY, Map, largest, norms

# A restart counts as progress if it brings the residual below this share of the least so far.
_PROGRESS = 0.9
_FRUITLESS_RESTARTS = 3
_SHORT_RUN = 0.25
# Rounding makes a stalled residual vary, so one within this factor of the goal is given far more restarts.
_NEAR, _FRUITLESS_RESTARTS_WHEN_NEAR = 2, 100
# A residual of this many roundings of the terms in `a x` is as small as any method makes it.
_ROUNDINGS = 4
# A singular matrix can make `x`, and so those terms, huge. So a residual above this share of `b` never counts as such.
_WORST_ROUNDED = 1e-3
# What the first run aims for at most, while those terms are not known.
_FIRST_AIM = 1e-11
# A method's pace is judged after this share of its allowance, and at least so many steps.
_TRIAL_SHARE, _SHORTEST_TRIAL = 8, 24

Method = Callable[[KrylovTask], KrylovResult]


class Equations(NamedTuple):
    times: Map
    # The size of the terms that `times` adds up.
    magnitudes_times: Map
    # A column with the reciprocal of each row's size.
    weights: Tensor


class Goal(NamedTuple):
    rtol: float
    maxiter: int
    # Whether a residual above `rtol` will do where rounding allows no smaller one.
    yields_to_rounding: bool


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
        return EPS if self._runs <= 3 else _SHORT_RUN

    @property
    def has_stalled(self) -> bool:
        is_near = self.least < _NEAR * self._goal
        return self._fruitless >= (_FRUITLESS_RESTARTS_WHEN_NEAR if is_near else _FRUITLESS_RESTARTS)


class _Attempt(NamedTuple):
    x: Tensor
    # Rows with a huge diagonal, such as penalties for boundary values, can hide all the others from the plain norm.
    # So once that is small, the residual is judged with each row weighted by its size. This says which is judged.
    is_weighted: bool
    # The judged norm of each column, and what it may be.
    norms: Tensor
    allowed: Tensor
    # The largest ratio of those two, and of the plain residual to `b`.
    excess: float
    relative: float

    def is_better_than(self, other: "_Attempt") -> bool:
        return (not self.is_weighted, self.excess) < (not other.is_weighted, other.excess)


class Refinement:
    """Takes `b` and any first guess as finite, contiguous columns in double precision."""

    def __init__(self, equations: Equations, b: Tensor, start: Tensor | None, goal: Goal, call: KernelCall) -> None:
        self._equations, self._goal, self._call = equations, goal, call
        self._scale = largest(b)
        self._b = b = b / self._scale
        self._sizes = self._both_norms(b).clamp(min=TINY)
        self.steps = 0
        # Whether the matrix is known not to be singular.
        self.is_regular = False
        # Whether the latest method found the matrix not to be positive definite, and whether it made no more progress.
        self.is_indefinite = self._has_stalled = False
        # Where b is zero so is the answer, and no other would ever be near enough to it.
        self._best, _ = self._judge(None if start is None else torch.where(b.any(0), start / self._scale, 0))

    def _both_norms(self, columns: Tensor) -> Tensor:
        return torch.stack([norms(columns), norms(columns * self._equations.weights)])

    def _rounding(self, x: Tensor) -> Tensor:
        return _ROUNDINGS * EPS * (self._both_norms(self._equations.magnitudes_times(x)) + self._sizes)

    def _judge(self, x: Tensor | None) -> tuple[_Attempt, Tensor]:
        residual = self._b if x is None else self._b - self._equations.times(x)
        found = self._both_norms(residual).nan_to_num_(inf, inf)
        allowed = self._sizes * self._goal.rtol
        if self._goal.yields_to_rounding and not bool((found <= allowed).all()):
            floor = self._sizes * _FIRST_AIM if x is None else self._rounding(x).nan_to_num_(0, 0)
            allowed = torch.maximum(allowed, floor if self.is_regular else floor.minimum(self._sizes * _WORST_ROUNDED))
        ratios = torch.cat([found / allowed.clamp(min=TINY), found[:1] / self._sizes[0]])
        plain, weighted, relative = ratios.amax(1).tolist()
        judged = int(plain <= 1)
        x = torch.zeros_like(self._b) if x is None else x
        return _Attempt(x, bool(judged), found[judged], allowed[judged], (plain, weighted)[judged], relative), residual

    @property
    def is_done(self) -> bool:
        return self._best.is_weighted and self._best.excess <= 1

    @property
    def is_over(self) -> bool:
        """Whether another method would be of no use."""
        return self.is_done or (self._has_stalled and self._is_at_rounding())

    @property
    def has_steps_left(self) -> bool:
        return self.steps < self._goal.maxiter

    @property
    def has_answer(self) -> bool:
        return self._best.is_weighted

    def _is_at_rounding(self) -> bool:
        best = self._best
        floor = self._rounding(best.x)[int(best.is_weighted)]
        is_credible = self.is_regular or best.relative < _WORST_ROUNDED
        return is_credible and bool((best.norms <= torch.maximum(best.allowed, 16 * floor)).all())

    def improve(self, method: Method, allowance: float = inf, *, is_direct: bool = False) -> None:
        """An iteration's own residual drifts from the true one, so it is restarted until the true one is small.

        A method that would not arrive within its `allowance` of steps, at its pace so far, is given up.
        """
        attempt = self._best
        residual = self._b - self._equations.times(attempt.x) if self.steps or attempt.x.any() else self._b
        records, last = (_BestResidual(1), _BestResidual(1)), inf if is_direct else self._goal.maxiter
        run = max(allowance / _TRIAL_SHARE, _SHORTEST_TRIAL)
        last = min(last, self.steps + max(allowance, run))
        self.is_indefinite = self._has_stalled = False
        while not (self.is_done or self.is_indefinite) and self.steps < last:
            (record := records[attempt.is_weighted]).note(attempt.excess)
            if record.has_stalled or attempt.excess == inf:
                self._has_stalled = True
                return
            unit = largest(residual * self._equations.weights if attempt.is_weighted else residual)
            # Aiming a little past the goal keeps rounding from ending a restart before its first step.
            aim = attempt.allowed * (0.25 if self._goal.rtol == 0 else 1 - 1e-9)
            task = KrylovTask(
                multiply=self._equations.times,
                inverse_diagonal=self._equations.weights,
                residual=residual / unit,
                judges_preconditioned=attempt.is_weighted,
                goal=(torch.maximum(aim, attempt.norms * record.aim) / unit).square(),
                most_steps=int(min(last - self.steps, run, 2**62)),
                check=self._call.check,
                holding=self._call.holding,
            )
            del residual
            correction, taken, is_definite = method(task)
            was_cut_short = taken == task.most_steps
            del task
            self.steps, self.is_indefinite = self.steps + taken, not is_definite
            before, (attempt, residual) = attempt, self._judge(correction.mul_(unit).add_(attempt.x))
            # On a GPU, the steps go on past a sign that the matrix is not definite.
            if is_definite and attempt.is_better_than(self._best):
                self._best = attempt
            if was_cut_short and allowance < inf and attempt.is_weighted == before.is_weighted and attempt.excess > 1:
                pace = (log(before.excess) - log(attempt.excess)) / taken
                if not pace * (last - self.steps) >= log(attempt.excess):
                    return
                run = inf

    def solution(self) -> Tensor:
        return self._best.x * self._scale

    def refusal(self, template: str) -> NotConverged:
        """The template has a place for the residual."""
        return NotConverged(template.format(self._best.relative), residual=self._best.relative, iterations=self.steps)

    def failure(self, name: str, cause: str = "") -> NotConverged:
        reached, rtol = self._best.relative, self._goal.rtol
        if not cause and self._has_stalled:
            is_rounding = self._is_at_rounding()
            cause = "rounding keeps it from falling further, so raise rtol" if is_rounding else "it has stopped falling"
        return NotConverged(
            f"{name}: the relative residual is {reached:.3g} after {self.steps} iterations; "
            f"expected {f'at most {rtol:.3g}' if rtol else 'only rounding'}{cause and f', but {cause}'}",
            residual=reached,
            iterations=self.steps,
        )
