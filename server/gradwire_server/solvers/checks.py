"""What the solvers require of their operands' values."""

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server.backend import KrylovTask
from gradwire_server.kernels.plain import cg
from gradwire_server.kernels.registry import KernelCall
from gradwire_server.kernels.workspaces import merging
from gradwire_server.solvers.operators import Operator, fixed_random, norms, reciprocal
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.matrix import matrix_of
from gradwire_server.sparse.pattern import Pattern
from gradwire_server.sparse.tensor import Sparse, align

# A matrix built as B^H B is Hermitian only to within rounding, and doubles have often been through single precision.
_HERMITIAN_SLACK = 32
# A mass matrix is well conditioned, so it takes far fewer steps than this to reach that residual.
_DEFINITE_STEPS, _DEFINITE_RESIDUAL = 300, 1e-9


def hermitian_slack(dtype: torch.dtype) -> float:
    eps = torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0
    return min(_HERMITIAN_SLACK * max(eps, torch.finfo(torch.float32).eps), 2**-7)


def require_finite(name: str, values: Tensor) -> None:
    if not bool(values.isfinite().all()):
        raise InvalidArgument(f"{name} holds NaN or infinity")


def as_sparse(a: Operator) -> Sparse:
    return Sparse(Pattern(a.shape, a.matrix.index), a.values)


def _aligning_bytes(a: Operator) -> int:
    """For putting a matrix and its adjoint on one pattern, which may have twice the entries."""
    return (64 + 8 * a.values.itemsize) * len(a) + merging(2 * len(a))


def asymmetry(call: KernelCall, a: Operator, slack: float) -> str | None:
    """Names a pair of entries that keeps a square matrix from being Hermitian to within the slack."""
    if a.adjoint is a:
        return None
    with call.holding(_aligning_bytes(a)):
        return _skewed_pair(a, slack, "a", *_beside_adjoint(a))


def hermitian_part(call: KernelCall, a: Operator, slack: float, name: str, factor: float = 1) -> Operator:
    """Times the factor. It must be all of the matrix, to within the slack."""
    if a.adjoint is a:
        return Operator(a.matrix, a.values * factor)
    call.reserve(_aligning_bytes(a))
    pattern, values, mirrored = _beside_adjoint(a)
    if problem := _skewed_pair(a, slack, name, pattern, values, mirrored):
        raise InvalidArgument(problem)
    return Operator(matrix_of(pattern), (values + mirrored).mul_(factor / 2))


def _beside_adjoint(a: Operator) -> tuple[Pattern, Tensor, Tensor]:
    """A pattern that holds both the matrix and its adjoint, and the values of each on it."""
    return align(as_sparse(a), as_sparse(a.adjoint), union=True)


def _skewed_pair(
    a: Operator, slack: float, name: str, pattern: Pattern, values: Tensor, mirrored: Tensor
) -> str | None:
    row, col = patterns.divide(pattern.keys, a.shape[0])
    root = a.diagonal.abs().sqrt().view(-1)
    skewed = (values - mirrored).abs() > slack * torch.maximum(root[row] * root[col], values.abs())
    if not bool(skewed.any()):
        return None
    at = int(skewed.nonzero()[0])
    i, j = int(row[at]), int(col[at])
    return (
        f"{name} is not Hermitian: {name}[{i}, {j}] is {values[at].item()} but {name}[{j}, {i}] is "
        f"{mirrored[at].conj().item()}. If that is rounding, pass ({name} + {name}.conj().T) / 2"
    )


def require_positive_diagonal(a: Operator) -> None:
    diagonal = a.diagonal.real.view(-1)
    if not bool((diagonal > 0).all()):
        at = int(diagonal.argmin())
        raise InvalidArgument(f"a[{at}, {at}] is {float(diagonal[at])}, so a is not positive definite")


def require_semidefinite(call: KernelCall, m: Operator, slack: float) -> None:
    """Conjugate gradients from a random start cannot converge without meeting any negative eigenvalue."""
    diagonal = m.diagonal.real
    if bool((2 * diagonal >= m.row_sums).all()):
        return
    weights = reciprocal(diagonal)
    start = fixed_random(m.values, m.shape[0], 1).sub_(0.5) / weights.abs().sqrt()
    goal = (_DEFINITE_RESIDUAL * norms(start * weights)).square()

    def with_slack(x: Tensor) -> Tensor:
        return m(x).addcdiv_(x, weights, value=slack)

    task = KrylovTask(with_slack, weights, start, True, goal, _DEFINITE_STEPS, call.check, call.holding)
    has_bad_diagonal = bool((diagonal < 0).any() | m.row_sums.mul(diagonal == 0).any())
    if has_bad_diagonal or not cg.conjugate_gradients(task, steps_per_check=8).is_definite:
        raise InvalidArgument("m is not positive definite")
