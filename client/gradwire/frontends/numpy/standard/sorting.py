"""Sorting functions. Every sort is stable, whatever `stable` and NumPy's `kind` say."""

from collections.abc import Sequence
from typing import Any

from gradwire.frontends.numpy.core.axes import flat_unless
from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, array, cast
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.ir import dtypes

# Up to this many keys, a sort for each is quicker than merging their ranks.
_MOST_SORTS = 8


def _nan_class(z: Symbolic) -> Symbolic:
    """Complex values with a NaN come last: those with one in the imaginary part, in the real part, and in both."""
    real, imag = (cast(apply("isnan", apply(part, z)), dtypes.INT8) for part in ("real", "imag"))
    return apply("add", imag, real, alpha=2)


def _order_by(keys: Sequence[Symbolic], axis: int, descending: bool = False) -> Symbolic:
    """A stable sort for each key, from the last, so that the first counts most."""
    order = ordered(keys[-1], axis, descending)[1]
    for key in reversed(keys[:-1]):
        _, step = ordered(apply("gather", key, order, dim=axis), axis, descending)
        order = apply("gather", order, step, dim=axis)
    return order


def ordered(x: ArrayLike, axis: int | None, descending: bool = False) -> tuple[Symbolic, Symbolic]:
    """The values in order, and where they came from. Complex ones go by their real parts, and then by the others."""
    x, axis = flat_unless(array(x), axis)
    if not x._spec.dtype.is_complex:
        values, order = apply("sort", comparable(x), dim=axis, descending=descending)
        return from_comparable(values, x._spec.dtype), order
    order = _order_by([_nan_class(x), apply("real", x), apply("imag", x)], axis, descending)
    return apply("gather", x, order, dim=axis), order


def sort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[0]


def argsort(
    x: ArrayLike, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool = True
) -> Symbolic:
    return ordered(x, axis, descending)[1]


def _ranks(x: Symbolic) -> Symbolic:
    """For each value, the number of those along the last axis that come before it in order. Equal ones share a rank."""
    if x._spec.dtype.is_complex:
        return _joint_ranks(_joint_ranks(_nan_class(x), _ranks(apply("real", x))), _ranks(apply("imag", x)))
    return apply("searchsorted", apply("sort", comparable(x))[0], comparable(x))


def _joint_ranks(major: Symbolic, minor: Symbolic) -> Symbolic:
    return _ranks(apply("add", minor, cast(major, dtypes.INT64), alpha=minor.shape[-1]))


def lexicographic_order(keys: Sequence[Symbolic] | Symbolic) -> Symbolic:
    """Along the last axis, by `keys[0]`, then `keys[1]`, and so on."""
    if isinstance(keys, Symbolic) and len(keys) > _MOST_SORTS:
        # Each round merges neighbouring keys, so that the number of ops grows only with the logarithm of theirs.
        keys = _ranks(keys)
        while (count := len(keys)) > _MOST_SORTS:
            merged = _joint_ranks(keys._index(slice(0, count - 1, 2)), keys._index(slice(1, None, 2)))
            keys = apply("cat", merged, keys._index(slice(-1, None))) if count % 2 else merged
    return _order_by(list(keys), -1)
