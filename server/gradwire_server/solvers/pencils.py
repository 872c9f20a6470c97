"""A Hermitian eigenvalue problem `a x = value m x`, as the search and the gradients see it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.kernels.workspaces import merging
from gradwire_server.solvers import factors
from gradwire_server.solvers.checks import as_sparse
from gradwire_server.solvers.factors import Factors
from gradwire_server.solvers.lanczos import Lanczos, SpectralTransform
from gradwire_server.solvers.lazy import lazy_property
from gradwire_server.solvers.operators import EPS, Map, Operator, norms
from gradwire_server.solvers.refinement import Goal
from gradwire_server.solvers.systems import System
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import Matrix, matrix_of
from gradwire_server.sparse.pattern import Compressed
from gradwire_server.sparse.tensor import align

# Shares of the least diagonal entry by which a shift keeps away from an eigenvalue, such as a Laplacian's zero.
SHIFT_MARGINS = 1e-10, 1e-6
_MOST_SHIFTS = 12
# Generously, how much larger a row is than its diagonal entry.
_TERMS_PER_DIAGONAL = 64


class Pencil(ABC):
    transform = SpectralTransform.PLAIN
    mass: Map | None = None
    # Whether some unknowns have no mass, so that `m` has no inverse.
    lacks_mass = False
    typical_value = 0.0

    def __init__(self, call: KernelCall, like: Tensor, entries: int) -> None:
        """`like` is a column of the right length, type and device, and `entries` measures the cost of a product."""
        self.call, self.like, self.entries = call, like, entries

    @abstractmethod
    def times(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def magnitudes_times(self, x: Tensor) -> Tensor:
        """The size of the terms that `times` adds up."""

    def weighted(self, x: Tensor) -> Tensor:
        return x if self.mass is None else self.mass(x)

    def mass_magnitudes_times(self, x: Tensor) -> Tensor:
        return x.abs()

    def without_mass(self, x: Tensor) -> Tensor:
        """`m^-1 a x`."""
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

    def value_terms(self, values: Tensor, vectors: Tensor) -> Tensor:
        """What rounding in each value is relative to."""
        return self.term_sizes(values, vectors) * norms(vectors)

    def factorising_seconds(self) -> float:
        return inf


class GramPencil(Pencil):
    """`-tall^H tall`, whose lowest eigenvalues give the largest singular values."""

    transform = SpectralTransform.GRAM

    def __init__(self, call: KernelCall, tall: Operator, adjoint: Operator) -> None:
        super().__init__(call, tall.values.new_zeros(tall.shape[1], 1), 2 * len(tall))
        self.tall, self._adjoint = tall, adjoint

    def times(self, x: Tensor) -> Tensor:
        return self._adjoint(self.tall(x)).neg_()

    def magnitudes_times(self, x: Tensor) -> Tensor:
        return self._adjoint.magnitudes_times(self.tall.magnitudes_times(x))

    def value_terms(self, values: Tensor, vectors: Tensor) -> Tensor:
        """A singular value is rounded relative to the largest, and not its square relative to the largest square."""
        largest = values.abs().max()
        return (values.abs() * largest).sqrt() + EPS * largest


class MatrixPencil(Pencil):
    """One that can be shifted and factorised."""

    def __init__(self, call: KernelCall, a: Operator, m: Operator | None, name: str) -> None:
        super().__init__(call, a.values.new_zeros(a.shape[0], 1), len(a) + 30 * len(m or ()))
        self._a, self._m, self.mass, self._mass_system = a, m, m, None
        # Each is a Rayleigh quotient, so the lowest eigenvalue is at most the least.
        self._ratios = a.diagonal.real
        if m is not None:
            self._mass_system = System(call, m, f"{name}: m", "auto", Goal(0, 10 * m.shape[0], True), 0)
            self.lacks_mass = not bool(m.diagonal.all())
            self._ratios = torch.where(m.diagonal == 0, inf, self._ratios / m.diagonal.real)
        ordered = self._ratios.abs().nan_to_num_(posinf=0).view(-1).sort().values
        self.typical_value = _TERMS_PER_DIAGONAL * float(ordered[len(ordered) * 3 // 4])

    def times(self, x: Tensor) -> Tensor:
        return self._a(x)

    def magnitudes_times(self, x: Tensor) -> Tensor:
        return self._a.magnitudes_times(x)

    @lazy_property
    def lower_bound(self) -> float:
        """Gershgorin's, on the eigenvalues. With a mass matrix, only its sign carries over."""
        diagonal = self._a.diagonal.real
        bound = float((diagonal + diagonal.abs() - self._a.row_sums * (1 - 4 * EPS)).min())
        return bound if self._m is None else 0 if bound >= 0 else -inf

    def mass_magnitudes_times(self, x: Tensor) -> Tensor:
        return x.abs() if self._m is None else self._m.magnitudes_times(x)

    def without_mass(self, x: Tensor) -> Tensor:
        return self._a(x) if self._mass_system is None else self._mass_system.solve(self._a(x))

    @lazy_property
    def _aligned(self) -> tuple[Matrix, Tensor, Tensor]:
        rows, m = len(self.like), self._m
        if m is None:
            positions = patterns.arange(rows + 1, self.like)
            m = Operator(Matrix(Compressed.narrowed(positions, positions[:-1], rows), rows), self.like.new_ones(rows))
        entries, itemsize = len(self._a) + len(m), self.like.itemsize
        with self.call.holding((24 + 2 * itemsize) * entries + merging(entries)):
            pattern, values, masses = align(as_sparse(self._a), as_sparse(m), union=True)
        # With the values at one shift.
        self.call.reserve((12 + 3 * itemsize) * len(pattern))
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
    def unit(self) -> float:
        sizes = self._ratios.abs()
        least = float(sizes.masked_fill_(sizes == 0, inf).min())
        return least if least < inf else float(self._a.row_sums.max()) or 1

    def factors_at(self, shift: float) -> Factors | None:
        return factors.factorise(self.call, self._shifted(shift), "complete")

    def _guesses(self) -> Iterator[float]:
        """Shifts that may lie just below the lowest eigenvalue, the likeliest first."""
        certain = self.lower_bound
        # With a mass matrix the estimate is costly, and the matrix is nearly always a stiffness.
        estimate = None if self._m or certain >= 0 else self._estimate()
        if float(self._ratios.min()) >= 0 and (estimate is None or estimate[0] > -SHIFT_MARGINS[1] * self.unit):
            yield from (max(certain, 0) - margin * self.unit for margin in SHIFT_MARGINS)
        above, spread = estimate or ((0, self.unit) if self.lacks_mass else self._estimate())
        spread = max(spread, SHIFT_MARGINS[1] * max(self.unit, abs(above)))
        for step in range(_MOST_SHIFTS):
            # Gershgorin's bound is sharp for a grid, whose eigenvalues crowd there.
            is_near = certain > above - 4 * spread * 4**step
            yield certain - SHIFT_MARGINS[1] * max(self.unit, abs(certain)) if is_near else above - spread * 4**step

    def _estimate(self) -> tuple[float, float]:
        value, spread = Lanczos(lambda x: -self.without_mass(x), self.mass, self.like, self.call.check).estimate()
        return -value, spread

    def factors_below(self) -> Factors | None:
        """At a shift below every eigenvalue, which the signs of the pivots prove."""
        tries = (factors.factorise(self.call, self._shifted(shift), "definite") for shift in self._guesses())
        return next(filter(None, tries), None)
