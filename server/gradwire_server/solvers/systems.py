"""Solves a square system, by trying methods in the order of their cost until one meets the goal.

An iteration is given as long as the next method is expected to take, so a wrong guess costs a small factor. Time is
reckoned from sizes and never measured, and each solve starts from the first method, so a replay gives the same bits.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_server import backend
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.solvers import checks, factors, krylov
from gradwire_server.solvers.factors import Factors
from gradwire_server.solvers.lazy import lazy_property
from gradwire_server.solvers.multigrid import Multigrid
from gradwire_server.solvers.operators import EPS, Map, Operator, fixed_random, reciprocal
from gradwire_server.solvers.refinement import Equations, Goal, Method, Refinement

# A factorisation as quick as this is made at once, since its answer is exact and later solves are cheap.
QUICK_SECONDS = 0.6
# Above the first an incomplete one is tried before it, and above the second it is made only on request.
_SLOW_SECONDS, HOPELESS_SECONDS = 20, 900
_COARSENING_SECONDS_PER_ENTRY = 3e-7
# In products with the matrix, the cost of a step with each preconditioner.
_JACOBI_STEP, _MULTIGRID_STEP, _INCOMPLETE_STEP = 2, 12, 30
# A preconditioner that needs more steps than this does not suit the matrix.
_MOST_PRECONDITIONED_STEPS = 1500
_SINGULAR = "a is singular to working precision, so it has no one solution; sparse.lstsq gives the shortest"
_METHODS = {"cg": krylov.conjugate_gradients, "gmres": krylov.gmres, "bicgstab": krylov.bicgstab}


def product_seconds(entries: int) -> float:
    """Roughly, with the calls around it."""
    return 5e-5 + entries * (2e-11 if backend.active().is_cuda else 1.5e-9)


def _without_fixed_unknowns(a: Operator) -> Operator:
    """With zeros in the columns of the rows that hold nothing but their diagonal."""
    is_free = (a.row_sums > a.diagonal.abs()).view(-1)
    return Operator(a.matrix, a.values * is_free.index_select(0, a.matrix.index.col))


class _Stage(NamedTuple):
    method: Method
    allowance: float = inf
    is_direct: bool = False


class System:
    """Keeps its set-ups, which serve the adjoint system too. "jacobi" is conjugate gradients with no set-up at all."""

    def __init__(self, call: KernelCall, a: Operator, name: str, method: str, goal: Goal, slack: float) -> None:
        self._call, self._a, self._name, self._method, self._goal, self._slack = call, a, name, method, goal, slack
        self._refusal: LimitExceeded | None = None
        self._multigrids: dict[bool, Multigrid | None] = {}
        self.is_singular = False
        if method == "cg" and self._asymmetry and not checks.asymmetry(call, _without_fixed_unknowns(a), slack):
            # SciPy's `cg` copes with this form of boundary values, though its adjoint is beyond conjugate gradients.
            self._method = "gmres"
        elif method in ("cg", "jacobi"):
            checks.require_positive_diagonal(self._sign_corrected if method == "cg" and self._is_negative else a)
            if problem := self._asymmetry:
                raise InvalidArgument(f"{problem}; if not, sparse.solve takes any square matrix by default")

    @lazy_property
    def _asymmetry(self) -> str | None:
        return self._a.derive("asymmetry", lambda: checks.asymmetry(self._call, self._a, self._slack))

    @lazy_property
    def _is_negative(self) -> bool:
        return bool((self._a.diagonal.real < 0).all())

    @lazy_property
    def _signs(self) -> Tensor | None:
        """What gives each row a positive diagonal, if any lacks that and none has a zero there."""
        diagonal = self._a.diagonal.real
        return diagonal.sign() if bool((diagonal < 0).any() & diagonal.all()) else None

    @lazy_property
    def _sign_corrected(self) -> Operator:
        """The matrix with each row times its sign."""
        a, signs = self._a, self._signs
        if signs is None:
            return a
        self._call.reserve(3 * a.values.nbytes)
        return Operator(a.matrix, a.values * signs.view(-1).index_select(0, a.matrix.index.rows()))

    @lazy_property
    def _has_positive_diagonal(self) -> bool:
        return bool((self._sign_corrected.diagonal.real > 0).all())

    @lazy_property
    def _may_be_definite(self) -> bool:
        if self._method != "auto":
            return self._method in ("cg", "jacobi")
        if not (self._has_positive_diagonal and (self._signs is None or self._is_negative)):
            return False
        # One product tells most matrices from their adjoints, which spares them the comparison of each entry.
        probe = fixed_random(self._a.values, self._a.shape[0], 1)
        skew = (self._a(probe) - self._a.adjoint(probe)).abs()
        return bool((skew <= max(self._slack, EPS) * 64 * self._a.row_sums).all()) and not self._asymmetry

    @lazy_property
    def _has_constant_null_vector(self) -> bool:
        """The commonest way to be singular, as when no boundary value is fixed. It shows without a factorisation."""
        ones = torch.ones_like(self._a.diagonal)
        return any(bool((x(ones).abs() <= 2 * EPS * x.row_sums).all()) for x in (self._a, self._a.adjoint))

    @lazy_property
    def _factors(self) -> Factors | None:
        if self._has_constant_null_vector:
            self.is_singular = True
            return None
        try:
            found = factors.factorise(self._call, self._sign_corrected, "complete")
        except LimitExceeded as refusal:
            if self._method == "lu":
                raise
            self._refusal = refusal.with_traceback(None)
            return None
        self.is_singular = found is None
        return found

    @lazy_property
    def _incomplete_factors(self) -> Factors | None:
        try:
            return factors.factorise(self._call, self._sign_corrected, "incomplete")
        except LimitExceeded:
            return None

    def _multigrid(self, adjoint: bool) -> Multigrid | None:
        if adjoint not in self._multigrids:
            self._multigrids[adjoint] = None
            with suppress(LimitExceeded):
                if self._has_positive_diagonal:
                    self._multigrids[adjoint] = Multigrid(self._call, self._sign_corrected, adjoint)
        return self._multigrids[adjoint]

    def _iteration(self, precondition: Map, is_definite: bool) -> Method:
        name = self._method if self._method in _METHODS else "cg" if is_definite else "gmres"
        return partial(_METHODS[name], precondition)

    def _jacobi(self, a: Operator, is_definite: bool) -> Method:
        if is_definite:
            return partial(backend.active().conjugate_gradients, a.csr)
        # A diagonal entry that is small for its row would do harm.
        sizes = torch.where(a.diagonal.abs() > 0.01 * a.row_sums, a.diagonal, a.row_sums)
        return self._iteration(reciprocal(sizes).mul, is_definite)

    def _by_factors(self, adjoint: bool) -> Iterator[_Stage]:
        if found := self._factors:
            yield _Stage(partial(krylov.direct, found.solve_adjoint if adjoint else found.solve), is_direct=True)
            # Growth in the factors can make plain refinement diverge.
            yield _Stage(partial(krylov.gmres, found.solve_adjoint if adjoint else found.solve), krylov.GMRES_CYCLE)
        elif self.is_singular:
            # For the residual that the error gives.
            yield _Stage(
                self._jacobi(self._sign_corrected.adjoint if adjoint else self._sign_corrected, False),
                krylov.GMRES_CYCLE,
            )

    def _stages(self, a: Operator, adjoint: bool, refinement: Refinement) -> Iterator[_Stage]:
        if self._method == "jacobi":
            yield _Stage(self._jacobi(a, True))
            return
        may_factorise = self._method in ("auto", "lu")
        seconds = factors.expected_seconds(self._call, self._a) if self._method == "auto" else inf
        coarsening = _COARSENING_SECONDS_PER_ENTRY * len(a)
        is_quick = seconds < max(QUICK_SECONDS, 2 * coarsening)
        if may_factorise and (self._method == "lu" or is_quick or self._has_constant_null_vector):
            yield from self._by_factors(adjoint)
            if not self._refusal:
                return
        if not refinement.has_steps_left and seconds > HOPELESS_SECONDS:
            return

        def allowance(seconds: float, step: int) -> float:
            return seconds / (step * product_seconds(len(a)))

        def is_definite() -> bool:
            return self._may_be_definite and not refinement.is_indefinite

        yield _Stage(self._jacobi(a, is_definite()), allowance(coarsening, _JACOBI_STEP))
        last = _Stage(self._jacobi(a, is_definite()))
        if refinement.has_steps_left and (multigrid := self._multigrid(adjoint=a is not self._sign_corrected)):
            steps = min(allowance(seconds, _MULTIGRID_STEP), _MOST_PRECONDITIONED_STEPS)
            yield _Stage(method := self._iteration(multigrid.cycle, is_definite()), max(steps, krylov.GMRES_CYCLE))
            last = _Stage(method if is_definite() else self._jacobi(a, False))
        is_slow = seconds > _SLOW_SECONDS and not is_definite()
        if is_slow and refinement.has_steps_left and (incomplete := self._incomplete_factors):
            steps = min(allowance(seconds, _INCOMPLETE_STEP), _MOST_PRECONDITIONED_STEPS)
            yield _Stage(self._iteration(incomplete.solve_adjoint if adjoint else incomplete.solve, False), steps)
        if may_factorise and seconds < HOPELESS_SECONDS:
            yield from self._by_factors(adjoint)
            if not self._refusal:
                return
        yield last

    def solve(
        self, b: Tensor, adjoint: bool = False, *, start: Tensor | None = None, is_gradient: bool = False
    ) -> Tensor:
        """The user did not choose a gradient's right-hand side, so that is solved only as far as rounding allows."""
        a, signs = self._sign_corrected.adjoint if adjoint else self._sign_corrected, self._signs
        weights = reciprocal(a.diagonal.real if self._may_be_definite else a.row_sums)
        goal = self._goal._replace(yields_to_rounding=True) if is_gradient else self._goal
        right = b if adjoint or signs is None else b * signs
        refinement = Refinement(Equations(a, a.magnitudes_times, weights), right, start, goal, self._call)
        for method, allowance, is_direct in () if refinement.is_done else self._stages(a, adjoint, refinement):
            refinement.is_regular |= is_direct
            refinement.improve(method, allowance, is_direct=is_direct)
            if refinement.is_indefinite and self._method != "auto" and not refinement.has_answer:
                raise InvalidArgument("a is not positive definite")
            if refinement.is_over:
                break
        if self.is_singular:
            raise refinement.refusal(f"{self._name}: {_SINGULAR}. The least relative residual found is {{:.3g}}")
        if not refinement.has_answer:
            raise refinement.failure(self._name, f"a could not be factorised: {self._refusal}" * bool(self._refusal))
        x = refinement.solution()
        return x.mul_(signs) if adjoint and signs is not None else x
