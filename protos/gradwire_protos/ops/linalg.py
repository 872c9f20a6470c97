"""Dense solves, determinants and decompositions. The last two dims of an operand are a matrix, and the rest a batch.

As in LAPACK, pivots count from 1, and `info` is 0 or the place at which a factorisation broke down. With `check`,
such a breakdown is a `LinAlgError`. Ops on Hermitian matrices read only one triangle, by default the lower.
"""

from collections.abc import Callable

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import broadcast, require, require_index, require_real_floating
from gradwire_protos.ops.registry import op

_LAPACK_TYPES = (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128)


def _matrices(a: Spec, name: str = "a") -> tuple[Shape, int, int]:
    """The batch, the rows and the columns."""
    require(a.dtype in _LAPACK_TYPES, f"{name} must be float32, float64, complex64 or complex128")
    require(a.ndim >= 2, f"{name} must have at least two dims")
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def _squares(a: Spec) -> tuple[Shape, int]:
    batch, rows, columns = _matrices(a)
    require(rows == columns, "the matrices must be square")
    return batch, rows


def _solution(a: Spec, b: Spec) -> Spec:
    """The batches of `a` and `b` broadcast."""
    (batch, rows, columns), (other_batch, other_rows, count) = _matrices(a), _matrices(b, "b")
    require(a.dtype is b.dtype, "the operands must have one type")
    require(rows == other_rows, f"the matrix has {rows} rows but b has {other_rows}")
    return Spec(a.dtype, (*broadcast(batch, other_batch), columns, count))


def _real(a: Spec, shape: Shape) -> Spec:
    return Spec(dtypes.real_of(a.dtype), shape)


def _require_pivots(factors: Spec, pivots: Spec) -> None:
    require_index(pivots, "pivots")
    require(pivots.shape == factors.shape[:-1], "pivots must have an entry for each row of the factors")


def _with_vectors(count: int) -> Callable[[Params], int]:
    return lambda params: count if params["vectors"] else 1


@op("linalg.solve", sparse=False)
def solve(a: Spec, b: Spec) -> Spec:
    """`x` with `a x = b`. A singular matrix is an error."""
    _squares(a)
    return _solution(a, b)


@op("linalg.solve_triangular", sparse=False)
def solve_triangular(a: Spec, b: Spec, *, upper: bool = False, unit_diagonal: bool = False) -> Spec:
    """It reads one triangle, and divides by a zero on the diagonal as by any number."""
    return solve(a, b)


@op("linalg.lu_factor", results=3, sparse=False)
def lu_factor(a: Spec, *, check: bool = False) -> tuple[Spec, Spec, Spec]:
    """Both factors in one matrix, the pivots and `info`."""
    batch, rows, columns = _matrices(a)
    return a, Spec(dtypes.INT32, (*batch, min(rows, columns))), Spec(dtypes.INT32, batch)


@op("linalg.lu_solve", sparse=False)
def lu_solve(factors: Spec, pivots: Spec, b: Spec, *, adjoint: bool = False) -> Spec:
    _require_pivots(factors, pivots)
    return solve(factors, b)


@op("linalg.permutation", sparse=False)
def permutation(pivots: Spec, *, rows: int) -> Spec:
    """The matrix `p` of `a = p l u`."""
    require_index(pivots, "pivots")
    require(pivots.ndim and pivots.shape[-1] <= rows, f"pivots must be vectors of at most {rows} entries")
    return Spec(dtypes.BOOL, (*pivots.shape[:-1], rows, rows))


@op("linalg.cholesky", results=2, sparse=False)
def cholesky(a: Spec, *, check: bool = False) -> tuple[Spec, Spec]:
    """The lower factor and `info`."""
    return a, Spec(dtypes.INT32, _squares(a)[0])


@op("linalg.ldl_factor", results=3, differentiable=False, sparse=False)
def ldl_factor(a: Spec, *, hermitian: bool = False, check: bool = False) -> tuple[Spec, Spec, Spec]:
    """The factors of LAPACK's `sytrf` or `hetrf`, the pivots and `info`."""
    _squares(a)
    return lu_factor(a)


@op("linalg.ldl_solve", differentiable=False, sparse=False)
def ldl_solve(factors: Spec, pivots: Spec, b: Spec, *, hermitian: bool = False) -> Spec:
    return lu_solve(factors, pivots, b)


@op("linalg.det", sparse=False)
def det(a: Spec) -> Spec:
    return Spec(a.dtype, _squares(a)[0])


@op("linalg.slogdet", results=2, sparse=False)
def slogdet(a: Spec) -> tuple[Spec, Spec]:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign = det(a)
    return sign, _real(a, sign.shape)


