"""The few steps of xarray's that would download an Array, and that offer no hook.

Each is wrapped, and runs as before for any other array. Their names are private, so one that a version of xarray
lacks is left out, which costs that download and changes no answer.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_axes
from gradwire.frontends.numpy.core.primitives import apply
from gradwire.graph.symbolic import Symbolic


def _patch(module: str, name: str, ours: Callable[..., Any]) -> None:
    """`ours` may return NotImplemented, to leave a call to xarray."""
    owner = sys.modules.get(module)
    if (theirs := getattr(owner, name, None)) is None:
        return

    @wraps(theirs)
    def either(*args: Any, **kwargs: Any) -> Any:
        found = ours(*args, **kwargs) if any(isinstance(each, Symbolic) for each in args) else NotImplemented
        return theirs(*args, **kwargs) if found is NotImplemented else found

    setattr(owner, name, either)


def _first_present(values: Any, axis: Any, keepdims: bool = False) -> Any:
    (axis,) = read_axes(axis, values.ndim)
    found = np.take_along_axis(values, np.argmin(np.isnan(values), axis, keepdims=True), axis)
    return found if keepdims else np.squeeze(found, axis)


def _last_present(values: Any, axis: Any, keepdims: bool = False) -> Any:
    return _first_present(np.flip(values, axis), axis, keepdims)


def _filled_forward(values: Any, n: int | None = None, axis: int = -1) -> Any:
    """Each gap takes the last value before it, if that is at most `n` places back."""
    rows = np.moveaxis(values, axis, -1)
    counts = np.cumsum(~np.isnan(rows), -1)
    # The running count first reaches a number at the very value that it counts with it.
    sources: Any = apply("searchsorted", counts, counts)
    filled: Any = apply("gather", rows, sources, dim=-1)
    if n is not None:
        filled = np.where(np.arange(rows.shape[-1], like=rows) - sources <= n, filled, rows)
    return np.moveaxis(filled, -1, axis)


def _fits_around_gaps(design: Any, values: Any, rcond: Any = None, skipna: bool = False) -> Any:
    """The coefficients and the squared residual of each column, from the rows in which it has no NaN."""
    if not skipna:
        return NotImplemented
    rows, order = design.shape
    columns = np.reshape(values, (rows, -1)).T[..., None]
    is_present = ~np.isnan(columns)
    counts = is_present.sum(1)
    # A row of zeros has no say in a fit, so all columns can be one batch.
    designs, known = np.where(is_present, design, 0), np.where(is_present, columns, 0)
    left, scales, right = np.linalg.svd(designs, full_matrices=False)
    rcond = np.finfo(float).eps * np.maximum(counts, order) if rcond is None else rcond
    is_kept = scales > rcond * scales[:, :1]
    along = np.where(is_kept, np.sum(left * known, 1), 0) / np.where(is_kept, scales, 1)
    coefficients = np.sum(right * along[..., None], 1)
    residuals = np.sum(np.abs(known - designs @ coefficients[..., None]) ** 2, 1)
    has_residual = (is_kept.sum(1, keepdims=True) == order) & (counts > order)
    return (
        np.where(counts > 0, coefficients, np.nan).T.reshape(order, *values.shape[1:]),
        np.where(has_residual, residuals, np.nan).reshape(values.shape[1:]),
    )


def install() -> None:
    # Behind `first` and `last`. They ask pandas where the gaps are, which converts its argument.
    _patch("xarray.core.nputils", "nanfirst", _first_present)
    _patch("xarray.core.nputils", "nanlast", _last_present)
    # Behind `ffill` and `bfill`, which hand the array to bottleneck or numbagg.
    _patch("xarray.core.duck_array_ops", "_push", _filled_forward)
    # Behind `polyfit`, which would read each column that has gaps, several times.
    _patch("xarray.core.nputils", "least_squares", _fits_around_gaps)
