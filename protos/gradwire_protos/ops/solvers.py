"""Sparse systems, least squares, and a few eigenvalues or singular values of a sparse matrix."""

import math
from typing import Literal

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.op import Reads
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import arithmetic_type, require, require_dense, require_sparse, single_or_wider
from gradwire_protos.ops.registry import op

Method = Literal["auto", "lu", "cg", "gmres", "bicgstab"]
Which = Literal["LA", "SA", "LM"]

_READS_MATRIX: Reads = {0: (0,), 1: (0,), 2: (0,)}


def _require_matrix(a: Spec, name: str = "a", *, square: bool = False) -> None:
    require_sparse(a, name)
    require(a.ndim == 2 and (not square or a.shape[0] == a.shape[1]), f"{name} must be a {'square ' * square}matrix")


def _solution(a: Spec, b: Spec, rtol: float, maxiter: int | None) -> Spec:
    require_dense(b, "b")
    require(b.ndim in (1, 2) and b.shape[0] == a.shape[0], f"b must be a vector or matrix of {a.shape[0]} rows")
    require(0 <= rtol < math.inf, f"rtol is {rtol}; expected a finite number that is not negative")
    require(maxiter is None or maxiter >= 0, f"maxiter is {maxiter}; expected 0 or more")
    return Spec(dtypes.inexact(arithmetic_type(a, b)), (a.shape[1], *b.shape[1:]))


def _starting_from(x0: Spec, solution: Spec) -> Spec:
    require_dense(x0, "x0")
    require(x0.shape == solution.shape, "x0 must have the shape of b")
    require(solution.dtype.is_complex or not x0.dtype.is_complex, "x0 must be real, as a and b are")
    return solution


@op("sparse.solve", reads=_READS_MATRIX, saves=(0,))
def solve(a: Spec, b: Spec, *, method: Method = "auto", rtol: float = 1e-6, maxiter: int | None = None) -> Spec:
    """`rtol=0` asks for what a direct solver gives, as `spsolve` does: all the accuracy that rounding allows."""
    _require_matrix(a, square=True)
    return _solution(a, b, rtol, maxiter)


@op("sparse.solve_from", reads=_READS_MATRIX, saves=(0,))
def solve_from(
    a: Spec, b: Spec, x0: Spec, *, method: Method = "auto", rtol: float = 1e-6, maxiter: int | None = None
) -> Spec:
    return _starting_from(x0, solve(a, b, rtol=rtol, maxiter=maxiter))


@op("sparse.cg", reads=_READS_MATRIX, saves=(0,))
def cg(a: Spec, b: Spec, *, rtol: float = 1e-6, maxiter: int | None = None) -> Spec:
    require(0 < rtol < math.inf, f"rtol is {rtol}; expected a finite number above 0")
    return solve(a, b, rtol=rtol, maxiter=maxiter)


@op("sparse.cg_from", reads=_READS_MATRIX, saves=(0,))
def cg_from(a: Spec, b: Spec, x0: Spec, *, rtol: float = 1e-6, maxiter: int | None = None) -> Spec:
    return _starting_from(x0, cg(a, b, rtol=rtol, maxiter=maxiter))


@op("sparse.lstsq", saves=(0,))
def lstsq(a: Spec, b: Spec, *, damp: float = 0.0, rtol: float = 1e-6, maxiter: int | None = None) -> Spec:
    _require_matrix(a)
    require(0 <= damp < math.inf, f"damp is {damp}; expected a finite number that is not negative")
    return _solution(a, b, rtol, maxiter)


@op("sparse.lsqr", results=2)
def lsqr(
    a: Spec,
    b: Spec,
    *,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    maxiter: int | None = None,
    lsmr: bool = False,
) -> tuple[Spec, Spec]:
    """SciPy's `lsqr` or `lsmr`: the solution, and the numbers that follow it in SciPy's result."""
    solution = lstsq(a, b, damp=damp, maxiter=maxiter)
    require(b.ndim == 1 and min(a.shape) > 0, "b must be a vector, and a must not be empty")
    require(0 <= atol < math.inf and 0 <= btol < math.inf and conlim >= 0, "atol, btol and conlim must not be negative")
    return solution, Spec(dtypes.FLOAT64, (7 if lsmr else 8,))


def _vector_type(*matrices: Spec) -> DType:
    dtype = dtypes.inexact(arithmetic_type(*matrices))
    return dtype if dtype in dtypes.DEFAULTS else single_or_wider(dtype)


def _require_count(k: int, a: Spec) -> None:
    require(1 <= k <= min(a.shape), f"k is {k}; expected 1 to {min(a.shape)}")


@op("sparse.eigsh", results=2)
def eigsh(a: Spec, *, k: int, which: Which = "LA", sigma: float | None = None) -> tuple[Spec, Spec]:
    """With `sigma`, the eigenvalues nearest to it, which SciPy calls "LM" too."""
    _require_matrix(a, square=True)
    _require_count(k, a)
    require(sigma is None or math.isfinite(sigma), f"sigma is {sigma}; expected a finite number")
    require(sigma is None or which == "LM", f'which is "{which}", but sigma takes only "LM", for the nearest')
    dtype = _vector_type(a)
    return Spec(dtypes.real_of(dtype), (k,)), Spec(dtype, (a.shape[0], k))


@op("sparse.eigsh_generalized", results=2)
def eigsh_generalized(
    a: Spec, m: Spec, *, k: int, which: Which = "LA", sigma: float | None = None
) -> tuple[Spec, Spec]:
    values, vectors = eigsh(a, k=k, which=which, sigma=sigma)
    _require_matrix(m, "m")
    require(m.shape == a.shape, "m must have the shape of a")
    dtype = _vector_type(a, m)
    return values.with_dtype(dtypes.real_of(dtype)), vectors.with_dtype(dtype)


@op("sparse.svds", results=3)
def svds(a: Spec, *, k: int) -> tuple[Spec, Spec, Spec]:
    _require_matrix(a)
    _require_count(k, a)
    dtype = _vector_type(a)
    return Spec(dtype, (a.shape[0], k)), Spec(dtypes.real_of(dtype), (k,)), Spec(dtype, (k, a.shape[1]))
