"""Finds a few eigenpairs of a pencil: densely, by Lanczos's method, or by that on a shifted inverse."""

from collections.abc import Callable, Iterator
from math import inf
from typing import Literal

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument, LimitExceeded, NotConverged
from gradwire_server.solvers import lanczos, tall_qr
from gradwire_server.solvers.bases import EQUAL_WITHIN, groups_of
from gradwire_server.solvers.lanczos import Lanczos, OutOfSteps, SpectralTransform
from gradwire_server.solvers.lazy import lazy_property
from gradwire_server.solvers.operators import EPS, TINY, Map, norms
from gradwire_server.solvers.pencils import SHIFT_MARGINS, GramPencil, MatrixPencil, Pencil
from gradwire_server.solvers.systems import HOPELESS_SECONDS, product_seconds

# LAPACK cannot be interrupted, and takes several seconds for the most rows.
_DENSE_ROWS, _MOST_DENSE_ROWS = 128, 2048
# Of the size of its terms, the residual that a pair may have.
_LARGEST_RESIDUAL = 1e-9
# Eigenvalues count as equal within so many roundings of their terms.
_ROUNDINGS = 256

# The lowest eigenvalues, the largest in magnitude, or those nearest to a number.
Target = Literal["lowest", "magnitude"] | float


