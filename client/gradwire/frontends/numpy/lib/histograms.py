"""Histograms. Each value's bin is computed or searched for, so memory does not grow with values times bins."""

from math import prod
from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, apply, cast, lifted, make, promoted
from gradwire.frontends.numpy.lib import bin_edges
from gradwire.frontends.numpy.lib.operands import arrays, checked, moved, scalar_if_0d, unmoved
from gradwire.frontends.numpy.standard import statistical
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def _slot_sums(slots: Symbolic, weights: Symbolic | None, count: int) -> Symbolic:
    """The sum of the weights in each of `count` slots. Without weights, the number of times that each is named."""
    zeros = make(slots._graph, "full", shape=(count,), dtype=dtypes.INT64 if weights is None else weights._spec.dtype)
    terms = make(slots._graph, "full", shape=slots.shape, value=1, dtype=dtypes.INT64) if weights is None else weights
    return apply("index_add", zeros, slots, terms, dim=0)


def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> Symbolic:
    x, *terms = lifted(x, *([] if weights is None else [weights]))
    if x._spec.dtype.is_inexact or any(each._spec.dtype.is_complex for each in terms):
        raise TypeError("bincount takes integers, and real weights")
    if x.ndim != 1 or minlength < 0 or any(each.shape != x.shape for each in terms):
        raise InvalidArgument("bincount takes a vector, weights of its length, and a minlength of 0 or more")
    x = cast(x, dtypes.INT64)
    least, most = (
        eager.computed(x, lambda x: transfers.get((statistical.min(x), statistical.max(x)))) if len(x) else (0, -1)
    )
    if least < 0:
        raise InvalidArgument(f"bincount takes no negative value, but one is {least}")
    return _slot_sums(x, cast(terms[0], dtypes.FLOAT64) if terms and len(x) else None, max(int(most) + 1, minlength))


def _slots(a: Remote, edges: Remote) -> Remote:
    """The bins count from 1. Before and after them is a slot for what lies outside. The last bin has both its edges."""
    a, edges = promoted(a, edges)
    slots = np.searchsorted(edges, a, "right")
    return slots - (a == edges[-1]) if len(edges) else slots


def _equal_slots(a: Remote, edges: Remote, extent: Any) -> Remote:
    """The bins count from 0, and `a` is within them. As in NumPy, the edges correct a quotient by up to one bin."""
    count = len(edges) - 1
    slots = ((a - edges[0]) / extent * count).astype(np.int64).clip(0, count - 1)
    ends = np.append(edges[1:-1], np.array(np.inf, edges.dtype))
    return slots + ((a >= ends[slots]).astype(np.int8) - (a < edges[slots]))


def _totals(slots: Remote, weights: Remote, count: int) -> Remote:
    if weights is not None:
        weights = weights.astype({"f": np.float64, "c": np.complex128}.get(weights.dtype.kind, np.int64), copy=False)
    return _slot_sums(slots, weights, count)


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Remote, Remote]:
    a, weights = bin_edges.samples(a, weights, bins)
    edges, span = bin_edges.edges_of(a, bins, range, weights)
    if span:
        values, extent = a.astype(edges.dtype, copy=False), span.extent()
        if range is None:
            slots = _equal_slots(values, edges, extent)
        else:
            holds = span.holds(a)
            slots = np.where(holds, _equal_slots(np.where(holds, values, edges[0]), edges, extent), len(edges) - 1)
        counts = _totals(slots, weights, len(edges))[:-1]
    else:
        totals = _totals(_slots(a, edges), weights, len(edges) + 1)
        counts = totals[1:-1]
        if totals.dtype.kind != "i":
            # For listed edges NumPy subtracts running sums, so a weight that is not finite spoils all later bins.
            running = totals[:-1].cumsum()
            counts = np.where(np.isfinite(running[:-1]), counts, np.diff(running))
    counts = counts.astype(counts.dtype if weights is None else weights.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _edges_along(values: Remote, bins: Any, given_range: Any) -> Remote:
    if unmoved(bins).ndim:
        return bin_edges.listed_edges(values, bins)
    return moved(bin_edges.equal_edges(values, bins, bin_edges.range_of(values, given_range)), values)


def _length(bins: Any) -> int | None:
    try:
        return len(bins)
    except TypeError:
        return None


def histogramdd(
    sample: ArrayLike, bins: Any = 10, range: Any = None, density: bool | None = None, weights: ArrayLike = None
) -> tuple[Remote, list[Remote]]:
    has_rows = getattr(sample, "ndim", None) == 2
    sample, weights = arrays(sample, weights, beside=bins)
    coordinates = sample.T if has_rows else np.atleast_2d(sample)
    if coordinates.ndim != 2 or not len(coordinates) or sample.dtype.kind == "c":
        raise InvalidArgument(f"the sample is {sample._spec}; expected real points as rows, or a list of coordinates")
    ndim, size = coordinates.shape
    if weights is not None and (weights.shape != (size,) or weights.dtype.kind == "c"):
        raise InvalidArgument(f"weights is {weights._spec}; expected {size} real numbers")
    bins, ranges = [bins] * ndim if _length(bins) is None else bins, [None] * ndim if range is None else range
    if len(bins) != ndim or len(ranges) != ndim:
        raise InvalidArgument(f"bins and range must each have an entry for each of the sample's {ndim} dims")
    edges = list(map(_edges_along, coordinates, bins, ranges))
    shape, slots = [len(each) + 1 for each in edges], 0
    for values, own, length in zip(coordinates, edges, shape, strict=True):
        slots = slots * length + _slots(values, own)
    totals = _totals(slots, None if weights is None else weights.astype(float), prod(shape))
    counts = totals.astype(float).reshape(shape)[(slice(1, -1),) * ndim]
    if density:
        total = counts.sum()
        for widths in np.meshgrid(*map(np.diff, edges), indexing="ij", sparse=True):
            counts = counts / widths
        counts = counts / total
    return counts, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[Remote, ...]:
    if len(x) != len(y):
        raise InvalidArgument(f"x and y must have the same length, but have {len(x)} and {len(y)}")
    counts, edges = histogramdd(
        [x, y], bins if _length(bins) in (None, 1, 2) else [bins, bins], range, density, weights
    )
    return counts, *edges


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Remote:
    x, edges = moved(x, bins), unmoved(bins)
    if "c" in (x.dtype.kind, edges.dtype.kind):
        raise TypeError("digitize takes no complex values")
    if edges.ndim != 1:
        raise InvalidArgument(f"bins has shape {edges.shape}; expected a vector")
    side: Any = "left" if right else "right"
    if len(edges) < 2:
        return np.searchsorted(moved(edges, x), x, side)
    before, after = edges[:-1], edges[1:]
    # The first two edges that differ give the direction.
    is_rising = (before <= after)[np.argmax(before != after)]
    is_monotonic = ~np.where(is_rising, before > after, before < after)
    rising = checked(np.where(is_rising, edges, edges[::-1]), is_monotonic, "bins increase or decrease monotonically")
    slots = np.searchsorted(moved(rising, x), x, side)
    return slots if is_rising is np.True_ else scalar_if_0d(np.where(is_rising, slots, len(edges) - slots))
