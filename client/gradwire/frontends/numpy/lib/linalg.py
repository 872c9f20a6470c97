"""The functions of `numpy.linalg` that the standard lacks, or defines in another way."""

from collections.abc import Sequence
from functools import cache
from math import inf, nan, prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import reduce
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    flattened,
    lifted,
    reshaped,
)
from gradwire.frontends.numpy.lib import products
from gradwire.frontends.numpy.standard import lapack, linalg, manipulation, norms
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument, LinAlgError
from gradwire_protos.ir import dtypes

_UNSET: Any = object()
_EPSILON = float(np.finfo(np.float64).eps)
_FULL_RANK = "where lstsq cannot read the rank, which shapes its residuals, that must be full; pinv(a) @ b takes any"


@cache
def _gives_real_eigenvalues() -> bool:
    """Whether the installed NumPy returns a real array if all eigenvalues are real."""
    return np.linalg.eigvals(np.ones((1, 1))).dtype.kind == "f"


def _real_if_possible(a: Symbolic, values: Symbolic, *others: Symbolic) -> list[Symbolic]:
    """Drops the imaginary parts if all eigenvalues are real, which costs a round trip."""
    if a._spec.dtype.is_complex or not _gives_real_eigenvalues():
        return [values, *others]
    if (is_complex := lapack.has_nonzero(apply("imag", values))) is None:
        raise NotLocal(
            "the eigenvalues of a real matrix decide whether np.linalg gives real or complex results, but this "
            "function is recorded without its values; remote.xp.linalg's eig and eigvals always give complex ones"
        )
    return [x if is_complex else apply("real", x) for x in (values, *others)]


def eig(a: ArrayLike) -> linalg.EigResult:
    return linalg.EigResult(*_real_if_possible(array(a), *linalg.eig(a)))


def eigvals(a: ArrayLike) -> Symbolic:
    return _real_if_possible(array(a), linalg.eigvals(a))[0]


def pinv(a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = _UNSET) -> Symbolic:
    if rtol is _UNSET:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise InvalidArgument("pinv takes rcond or rtol, but not both")
    return linalg.pinv(a, rtol=rtol, hermitian=hermitian)


def _squared_misses(a: Symbolic, b: Symbolic, x: Symbolic) -> Symbolic:
    misses = apply("sub", b, apply("matmul", a, x))
    return apply("sum", apply("real", apply("mul", misses, apply("conj", misses))), dim=0)


def lstsq_rtol(rcond: float) -> float:
    """LAPACK takes the machine's precision in place of a cutoff that is out of range."""
    return rcond if 0 < rcond < 1 else _EPSILON / 2


def least_squares(a: Symbolic, b: Symbolic, rtol: float) -> tuple[Symbolic, ...]:
    """The solution for the columns of `b`, and the rank and singular values of `a`."""
    x, rank, values = lapack.run("lstsq", a, b, rtol=rtol)
    if 0 not in b.shape:
        # LAPACK divides all of `b` by its largest magnitude, so an infinity spoils every column unless a NaN hides it.
        largest = apply("amax", apply("abs", b), dim=0)
        is_nan = apply("bitwise_or", apply("isinf", largest), apply("isinf", apply("amax", largest)))
        x = apply("where", is_nan, nan, x)
    return x, rank, values


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Symbolic, ...]:
    (a, b), precision = lapack.in_double(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: expected a matrix, and as many rows in b, but the shapes are {a.shape}, {b.shape}")
    columns = reshaped(b, (len(b), 1)) if b.ndim == 1 else b
    rtol = lapack.default_rtol(a, dtypes.FLOAT64) if rcond is None else lstsq_rtol(rcond)
    x, rank, values = least_squares(a, columns, rtol)
    # NumPy gives no residuals unless there are more rows than columns, and the columns are independent.
    is_full = apply("eq", rank, a.shape[1])
    has_residuals = len(a) > a.shape[1] and lapack.has_nonzero(is_full)
    if has_residuals is None:
        x, rank, values = (apply("checked", each, is_full, rule=_FULL_RANK) for each in (x, rank, values))
    residuals = _squared_misses(a, columns, x)._index(slice(0 if has_residuals is False else None))
    x, residuals, values = (
        lapack.rounded(each, precision) for each in (flattened(x) if b.ndim == 1 else x, residuals, values)
    )
    return x, residuals, as_result(cast(rank, dtypes.INT32)), values


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Symbolic:
    a, b = lifted(a, b)
    if axes is not None:
        a = manipulation.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    if prod(a.shape) != prod(shape) ** 2:
        raise LinAlgError(f"tensorsolve: shape {a.shape} is no square matrix for a right-hand side of shape {b.shape}")
    return reshaped(linalg.solve(reshaped(a, (prod(shape),) * 2), flattened(b)), shape)


def tensorinv(a: ArrayLike, ind: int = 2) -> Symbolic:
    if ind <= 0:
        raise InvalidArgument(f"tensorinv: ind is {ind}; expected 1 or more")
    a = array(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshaped(linalg.inv(reshaped(a, (prod(columns), prod(rows)))), columns + rows)


def _cheapest_splits(lengths: Sequence[int]) -> dict[tuple[int, int], int]:
    """For each run of a chain of matrices with these sides, where to cut it for its last product."""
    count = len(lengths) - 1
    costs, splits = {(start, start + 1): 0 for start in range(count)}, {}
    for size in range(2, count + 1):
        for start, end in zip(range(count), range(size, count + 1), strict=False):
            costs[start, end], splits[start, end] = min(
                (costs[start, cut] + costs[cut, end] + lengths[start] * lengths[cut] * lengths[end], cut)
                for cut in range(start + 1, end)
            )
    return splits


def multi_dot(arrays: Sequence[ArrayLike]) -> Symbolic:
    chain = lifted(*arrays)
    if len(chain) < 2:
        raise InvalidArgument("multi_dot takes at least two arrays")
    if len(chain) == 2:
        return products.dot(*chain)
    first, *inner, last = chain
    if any(x.ndim != 2 for x in inner) or {first.ndim, last.ndim} - {1, 2}:
        raise LinAlgError("multi_dot takes matrices, of which only the first and the last may be vectors")
    splits = _cheapest_splits([prod(first.shape[:-1]), *map(len, chain[1:]), prod(last.shape[1:])])

    def product(start: int, end: int) -> Symbolic:
        if end - start == 1:
            return chain[start]
        return products.dot(product(start, splits[start, end]), product(splits[start, end], end))

    return product(0, len(chain))


def cond(x: ArrayLike, p: Any = None) -> Symbolic:
    """A singular matrix gives infinity, and no error."""
    a, precision = lapack.matrices(x, square=p not in (None, 2, -2))
    if 0 in a.shape[-2:]:
        raise LinAlgError("cond is not defined for an empty matrix")
    if p in (None, 2, -2):
        values = lapack.run("svd", a, vectors=False)[0]
        largest, smallest = values._index((..., 0)), values._index((..., -1))
        ratio = apply("div", smallest, largest) if p == -2 else apply("div", largest, smallest)
    else:
        factors, pivots, info = lapack.run("lu_factor", a)
        (inverse,) = lapack.run("lu_solve", factors, pivots, lapack.identity_like(a))
        ratio = apply("mul", norms.matrix_norm(a, ord=p), norms.matrix_norm(inverse, ord=p))
        ratio = apply("where", apply("eq", info, 0), ratio, nan)
    is_singular = apply("gt", apply("isnan", ratio), reduce("any", apply("isnan", a), (-2, -1), False))
    return lapack.rounded(apply("where", is_singular, inf, ratio), precision)
