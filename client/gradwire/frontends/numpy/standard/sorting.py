"""Sorting functions. Every sort is stable, whatever `stable` and NumPy's `kind` say."""

from typing import Any

from gradwire.frontends.numpy.primitives import ArrayLike, apply, array, cast, comparable, flat_unless, from_comparable
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes


def _nan_class(z: Symbolic) -> Symbolic:
    """Complex values with a NaN come last: those with one in the imaginary part, in the real part, and in both."""
    real, imag = (cast(apply("isnan", apply(part, z)), dtypes.INT8) for part in ("real", "imag"))
    return apply("add", imag, real, alpha=2)


def ordered(x: ArrayLike, axis: int | None, descending: bool = False) -> tuple[Symbolic, Symbolic]:
    """The values in order, and where they came from. Complex ones go by their real parts, and then by the others."""
    x, axis = flat_unless(array(x), axis)
    if not x._spec.dtype.is_complex:
        values, order = apply("sort", comparable(x), dim=axis, descending=descending)
        return from_comparable(values, x._spec.dtype), order
    _, first = ordered(apply("imag", x), axis, descending)
    _, second = ordered(apply("gather", apply("real", x), first, dim=axis), axis, descending)
    order = apply("gather", first, second, dim=axis)
    _, third = ordered(apply("gather", _nan_class(x), order, dim=axis), axis, descending)
    order = apply("gather", order, third, dim=axis)
    return apply("gather", x, order, dim=axis), order


def sort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[0]


def argsort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[1]


def ranks(x: Symbolic) -> Symbolic:
    """For each value, the number of those along the last axis that come before it in order. Equal ones share a rank."""
    if x._spec.dtype.is_complex:
        return _joint_ranks(_joint_ranks(_nan_class(x), ranks(apply("real", x))), ranks(apply("imag", x)))
    return apply("searchsorted", apply("sort", comparable(x))[0], comparable(x))


def _joint_ranks(major: Symbolic, minor: Symbolic) -> Symbolic:
    return ranks(apply("add", minor, cast(major, dtypes.INT64), alpha=minor.shape[-1]))


def lexicographic_order(keys: Symbolic) -> Symbolic:
    """Along the last axis, by the ranks `keys[0]`, then `keys[1]`, and so on. Each round merges neighbouring keys."""
    while (count := len(keys)) > 1:
        merged = _joint_ranks(keys._index(slice(0, count - 1, 2)), keys._index(slice(1, None, 2)))
        keys = apply("cat", merged, keys._index(slice(-1, None))) if count % 2 else merged
    return argsort(keys._index(0))
