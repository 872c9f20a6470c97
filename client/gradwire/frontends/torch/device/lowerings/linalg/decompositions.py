"""QR, eigenvalues and the SVD, the least squares that are built on them, and the matrix exponential."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.lowerings.linalg.common import (
    Tensors,
    adjoint_of,
    column_major,
    holds_vectors,
    require,
    run_linalg,
)
from gradwire.frontends.torch.device.lowerings.linalg.solves import lu_factor, lu_solve
from gradwire.frontends.torch.device.lowerings.table import lowers, overload
from gradwire.frontends.torch.device.tensor import with_strides


@lowers("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    if a.dtype in (torch.float16, torch.bfloat16):
        raise NotImplementedError(f"matrix_exp of {a.dtype} is not supported on the gradwire device; use .float()")
    return run_linalg("matrix_exp", a)[0]


@lowers("geqrf")
def geqrf(a: Tensor) -> Tensors:
    reflectors, tau = run_linalg("geqrf", a)
    return column_major(reflectors), tau


@lowers("linalg_qr")
def qr(a: Tensor, mode: str = "reduced") -> Tensors:
    require(mode in ("reduced", "complete", "r"), f"linalg.qr: mode is {mode!r}; expected reduced, complete or r")
    if mode == "r":
        return a.new_empty(0), column_major(run_linalg("geqrf", a)[0][..., : a.size(-1), :].triu())
    return tuple(map(column_major, run_linalg("qr", a, complete=mode == "complete")))


lowers("linalg_householder_product")(lambda a, tau: column_major(run_linalg("householder_product", a, tau)[0]))


@lowers("ormqr")
def ormqr(reflectors: Tensor, tau: Tensor, b: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    (product,) = run_linalg("ormqr", reflectors, tau, adjoint_of(b, not left), adjoint=transpose == left)
    return column_major(adjoint_of(product, not left))


@lowers("_linalg_eigh")
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Tensors:
    require(triangle.upper() in ("L", "U"), f"linalg.eigh: UPLO is {triangle!r}; expected 'L' or 'U'")
    values, *vectors = run_linalg("eigh", a, upper=triangle.upper() == "U", vectors=compute_v)
    return values, column_major(vectors[0]) if compute_v else a.new_empty(0)


def _scatter_in_one_type(x: Tensor, source: Tensor, *where: int) -> Any:
    """For a subclass, eigh's gradient puts real values on a complex diagonal, which torch cannot differentiate."""
    return private.with_own_formula(overload("diagonal_scatter"), x, source.to(x.dtype), *where)


private.register_kernel(overload("diagonal_scatter"), _scatter_in_one_type, private.ABOVE_AUTOGRAD)


@lowers("linalg_eig")
def eig(a: Tensor) -> Tensors:
    values, vectors = run_linalg("eig", a)
    return values, column_major(vectors)


lowers("_linalg_eigvals")(lambda a: run_linalg("eig", a, vectors=False)[0])


@lowers("_linalg_svd")
def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None) -> Tensors:
    require(driver is None, "linalg.svd: the server chooses the driver")
    values, *vectors = run_linalg("svd", a, vectors=compute_uv, complete=full_matrices)
    u, vh = map(column_major, vectors) if compute_uv else (a.new_empty(0), a.new_empty(0))
    return u, values, vh


def _default_rtol(a: Tensor) -> float:
    return torch.finfo(a.dtype).eps * max(a.shape[-2:], default=0) if a.is_floating_point() or a.is_complex() else 0


@lowers("linalg_pinv.atol_rtol_tensor")
def pinv(a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False) -> Tensor:
    atol = a.new_zeros((), dtype=torch.float64) if atol is None else atol
    rtol = ~(atol > 0) * atol.new_full((), _default_rtol(a), dtype=torch.float64) if rtol is None else rtol
    require(not (atol.is_complex() or rtol.is_complex()), "linalg.pinv: the tolerances must be real")
    return run_linalg("pinv", a, atol.double(), rtol.double(), hermitian=hermitian)[0]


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
    require(torch.can_cast(rank.dtype, out.dtype), f"linalg.matrix_rank: out is {out.dtype}, which holds no count")
    return out.resize_(rank.shape).copy_(rank)


def _at_full_rank(a: Tensor, b: Tensor) -> Tensor:
    """By QR, as LAPACK's `gels`. A zero on the diagonal of `r` is an error."""
    is_wide = a.size(-2) < a.size(-1)
    q, r = run_linalg("qr", adjoint_of(a, is_wide))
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
    """The driver decides which results there are, and its default is that of torch on a CPU."""
    driver = (driver or "gelsy").lower()
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"linalg.lstsq: there is no driver {driver!r}")
    fits = a.ndim > 1 and a.ndim - b.ndim in (0, 1) and a.dtype is b.dtype
    require(fits, "linalg.lstsq: a must hold matrices, and b must have their type, and as many dims or one fewer")
    is_vector = holds_vectors(a, b)
    b = b.unsqueeze(-1) if is_vector else b
    require(a.size(-2) == b.size(-2), f"linalg.lstsq: a has {a.size(-2)} rows but b has {b.size(-2)}")
    real_type, (rows, columns) = a.dtype.to_real(), a.shape[-2:]
    residuals, rank, values = (a.new_empty(0, dtype=dtype) for dtype in (real_type, torch.int64, real_type))
    if driver == "gels":
        x = _at_full_rank(a, b)
    else:
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        x, *found = run_linalg("lstsq", *[y.expand(*batch, -1, -1) for y in (a, b)], rtol=_cutoff(a, rcond, driver))
        own = tuple(map(slice, a.shape[:-2]))
        rank, values = (
            with_strides(found[0][own], None),
            values if driver == "gelsy" else with_strides(found[1][own], None),
        )
    # Whether there are residuals depends on the ranks, so those have to be read.
    if rows > columns and driver != "gelsy" and (driver == "gels" or (rank == columns).all()):
        residuals = (b - a @ x).abs().square().sum(-2)
    return with_strides(x.squeeze(-1), None) if is_vector else column_major(x), residuals, rank, values