@op("linalg.matrix_exp", sparse=False)
def matrix_exp(a: Spec) -> Spec:
    _squares(a)
    return a


@op("linalg.qr", results=2, sparse=False)
def qr(a: Spec, *, complete: bool = False) -> tuple[Spec, Spec]:
    batch, rows, columns = _matrices(a)
    inner = rows if complete else min(rows, columns)
    return Spec(a.dtype, (*batch, rows, inner)), Spec(a.dtype, (*batch, inner, columns))


@op("linalg.geqrf", results=2, differentiable=False, sparse=False)
def geqrf(a: Spec) -> tuple[Spec, Spec]:
    """`r` with the Householder reflectors of `q` below its diagonal, and their scales `tau`."""
    batch, rows, columns = _matrices(a)
    return a, Spec(a.dtype, (*batch, min(rows, columns)))


def _require_reflectors(reflectors: Spec, tau: Spec) -> None:
    batch, rows, columns = _matrices(reflectors, "reflectors")
    require(tau.dtype is reflectors.dtype, "the operands must have one type")
    fits = tau.ndim and tau.shape[:-1] == batch and tau.shape[-1] <= min(rows, columns)
    require(fits, "tau must have the batch of the reflectors, and no more entries than they have rows or columns")


@op("linalg.householder_product", sparse=False)
def householder_product(reflectors: Spec, tau: Spec) -> Spec:
    """The first columns of `q`."""
    _require_reflectors(reflectors, tau)
    require(reflectors.shape[-2] >= reflectors.shape[-1], "the reflectors must have no more columns than rows")
    return reflectors


@op("linalg.ormqr", sparse=False)
def ormqr(reflectors: Spec, tau: Spec, b: Spec, *, adjoint: bool = False) -> Spec:
    """The whole `q`, or its adjoint, times `b`."""
    _require_reflectors(reflectors, tau)
    _solution(reflectors, b)
    require(tau.shape[-1] == min(reflectors.shape[-2:]), "tau must have an entry for each reflector")
    require(b.shape[:-2] == reflectors.shape[:-2], "b must have the batch of the reflectors")
    return b


@op("linalg.eigh", results=_with_vectors(2), sparse=False)
def eigh(a: Spec, *, upper: bool = False, vectors: bool = True) -> tuple[Spec, ...]:
    """The eigenvalues of a Hermitian matrix in ascending order, and its eigenvectors as columns."""
    _squares(a)
    return _real(a, a.shape[:-1]), *[a] * vectors


@op("linalg.eig", results=_with_vectors(2), sparse=False)
def eig(a: Spec, *, vectors: bool = True) -> tuple[Spec, ...]:
    _squares(a)
    dtype = dtypes.complex_of(a.dtype)
    return Spec(dtype, a.shape[:-1]), *[a.with_dtype(dtype)] * vectors


@op("linalg.svd", results=_with_vectors(3), sparse=False)
def svd(a: Spec, *, vectors: bool = True, complete: bool = False) -> tuple[Spec, ...]:
    """The singular values in descending order, `u` and `vh`."""
    batch, rows, columns = _matrices(a)
    count = min(rows, columns)
    u, vh = ((rows, rows), (columns, columns)) if complete else ((rows, count), (count, columns))
    return _real(a, (*batch, count)), *[Spec(a.dtype, (*batch, *shape)) for shape in (u, vh) if vectors]


@op("linalg.pinv", sparse=False)
def pinv(a: Spec, atol: Spec, rtol: Spec, *, hermitian: bool = False) -> Spec:
    """Singular values count as zero up to `atol`, and up to `rtol` times the largest. Both broadcast to the batch."""
    batch, rows, columns = _matrices(a)
    require(rows == columns or not hermitian, "a Hermitian matrix must be square")
    for name, tolerance in (("atol", atol), ("rtol", rtol)):
        require_real_floating(tolerance, name)
        require(broadcast(batch, tolerance.shape) == batch, f"{name} does not broadcast to the batch {batch}")
    return Spec(a.dtype, (*batch, columns, rows))


@op("linalg.lstsq", results=3, sparse=False)
def lstsq(a: Spec, b: Spec, *, rtol: float = 0.0) -> tuple[Spec, Spec, Spec]:
    """The shortest `x` that minimises `|a x - b|`, the rank and the singular values. `rtol` is that of `pinv`."""
    x, batch = _solution(a, b), a.shape[:-2]
    require(b.shape[:-2] == batch, "b must have the batch of a")
    return x, Spec(dtypes.INT64, batch), _real(a, (*batch, min(a.shape[-2:])))
