"""The largest eigenvalues of a Hermitian operator, by Lanczos's method with thick restarts, on the device.

One start vector reaches only one vector of each eigenvalue, and eigenvalues repeat in ordinary problems. So the rest of
the space is then searched from a new start, until a missed copy is found or ruled out.
"""

from collections.abc import Callable
from enum import Enum, auto
from itertools import count
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server.solvers.krylov import CANCELLATION, coefficients
from gradwire_server.solvers.operators import Map, fixed_random

# A pair has converged once its residual is this share of its value, or within the operator's rounding.
_TOLERANCE, _ROUNDING = 1e-10, 1e-15
# Values that differ by less count as one.
_DISTINCT = 1e-9
# Values that span more are found in stages, where setting the largest aside leaves less rounding for the others.
_WIDEST_SPAN = 1e4
# A random vector's squared weight in a given direction is below this share of the mean once in a million times.
_UNLIKELY = 1e-12
_STEPS_PER_CHECK = 8


class Pairs(NamedTuple):
    values: NDArray[Any]
    # As rows.
    vectors: Tensor


class SpectralTransform(Enum):
    """How the operator is made from a matrix, which decides its rounding."""

    PLAIN = auto()
    GRAM = auto()
    INVERSE = auto()


class OutOfSteps(Exception):
    def __init__(self, residual: float) -> None:
        self.residual = residual


def basis_size(k: int, rows: int) -> int:
    return min(max(2 * k + 1, k + 26), rows)


