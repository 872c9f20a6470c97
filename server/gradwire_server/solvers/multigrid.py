"""A V-cycle of algebraic multigrid on the device, with Chebyshev smoothers, which need only products."""

from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import set_ups
from gradwire_server.solvers.operators import Operator, reciprocal

_VECTORS_PER_LEVEL = 9


class _Level(NamedTuple):
    a: Operator
    # The reciprocal sums of each row's magnitudes. Times these, no eigenvalue exceeds 1, so none need be estimated.
    weights: Tensor

    def smooth(self, residual: Tensor) -> Tensor:
        """Two steps from zero, of the Chebyshev iteration of the fourth kind."""
        first = residual * self.weights
        return torch.addcmul(first.mul(4), self.a(first), self.weights, value=-16 / 5)


class Multigrid:
    """For a matrix with a positive diagonal. The hierarchy of `a` serves its adjoint too."""

    def __init__(self, call: KernelCall, a: Operator, adjoint: bool) -> None:
        *vectors, inverse = self._set_up = set_ups.run(call, a, "coarsen")
        matrices = [a]
        # Each prolongs to a level and restricts from it.
        self._transfers: list[tuple[Operator, Operator]] = []
        for start in range(0, len(vectors), _VECTORS_PER_LEVEL):
            parts, fine = vectors[start:], matrices[-1].shape[0]
            coarse = len(parts[6]) - 1
            self._transfers.append((Operator.of_parts(parts[:3], coarse), Operator.of_parts(parts[3:6], fine)))
            matrices.append(Operator.of_parts(parts[6:9], coarse))
        self._inverse = inverse.view(matrices[-1].shape) if len(inverse) else None
        if adjoint:
            call.reserve(sum([(40 + x.values.itemsize) * len(x) for x in matrices[1:]]))
            matrices, self._inverse = [x.adjoint for x in matrices], None if self._inverse is None else self._inverse.mH
        self._levels = [_Level(x, reciprocal(x.row_sums)) for x in matrices]

    def cycle(self, b: Tensor, depth: int = 0) -> Tensor:
        level = self._levels[depth]
        if depth == len(self._transfers):
            return level.smooth(b) if self._inverse is None else self._inverse @ b
        prolong, restrict = self._transfers[depth]
        x = level.smooth(b)
        x += prolong(self.cycle(restrict(b - level.a(x)), depth + 1))
        return x.add_(level.smooth(b - level.a(x)))