class Spectrum:
    def __init__(self, pencil: Pencil, k: int, target: Target, name: str) -> None:
        self.pencil, self.target, self.name, self._k = pencil, target, name, k
        self._rows = len(pencil.like)
        self.most_steps = max(20 * self._rows, 5000)
        self._steps, self._residual = 0, inf

    def _eigh(self, projected: Tensor, gram: Tensor | None) -> tuple[Tensor, Tensor]:
        if not bool(projected.isfinite().all()):
            raise OutOfSteps(inf)
        if gram is None:
            return tuple(torch.linalg.eigh(projected))
        root, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            raise OutOfSteps(inf)
        half = torch.linalg.solve_triangular(root, projected, upper=False)
        values, ritz = torch.linalg.eigh(torch.linalg.solve_triangular(root, half.mH, upper=False))
        return values, torch.linalg.solve_triangular(root.mH, ritz, upper=True)

    def _densely(self) -> Tensor:
        pencil, rows = self.pencil, self._rows
        with pencil.call.holding((8 if pencil.mass else 5) * rows * pencil.like.nbytes):
            identity = torch.eye(rows, dtype=pencil.like.dtype, device=pencil.like.device)
            gram = pencil.mass and pencil.mass(identity)
            if gram is not None and torch.linalg.cholesky_ex(gram).info:
                raise InvalidArgument("m is not positive definite")
            values, vectors = self._eigh(pencil.times(identity), gram)
            if isinstance(self.target, str):
                ranks = values if self.target == "lowest" else -values.abs()
            else:
                # A distant target would swallow the differences between the values.
                ranks = (values - values.new_tensor(self.target).clamp(*values.aminmax())).abs()
            return vectors.index_select(1, ranks.argsort(stable=True)[: self._k])

    def _by_reduction(self) -> Tensor:
        assert isinstance(self.pencil, GramPencil)
        with self.pencil.call.holding(8 * self._rows * self.pencil.like.nbytes):
            vectors: Tensor = torch.linalg.svd(tall_qr.triangle(self.pencil.call, self.pencil.tall)).Vh
            return vectors[: self._k].mH.resolve_conj().contiguous()

    def _by_lanczos(self, times: Map, most_steps: float, *, is_inverse: bool = False) -> Tensor:
        pencil, by_magnitude = self.pencil, self.target != "lowest"
        search = Lanczos(
            times,
            pencil.mass,
            pencil.like,
            pencil.call.check,
            by_magnitude=by_magnitude,
            transform=SpectralTransform.INVERSE if is_inverse else pencil.transform,
            inverted_size=pencil.typical_value,
            most_steps=most_steps,
        )
        size = lanczos.basis_size(self._k, self._rows)
        try:
            with pencil.call.holding((size + (size + self._k) // 2 + 4) * pencil.like.nbytes + 40 * size**2):
                vectors = search.largest(self._k).vectors.T.contiguous()
        finally:
            self._steps += search.steps
        if not is_inverse:
            return vectors
        # What is left of stiff modes is negligible to the inverse, but not to the matrix. One more step removes it.
        return (polished := times(vectors)).div_(norms(polished))

    def _directly(self, most_steps: float) -> Tensor:
        return self._by_lanczos(lambda x: self.pencil.without_mass(x).neg_(), most_steps)

    @lazy_property
    def inverse(self) -> Map | None:
        """That of `a - shift m`, for a shift near the eigenvalues. None if it cannot be had."""
        pencil, target = self.pencil, self.target
        if not isinstance(pencil, MatrixPencil) or target == "magnitude":
            return None
        if target == "lowest":
            try:
                found = pencil.factors_below() if pencil.factorising_seconds() < HOPELESS_SECONDS else None
            except LimitExceeded:
                return None
        else:
            shifts = (target - margin * max(pencil.unit, abs(target)) for margin in (0, *SHIFT_MARGINS))
            found = next(filter(None, map(pencil.factors_at, shifts)), None)
        return found.solve if found else None

    @lazy_property
    def steps_before_factorising(self) -> float:
        """How long an iteration without an inverse may go on."""
        if self.target == "magnitude":
            return self.most_steps
        if self.target != "lowest" or self.pencil.lacks_mass:
            return 0
        step_seconds = 4 * product_seconds(self.pencil.entries // 4 + 4 * self._rows)
        return min(self.pencil.factorising_seconds() / 2 / step_seconds, self.most_steps)

    def _searches(self) -> Iterator[Callable[[], Tensor]]:
        if self._rows <= max(_DENSE_ROWS, min(4 * self._k, _MOST_DENSE_ROWS)) and not self.pencil.lacks_mass:
            yield self._by_reduction if isinstance(self.pencil, GramPencil) else self._densely
        if (steps := self.steps_before_factorising) > 2 * lanczos.basis_size(self._k, self._rows):
            yield lambda: self._directly(steps)
        if inverse := self.inverse:
            yield lambda: self._by_lanczos(lambda x: inverse(self.pencil.weighted(x)), self.most_steps, is_inverse=True)
        elif self.target == "lowest" and steps < self.most_steps and not self.pencil.lacks_mass:
            yield lambda: self._directly(self.most_steps)

    def find(self) -> tuple[Tensor, Tensor]:
        """The values, ascending, and their vectors. Each pair's true residual has been found to be small."""
        pencil = self.pencil
        for search in self._searches():
            try:
                basis = search()
                values, ritz = self._eigh(basis.mH @ pencil.times(basis), basis.mH @ pencil.weighted(basis))
            except OutOfSteps as stop:
                self._residual = min(self._residual, stop.residual)
                continue
            vectors = basis @ ritz
            del basis
            residuals = norms(pencil.times(vectors) - pencil.weighted(vectors) * values)
            worst = float((residuals / pencil.term_sizes(values, vectors).clamp(min=TINY)).max())
            if worst <= _LARGEST_RESIDUAL:
                return values, vectors
            self._residual = min(self._residual, worst)
        raise NotConverged(
            f"{self.name}: the relative residual is {self._residual:.3g} after {self._steps} iterations, "
            "and the pairs have not converged",
            residual=self._residual,
            iterations=self._steps,
        )

    def groups(self, values: Tensor, vectors: Tensor, eps: float = 0) -> Tensor:
        """A number for each of the ascending values, which equal ones share. `eps` is that of a type that they pass."""
        noise = _ROUNDINGS * EPS * self.pencil.value_terms(values, vectors)
        return groups_of(values, noise + max(EQUAL_WITHIN, 8 * eps) * values.abs())