class Lanczos:
    """`times` is self-adjoint in the inner product of `mass`. `like` is any column that it takes."""

    def __init__(
        self,
        times: Map,
        mass: Map | None,
        like: Tensor,
        check: Callable[[], None],
        *,
        by_magnitude: bool = False,
        transform: SpectralTransform = SpectralTransform.PLAIN,
        inverted_size: float = 0,
        most_steps: float = inf,
    ) -> None:
        """For an inverse, `inverted_size` is that of the matrix, whose rounding shifts the values of the inverse."""
        self._inverted_size = inverted_size
        self._times, self._mass, self._like, self._check = times, mass, like, check
        self._by_magnitude, self._transform, self._most_steps = by_magnitude, transform, most_steps
        self._seeds = count()
        self._largest = 0.0
        self.steps = 0

    def _rank(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.abs(values) if self._by_magnitude else values

    def _noise(self, values: NDArray[Any], in_stage: float) -> Any:
        """How far rounding alone may move these values, where the largest of their stage is `in_stage`."""
        if self._transform is SpectralTransform.INVERSE:
            return _ROUNDING * (in_stage + self._inverted_size * values**2)
        if self._transform is SpectralTransform.GRAM:
            return _ROUNDING * (sqrt(in_stage) * sqrt(self._largest))
        return _ROUNDING * self._largest

    def _weighted(self, vector: Tensor) -> Tensor:
        return vector if self._mass is None else self._mass(vector[:, None]).view(-1)

    def _norm(self, vector: Tensor) -> float:
        square = torch.vdot(vector, self._weighted(vector)).real.item()
        if square < 0:
            raise InvalidArgument("m is not positive definite")
        if not isfinite(square):
            raise OutOfSteps(inf)
        return sqrt(square)

    def _step(self, vector: Tensor, previous: Tensor | None, coupling: float) -> tuple[Tensor, float]:
        self._check()
        self.steps += 1
        image = self._times(vector[:, None]).reshape(-1)
        if previous is not None:
            image.sub_(previous, alpha=coupling)
        diagonal = torch.vdot(self._weighted(vector), image).real.item()
        return image.sub_(vector, alpha=diagonal), diagonal

    def _orthogonalise(self, vector: Tensor, *bases: Tensor) -> float:
        """Gives the length that is left, or 0 if it lay within their span."""
        for _ in range(3):
            removed = []
            for basis in filter(len, bases):
                removed.append(coefficients(basis, self._weighted(vector)))
                vector.addmv_(basis.T, removed[-1], alpha=-1)
            length = self._norm(vector)
            if not removed or length > CANCELLATION * float(torch.linalg.vector_norm(torch.cat(removed))):
                return length
        return 0

    def _random_start(self, *bases: Tensor) -> Tensor:
        vector = fixed_random(self._like, len(self._like), seed=next(self._seeds)).sub_(0.5)
        return vector.div_(self._orthogonalise(vector, *bases) or 1)

    def _converge(self, k: int, locked: Tensor, *, is_estimate: bool = False) -> tuple[Pairs, NDArray[Any]]:
        """Up to `k` pairs at right angles to the locked vectors, the largest first, and their residuals."""
        rows = len(self._like)
        size = basis_size(k, rows - len(locked))
        basis, projected, kept = self._like.new_empty(size + 1, rows), np.zeros((size + 1, size + 1)), 0
        basis[0], began = self._random_start(locked), self.steps
        while True:
            for j in range(kept, size):
                vector, projected[j, j] = self._step(basis[j], basis[j - 1] if j > kept else None, projected[j, j - 1])
                if j == kept > 0:
                    vector.addmv_(basis[:j].T, torch.from_numpy(projected[j, :j].copy()).to(basis), alpha=-1)
                length = self._orthogonalise(vector, locked, basis[: j + 1])
                projected[j + 1, j] = length = length * (length > _ROUNDING * abs(projected[j, j]))
                if length:
                    torch.div(vector, length, out=basis[j + 1])
                else:
                    basis[j + 1] = self._random_start(locked, basis[: j + 1])
                # An inverse's steps are costly, so it pays to test for convergence before the basis is full.
                tests_early = self._transform is SpectralTransform.INVERSE and j >= k and j % _STEPS_PER_CHECK == 0
                if j + 1 < size and not tests_early:
                    continue
                values, ritz = np.linalg.eigh(projected[: j + 1, : j + 1])
                order = np.argsort(-self._rank(values), kind="stable")
                values, ritz, largest = values[order], ritz[:, order], np.abs(values).max()
                self._largest, residuals = max(self._largest, largest), np.abs(length * ritz[-1])
                is_staged = self._transform is not SpectralTransform.PLAIN
                wanted = max((np.abs(values[:k]) * _WIDEST_SPAN >= largest).sum(), 1) if is_staged else k
                # The rounding of an inverted matrix loosens the tolerance only once many steps have not met it.
                noise = self._noise(values * (self.steps - began > 3 * size), largest)
                is_settled = residuals <= _TOLERANCE * np.abs(values) + noise
                is_over = is_estimate or j + 1 + len(locked) == rows
                if is_over or (
                    is_settled[:wanted].all() and not self._may_overtake(values, residuals, is_settled, wanted)
                ):
                    return Pairs(values[:wanted], _ritz_vectors(ritz[:, :wanted], basis)), residuals
            if self.steps >= self._most_steps:
                raise OutOfSteps(float(residuals[:wanted].max() / largest))
            # A thick restart: the basis starts again from the best Ritz vectors, and from its own last row.
            kept = k + (size - k) * 2 // 5
            basis[:kept] = _ritz_vectors(ritz[:, :kept], basis)
            basis[kept] = basis[size]
            projected[:] = 0
            projected[range(kept), range(kept)], projected[kept, :kept] = values[:kept], length * ritz[-1, :kept]

    def _may_overtake(
        self, values: NDArray[Any], residuals: NDArray[Any], is_settled: NDArray[Any], wanted: int
    ) -> bool:
        """By magnitude, a lone value converges long before a larger one at a crowded other end of the spectrum."""
        others = wanted + np.flatnonzero(np.sign(values[wanted:]) != np.sign(values[wanted - 1]))
        if not (self._by_magnitude and len(others)) or is_settled[first := others[0]]:
            return False
        return bool(abs(values[first]) + 2 * residuals[first] > abs(values[wanted - 1]))

    def estimate(self) -> tuple[float, float]:
        """After a few steps: a value that the largest is no less than, and a guess at how much more it is."""
        pairs, residuals = self._converge(1, self._like.T[:0], is_estimate=True)
        return float(pairs.values[0]), float(residuals[0])

    def _may_exceed(self, level: float, locked: Tensor, most_steps: int) -> bool:
        """Whether an eigenvalue at right angles to the locked vectors may rank above a level.

        A start vector's weight up there is at most 1 / p(level)^2, for each of its Lanczos polynomials p. And p changes
        its sign at the level once a Ritz value has passed that.
        """
        points = np.array([level, -level] if self._by_magnitude else [level])
        signs = np.array([1, -1])[: len(points)]
        vector, previous, coupling = self._random_start(locked), None, 0.0
        polynomial, earlier = np.ones(len(points)), np.zeros(len(points))
        for _ in range(most_steps):
            image, diagonal = self._step(vector, previous, coupling)
            following = signs * (points - diagonal) * polynomial - coupling * earlier
            coupling = self._orthogonalise(image, locked)
            if (following <= 0).any():
                return True
            if following.min() >= coupling * sqrt(len(vector) / _UNLIKELY):
                return False
            vector, previous = image.div_(coupling), vector
            polynomial, earlier = np.minimum(following / coupling, 1e300), polynomial
        return True

    def largest(self, k: int) -> Pairs:
        found = Pairs(np.zeros(0), self._like.T[:0])
        while len(found.values) < k:
            found = self._merged(found, self._converge(k - len(found.values), found.vectors)[0], k)
        steps = max(2 * self.steps, 100)
        while k < len(self._like):
            ranks = self._rank(found.values)
            margin = _DISTINCT * abs(ranks[-1]) + 100 * self._noise(ranks[-1], abs(ranks[-1]))
            # A further copy of the last value would change nothing.
            above = ranks[ranks > ranks[-1] + margin]
            if not len(above) or not self._may_exceed(0.9 * above[-1] + 0.1 * ranks[-1], found.vectors, steps):
                break
            more, _ = self._converge(min(len(above), len(self._like) - k), found.vectors)
            if self._rank(more.values)[0] <= ranks[-1] + margin:
                break
            found = self._merged(found, more, k)
        return found

    def _merged(self, first: Pairs, second: Pairs, k: int) -> Pairs:
        values = np.concatenate([first.values, second.values])
        order = np.argsort(-self._rank(values), kind="stable")[:k]
        vectors = torch.cat([first.vectors, second.vectors])
        return Pairs(values[order], vectors.index_select(0, torch.from_numpy(order).to(vectors.device)))


def _ritz_vectors(ritz: NDArray[Any], basis: Tensor) -> Tensor:
    """As rows. The columns of `ritz` are eigenvectors of the projected matrix."""
    return torch.from_numpy(ritz.T.copy()).to(basis) @ basis[: len(ritz)]
