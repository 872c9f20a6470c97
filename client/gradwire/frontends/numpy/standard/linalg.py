"""The `linalg` extension, but for its norms."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, as_result, cast, lifted, reshaped
from gradwire.frontends.numpy.standard import (
    elementwise,
    lapack,
    linear_algebra,
    manipulation,
    searching,
    sorting,
    statistical,
)
from gradwire.frontends.numpy.standard.lapack import rounded
from gradwire.graph.refs import current_trace
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


class EigResult(NamedTuple):
    eigenvalues: Symbolic
    eigenvectors: Symbolic


class EighResult(NamedTuple):
    eigenvalues: Symbolic
    eigenvectors: Symbolic


class QRResult(NamedTuple):
    Q: Symbolic
    R: Symbolic


class SlogdetResult(NamedTuple):
    sign: Symbolic
    logabsdet: Symbolic


class SVDResult(NamedTuple):
    U: Symbolic
    S: Symbolic
    Vh: Symbolic


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    (a, b), precision = lapack.in_double(x1, x2)
    lapack.require_square(a)
    (x,) = lapack.run("solve", a, reshaped(b, (len(b), 1)) if b.ndim == 1 else b)
    return rounded(reshaped(x, x.shape[:-1]) if b.ndim == 1 else x, precision)


def inv(x: ArrayLike, /) -> Symbolic:
    a, precision = lapack.matrices(x, square=True)
    return rounded(lapack.run("solve", a, lapack.identity_like(a))[0], precision)


def det(x: ArrayLike, /) -> Symbolic:
    a, precision = lapack.matrices(x, square=True)
    return rounded(lapack.run("det", a)[0], precision)


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    a, precision = lapack.matrices(x, square=True)
    sign, logarithm = lapack.run("slogdet", a)
    if not a._spec.dtype.is_complex:
        # torch takes the sign of NaN to be 0, which programs read as a singular matrix.
        sign = apply("where", apply("isnan", logarithm), 1.0, sign)
    return SlogdetResult(rounded(sign, precision), rounded(logarithm, precision))


def matrix_power(x: ArrayLike, n: int, /) -> Symbolic:
    a = array(x)
    lapack.require_square(a)
    if (n := operator.index(n)) == 0:
        return manipulation.broadcast_to(lapack.identity_like(a), a.shape)._row_major_copy()
    return power_by_squaring(inv(a) if n < 0 else a, abs(n), linear_algebra.matmul)


def power_by_squaring(base: Symbolic, n: int, multiply: Callable[[Symbolic, Symbolic], Symbolic]) -> Symbolic:
    """For an `n` of 1 or more. Each of its bits after the first squares the result."""
    result = base
    for bit in f"{n:b}"[1:]:
        result = multiply(result, result)
        result = multiply(result, base) if bit == "1" else result
    return result


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Symbolic:
    a, precision = lapack.matrices(x, square=True)
    lower = lapack.run("cholesky", lapack.adjoint(a) if upper else a, check=True)[0]
    return rounded(lapack.adjoint(lower) if upper else lower, precision)


def qr(x: ArrayLike, /, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise InvalidArgument(f"qr: mode is {mode!r}; expected 'reduced', 'complete', 'r' or 'raw'")
    a, precision = lapack.matrices(x)
    if mode != "raw":
        q, r = (rounded(each, precision) for each in lapack.run("qr", a, complete=mode == "complete"))
        return r if mode == "r" else QRResult(q, r)
    if current_trace.get():
        raise NotLocal("qr with mode='raw' has no gradient, so a traced function cannot use it")
    reflectors, tau = (rounded(each, precision) for each in lapack.run("geqrf", a))
    return linear_algebra.matrix_transpose(reflectors), tau


def _hermitian(x: ArrayLike, triangle: str, vectors: bool) -> list[Symbolic]:
    if triangle.upper() not in ("L", "U"):
        raise InvalidArgument(f"UPLO is {triangle!r}; expected 'L' or 'U'")
    a, precision = lapack.matrices(x, square=True)
    return [rounded(each, precision) for each in lapack.run("eigh", a, upper=triangle.upper() == "U", vectors=vectors)]


def eigh(x: ArrayLike, /, UPLO: str = "L") -> EighResult:
    return EighResult(*_hermitian(x, UPLO, vectors=True))


def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Symbolic:
    return _hermitian(x, UPLO, vectors=False)[0]


def eig(x: ArrayLike, /) -> EigResult:
    a, precision = lapack.matrices(x, square=True)
    return EigResult(*[rounded(each, precision) for each in lapack.run("eig", a)])


def eigvals(x: ArrayLike, /) -> Symbolic:
    a, precision = lapack.matrices(x, square=True)
    return rounded(lapack.run("eig", a, vectors=False)[0], precision)


def _svd_of_hermitian(x: ArrayLike) -> SVDResult:
    values, vectors = eigh(x)
    order = manipulation.flip(sorting.argsort(elementwise.abs(values)), -1)
    values = apply("gather", values, order, dim=-1)
    u = apply("gather", vectors, manipulation.broadcast_to(manipulation.expand_dims(order, -2), vectors.shape), dim=-1)
    v = searching.where(manipulation.expand_dims(apply("signbit", values), -2), elementwise.negative(u), u)
    return SVDResult(u, elementwise.abs(values), lapack.adjoint(v))


def _with_moving_complement(vectors: Symbolic, count: int) -> Symbolic:
    """The same values, with derivatives for the columns after the first `count`, which a full SVD adds.

    The op treats those as constants, as torch does, but they must stay orthonormal as the others move. The terms that
    are added here equal zero, and their first and second derivatives keep the columns so.
    """
    own, rest = vectors._index((..., slice(count))), apply("detach", vectors._index((..., slice(count, None))))
    overlap = apply("matmul", lapack.adjoint(own), rest)
    overlap = apply("sub", overlap, apply("detach", overlap))
    direction = apply("sub", apply("mul", apply("matmul", rest, lapack.adjoint(overlap)), 0.5), own)
    return manipulation.concat([own, apply("add", rest, apply("matmul", direction, overlap))], axis=-1)


def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        return _svd_of_hermitian(x) if compute_uv else manipulation.flip(sorting.sort(elementwise.abs(eigvalsh(x))), -1)
    a, precision = lapack.matrices(x)
    if not compute_uv:
        return rounded(lapack.run("svd", a, vectors=False)[0], precision)
    values, u, vh = lapack.run("svd", a, complete=bool(full_matrices))
    count = values.shape[-1]
    if current_trace.get() and u.shape[-1] > count:
        u = _with_moving_complement(u, count)
    if current_trace.get() and vh.shape[-2] > count:
        vh = lapack.adjoint(_with_moving_complement(lapack.adjoint(vh), count))
    return SVDResult(*[rounded(each, precision) for each in (u, values, vh)])


def svdvals(x: ArrayLike, /) -> Symbolic:
    values: Symbolic = svd(x, compute_uv=False)
    return values


def pinv(x: ArrayLike, /, *, rtol: ArrayLike = None, hermitian: bool = False) -> Symbolic:
    a, precision = lapack.matrices(x, square=bool(hermitian))
    given = lifted(a, 0.0, lapack.default_rtol(a, precision) if rtol is None else rtol)[1:]
    tolerances = [cast(each, dtypes.FLOAT64) for each in given]
    return rounded(lapack.run("pinv", a, *tolerances, hermitian=bool(hermitian))[0], precision)


def matrix_rank(x: ArrayLike, /, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None) -> Symbolic:
    if tol is not None and rtol is not None:
        raise InvalidArgument("matrix_rank takes tol or rtol, but not both")
    a = lifted(x, tol)[0] if isinstance(tol, Symbolic) else array(x)
    if a.ndim < 2:
        return as_result(cast(apply("any", a), dtypes.INT64))
    values = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = lapack.default_rtol(a, values._spec.dtype) if rtol is None else rtol
    bound = manipulation.expand_dims(lifted(rtol if tol is None else tol, a)[0], -1)
    if tol is None:
        bound = elementwise.multiply(bound, values._index((..., slice(1))))
    return searching.count_nonzero(elementwise.greater(values, bound), -1)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Symbolic:
    return array(x)._view("diagonal", offset=offset, dim1=-2, dim2=-1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Symbolic:
    return statistical.sum(diagonal(x, offset=offset), -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    a, b = lifted(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise InvalidArgument(f"outer: expected two vectors, but the shapes are {a.shape} and {b.shape}")
    return elementwise.multiply(reshaped(a, (len(a), 1)), b)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Symbolic:
    a, b = (manipulation.moveaxis(x, axis, -1) for x in lifted(x1, x2))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InvalidArgument(f"cross: the vectors have {a.shape[-1]} and {b.shape[-1]} components; expected 3")

    def term(first: int, second: int) -> Symbolic:
        return elementwise.multiply(manipulation.roll(a, -first, -1), manipulation.roll(b, -second, -1))

    return manipulation.moveaxis(elementwise.subtract(term(1, 2), term(2, 1))._row_major_copy(), -1, axis)
