"""The linear algebra functions of the main namespace."""

from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy import ufuncs
from gradwire.frontends.numpy.core.axes import read_axes
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, as_result, lifted, reshaped
from gradwire.frontends.numpy.standard import elementwise, manipulation
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    return ufuncs.call(np.matmul, x1, x2)


def matrix_transpose(x: ArrayLike, /) -> Symbolic:
    x = array(x)
    if x.ndim < 2:
        raise InvalidArgument(f"an array of shape {x.shape} holds no matrix")
    return x._view("transpose", dim0=-2, dim1=-1)


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: Any = 2) -> Symbolic:
    a, b = lifted(x1, x2)
    given = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    of_a, of_b = read_axes(given[0], a.ndim), read_axes(given[1], b.ndim)
    inner = [a.shape[d] for d in of_a]
    if inner != [b.shape[d] for d in of_b]:
        raise InvalidArgument(f"tensordot: axes {of_a} of shape {a.shape} do not match axes {of_b} of shape {b.shape}")
    a, b = manipulation.moveaxis(a, of_a, range(-len(inner), 0)), manipulation.moveaxis(b, of_b, range(len(inner)))
    rows, columns = a.shape[: a.ndim - len(inner)], b.shape[len(inner) :]
    product = matmul(reshaped(a, (prod(rows), prod(inner))), reshaped(b, (prod(inner), prod(columns))))
    return reshaped(product, rows + columns)


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Symbolic:
    a, b = (manipulation.moveaxis(x, axis, -1) for x in lifted(x1, x2))
    a = elementwise.conj(a) if a._spec.dtype.is_complex else a
    product = matmul(manipulation.expand_dims(a, -2), manipulation.expand_dims(b, -1))
    return as_result(apply("reshape", product, shape=product.shape[:-2]))
