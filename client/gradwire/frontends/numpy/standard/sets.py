"""Set functions. Each costs a round trip, for the number of distinct values. They come in order."""

from math import prod
from typing import NamedTuple

from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, arange, array, reshaped
from gradwire.frontends.numpy.standard import elementwise, manipulation, searching, sorting, utility
from gradwire.graph.symbolic import Symbolic


class UniqueAll(NamedTuple):
    values: Symbolic
    indices: Symbolic
    inverse_indices: Symbolic
    counts: Symbolic


class UniqueCounts(NamedTuple):
    values: Symbolic
    counts: Symbolic


class UniqueInverse(NamedTuple):
    values: Symbolic
    inverse_indices: Symbolic


def distinct(x: ArrayLike, *, equal_nan: bool) -> UniqueAll:
    """All four results of `unique_all`. Those that the caller drops are never computed."""
    x = array(x)
    values, order = sorting.ordered(x, None)
    previous = apply("roll", values, shifts=1)
    is_first = elementwise.not_equal(values, previous)
    if equal_nan and x._spec.dtype.is_inexact:
        is_repeated_nan = apply("bitwise_and", apply("isnan", values), apply("isnan", previous))
        is_first = apply("where", is_repeated_nan, False, is_first)
    found = _groups(values, order, is_first)
    return found._replace(inverse_indices=reshaped(found.inverse_indices, x.shape))


def distinct_along(x: Symbolic, axis: int) -> UniqueAll:
    """The distinct slices. One that has a NaN equals no other."""
    slices = manipulation.moveaxis(x, axis, 0)
    rows = reshaped(slices, (len(slices), prod(slices.shape[1:])))
    order = sorting.lexicographic_order(manipulation.permute_dims(rows)) if rows.shape[1] else arange(len(rows), x)
    rows = apply("index", rows, order)
    is_first = utility.any(elementwise.not_equal(rows, apply("roll", rows, shifts=1, dims=0)), 1)
    found = _groups(reshaped(rows, slices.shape), order, is_first)
    return found._replace(values=manipulation.moveaxis(found.values._row_major_copy(), 0, axis))


def _groups(values: Symbolic, order: Symbolic, is_first: Symbolic) -> UniqueAll:
    """From sorted values, where they came from, and whether each differs from the one before it."""
    is_first._index(slice(1))._assign(True)
    (starts,) = searching.nonzero(is_first)
    inverse = apply("scatter", order, order, apply("sub", apply("cumsum", is_first, dim=0), 1), dim=0)
    counts = utility.diff(starts, append=len(values))
    return UniqueAll(apply("index", values, starts), apply("index", order, starts), inverse, counts)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    return distinct(x, equal_nan=False)


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Symbolic:
    return unique_all(x).values
