"""The edges of a histogram's bins. They are rounded as NumPy's are, since that decides where a value on one goes."""

import operator
from typing import Any, NamedTuple

import numpy as np

from gradwire.callers import warn_caller
from gradwire.frontends.numpy.core import options
from gradwire.frontends.numpy.core.primitives import ArrayLike, Remote, arange, is_local, promoted
from gradwire.frontends.numpy.lib.operands import arrays, checked, fetched, moved, unmoved
from gradwire_protos.errors import InvalidArgument

_ESTIMATORS = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")


class Range(NamedTuple):
    """The outer edges: each a local number, or one on the server."""

    first: Any
    last: Any

    def widened(self) -> "Range":
        """A single point becomes a range of width 1."""
        first, last = self
        if is_local(self):
            return Range(first - 0.5, last + 0.5) if first == last else self
        first, last, half = promoted(first, last, 0.5)
        margin = np.where(first == last, half, 0)
        return Range(first - margin, last + margin)

    def extent(self) -> Any:
        """The difference of two integers need not fit their type."""
        first, last = self
        if is_local(self) and (dtype := np.result_type(first, last)).kind in "iu":
            return np.dtype(f"u{dtype.itemsize}").type(int(last) - int(first))
        return np.subtract(last, first)

    def holds(self, a: Remote) -> Remote:
        return (a >= self.first) & (a <= self.last)


def range_of(a: Remote, given: Any) -> Range:
    first, last = given if given is not None else (a.min(), a.max()) if a.size else (0, 1)
    is_valid = np.isfinite(first) & np.isfinite(last) & (first <= last)
    rule = "the range of a histogram is finite, and does not end below its start"
    # A Python number must stay one, since it adapts to the type of the other end.
    return (
        Range(first, checked(last, is_valid, rule)) if is_local(first) else Range(checked(first, is_valid, rule), last)
    )


def _edges_at(indices: Remote, counts: ArrayLike, span: Range) -> Remote:
    """These edges of `counts` equal bins, rounded as in `np.linspace`. An index beyond the last edge gives that one."""
    first, last, _ = promoted(*span, 1.0, beside=indices)
    # A GPU would multiply by the reciprocal of a divisor that is a plain number.
    steps, divisors = indices.astype(first.dtype), moved(counts, indices).astype(first.dtype)
    width = (last - first) / divisors
    offsets = np.where(width == 0, steps / divisors * (last - first), steps * width)
    return np.where(indices < counts, offsets + first, last)


def equal_edges(a: Remote, count: Any, span: Range) -> ArrayLike:
    """The edges of `count` equal bins. They are local if the range is."""
    try:
        count = operator.index(count)
    except TypeError:
        raise TypeError(f"bins is {count!r}; expected an integer, a vector of edges or an estimator's name") from None
    if count < 1:
        raise InvalidArgument(f"bins is {count}; expected 1 or more")
    span = span.widened()
    return np.linspace(*span, count + 1) if is_local(span) else _edges_at(arange(count + 1, a), count, span)


def listed_edges(a: Remote, bins: ArrayLike) -> Remote:
    edges = unmoved(bins)
    if edges.ndim != 1:
        raise InvalidArgument(f"bins has shape {edges.shape}; expected a number or a vector")
    return moved(checked(edges, edges[:-1] <= edges[1:], "the edges of bins increase monotonically"), a)


def _edge_type(a: Remote, span: Range) -> np.dtype[Any]:
    dtype = np.result_type(*(span.widened() if is_local(span) else span), a)
    return dtype if dtype.kind == "f" else np.dtype(float)


def _stone_count(a: Remote, span: Range) -> int:
    """The count of least cross-validated error. Each row tries one count, so that all take as many edges as values."""
    size, most = len(a), max(100, int(len(a) ** 0.5))
    indices, counts, dtype = arange(most + 1, a), arange(most, a)[:, None] + 1, _edge_type(a, span)
    below = np.searchsorted(np.sort(a.astype(dtype)), _edges_at(indices, counts, span.widened()).astype(dtype))
    shares = np.diff(np.where(indices < counts, below, size)) / size
    (best,) = fetched(np.argmin((2 - (size + 1) * (shares * shares).sum(1)) * counts[:, 0]))
    if best + 1 == most:
        warn_caller("The number of bins estimated may be suboptimal.", RuntimeWarning)
    return int(best) + 1


