"""Dense solves, determinants and decompositions. As at home, the matrices that LAPACK makes are column-major."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.lowerings.table import cast, lowers, overload
from gradwire.frontends.torch.device.recording import run_all
from gradwire.frontends.torch.device.tensor import laid_out
from gradwire.graph import waiting
from gradwire_protos import errors
from gradwire_protos.ir.spec import row_major

Tensors = tuple[Tensor, ...]

# These fail for a matrix that is not finite.
_ITERATIVE = frozenset(("eigh", "eig", "svd", "pinv", "lstsq"))


class LinAlgError(errors.LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """The server's error, as torch code expects to catch it."""


class BadOperands(errors.InvalidArgument, RuntimeError):
    """For shapes and types that do not fit, which are a RuntimeError in torch."""


errors.BY_REASON[LinAlgError.reason] = LinAlgError


def _run(name: str, *operands: Any, **attributes: Any) -> Tensors:
    try:
        results = run_all(f"linalg.{name}", *operands, **attributes)
    except errors.InvalidArgument as error:
        raise BadOperands(*error.args) from None
    if name in _ITERATIVE or attributes.get("check"):
        if waiting.must_raise_at_once():
            results[0].any().item()
        elif waiting.is_caught_within_transform():
            waiting.refuse_handler(name)
    return results


def _require(condition: object, message: str) -> None:
    if not condition:
        raise BadOperands(message)


