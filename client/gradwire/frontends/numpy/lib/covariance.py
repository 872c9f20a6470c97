"""Covariance and correlation matrices."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply
from gradwire.frontends.numpy.lib.operands import arrays, checked, moved, unmoved, zeros
from gradwire_protos.errors import InvalidArgument


def _weights(given: ArrayLike, name: str, variables: Remote) -> Remote:
    weights = unmoved(given).astype(float)
    if weights.shape != variables.shape[1:]:
        raise RuntimeError(f"{name} has shape {weights.shape}; expected one for each of {variables.shape[1]} samples")
    if name == "fweights":
        weights = checked(weights, weights == np.rint(weights), "fweights are integers")
    return moved(checked(weights, ~(weights < 0), f"{name} are not negative"), variables)


def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> Remote:
    given = [x for x in arrays(m, y, beside=(fweights, aweights)) if x is not None]
    ddof = int(not bias) if ddof is None else ddof
    if ddof != int(ddof) or any(x.ndim > 2 for x in given):
        raise InvalidArgument("cov takes arrays of at most 2 dims, and an integer for ddof")
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    blocks = [np.atleast_2d(x).astype(dtype) for x in given]
    if not rowvar:
        # NumPy turns an `m` of one row, but not such a `y`.
        blocks = [blocks[0].T if given[0].ndim != 1 else blocks[0], *[x.T if len(x) != 1 else x for x in blocks[1:]]]
    if not len(blocks[0]):
        return zeros((0, 0), float, blocks[0])
    variables = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
    if fweights is None and aweights is None:
        variables -= variables.mean(1, keepdims=True)
        weighted, freedom = variables, np.float64(variables.shape[1] - ddof)
    else:
        counts = 1 if fweights is None else _weights(fweights, "fweights", variables)
        reliabilities = 1 if aweights is None else _weights(aweights, "aweights", variables)
        weights: Remote = counts * reliabilities
        total = checked(weights.sum(), weights.sum() != 0, "the weights of cov do not add up to 0")
        variables -= (variables * weights).sum(1, keepdims=True) / total
        weighted, freedom = variables * weights, total - ddof * ((weights * reliabilities).sum() / total)
    products = variables @ weighted.T.conj()
    products *= 1 / np.maximum(freedom, 0.0)
    return products.squeeze()


def corrcoef(x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None) -> Remote:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    found = covariance / deviations[:, None] / deviations
    # Rounding can take a coefficient just beyond 1.
    if found.dtype.kind == "c":
        return apply("complex", found.real.clip(-1, 1), found.imag.clip(-1, 1))
    return found.clip(-1, 1)
