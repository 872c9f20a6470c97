"""The set-ups themselves, by SciPy and PyAMG. Each takes a square CSR matrix, and gives a list of vectors."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Vectors = list[NDArray[Any]]

_BALANCING_ROUNDS, _MOST_PRUNINGS = 4, 40
# A diagonal pivot is kept unless it is this much smaller than the largest in its column.
_PIVOT_THRESHOLD = 0.01
# A matrix that is singular in exact arithmetic comes out above this, and rounding leaves no digit of its solution.
_SINGULAR_CONDITION = 2e15
_DROPPED_BELOW, _MOST_FILL = 1e-4, 12
_COARSEST_ROWS, _LEAST_COARSENING = 200, 0.7
# Of the geometric mean of their diagonal entries, the least that connects two rows strongly.
_WEAK_BELOW = 0.02


def load_libraries() -> None:
    """The jobs import them, so that a server starts without. This is for a process that will need them."""
    for name in ("scipy.sparse.linalg", "scipy.sparse.csgraph", "pyamg"):
        importlib.import_module(name)


def _without_leaves(a: Any) -> Any:
    """The branches of a network are eliminated without fill, however wide a search finds them."""
    links = scipy.sparse.csr_array((a.data.astype(np.float32), a.indices, a.indptr), a.shape)
    is_left, own = np.ones(a.shape[0], bool), a.diagonal()
    for _ in range(_MOST_PRUNINGS):
        is_leaf = is_left & (links @ is_left.astype(np.float32) - own <= 1)
        if is_leaf.sum() <= 0.01 * is_left.sum():
            break
        is_left &= ~is_leaf
    return a if is_left.all() else a[is_left][:, is_left]


def survey(a: Any) -> Vectors:
    """A rough measure of a factorisation's work: the cube of a separator's width, or that width times the rows.

    The widest front of a breadth-first search stands for the separator, and a bandwidth shows how wide that is.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    rows, counts = a.shape[0], np.diff(a.indptr)
    # A few dense rows, such as a constraint on a mean, would hide the shape of the rest, and cost little themselves.
    if not (is_usual := counts <= 10 * np.sqrt(rows)).all() and is_usual.sum() > 0.99 * rows:
        a = a[is_usual][:, is_usual]
    a = _without_leaves(a)
    if not a.nnz:
        return [np.zeros(1)]
    place = np.empty(a.shape[0], np.int32)
    place[reverse_cuthill_mckee(a, symmetric_mode=False)] = np.arange(len(place))
    used = np.diff(a.indptr) > 0
    width = float(np.max(place[used] - np.minimum.reduceat(place[a.indices], a.indptr[:-1][used])))
    return [np.array([max(rows * width, width**3)])]


