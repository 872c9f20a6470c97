"""Vector and matrix norms."""

import math
from typing import Any

from gradwire.frontends.numpy.core.axes import Axes, read_axes, reduce
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, as_result, floating, reshaped
from gradwire.frontends.numpy.standard import linalg, manipulation
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_shape

_MATRIX = (-2, -1)


def vector_norm(x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Symbolic:
    return as_result(reduce("vector_norm", floating(array(x)), axis, keepdims, p=ord))


def _operator_norm(x: Symbolic, ord: Any, axes: Shape, keepdims: bool) -> Symbolic:
    along: Shape
    if ord in (2, -2, "nuc"):
        parts, along = linalg.svdvals(manipulation.moveaxis(x, axes, _MATRIX)), (-1,)
    elif ord in (1, -1, math.inf, -math.inf):
        parts, along = reduce("sum", apply("abs", x), axes[abs(ord) != 1], True), axes
    else:
        raise InvalidArgument(f"norm: ord is {ord!r}; for a matrix, expected 'fro', 'nuc', or 1, 2 or inf of any sign")
    # No part is negative, so the largest of none is 0.
    found = vector_norm(parts, axis=along, ord=1 if ord == "nuc" else math.copysign(math.inf, ord))
    return as_result(reshaped(found, reduced_shape(x._spec, axes, keepdims)))


def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Symbolic:
    x = floating(array(x))
    axes = read_axes(axis, x.ndim)
    is_euclidean = ord is None or (ord in ("f", "fro") and len(axes) == 2)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise InvalidArgument(f"norm: there are {len(axes)} axes; expected one for a vector or two for a matrix")
    if x._spec.is_sparse and is_euclidean and axis is None and not keepdims:
        return as_result(apply("norm", x))
    if is_euclidean or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if is_euclidean else ord)
    return _operator_norm(x, ord, axes, keepdims)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Symbolic:
    return norm(x, ord, _MATRIX, keepdims)
