"""A matrix's LU factors on the device, and what they are expected to cost."""

from typing import Literal

import torch
from torch import Tensor

from gradwire_server import backend
from gradwire_server.backend import Csr
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import set_ups
from gradwire_server.solvers.operators import Operator

# So few rows are factorised within a second or two, whatever their pattern.
_UNSURVEYED_ROWS = 1500
# SuperLU on one core, for a unit of the work that `host.jobs.survey` measures, and for each entry.
_SECONDS_PER_WORK, _SECONDS_PER_ENTRY = 6e-9, 4e-7
# A substitution cannot be interrupted, so it takes as many columns as make about this many multiplications.
_MULTIPLICATIONS_AT_ONCE = 1 << 27


class Factors:
    def __init__(self, set_up: set_ups.SetUp) -> None:
        self._set_up = set_up
        self._rows, self._column_place, row_scale, column_scale, *parts = set_up
        self._row_scale, self._column_scale = row_scale[:, None], column_scale[:, None]
        shape = len(self._rows), len(self._rows)
        self._triangles = Csr(parts[0], parts[1], parts[2], shape), Csr(parts[3], parts[4], parts[5], shape)
        self._entries = len(parts[1]) + len(parts[4])
        # cuSPARSE analyses a triangle in a buffer of about its size.
        self._workspace = sum([part.nbytes for part in parts]) * backend.active().is_cuda

    def _substitute(self, b: Tensor, transposed: bool) -> Tensor:
        with (call := self._set_up.call).holding(self._workspace):
            for columns in b.split(max(_MULTIPLICATIONS_AT_ONCE // self._entries, 1), 1):
                call.check()
                columns.copy_(backend.active().substitute(*self._triangles, columns.contiguous(), transposed))
        return b

    def solve(self, b: Tensor) -> Tensor:
        x = self._substitute(b.index_select(0, self._rows).mul_(self._row_scale), False)
        return x.index_select(0, self._column_place).mul_(self._column_scale)

    def solve_adjoint(self, b: Tensor) -> Tensor:
        placed = torch.empty_like(b).index_copy_(0, self._column_place, b.conj() * self._column_scale)
        x = self._substitute(placed, True).mul_(self._row_scale)
        return torch.empty_like(b).index_copy_(0, self._rows, x).conj_physical_()


def factorise(call: KernelCall, a: Operator, kind: Literal["complete", "incomplete", "definite"]) -> Factors | None:
    """None if `a` is singular to working precision, or for "definite" if it is not positive definite."""
    set_up = set_ups.run(call, a, "factor", kind)
    return Factors(set_up) if set_up else None


def expected_seconds(call: KernelCall, a: Operator) -> float:
    """It follows from the pattern alone, so every run and every server makes the same choices by it."""
    if a.shape[0] <= _UNSURVEYED_ROWS:
        return 0
    (work,) = set_ups.run(call, a, "survey", by_pattern=True)
    return _SECONDS_PER_WORK * float(work) + _SECONDS_PER_ENTRY * len(a)
