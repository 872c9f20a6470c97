"""LU, Cholesky and LDL factors, and the solves, inverses and determinants that use them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.linalg.common import (
    Tensors,
    adjoint_of,
    column_major,
    holds_vectors,
    identity,
    require,
    require_square,
    run_linalg,
)
from gradwire.frontends.torch.device.lowerings.table import cast, lowers, overload
from gradwire.frontends.torch.device.tensor import with_strides


@lowers("linalg_lu_factor_ex")
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    if not pivot:
        raise NotImplementedError("LU without pivoting is not supported on the gradwire device, as on a CPU")
    factors, pivots, info = run_linalg("lu_factor", a, check=check_errors)
    return column_major(factors), pivots, info


@lowers("linalg_lu_solve")
def lu_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    require(pivots.dtype is torch.int32, f"lu_solve: the pivots are {pivots.dtype}; expected torch.int32")
    (x,) = run_linalg("lu_solve", factors, pivots, adjoint_of(b, not left), adjoint=adjoint == left)
    return column_major(x) if left else with_strides(x.mH, None)


@lowers("lu_unpack")
def lu_unpack(factors: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Tensors:
    require(factors.ndim > 1, f"lu_unpack: expected matrices, but the shape is {tuple(factors.shape)}")
    rows, count = factors.size(-2), min(factors.shape[-2:])
    p, lower, upper = (factors.new_empty(0) for _ in range(3))
    if unpack_pivots:
        fits = pivots.dtype is torch.int32 and pivots.shape == (*factors.shape[:-2], count)
        require(fits, f"lu_unpack: expected {count} pivots of torch.int32 for each matrix")
        p = cast(run_linalg("permutation", pivots, rows=rows)[0], factors.dtype)
    if unpack_data:
        lower = with_strides(factors[..., :count].tril(-1) + identity(factors, rows, count), None)
        upper = with_strides(factors[..., :count, :].triu(), None)
    return p, lower, upper


@lowers("linalg_lu")
def lu(a: Tensor, *, pivot: bool = True) -> Tensors:
    factors, pivots, _ = lu_factor(a, pivot=pivot)
    return lu_unpack(factors, pivots)


@cache
def _factorises_transpose(name: str) -> bool:
    """Whether torch's kernel for this op factorises the transpose of a real, contiguous matrix, to spare a copy.

    torch's gradient formula expects the same factors, and the choice differs among versions, so it is probed.
    """
    a = torch.tensor([[1.0, 1.0], [0.0, 1.0]], dtype=torch.float32, device="cpu")
    results = overload(name)(*[a] * (2 if "solve" in name else 1))
    return not torch.equal([x for x in results if x.ndim == 2][-1], a)


def _factors_for(name: str, a: Tensor, check_errors: bool = False) -> tuple[Tensors, bool]:
    """The LU factors that torch's gradient of this op expects, and whether they are those of the transpose."""
    require_square(a)
    is_transposed = a.is_contiguous() and not a.is_complex() and _factorises_transpose(name)
    return lu_factor(a.mT if is_transposed else a, check_errors=check_errors), is_transposed


@lowers("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Tensors:
    (factors, pivots, info), is_transposed = _factors_for("_linalg_solve_ex", a, check_errors)
    is_vector = holds_vectors(a, b)
    require(left or not is_vector, "linalg.solve: with left=False, b must hold matrices; unsqueeze it")
    x = lu_solve(factors, pivots, b.unsqueeze(-1) if is_vector else b, left=left, adjoint=is_transposed)
    if is_vector:
        x = column_major(x.squeeze(-1)) if x.ndim > 2 else with_strides(x.squeeze(-1), None)
    return x, factors, pivots, info


@lowers("linalg_inv_ex")
def inverse(a: Tensor, *, check_errors: bool = False) -> Tensors:
    require_square(a)
    factors, pivots, info = lu_factor(a, check_errors=check_errors)
    return lu_solve(factors, pivots, identity(a, a.size(-1))), info


def _signed_pivots(name: str, a: Tensor) -> tuple[Tensor, Tensor, Tensors]:
    """The sign of the permutation, the diagonal of `u`, and what the gradient takes."""
    factors, pivots, _ = _factors_for(name, a)[0]
    swaps = (pivots != torch.arange(1, a.size(-1) + 1, device=a.device)).sum(-1)
    return 1 - 2 * (swaps % 2), factors.diagonal(0, -2, -1), (factors, pivots)


@lowers("_linalg_det")
def det(a: Tensor) -> Tensors:
    sign, diagonal, saved = _signed_pivots("_linalg_det", a)
    return diagonal.prod(-1) * sign, *saved


@lowers("_linalg_slogdet")
def slogdet(a: Tensor) -> Tensors:
    sign, diagonal, saved = _signed_pivots("_linalg_slogdet", a)
    return diagonal.sgn().prod(-1) * sign, diagonal.abs().log().sum(-1), *saved


@lowers("linalg_solve_triangular")
def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    operands = adjoint_of(a, not left), adjoint_of(b, not left)
    (x,) = run_linalg("solve_triangular", *operands, upper=upper == left, unit_diagonal=unitriangular)
    return column_major(adjoint_of(x, not left))


@lowers("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensors:
    require_square(a)
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, column_major(a.expand(*x.shape[:-2], -1, -1))


@lowers("linalg_cholesky_ex")
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Tensors:
    lower, info = run_linalg("cholesky", adjoint_of(a, upper), check=check_errors)
    return column_major(adjoint_of(lower, upper)), info


# torch 2.14 has dropped it.
if hasattr(torch.ops.aten, "cholesky"):
    lowers("cholesky")(lambda a, upper=False: cholesky(a, upper=upper, check_errors=True)[0])


@lowers("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = adjoint_of(factor, upper)
    return solve_triangular(adjoint_of(lower), solve_triangular(lower, b, upper=False), upper=True)


@lowers("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    require_square(factor)
    # An upper triangle is its own LU factor, so this fails just where its diagonal has a zero.
    half = inverse(adjoint_of(factor, not upper).triu(), check_errors=True)[0]
    return column_major(half @ half.mH)


@lowers("linalg_ldl_factor_ex")
def ldl_factor(a: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Tensors:
    factors, pivots, info = run_linalg("ldl_factor", a, hermitian=hermitian, check=check_errors)
    return column_major(factors), pivots, info


@lowers("linalg_ldl_solve")
def ldl_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    return column_major(run_linalg("ldl_solve", factors, pivots, b, hermitian=hermitian)[0])


def _lower_checked(name: str, function: Callable[..., Tensors], count: int = 1) -> None:
    """torch would call the `_ex` form and then read its `info`. With the check in the op, nothing has to wait."""

    def checked(*args: Any, **options: Any) -> Tensor | Tensors:
        if name == "linalg_solve" and args[0].layout is torch.sparse_csr:
            return overload("_spsolve")(*args, **options)  # type: ignore[no-any-return]
        results = function(*args, **options, check_errors=True)
        return results[0] if count == 1 else tuple(results[:count])

    lowers(name, above_autograd=True)(checked)


_lower_checked("linalg_solve", torch.linalg.solve_ex)
_lower_checked("linalg_inv", torch.linalg.inv_ex)
_lower_checked("linalg_cholesky", torch.linalg.cholesky_ex)
_lower_checked("linalg_lu_factor", torch.linalg.lu_factor_ex, 2)
_lower_checked("linalg_ldl_factor", torch.linalg.ldl_factor_ex, 2)
