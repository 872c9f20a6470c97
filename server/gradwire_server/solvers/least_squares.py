"""The shortest solution of least squares: by conjugate gradients on the normal equations, or by a factorisation."""

from collections.abc import Iterator
from math import inf, sqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.errors import LimitExceeded, NotConverged
from gradwire_server.kernels.plain.cg import dot
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import factors, tall_qr
from gradwire_server.solvers.lazy import lazy_property
from gradwire_server.solvers.operators import EPS, TINY, Operator, largest, norms, reciprocal
from gradwire_server.solvers.refinement import Goal
from gradwire_server.solvers.systems import HOPELESS_SECONDS, QUICK_SECONDS, System, product_seconds
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import Matrix, multiply
from gradwire_server.sparse.pattern import Compressed

_ROUNDINGS = 16
_MOST_RESTARTS = 4
# Well-conditioned problems end within so many steps, so no slow factorisation is considered before.
_TRIAL_STEPS = 100
_MOST_QUICK_ENTRIES = 300_000
# The most columns, and rows times columns squared, for a dense reduction that comes first, and one that comes last.
_QUICK_REDUCTION, _SLOW_REDUCTION = (512, 4e9), (1500, 1e11)
# So much of that work for each entry takes as long as the trial.
_REDUCTION_WORK_PER_ENTRY = 2000
# The identity's weight in the augmented system. The best is the least singular value, which is not known.
_RESIDUAL_WEIGHT = 2.0**-12