def _balanced(a: Any) -> tuple[Any, NDArray[Any], NDArray[Any]]:
    """With rows and columns of about one size, and their factors. These are powers of two, so nothing is rounded."""
    row_of, sizes = np.repeat(np.arange(a.shape[0], dtype=np.int32), np.diff(a.indptr)), np.abs(a.data)
    factors = np.ones((2, a.shape[0]))
    for _ in range(_BALANCING_ROUNDS):
        largest = np.zeros_like(factors)
        for side, index in zip(largest, (row_of, a.indices), strict=True):
            np.maximum.at(side, index, sizes)
        step = np.ldexp(1.0, -(np.frexp(largest)[1] // 2))
        if (step == 1).all():
            break
        sizes *= step[0, row_of] * step[1, a.indices]
        factors *= step
    values = a.data * factors[0, row_of] * factors[1, a.indices]
    return scipy.sparse.csr_array((values, a.indices, a.indptr), a.shape).tocsc(), factors[0], factors[1]


def _ordering(a: Any, without_pivoting: bool) -> dict[str, Any]:
    """Where the diagonal can supply the pivots, a symmetric ordering halves the fill."""
    if not without_pivoting:
        pattern = a.astype(bool)
        is_symmetric = 2 * pattern.multiply(pattern.T).nnz > a.nnz + a.shape[0]
        if not (is_symmetric and (np.abs(a.diagonal()) > 0.02).all()):
            return {"permc_spec": "COLAMD"}
    # The time of the minimum degree ordering grows with the square of a dense row.
    has_dense_row = np.diff(a.indptr).max() > 10 * np.sqrt(a.shape[0])
    return {
        "permc_spec": "COLAMD" if has_dense_row else "MMD_AT_PLUS_A",
        "diag_pivot_thresh": 0.0 if without_pivoting else _PIVOT_THRESHOLD,
        "options": {"SymmetricMode": True},
    }


def _nearest_to_null(factors: Any, dtype: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """By inverse iteration, the magnitudes of `left` and `right` in the factors' order, where `left^H a right` is 1."""
    left = factors.solve(np.random.default_rng(0).standard_normal(factors.shape[0]).astype(dtype), "H")
    left /= np.abs(left).max()
    right = factors.solve(left) / np.vdot(left, left).real
    return np.abs(left)[np.argsort(factors.perm_r)], np.abs(right)[np.argsort(factors.perm_c)]


def _magnitudes(a: Any) -> Any:
    return type(a)((np.abs(a.data), a.indices, a.indptr), a.shape)


def _with_whole_diagonal(a: Any) -> Any:
    """SuperLU reads past its arrays if the pattern alone makes a matrix singular. Stored zeros rule that out."""
    a.eliminate_zeros()
    if not len(missing := np.flatnonzero(a.diagonal() == 0).astype(np.int32)):
        return a
    listed = a.tocoo()
    coords: Any = tuple(np.concatenate([index, missing]) for index in listed.coords)
    return scipy.sparse.csc_array((np.pad(listed.data, (0, len(missing))), coords), a.shape)


def factor(a: Any, kind: str) -> Vectors:
    """`a[rows] * row_scale` is `l u`, once its columns are scaled and put in order. Nothing if `a` is singular.

    `kind` is "complete", "incomplete", or "definite" for a Hermitian matrix, which gives nothing unless it is positive.
    """
    from scipy.sparse.linalg import spilu, splu

    a, row_scale, column_scale = _balanced(a)
    a = _with_whole_diagonal(a)
    if kind == "definite" and not (a.diagonal().real > 0).all():
        return []
    ordering = _ordering(a, without_pivoting=kind == "definite")
    try:
        factors = spilu(a, _DROPPED_BELOW, _MOST_FILL, **ordering) if kind == "incomplete" else splu(a, **ordering)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return []
    left, right = _nearest_to_null(factors, a.dtype)
    lower, upper, row_place, column_place = factors.L, factors.U, factors.perm_r.copy(), factors.perm_c.copy()
    del factors, a
    # Rounding seldom leaves a pivot of exactly zero. This asks whether it could explain `left^H a right`, and does not
    # depend on the units of rows and columns.
    if kind != "incomplete" and not left @ (_magnitudes(lower) @ (_magnitudes(upper) @ right)) < _SINGULAR_CONDITION:
        return []
    lower.sort_indices()
    upper.sort_indices()
    pivots = upper.diagonal()
    if kind == "definite" and not (np.array_equal(row_place, column_place) and (pivots.real > 0).all()):
        return []
    upper.data /= np.repeat(pivots, np.diff(upper.indptr))
    upper.data[upper.indptr[1:] - 1] = 0
    rows = np.argsort(row_place)
    scales = row_scale[rows].astype(pivots.dtype), column_scale / pivots[column_place]
    return [rows, column_place.astype(np.int64), *scales, *_parts(lower), *_parts(upper)]


def _parts(matrix: Any) -> Vectors:
    return [matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False), matrix.data]


def _prolongation(a: Any) -> Any:
    """From aggregates of strongly connected rows, smoothed by a step of Jacobi's method on those connections."""
    from pyamg.aggregation import standard_aggregation
    from pyamg.strength import symmetric_strength_of_connection

    strong = symmetric_strength_of_connection(a, _WEAK_BELOW)
    aggregates = scipy.sparse.csr_array(standard_aggregation(strong)[0], dtype=a.dtype)
    if strong.nnz < a.nnz:
        # Weak connections would only fill the coarse matrix. On the diagonal, they keep each row's sum.
        kept = a.multiply(strong.astype(bool))
        a = (kept + scipy.sparse.diags_array(a.sum(axis=1) - kept.sum(axis=1))).tocsr()
    # These weights bound the eigenvalues by 1, which PyAMG's own driver would estimate from a random start.
    sizes, step = abs(a).sum(axis=1), a @ aggregates
    step.data *= np.repeat(4 / 3 / np.where(sizes, sizes, 1), np.diff(step.indptr))
    return aggregates - step


def coarsen(a: Any) -> Vectors:
    """Smoothed aggregation: each level's prolongation, restriction and coarse matrix, and the last one's inverse.

    That inverse is empty if the coarsening ended early.
    """
    vectors, last = [], a
    while last.shape[0] > _COARSEST_ROWS:
        prolongation = _prolongation(last)
        if not prolongation.nnz or prolongation.shape[1] > _LEAST_COARSENING * last.shape[0]:
            break
        prolongation.sort_indices()
        restriction = prolongation.T.conj(copy=False).tocsr()
        last = restriction @ (last @ prolongation)
        last.sort_indices()
        vectors += [*_parts(prolongation), *_parts(restriction), *_parts(last)]
    if last.shape[0] > _COARSEST_ROWS or not np.isfinite(last.data).all():
        return [*vectors, np.zeros(0)]
    dense = last.toarray()
    scale = 1 / np.sqrt(np.where(dense.diagonal(), np.abs(dense.diagonal()), 1))
    return [*vectors, np.linalg.pinv(dense * scale * scale[:, None], 1e-13) * scale * scale[:, None]]


_JOBS: dict[str, Callable[..., Vectors]] = {"survey": survey, "factor": factor, "coarsen": coarsen}


def run(job: str, arrays: Vectors, options: tuple[str, ...]) -> Vectors:
    crow, col, values = arrays
    with np.errstate(all="ignore"):
        return _JOBS[job](scipy.sparse.csr_array((values, col, crow), (len(crow) - 1,) * 2), *options)
