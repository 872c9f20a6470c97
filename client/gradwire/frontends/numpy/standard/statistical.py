"""Statistical functions."""

from collections.abc import Callable
from functools import partial
from math import prod as product
from typing import Any

from gradwire.frontends.numpy.core.axes import Axes, flat_unless, read_axes
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    floating,
    read_type,
    type_of,
)
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable, summable
from gradwire.frontends.numpy.windows.reductions import reduce
from gradwire.frontends.numpy.windows.sliding import mapped
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType


def _terms(x: ArrayLike, dtype: Any) -> tuple[Symbolic, DType]:
    """What a sum or product works on, and the type that it gives."""
    x = array(x)
    if dtype is not None:
        return mapped(lambda x: summable(cast(x, dtype)), x), read_type(dtype)
    if x._spec.dtype.is_inexact:
        return x, x._spec.dtype
    return mapped(summable, x), dtypes.UINT64 if type_of(x).kind == "u" else dtypes.INT64


def sum(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    terms, wanted = _terms(x, dtype)
    return as_result(cast(reduce("sum", terms, axis, keepdims), wanted))


def prod(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    terms, wanted = _terms(x, dtype)
    return as_result(cast(reduce("prod", terms, axis, keepdims), wanted))


def scan(name: str, x: ArrayLike, axis: int | None, dtype: Any) -> Symbolic:
    terms, wanted = _terms(x, dtype)
    terms, axis = flat_unless(terms, axis)
    return cast(apply(name, terms, dim=axis), wanted)


def _cumulative(name: str, x: ArrayLike, axis: int | None, dtype: Any, initial: int | None) -> Symbolic:
    x = array(x)
    if axis is None and x.ndim > 1:
        raise InvalidArgument(f"an array of shape {x.shape} needs an axis")
    running = scan(name, x, axis, dtype)
    later_dims = running.ndim - 1 - (axis or 0) % running.ndim
    return running if initial is None else apply("pad", running, pad=(0, 0) * later_dims + (1, 0), value=initial)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Symbolic:
    return _cumulative("cumsum", x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Symbolic:
    return _cumulative("cumprod", x, axis, dtype, 1 if include_initial else None)


def _extreme(name: str, x: Symbolic, axis: Axes, keepdims: bool) -> Symbolic:
    return as_result(from_comparable(reduce(name, mapped(comparable, x), axis, keepdims), x._spec.dtype))


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return _extreme("amax", array(x), axis, keepdims)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return _extreme("amin", array(x), axis, keepdims)


def averaged(x: ArrayLike, dtype: Any) -> Symbolic:
    return mapped(lambda x: floating(x if dtype is None else cast(x, dtype)), array(x))


def mean(x: ArrayLike, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Symbolic:
    x, is_integer = array(x), dtype is not None and not read_type(dtype).is_inexact
    if is_integer and x._spec.is_sparse:
        raise TypeError(f"the mean of a sparse array has dtype {read_type(dtype)}; expected a floating type")
    if is_integer or x._spec.is_sparse:
        # NumPy adds up in the type that is asked for, so an integer sum wraps round before it is divided.
        total = floating(sum(x if is_integer else averaged(x, dtype), axis, dtype, keepdims=keepdims))
        means = apply("div", total, product([x.shape[d] for d in read_axes(axis, x.ndim)]))
    else:
        means = reduce("mean", averaged(x, dtype), axis, keepdims)
    return as_result(means if dtype is None else cast(means, dtype))


def spread(name: str, compute: Callable[..., Symbolic]) -> Callable[..., Symbolic]:
    """A function with the arguments of `var`. `compute` takes a floating array, axis, keepdims and correction."""

    def function(
        x: ArrayLike,
        /,
        axis: Axes = None,
        dtype: Any = None,
        *,
        correction: float = 0.0,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Symbolic:
        if correction and ddof:
            raise InvalidArgument("both correction and ddof are given")
        if dtype is not None and not read_type(dtype).is_inexact:
            raise TypeError(f"{name}: dtype is {read_type(dtype)}; expected a floating type")
        found = compute(averaged(x, dtype), axis, keepdims, correction=float(correction or ddof))
        return as_result(found if dtype is None else cast(found, dtype))

    function.__name__ = function.__qualname__ = name
    return function


var, std = spread("var", partial(reduce, "var")), spread("std", partial(reduce, "std"))