def _by_columns(x: Tensor) -> Tensor:
    *outer, column_step, row_step = row_major((*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return laid_out(x, (*outer, row_step, column_step))


def _adjoint(x: Tensor, is_wanted: bool = True) -> Tensor:
    """A tensor that holds no matrix is left for the op to refuse."""
    return x.mH if is_wanted and x.ndim > 1 else x


def _identity(like: Tensor, *lengths: int) -> Tensor:
    return torch.eye(*lengths, dtype=like.dtype, device=like.device)


def _require_square(a: Tensor) -> None:
    _require(a.ndim > 1 and a.size(-1) == a.size(-2), f"expected square matrices, but the shape is {tuple(a.shape)}")


def _holds_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]


@lowers("linalg_lu_factor_ex")
def lu_factor(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    if not pivot:
        raise NotImplementedError("LU without pivoting is not supported on the gradwire device, as on a CPU")
    factors, pivots, info = _run("lu_factor", a, check=check_errors)
    return _by_columns(factors), pivots, info


@lowers("linalg_lu_solve")
def lu_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    _require(pivots.dtype is torch.int32, f"lu_solve: the pivots are {pivots.dtype}; expected torch.int32")
    (x,) = _run("lu_solve", factors, pivots, _adjoint(b, not left), adjoint=adjoint == left)
    return _by_columns(x) if left else laid_out(x.mH, None)


@lowers("lu_unpack")
def lu_unpack(factors: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Tensors:
    _require(factors.ndim > 1, f"lu_unpack: expected matrices, but the shape is {tuple(factors.shape)}")
    rows, count = factors.size(-2), min(factors.shape[-2:])
    p, lower, upper = (factors.new_empty(0) for _ in range(3))
    if unpack_pivots:
        fits = pivots.dtype is torch.int32 and pivots.shape == (*factors.shape[:-2], count)
        _require(fits, f"lu_unpack: expected {count} pivots of torch.int32 for each matrix")
        p = cast(_run("permutation", pivots, rows=rows)[0], factors.dtype)
    if unpack_data:
        lower = laid_out(factors[..., :count].tril(-1) + _identity(factors, rows, count), None)
        upper = laid_out(factors[..., :count, :].triu(), None)
    return p, lower, upper


@lowers("linalg_lu")
def lu(a: Tensor, *, pivot: bool = True) -> Tensors:
    factors, pivots, _ = lu_factor(a, pivot=pivot)
    return lu_unpack(factors, pivots)


@cache
def _factorises_transpose(name: str) -> bool:
    """Whether torch's kernel for this op does so with a real, contiguous matrix, which spares it a copy.

    Its gradient formula takes the factors that the kernel gave, and the choice differs among versions.
    """
    a = torch.tensor([[1.0, 1.0], [0.0, 1.0]], dtype=torch.float32, device="cpu")
    results = overload(name)(*[a] * (2 if "solve" in name else 1))
    return not torch.equal([x for x in results if x.ndim == 2][-1], a)


def _factors_for(name: str, a: Tensor, check_errors: bool = False) -> tuple[Tensors, bool]:
    """Those that torch's formulas expect from this op, and whether they are those of the transpose."""
    _require_square(a)
    is_transposed = a.is_contiguous() and not a.is_complex() and _factorises_transpose(name)
    return lu_factor(a.mT if is_transposed else a, check_errors=check_errors), is_transposed


@lowers("_linalg_solve_ex")
def solve(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Tensors:
    (factors, pivots, info), is_transposed = _factors_for("_linalg_solve_ex", a, check_errors)
    is_vector = _holds_vectors(a, b)
    _require(left or not is_vector, "linalg.solve: with left=False, b must hold matrices; unsqueeze it")
    x = lu_solve(factors, pivots, b.unsqueeze(-1) if is_vector else b, left=left, adjoint=is_transposed)
    if is_vector:
        x = _by_columns(x.squeeze(-1)) if x.ndim > 2 else laid_out(x.squeeze(-1), None)
    return x, factors, pivots, info


@lowers("linalg_inv_ex")
def inverse(a: Tensor, *, check_errors: bool = False) -> Tensors:
    _require_square(a)
    factors, pivots, info = lu_factor(a, check_errors=check_errors)
    return lu_solve(factors, pivots, _identity(a, a.size(-1))), info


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
    operands = _adjoint(a, not left), _adjoint(b, not left)
    (x,) = _run("solve_triangular", *operands, upper=upper == left, unit_diagonal=unitriangular)
    return _by_columns(_adjoint(x, not left))


@lowers("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensors:
    _require_square(a)
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular)
    return x, _by_columns(a.expand(*x.shape[:-2], -1, -1))


@lowers("linalg_cholesky_ex")
def cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Tensors:
    lower, info = _run("cholesky", _adjoint(a, upper), check=check_errors)
    return _by_columns(_adjoint(lower, upper)), info


# torch 2.14 has dropped it.
if hasattr(torch.ops.aten, "cholesky"):
    lowers("cholesky")(lambda a, upper=False: cholesky(a, upper=upper, check_errors=True)[0])


@lowers("cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = _adjoint(factor, upper)
    return solve_triangular(_adjoint(lower), solve_triangular(lower, b, upper=False), upper=True)


@lowers("cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Tensor:
    _require_square(factor)
    # An upper triangle is its own LU factor, so this fails just where its diagonal has a zero.
    half = inverse(_adjoint(factor, not upper).triu(), check_errors=True)[0]
    return _by_columns(half @ half.mH)


@lowers("linalg_ldl_factor_ex")
def ldl_factor(a: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Tensors:
    factors, pivots, info = _run("ldl_factor", a, hermitian=hermitian, check=check_errors)
    return _by_columns(factors), pivots, info


@lowers("linalg_ldl_solve")
def ldl_solve(factors: Tensor, pivots: Tensor, b: Tensor, *, hermitian: bool = False) -> Tensor:
    return _by_columns(_run("ldl_solve", factors, pivots, b, hermitian=hermitian)[0])


def _checking(name: str, function: Callable[..., Tensors], count: int = 1) -> None:
    """torch would call the `_ex` form and then read its `info`. With the check in the op, nothing has to wait."""

    def checked(*args: Any, **options: Any) -> Tensor | Tensors:
        if name == "linalg_solve" and args[0].layout is torch.sparse_csr:
            return overload("_spsolve")(*args, **options)  # type: ignore[no-any-return]
        results = function(*args, **options, check_errors=True)
        return results[0] if count == 1 else tuple(results[:count])

    lowers(name, above_autograd=True)(checked)


_checking("linalg_solve", torch.linalg.solve_ex)
_checking("linalg_inv", torch.linalg.inv_ex)
_checking("linalg_cholesky", torch.linalg.cholesky_ex)
_checking("linalg_lu_factor", torch.linalg.lu_factor_ex, 2)
_checking("linalg_ldl_factor", torch.linalg.ldl_factor_ex, 2)


@lowers("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    if a.dtype in (torch.float16, torch.bfloat16):
        raise NotImplementedError(f"matrix_exp of {a.dtype} is not supported on the gradwire device; use .float()")
    return _run("matrix_exp", a)[0]


@lowers("geqrf")
def geqrf(a: Tensor) -> Tensors:
    reflectors, tau = _run("geqrf", a)
    return _by_columns(reflectors), tau


@lowers("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> Tensors:
    _require(mode in ("reduced", "complete", "r"), f"linalg.qr: mode is {mode!r}; expected reduced, complete or r")
    if mode == "r":
        return a.new_empty(0), _by_columns(_run("geqrf", a)[0][..., : a.size(-1), :].triu())
    return tuple(map(_by_columns, _run("qr", a, complete=mode == "complete")))


lowers("linalg_householder_product")(lambda a, tau: _by_columns(_run("householder_product", a, tau)[0]))


@lowers("ormqr")
def ormqr(reflectors: Tensor, tau: Tensor, b: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    (product,) = _run("ormqr", reflectors, tau, _adjoint(b, not left), adjoint=transpose == left)
    return _by_columns(_adjoint(product, not left))


@lowers("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Tensors:
    _require(triangle.upper() in ("L", "U"), f"linalg.eigh: UPLO is {triangle!r}; expected 'L' or 'U'")
    values, *vectors = _run("eigh", a, upper=triangle.upper() == "U", vectors=compute_v)
    return values, _by_columns(vectors[0]) if compute_v else a.new_empty(0)


def _scatter_in_one_type(x: Tensor, source: Tensor, *where: int) -> Any:
    """For a subclass, eigh's gradient puts real values on a complex diagonal, which torch cannot differentiate."""
    return private.with_own_formula(overload("diagonal_scatter"), x, source.to(x.dtype), *where)


private.register_kernel(overload("diagonal_scatter"), _scatter_in_one_type, private.ABOVE_AUTOGRAD)


@lowers("linalg_eig")
def eig(a: Tensor) -> Tensors:
    values, vectors = _run("eig", a)
    return values, _by_columns(vectors)


lowers("_linalg_eigvals")(lambda a: _run("eig", a, vectors=False)[0])


@lowers("_linalg_svd")
def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None) -> Tensors:
    _require(driver is None, "linalg.svd: the server chooses the driver")
    values, *vectors = _run("svd", a, vectors=compute_uv, complete=full_matrices)
    u, vh = map(_by_columns, vectors) if compute_uv else (a.new_empty(0), a.new_empty(0))
    return u, values, vh


def _default_rtol(a: Tensor) -> float:
    return torch.finfo(a.dtype).eps * max(a.shape[-2:], default=0) if a.is_floating_point() or a.is_complex() else 0


@lowers("linalg_pinv.atol_rtol_tensor")
def pinv(a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False) -> Tensor:
    atol = a.new_zeros((), dtype=torch.float64) if atol is None else atol
    rtol = ~(atol > 0) * atol.new_full((), _default_rtol(a), dtype=torch.float64) if rtol is None else rtol
    _require(not (atol.is_complex() or rtol.is_complex()), "linalg.pinv: the tolerances must be real")
    return _run("pinv", a, atol.double(), rtol.double(), hermitian=hermitian)[0]


@lowers(
    *[
        f"linalg_matrix_rank.{name}"
        for name in ("out", "out_tol_tensor", "atol_rtol_float_out", "atol_rtol_tensor_out")
    ],
    above_autograd=True,
)
def matrix_rank_out(*args: Any, out: Tensor, **options: Any) -> Tensor:
    """For a subclass, torch's own would leave `out` as it was."""
    rank = torch.linalg.matrix_rank(*args, **options)
    _require(torch.can_cast(rank.dtype, out.dtype), f"linalg.matrix_rank: out is {out.dtype}, which holds no count")
    return out.resize_(rank.shape).copy_(rank)


def _at_full_rank(a: Tensor, b: Tensor) -> Tensor:
    """By QR, as LAPACK's `gels`. A zero on the diagonal of `r` is an error."""
    is_wide = a.size(-2) < a.size(-1)
    q, r = _run("qr", _adjoint(a, is_wide))
    factors, pivots, _ = lu_factor(r, check_errors=True)
    return q @ lu_solve(factors, pivots, b, adjoint=True) if is_wide else lu_solve(factors, pivots, q.mH @ b)


def _cutoff(a: Tensor, rcond: float | None, driver: str) -> float:
    """Each of LAPACK's drivers has its own reading of a tolerance that is out of range."""
    if rcond is None:
        return _default_rtol(a)
    if driver == "gelsd" and not 0 < rcond < 1:
        return torch.finfo(a.dtype).eps / 2
    return torch.finfo(a.dtype).eps if driver == "gelss" and rcond < 0 else max(rcond, 0)


@lowers("linalg_lstsq")
def lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Tensors:
    """The driver decides which results there are, and its default is a CPU's."""
    driver = (driver or "gelsy").lower()
    _require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"linalg.lstsq: there is no driver {driver!r}")
    fits = a.ndim > 1 and a.ndim - b.ndim in (0, 1) and a.dtype is b.dtype
    _require(fits, "linalg.lstsq: a must hold matrices, and b must have their type, and as many dims or one fewer")
    is_vector = _holds_vectors(a, b)
    b = b.unsqueeze(-1) if is_vector else b
    _require(a.size(-2) == b.size(-2), f"linalg.lstsq: a has {a.size(-2)} rows but b has {b.size(-2)}")
    real_type, (rows, columns) = a.dtype.to_real(), a.shape[-2:]
    residuals, rank, values = (a.new_empty(0, dtype=dtype) for dtype in (real_type, torch.int64, real_type))
    if driver == "gels":
        x = _at_full_rank(a, b)
    else:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        x, *found = _run("lstsq", *[y.expand(*batch, -1, -1) for y in (a, b)], rtol=_cutoff(a, rcond, driver))
        own = tuple(map(slice, a.shape[:-2]))
        rank, values = laid_out(found[0][own], None), values if driver == "gelsy" else laid_out(found[1][own], None)
    # Whether there are residuals depends on the ranks, so those have to be read.
    if rows > columns and driver != "gelsy" and (driver == "gels" or (rank == columns).all()):
        residuals = (b - a @ x).abs().square().sum(-2)
    return laid_out(x.squeeze(-1), None) if is_vector else _by_columns(x), residuals, rank, values
