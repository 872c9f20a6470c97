"""The gradients of a few eigenpairs of `a v = value m v`, whose vectors `V` are orthonormal in the product of `m`.

A change of the matrices moves a value by `v^H (da - value dm) v`. It moves a vector in two ways:

- Within the span of `V`, towards each other vector `u`, by `u^H (da - value dm) v` over the gap between their values.
- Outside the span, by a solve with `a - value m`, which is regular there. `adjoint.py` differentiates that in turn.

So the gradient of each matrix is `left V^H`, which is that of its product with `V` for the cotangent `left`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server.solvers import krylov
from gradwire_server.solvers.adjoint import Inverse, pull_back
from gradwire_server.solvers.operators import Map, norms
from gradwire_server.solvers.refinement import Equations, Goal, Refinement
from gradwire_server.solvers.spectra import Spectrum

_RTOL = 1e-9
_MOST_PRECONDITIONED_STEPS = 2000

# (the tensors, x): a Hermitian matrix times the columns `x`, in ops that autograd follows.
Product = Callable[[Sequence[Tensor], Tensor], Tensor]


@dataclass
class Eigenpairs:
    """Pairs that have been found, and how their matrices depend on some tensors."""

    spectrum: Spectrum
    times: Product
    mass_times: Product | None
    values: Tensor
    vectors: Tensor
    # That of the type in which the caller sees the pairs, and computes their cotangents.
    eps: float

    def apply(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        """The values and the vectors, in autograd's graph."""
        return _Eigenpairs.apply(self, *tensors)  # type: ignore[no-any-return]

    def _weighted(self, tensors: Sequence[Tensor], x: Tensor) -> Tensor:
        return x if self.mass_times is None else self.mass_times(tensors, x)

    def _deflated_times(self, parts: Sequence[Tensor], x: Tensor, adjoint: bool) -> Tensor:
        """Each column times `a - value m` outside the vectors' span, where that is regular, and the identity within."""
        values, vectors, *tensors = parts
        weighted = self._weighted(tensors, vectors)
        outside = x - vectors @ (within := weighted.mH @ x)
        image = self.times(tensors, outside) - self._weighted(tensors, outside) * values
        return image + weighted @ (within - vectors.mH @ image)

    def _solve_outside(self, index: int, b: Tensor, weighted: Tensor) -> Tensor:
        spectrum, pencil, vectors, value = self.spectrum, self.spectrum.pencil, self.vectors, float(self.values[index])
        # With this sign it is positive definite there, unless the values are from the middle of the spectrum.
        sign = -1 if spectrum.target == "magnitude" and value > 0 else 1

        def projected(inner: Map) -> Map:
            def apply(x: Tensor) -> Tensor:
                image = inner(x - weighted @ (vectors.mH @ x))
                return image - vectors @ (weighted.mH @ image)

            return apply

        def times(x: Tensor) -> Tensor:
            image = torch.sub(pencil.times(x), pencil.weighted(x), alpha=value).mul_(sign)
            return image.sub_(weighted @ (vectors.mH @ image))

        def magnitudes_times(x: Tensor) -> Tensor:
            return pencil.magnitudes_times(x).add_(pencil.mass_magnitudes_times(x), alpha=abs(value))

        equations = Equations(times, magnitudes_times, b.real.new_ones(1, 1))
        refinement = Refinement(equations, b * sign, None, Goal(_RTOL, spectrum.most_steps, True), pencil.call)
        plain = partial(krylov.conjugate_gradients, projected(lambda x: x))
        if (steps := spectrum.steps_before_factorising / len(self.values)) >= 1:
            refinement.improve(plain, inf if spectrum.steps_before_factorising >= spectrum.most_steps else steps)
        if not refinement.is_done and (inverse := spectrum.inverse):
            method = krylov.conjugate_gradients if spectrum.target == "lowest" else krylov.gmres
            refinement.improve(partial(method, projected(inverse)), _MOST_PRECONDITIONED_STEPS)
        elif not refinement.is_done and steps * len(self.values) < spectrum.most_steps:
            refinement.improve(plain)
        if not refinement.has_answer:
            cause = "the last value may be repeated beyond the first k, where its vector has no gradient; raise k"
            raise refinement.failure(f"the gradient of {spectrum.name}", cause)
        return refinement.solution()

    def _solve_deflated(self, b: Tensor, adjoint: bool) -> Tensor:
        vectors, weighted = self.vectors, self.spectrum.pencil.weighted(self.vectors)
        outside = b - weighted @ (within := vectors.mH @ b)
        outside -= weighted @ (vectors.mH @ outside)
        x = vectors @ within
        for index, is_needed in enumerate(outside.any(0).tolist()):
            if is_needed:
                x[:, index : index + 1] += self._solve_outside(index, outside[:, index : index + 1], weighted)
        return x

    def _require_smooth(self, is_equal: Tensor, for_values: Tensor, for_vectors: Tensor, skew: Tensor) -> None:
        """Where values are equal, only what treats their vectors as one space has a gradient."""
        slack, sizes = sqrt(self.eps) * 4, norms(for_vectors) * norms(self.vectors)
        is_pair = is_equal & ~torch.eye(len(sizes), dtype=torch.bool, device=sizes.device)
        sizes = sizes + sizes[:, None]
        is_rotated = skew.abs() > slack * sizes
        is_split = (sizes > 0) & ((for_values - for_values[:, None]).abs() > slack * for_values.abs().max())
        if bool((is_pair & (is_rotated | is_split)).any()):
            raise InvalidArgument(
                f"the gradient of {self.spectrum.name} does not exist here: two of the values are equal, and the "
                "function depends on which of their vectors are chosen"
            )

    def gradients(
        self,
        tensors: Sequence[Tensor],
        wanted: Sequence[bool],
        pairs: tuple[Tensor, Tensor],
        for_values: Tensor,
        for_vectors: Tensor | None,
    ) -> list[Tensor | None]:
        values, vectors = pairs
        for_a = vectors * for_values
        for_m = -for_a * values if self.mass_times else None
        if for_vectors is not None:
            groups = self.spectrum.groups(self.values, self.vectors, self.eps)
            is_equal, within = groups == groups[:, None], vectors.mH @ for_vectors
            skew = (within - within.mH) / 2
            with torch.no_grad():
                self._require_smooth(is_equal, for_values, for_vectors, skew)
            over_gaps = torch.where(is_equal, 0, skew / torch.where(is_equal, 1, values - values[:, None]))
            outside = for_vectors - self._weighted(tensors, vectors) @ within
            # What rounding leaves of a cotangent that lies within the span needs no solve, and may have no solution.
            with torch.no_grad():
                is_noise = norms(outside) <= 64 * self.eps * norms(for_vectors)
            outside = outside - (outside * is_noise).detach()
            solved = Inverse(self._deflated_times, self._solve_deflated).apply((values, vectors, *tensors), outside)
            for_a = for_a + vectors @ over_gaps - solved
            if for_m is not None:
                middles = (values + values[:, None]) / 2
                for_m = for_m - vectors @ (over_gaps * middles + (within + within.mH) / 4) + solved * values

        def products(aliases: Sequence[Tensor]) -> Tensor:
            image = self.times(aliases, vectors)
            return image if for_m is None else torch.cat([image, self._weighted(aliases, vectors)], 1)

        return pull_back(products, tensors, wanted, for_a if for_m is None else torch.cat([for_a, for_m], 1))


class _Eigenpairs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: Eigenpairs, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = pairs.values.clone(), pairs.vectors.clone()
        ctx.pairs = pairs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, vectors, *tensors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, for_values: Tensor | None, for_vectors: Tensor | None) -> tuple[Tensor | None, ...]:
        values, vectors, *tensors = ctx.saved_tensors
        for_values = torch.zeros_like(values) if for_values is None else for_values
        return None, *ctx.pairs.gradients(tensors, ctx.needs_input_grad[1:], (values, vectors), for_values, for_vectors)
