"""NumPy's set routines. All but `isin` cost round trips, for the lengths of their results."""

import math
from itertools import compress
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.axes import read_axis
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    Remote,
    apply,
    array,
    cast,
    flattened,
    graph_of,
    is_local,
    lift,
    lifted,
    make,
    promoted,
    type_of,
)
from gradwire.frontends.numpy.lib.operands import arrays
from gradwire.frontends.numpy.standard import creation, elementwise, searching, sets, sorting
from gradwire.graph.symbolic import Symbolic
from gradwire.local.array_likes import as_array
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The values always come in order, which `sorted=False` allows too."""
    ar, wanted = array(ar), (return_index, return_inverse, return_counts)
    if axis is not None:
        axis = read_axis(axis, ar.ndim)
    is_flat = axis is None or ar.ndim == 1
    values, *others = sets.distinct(ar, equal_nan=equal_nan) if is_flat else sets.distinct_along(ar, axis or 0)
    return (values, *compress(others, wanted)) if any(wanted) else values


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Remote:
    return np.unique(np.concatenate(arrays(ar1, ar2), None))


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    given = arrays(ar1, ar2)
    distinct = [] if assume_unique else [sets.distinct(x, equal_nan=True) for x in given]
    members: list[Remote] = [each.values for each in distinct] or given
    merged: Remote
    merged, origins = sorting.ordered(np.concatenate(members, None), 0)
    # The sort is stable, so of two equal neighbours the first is from `ar1`.
    pairs = np.flatnonzero(merged[:-1] == merged[1:])
    if not return_indices:
        return merged[pairs]
    first, second = origins[pairs], origins[pairs + 1] - members[0].size
    return merged[pairs], *((distinct[0].indices[first], distinct[1].indices[second]) if distinct else (first, second))


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Remote:
    members = [x if assume_unique else np.unique(x) for x in arrays(ar1, ar2)]
    found = sets.distinct(np.concatenate(members, None), equal_nan=False)
    return found.values[elementwise.equal(found.counts, 1)]


def _complex_keys(element: Symbolic, known: Symbolic) -> list[Symbolic]:
    """Integers that are equal where the values are, made from the ranks of their two parts."""
    real, imag = (
        [searching.searchsorted(sorting.sort(apply(part, known)), apply(part, x)) for x in (element, known)]
        for part in ("real", "imag")
    )
    return [apply("add", minor, major, alpha=len(known) + 1) for major, minor in zip(real, imag, strict=True)]


def _is_found(element: Symbolic, known: Symbolic) -> Symbolic:
    """By binary search, so that memory grows with the sum of the sizes and not with their product."""
    if known._spec.dtype.is_complex:
        wanted, keys = _complex_keys(element, known)
        keys, order = sorting.ordered(keys, 0)
        known = apply("index", known, order)
    else:
        wanted, keys = element, (known := sorting.sort(known))
    # Without the last key, what lies beyond all gets the last position.
    return elementwise.equal(element, apply("index", known, searching.searchsorted(keys._index(slice(-1)), wanted)))


def _is_listed(element: Symbolic, known: Symbolic, span: range) -> Symbolic:
    """By a lookup table over `span`, which covers `known`. A False at each end answers for all that lies beyond."""
    element, known = (cast(x, dtypes.INT64) for x in (element, known))
    empty = make(known._graph, "full", shape=(len(span) + 2,), dtype=dtypes.BOOL)
    table = apply("index_put", empty, True, apply("sub", known, span.start - 1))
    within = apply("clamp_max", apply("clamp_min", element, span.start - 1), span.stop)
    return apply("index", table, apply("sub", within, span.start - 1))


def _span_of(given: ArrayLike, known: Symbolic) -> range | None:
    """A range that covers integer values, without a round trip: exact for local ones, or else that of their type."""
    if type_of(known).kind not in "iu":
        return None
    if not is_local(given):
        least, most = np.iinfo(type_of(known)).min, np.iinfo(type_of(known)).max
    else:
        least, most = int((given := as_array(given)).min()), int(given.max())
    return range(least, most + 1) if -(2**62) < least <= most < 2**62 else None


def _is_among(element: Symbolic, known: Symbolic, span: range | None) -> Symbolic:
    types = type_of(element), type_of(known)
    if {each.kind for each in types} == {"i", "u"} and np.uint64 in types:
        # Their common type is a float, which would lose digits. With the top bit clear, equal bits are equal values.
        element, known = cast(element, dtypes.INT64), cast(known, dtypes.INT64)
        return elementwise.logical_and(_is_among(element, known, span), elementwise.greater_equal(element, 0))
    # A table takes a byte for each integer, so this one is no larger than the values are as int64.
    if span and type_of(element).kind in "iu" and len(span) <= 8 * (math.prod(element.shape) + len(known)):
        return _is_listed(element, known, span)
    return _is_found(*promoted(element, known))


def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Symbolic:
    element, known = lifted(element, test_elements)
    if kind not in (None, "sort", "table"):
        raise InvalidArgument(f"kind is {kind!r}; expected None, 'sort' or 'table'")
    if kind == "table" and (element._spec.dtype.is_inexact or known._spec.dtype.is_inexact):
        raise InvalidArgument("the kind 'table' takes only bools and integers")
    if len(known := flattened(known)):
        found = _is_among(element, known, _span_of(test_elements, known))
    else:
        found = creation.zeros_like(element, bool)
    return (elementwise.logical_not(found) if invert else found)._row_major_copy()


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Symbolic:
    ar1 = lift(graph_of((ar1, ar2)), ar1)
    ar1 = flattened(ar1) if assume_unique else sets.distinct(ar1, equal_nan=True).values
    return apply("index", ar1, *searching.nonzero(isin(ar1, ar2, invert=True)))
