"""The diagonals of arrays, and matrices from a diagonal."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy import sparse
from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, arange, array
from gradwire.frontends.numpy.standard import creation, statistical
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Symbolic:
    a = array(a)
    if a._spec.is_sparse:
        return sparse.diagonal(a, offset if read_axis(axis1, 2) == 0 else -offset)
    return a._view("diagonal", offset=offset, dim1=axis1, dim2=axis2)


def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Symbolic:
    return statistical.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def diag(v: Symbolic, k: int = 0) -> Symbolic:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise InvalidArgument(f"diag: expected a vector or a matrix, but the shape is {v.shape}")
    matrix = creation.zeros_like(v, shape=(len(v) + abs(k),) * 2)
    iota = arange(len(v), v)
    return apply("index_put", matrix, v, apply("add", iota, max(-k, 0)), apply("add", iota, max(k, 0)))


def diagflat(v: Remote, k: int = 0) -> Remote:
    return np.diag(v.ravel(), k)
