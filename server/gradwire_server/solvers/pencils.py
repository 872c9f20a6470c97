"""A Hermitian eigenvalue problem `a x = value m x`, as the search and the gradients see it."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import factors
from gradwire_server.solvers.checks import as_sparse
from gradwire_server.solvers.factors import Factors
from gradwire_server.solvers.lanczos import Lanczos
from gradwire_server.solvers.lazy import lazy_property
from gradwire_server.solvers.operators import Map, Operator, norms
from gradwire_server.solvers.refinement import Goal
from gradwire_server.solvers.systems import System
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import Matrix, matrix_of
from gradwire_server.sparse.pattern import Compressed
from gradwire_server.sparse.tensor import align

# Shares of the least diagonal entry by which a shift keeps away from an eigenvalue, such as a Laplacian's zero.
NUDGES = 1e-10, 1e-6
_MOST_SHIFTS = 12


class Pencil:
    """One that has only products, with the identity for its `m`."""

    mass: Map | None = None

    def __init__(self, call: KernelCall, times: Map, magnitudes_times: Map, like: Tensor, entries: int) -> None:
        """`like` is a column of the right length, type and device, and `entries` measures the cost of a product."""
        self.call, self.times, self.magnitudes_times, self.like, self.entries = (
            call,
            times,
            magnitudes_times,
            like,
            entries,
        )

    def weighted(self, x: Tensor) -> Tensor:
        return x if self.mass is None else self.mass(x)

    def mass_magnitudes_times(self, x: Tensor) -> Tensor:
        return x.abs()

    def without_mass(self, x: Tensor) -> Tensor:
        """`m^-1 a x`"""
        return self.times(x)

    @lazy_property
    def _typical_row(self) -> Tensor:
        """Unlike the norm, it ignores a few huge rows."""
        sums = self.magnitudes_times(torch.ones_like(self.like)).view(-1)
        sums = sums.masked_fill_(sums == 0, torch.nan).sort().values
        return sums[(~sums.isnan()).sum()[None] // 2 % len(sums)].nan_to_num(0)

    def term_sizes(self, values: Tensor, vectors: Tensor) -> Tensor:
        """What rounding in each pair's residual is relative to."""
        terms = self.magnitudes_times(vectors).addcmul_(self.mass_magnitudes_times(vectors), values.abs())
        return norms(terms) + self._typical_row * norms(vectors)

    def factorising_seconds(self) -> float:
        return inf


def gram_pencil(call: KernelCall, a: Operator, adjoint: Operator) -> Pencil:
    """`-a^H a`, whose lowest eigenvalues give the largest singular values."""
    like = a.values.new_zeros(a.shape[1], 1)
    return Pencil(
        call,
        lambda x: adjoint(a(x)).neg_(),
        lambda x: adjoint.magnitudes_times(a.magnitudes_times(x)),
        like,
        2 * len(a),
    )


class MatrixPencil(Pencil):
    """One that can be shifted and factorised."""

    def __init__(self, call: KernelCall, a: Operator, m: Operator | None, name: str) -> None:
        super().__init__(call, a, a.magnitudes_times, a.values.new_zeros(a.shape[0], 1), len(a) + 30 * len(m or ()))
        self._a, self._m, self.mass = a, m, m
        self._mass_system = (
            None if m is None else System(call, m, f"{name}: m", "auto", Goal(0, 10 * m.shape[0], True), 0)
        )

    def mass_magnitudes_times(self, x: Tensor) -> Tensor:
        return x.abs() if self._m is None else self._m.magnitudes_times(x)

    def without_mass(self, x: Tensor) -> Tensor:
        return self._a(x) if self._mass_system is None else self._mass_system.solve(self._a(x))

    @lazy_property
    def _aligned(self) -> tuple[Matrix, Tensor, Tensor]:
        rows, m = len(self.like), self._m
        self.call.reserve((48 + 3 * self.like.itemsize) * (len(self._a) + len(m or ()) + rows))
        if m is None:
            turns = patterns.arange(rows + 1, self.like)
            m = Operator(Matrix(Compressed.narrowed(turns, turns[:-1], rows), rows), self.like.new_ones(rows))
        pattern, values, masses = align(as_sparse(self._a), as_sparse(m), union=True)
        return matrix_of(pattern), values, masses

    def _shifted(self, shift: float) -> Operator:
        matrix, values, masses = self._aligned
        return Operator(matrix, torch.sub(values, masses, alpha=shift))

    def factorising_seconds(self) -> float:
        try:
            return factors.expected_seconds(self.call, self._a)
        except LimitExceeded:
            return inf

    @lazy_property
    def _ratios(self) -> Tensor:
        """Each is a Rayleigh quotient, so the lowest eigenvalue is at most the least."""
        return (self._a.diagonal / (1 if self._m is None else self._m.diagonal)).real

    @lazy_property
    def unit(self) -> float:
        sizes = self._ratios.abs()
        least = float(sizes.masked_fill_(sizes == 0, inf).min())
        return least if least < inf else float(self._a.row_sums.max()) or 1

    def factors_at(self, shift: float) -> Factors | None:
        return factors.factorise(self.call, self._shifted(shift), "complete")

    def _guesses(self) -> Iterator[float]:
        """Shifts that may lie just below the lowest eigenvalue, the likeliest first."""
        certain = -inf if self._m else float((self._ratios + self._ratios.abs() - self._a.row_sums).min())
        # With a mass matrix the estimate is dear, and the matrix is nearly always a stiffness.
        estimate = None if self._m else self._estimate()
        if float(self._ratios.min()) >= 0 and (estimate is None or estimate[0] > -NUDGES[1] * self.unit):
            yield from (max(certain, 0) - nudge * self.unit for nudge in NUDGES)
        above, spread = estimate or self._estimate()
        spread = max(spread, NUDGES[1] * max(self.unit, abs(above)))
        for step in range(_MOST_SHIFTS):
            # Gershgorin's bound is sharp for a grid, whose eigenvalues crowd there.
            is_near = certain > above - 4 * spread * 4**step
            yield certain - NUDGES[1] * max(self.unit, abs(certain)) if is_near else above - spread * 4**step

    def _estimate(self) -> tuple[float, float]:
        value, spread = Lanczos(lambda x: -self.without_mass(x), self.mass, self.like, self.call.check).estimate()
        return -value, spread

    def factors_below(self) -> Factors | None:
        """At a shift below every eigenvalue, which the signs of the pivots prove."""
        tries = (factors.factorise(self.call, self._shifted(shift), "definite") for shift in self._guesses())
        return next(filter(None, tries), None)