def _statistics(a: Remote, estimator: str) -> list[Remote]:
    """What an estimator needs beyond the size and the extremes."""
    if estimator in ("fd", "auto"):
        quartiles = np.percentile(a, [25, 75])
        return [quartiles[1] - quartiles[0]]
    if estimator == "doane":
        return [deviation := a.std(), (((a - a.mean()) / deviation) ** 3).mean()]
    return [a.std()] if estimator == "scott" else []


def _width(estimator: str, size: int, extent: Any, statistics: list[Any]) -> Any:
    """The published rules. A width of 0 stands for one bin."""
    match estimator:
        case "sqrt":
            return extent / np.sqrt(size)
        case "sturges":
            return extent / (np.log2(size) + 1.0)
        case "rice":
            return extent / (2.0 * size ** (1 / 3))
        case "scott":
            return (24.0 * np.pi**0.5 / size) ** (1 / 3) * statistics[0]
        case "fd":
            return 2.0 * statistics[0] * size ** (-1 / 3)
        case "doane":
            deviation, skewness = statistics
            if size <= 2 or not deviation > 0:
                return 0
            standard_error = np.sqrt(6.0 * (size - 2) / ((size + 1.0) * (size + 3)))
            return extent / (1.0 + np.log2(size) + np.log2(1.0 + abs(skewness) / standard_error))
    fd, sqrt, sturges = (_width(each, size, extent, statistics) for each in ("fd", "sqrt", "sturges"))
    return min(max(fd, sqrt / 2), sturges)


def _estimated_count(a: Remote, estimator: str, span: Range) -> int:
    if not a.size:
        return 1
    first, last, least, most, *statistics = fetched(*span, a.min(), a.max(), *_statistics(a, estimator))
    extent = Range(least, most).extent()
    if estimator == "stone":
        width = extent and extent / _stone_count(a, span)
    else:
        width = _width(estimator, len(a), extent, statistics)
    if not width:
        return 1
    width = 1 if width < 1 and a.dtype.kind != "f" else width
    return int(np.ceil(Range(first, last).widened().extent() / width))


def samples(a: ArrayLike, weights: ArrayLike, beside: Any) -> tuple[Remote, Remote]:
    """The values and their weights, if any, as vectors."""
    a, weights = arrays(a, weights, beside=beside)
    if weights is not None and weights.shape != a.shape:
        raise InvalidArgument(f"weights has shape {weights.shape}; expected that of the values, {a.shape}")
    if a.dtype.kind == "c":
        raise options.refusal("a histogram of complex values")
    return (a.astype(np.uint8) if a.dtype == bool else a).ravel(), None if weights is None else weights.ravel()


def edges_of(a: Remote, bins: Any, given_range: Any, weights: Remote) -> tuple[Remote, Range | None]:
    """The edges, and for equal bins also the range that they divide."""
    if not isinstance(bins, str) and unmoved(bins).ndim:
        return listed_edges(a, bins), None
    span = range_of(a, given_range)
    if isinstance(bins, str):
        if bins not in _ESTIMATORS:
            raise InvalidArgument(f"bins is {bins!r}; the estimators are {', '.join(_ESTIMATORS)}")
        if weights is not None:
            raise TypeError("the number of bins cannot be estimated for weighted data")
        bins = _estimated_count(a if given_range is None else a[span.widened().holds(a)], bins, span)
    edges = equal_edges(a, bins, span).astype(_edge_type(a, span))
    edges = checked(edges, edges[:-1] < edges[1:], "the range has room for that many bins of finite size")
    return moved(edges, a), span.widened()


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None) -> Remote:
    a, weights = samples(a, weights, bins)
    return edges_of(a, bins, range, weights)[0]