class _Side(NamedTuple):
    """A problem with the matrix, or with its adjoint."""

    a: Operator
    adjoint: Operator
    column_norms: Tensor

    def errors(self, b_norms: Tensor, x: Tensor, residual: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        """The relative residual, and what rounding alone may make of that.

        Where `b` is out of reach, it is the residual's share along the columns, each at unit length, that is judged.
        """
        length = dot(residual, residual).sqrt().clamp(min=TINY)
        along, terms = normal * reciprocal(self.column_norms), x * self.column_norms
        cosine, noise = dot(along, along).sqrt() / length, _ROUNDINGS * EPS * (b_norms + dot(terms, terms).sqrt())
        is_reached = length / b_norms < cosine
        return torch.where(is_reached, length / b_norms, cosine), noise / torch.where(is_reached, b_norms, length)


def _side(a: Operator, adjoint: Operator) -> _Side:
    ones = a.values.real.new_ones(a.shape[0], 1)
    return _Side(a, adjoint, multiply(adjoint.matrix, adjoint.values.abs().square_(), ones).sqrt_())


class LeastSquares:
    def __init__(self, call: KernelCall, a: Operator, name: str, goal: Goal, *, may_factorise: bool) -> None:
        self._call, self._name, self._goal, self._may_factorise = call, name, goal, may_factorise
        # The iteration squares the matrix twice over.
        self._scale = a.unit
        self._a = Operator(a.matrix, a.values / self._scale)
        self._is_tall = a.shape[0] >= a.shape[1]
        self._steps = 0

    @lazy_property
    def _sides(self) -> tuple[_Side, _Side]:
        return _side(self._a, self._a.adjoint), _side(self._a.adjoint, self._a)

    def _cgls(self, side: _Side, b: Tensor, x: Tensor, last_step: float) -> tuple[float, bool]:
        """Improves `x` in place. Gives its worst relative residual at the start, and whether that was small enough."""
        b_norms, residual = norms(b).clamp(min=TINY), b - side.a(x)
        normal, first = side.adjoint(residual), None
        direction, previous = torch.zeros_like(x), torch.ones_like(b_norms)
        while True:
            self._call.check()
            error, noise = side.errors(b_norms, x, residual, normal)
            has_arrived = error <= noise.clamp(min=self._goal.rtol)
            is_done = bool(has_arrived.all())
            first = first or (float(error.max()), is_done)
            if is_done or self._steps >= last_step:
                return first
            energy = dot(normal, normal).view_as(b_norms)
            direction.mul_((energy / previous).masked_fill_(has_arrived, 0)).add_(normal)
            image = side.a(direction)
            length, previous = (energy / dot(image, image)).masked_fill_(has_arrived, 0), energy
            x.addcmul_(direction, length)
            normal = side.adjoint(residual.addcmul_(image, length, value=-1))
            self._steps += 1

    def _iterate(self, side: _Side, b: Tensor, x: Tensor, steps: float) -> float | None:
        """The true relative residual, if it has not become small enough within so many further steps."""
        last_step = min(self._steps + steps, self._goal.maxiter)
        for restart in range(_MOST_RESTARTS + 1):
            before = self._steps
            error, is_small = self._cgls(side, b, x, last_step if restart < _MOST_RESTARTS else 0)
            if is_small or self._steps == before:
                break
        return None if is_small else error

    @lazy_property
    def _augmented(self) -> Operator:
        """`[[w I, t], [t^H, 0]]` for the tall one of `a` and its adjoint, with columns of unit length."""
        tall = self._sides[not self._is_tall]
        (rows, columns), count = tall.a.shape, len(tall.a)
        self._call.reserve((64 + 4 * tall.a.values.itemsize) * (2 * count + rows))
        unit = reciprocal(tall.column_norms).view(-1)
        (crow, col), below = tall.a.matrix.index, tall.adjoint.matrix.index
        # Each row of the top half starts with its entry of the identity.
        starts = crow + patterns.arange(rows + 1, crow)
        places = patterns.arange(count, crow).add_(tall.a.matrix.index.rows()).add_(1)
        top_col = patterns.arange(rows, crow).repeat_interleave(starts.diff(), output_size=count + rows)
        top = tall.a.values.new_full((count + rows,), _RESIDUAL_WEIGHT)
        top_col.index_copy_(0, places, col.long() + rows)
        top.index_copy_(0, places, tall.a.values * unit.index_select(0, col))
        index = Compressed.narrowed(
            torch.cat([starts, below.crow[1:] + starts[-1]]), torch.cat([top_col, below.col]), rows + columns
        )
        values = torch.cat([top, tall.adjoint.values * unit.index_select(0, below.rows())])
        return Operator(Matrix(index, rows + columns), values)

    @lazy_property
    def _system(self) -> System:
        return System(self._call, self._augmented, self._name, "lu", Goal(0, _TRIAL_STEPS, True), 0)

    def _by_factors(self, b: Tensor, adjoint: bool) -> Tensor | None:
        """None for a matrix without full rank."""
        tall = self._sides[not self._is_tall]
        (rows, columns), unit = tall.a.shape, reciprocal(tall.column_norms)
        try:
            with self._call.holding(8 * (rows + columns) * b[0].nbytes):
                if adjoint != self._is_tall:
                    return self._system.solve(functional.pad(b, (0, 0, 0, columns)))[rows:] * unit
                return self._system.solve(functional.pad(b * unit, (0, 0, rows, 0)))[:rows].clone()
        except (NotConverged, LimitExceeded):
            return None

    @lazy_property
    def _factorising_seconds(self) -> float:
        try:
            # Pivoting around the zero block makes it slower than the pattern suggests.
            return 2 * factors.expected_seconds(self._call, self._augmented)
        except LimitExceeded:
            return inf

    def _is_narrow(self, most_columns: int, most_work: float) -> bool:
        columns, rows = sorted(self._a.shape)
        return columns <= most_columns and rows * columns**2 <= max(most_work, _REDUCTION_WORK_PER_ENTRY * len(self._a))

    def _by_reduction(self, b: Tensor, adjoint: bool) -> Tensor | None:
        try:
            return tall_qr.solve(self._call, self._a if self._is_tall else self._a.adjoint, b, adjoint == self._is_tall)
        except LimitExceeded:
            return None

    def _answers(self, b: Tensor, x: Tensor, adjoint: bool) -> Iterator[Tensor | None]:
        """A factorisation that is quick comes first, since a small residual says little of an ill-conditioned `x`."""

        def iterated(steps: float) -> Tensor | None:
            return x if self._iterate(self._sides[adjoint], b, x, steps) is None else None

        if self._is_narrow(*_QUICK_REDUCTION):
            yield self._by_reduction(b, adjoint)
        elif len(self._a) <= _MOST_QUICK_ENTRIES and self._factorising_seconds < QUICK_SECONDS:
            yield self._by_factors(b, adjoint)
        else:
            yield iterated(_TRIAL_STEPS)
            if not self._is_narrow(*_SLOW_REDUCTION) and (seconds := self._factorising_seconds) < HOPELESS_SECONDS:
                yield iterated(seconds / (6 * product_seconds(len(self._a))))
                yield self._by_factors(b, adjoint)
        if self._is_narrow(*_SLOW_REDUCTION):
            yield self._by_reduction(b, adjoint)

    def solve(self, b: Tensor, adjoint: bool = False) -> Tensor:
        self._steps, scale = 0, largest(b)
        b, x = b / scale, b.new_zeros(self._a.shape[not adjoint], b.shape[1])
        answers = self._answers(b, x, adjoint) if self._may_factorise else ()
        if (found := next((answer for answer in answers if answer is not None), None)) is not None:
            x = found
        elif (error := self._iterate(self._sides[adjoint], b, x, inf)) is not None:
            raise NotConverged(
                f"{self._name}: the relative residual is {error:.3g} after {self._steps} iterations; expected at most "
                f"{max(self._goal.rtol, sqrt(len(b)) * EPS):.3g}. A larger damp converges sooner",
                residual=error,
                iterations=self._steps,
            )
        return x.mul_(scale / self._scale)
