"""Polynomials, with their coefficients from the highest power down."""

import operator
from typing import Any

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply
from gradwire.frontends.numpy.lib import linalg
from gradwire.frontends.numpy.lib.operands import arrays, checked, zeros
from gradwire.frontends.numpy.standard import lapack
from gradwire.graph.refs import current_trace
from gradwire_protos.errors import InvalidArgument

# NumPy 2 has moved it.
_RankWarning = vars(np).get("RankWarning") or np.exceptions.RankWarning


def vander(x: Remote, N: int | None = None, increasing: bool = False) -> Remote:
    if x.ndim != 1 or (count := len(x) if N is None else operator.index(N)) < 0:
        raise InvalidArgument(f"vander takes a vector and an N of 0 or more, but the shape is {x.shape} and N is {N}")
    column = x.astype(np.promote_types(x.dtype, int))[:, None]
    higher = np.broadcast_to(column, (len(x), max(count - 1, 0))).cumprod(1)
    powers = np.concatenate([np.ones_like(column), higher], 1)[:, :count]
    return (powers if increasing else powers[:, ::-1]).copy()


def polyval(p: ArrayLike, x: ArrayLike) -> Remote:
    """By Horner's rule, so it records two ops for each coefficient."""
    if isinstance(x, np.poly1d):
        raise options.refusal("numpy.polyval of a poly1d")
    p, x = arrays(p, x)
    value = zeros(x.shape, x.dtype, x)
    for coefficient in p:
        value = value * x + coefficient
    return value


def _covariance(design: Remote, scales: Remote, misses: Remote, is_scaled: bool) -> Remote:
    """One matrix for each column of the misses, along the last axis."""
    rows, order = design.shape
    unscaled = (np.linalg.inv(design.T @ design) / np.outer(scales, scales))[:, :, None]
    if is_scaled and rows <= order:
        raise InvalidArgument(f"polyfit needs more than {order} points to scale the covariance, but has {rows}")
    return unscaled * ((misses * misses.conj()).real.sum(0) / (rows - order)) if is_scaled else unscaled


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> Any:
    """The rank costs a round trip. A traced function does without it, and so without the `RankWarning`."""
    x, y, w = (None if each is None else each + 0.0 for each in arrays(x, y, w))
    if deg < 0:
        raise InvalidArgument(f"deg is {deg}; expected 0 or more")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape or (w is not None and w.shape != x.shape):
        raise TypeError(
            "polyfit takes a vector x that is not empty, and a row of y and a weight for each of its values"
        )
    cutoff = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design, targets = vander(x, int(deg) + 1), y[:, None] if y.ndim == 1 else y
    if w is not None:
        design *= w[:, None]
        targets *= w[:, None]
    # Columns of equal length make the problem better conditioned.
    scales = np.sqrt((design * design).sum(0))
    design = design / scales
    if full:
        solution, *diagnostics = linalg.lstsq(design, targets, float(cutoff))
    else:
        (matrix, columns), _ = lapack.in_double(design, targets)
        solution, rank, _ = linalg.least_squares(matrix, columns, linalg.lstsq_rtol(float(cutoff)))
        if not current_trace.get() and lapack.has_nonzero(apply("ne", rank, len(scales))):
            warn_caller("Polyfit may be poorly conditioned", _RankWarning)
    coefficients = (solution / scales[:, None]).reshape(len(scales), *y.shape[1:])
    if full:
        return coefficients, *diagnostics, cutoff
    if not cov:
        return coefficients
    covariance = _covariance(design, scales, targets - design @ solution, cov != "unscaled")
    if cov != "unscaled":
        covariance = checked(
            covariance, apply("eq", rank, len(scales)), "the fit has full rank, for polyfit's covariance"
        )
    return coefficients, covariance[:, :, 0] if y.ndim == 1 else covariance
