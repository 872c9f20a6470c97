"""NumPy's reductions that the standard lacks, and the options that NumPy adds to those that it has."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import Axes, read_axes
from gradwire.frontends.numpy.core.options import checked_mask
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    floating,
    lifted,
    read_type,
    reshaped,
    type_of,
)
from gradwire.frontends.numpy.standard import creation, elementwise, manipulation, searching, statistical, utility
from gradwire.frontends.numpy.windows import slices
from gradwire.frontends.numpy.windows.sliding import windows_of
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument


def _folding(
    function: Callable[..., Symbolic], combine: Callable[[Any, Any], Symbolic], neutral: float | None
) -> Callable[..., Symbolic]:
    """Adds `where` and `initial` to a reduction. One that has no neutral value can only mask with `initial`."""

    def fold(a: ArrayLike, /, *args: Any, initial: Any = None, where: ArrayLike = True, **options: Any) -> Symbolic:
        if where is not True:
            if neutral is None and initial is None:
                raise InvalidArgument(
                    f"{function.__name__}: where needs initial, for a slice in which it holds nowhere"
                )
            a = _masked(a, where, initial if neutral is None else neutral)
        if initial is None:
            return function(a, *args, **options)
        a = array(a)
        if neutral is None and 0 in a.shape:
            # An empty slice has no extreme, but its sum has the right shape.
            found = cast(statistical.sum(a, *args, **options), a._spec.dtype)
            return as_result(creation.full_like(found, initial))
        found = function(a, *args, **options)
        return combine(found, creation.full_like(found, initial, shape=()))

    return fold


def _masked(a: ArrayLike, mask: ArrayLike, filler: Any) -> Symbolic:
    a, mask = lifted(a, mask)
    holds = manipulation.broadcast_to(checked_mask(mask), a.shape)
    return searching.where(holds, a, creation.full_like(a, filler, shape=()))


sum, prod = _folding(statistical.sum, elementwise.add, 0), _folding(statistical.prod, elementwise.multiply, 1)
max, min = _folding(statistical.max, elementwise.maximum, None), _folding(statistical.min, elementwise.minimum, None)
all, any = _folding(utility.all, elementwise.logical_and, 1), _folding(utility.any, elementwise.logical_or, 0)
amax, amin = max, min


def mean(a: ArrayLike, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Symbolic:
    if where is True:
        return statistical.mean(a, axis, dtype, keepdims=keepdims)
    a, where = lifted(a, where)
    is_integer = dtype is not None and not read_type(dtype).is_inexact
    a = a if is_integer else statistical.averaged(a, dtype)
    # In half precision the sum and the count would overflow.
    adds_in = dtype if is_integer else np.result_type(type_of(a), np.float32)
    total = sum(a, axis, adds_in, keepdims=keepdims, where=where)
    count = statistical.sum(manipulation.broadcast_to(where, a.shape), axis, keepdims=keepdims)
    return as_result(cast(elementwise.divide(total, count), a._spec.dtype if dtype is None else dtype))


def cumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Symbolic:
    return statistical.scan("cumsum", a, axis, dtype)


def cumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None) -> Symbolic:
    return statistical.scan("cumprod", a, axis, dtype)


def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return elementwise.subtract(
        statistical.max(a, axis, keepdims=keepdims), statistical.min(a, axis, keepdims=keepdims)
    )


def average(a: ArrayLike, axis: Axes = None, weights: ArrayLike = None, *, keepdims: bool = False) -> Symbolic:
    if weights is None:
        return statistical.mean(a, axis, keepdims=keepdims)
    a, weights = lifted(a, weights)
    if weights.shape != a.shape:
        axes = read_axes(axis, a.ndim)
        if weights.shape != tuple([a.shape[d] for d in axes]):
            raise InvalidArgument(f"weights of shape {weights.shape} match neither shape {a.shape} nor its axis {axis}")
        if windows_of(a):
            row = reshaped(weights, (1, math.prod(weights.shape)))
            means = slices.map_rows(lambda rows: _weighted_mean(rows, 1, row, False), a, axes)
            return as_result(reshaped(means, slices.reduced_shape(a.shape, axes, keepdims)))
        weights = reshaped(weights, weights.shape + (1,) * (a.ndim - len(axes)))
        weights = manipulation.moveaxis(weights, range(len(axes)), axes)
    return _weighted_mean(a, axis, weights, keepdims)


def _weighted_mean(a: Symbolic, axis: Axes, weights: Symbolic, keepdims: bool) -> Symbolic:
    total = statistical.sum(elementwise.multiply(floating(a), weights), axis, keepdims=keepdims)
    scale = statistical.sum(weights, axis, total.dtype, keepdims=keepdims)
    return elementwise.divide(total, apply("checked", scale, apply("ne", scale, 0), rule="weights do not sum to 0"))
