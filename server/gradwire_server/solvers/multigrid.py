"""A V-cycle of algebraic multigrid on the device, with Chebyshev smoothers, which need only products."""

from collections.abc import Sequence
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
    def __init__(
        self, matrices: Sequence[Operator], transfers: Sequence[tuple[Operator, Operator]], inverse: Tensor | None
    ) -> None:
        """Each of the `transfers` prolongs to a level and restricts from it. `inverse` is the last matrix's."""
        self._levels = [_Level(a, reciprocal(a.row_sums)) for a in matrices]
        self._transfers, self._inverse = transfers, inverse

    @classmethod
    def of(cls, call: KernelCall, a: Operator) -> "Multigrid":
        """For a matrix with a positive diagonal."""
        *vectors, inverse = set_ups.run(call, a, "coarsen")
        # For the index work on the coarse matrices, and their adjoints.
        call.reserve(sum([x.nbytes for x in vectors]))
        matrices, transfers = [a], []
        for start in range(0, len(vectors), _VECTORS_PER_LEVEL):
            parts, fine = vectors[start:], matrices[-1].shape[0]
            coarse = len(parts[6]) - 1
            transfers.append((Operator.of_parts(parts[:3], coarse), Operator.of_parts(parts[3:6], fine)))
            matrices.append(Operator.of_parts(parts[6:9], coarse))
        return cls(matrices, transfers, inverse.view(matrices[-1].shape) if len(inverse) else None)

    def adjoint(self) -> "Multigrid":
        inverse = None if self._inverse is None else self._inverse.mH
        return Multigrid([level.a.adjoint for level in self._levels], self._transfers, inverse)

    def cycle(self, b: Tensor, depth: int = 0) -> Tensor:
        level = self._levels[depth]
        if depth == len(self._transfers):
            return level.smooth(b) if self._inverse is None else self._inverse @ b
        prolong, restrict = self._transfers[depth]
        x = level.smooth(b)
        x += prolong(self.cycle(restrict(b - level.a(x)), depth + 1))
        return x.add_(level.smooth(b - level.a(x)))
