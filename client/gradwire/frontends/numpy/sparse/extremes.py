"""`max`, `argmax` and their kin. Positions that are not stored count as zeros, unless `explicit` is set."""

from math import inf, nan, prod
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from gradwire.frontends.numpy import matrices, ufuncs
from gradwire.frontends.numpy.core import sparse_forms
from gradwire.frontends.numpy.core.axes import read_axes
from gradwire.frontends.numpy.core.primitives import apply, arange, as_result, cast, make, reshaped
from gradwire.frontends.numpy.core.uint64 import comparable, from_comparable
from gradwire.frontends.numpy.sparse import counts, editing, entries
from gradwire.frontends.numpy.sparse.result_types import result_type
from gradwire.graph.symbolic import NotLocal, Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

# To ask SciPy for the rank of a result, since its older versions keep both dims for arrays too.
_ALONG = {(name, axis): methodcaller(name, axis) for name in ("max", "argmax") for axis in range(2)}


class _Lines(NamedTuple):
    """The entries, sorted by the row or column that gives one result, and then by their place in that."""

    line: Symbolic
    place: Symbolic
    values: Symbolic
    number: int
    length: int
    # None where all entries make one line.
    axis: int | None

    def reduce(self, how: str, terms: Symbolic) -> Symbolic:
        """Reduces the terms of each line. One without entries gives zero."""
        zeros = make(terms._graph, "full", shape=(self.number,), dtype=terms._spec.dtype)
        return apply("scatter_reduce", zeros, self.line, terms, dim=0, reduce=how, include_self=False)

    def count_where(self, holds: Symbolic) -> Symbolic:
        return self.reduce("sum", cast(holds, dtypes.INT64))

    def spread(self, per_line: Symbolic) -> Symbolic:
        return apply("index", per_line, self.line)

    def stored(self) -> Symbolic:
        return self.count_where(apply("ge", self.place, 0))

    def ranks(self) -> Symbolic:
        """How many entries of the same line come before each."""
        iota = arange(len(self.line), self.line)
        return apply("sub", iota, self.spread(entries.run_starts(self.line, self.number)))


def _lines(x: Symbolic, axis: Any, out: Any, explicit: bool, name: str) -> _Lines:
    if (format := sparse_forms.format_of(x)) in ("dia", "dok", "lil"):
        # NumPy's function would take it for one opaque object.
        raise NotLocal(f"SciPy's {format.upper()} matrices have no {name}; call tocsr() first")
    if explicit:
        counts.require_scipys_entries(x)
    if out is not None:
        raise InvalidArgument(f"{name} of a sparse array takes no out")
    axes = read_axes(axis, x.ndim)
    length = prod(x.shape[each] for each in axes)
    if not length:
        raise InvalidArgument(f"{name}: there is no value along axis {axis} of shape {x.shape}")
    if len(axes) == x.ndim:
        place = entries.flat_positions(entries.coords_of(x), x.shape)
        return _Lines(apply("mul", place, 0), place, entries.values_of(x), 1, length, None)
    if x.ndim != 2:
        raise NotLocal(f"{name} along an axis runs on the server for sparse matrices only, but the shape is {x.shape}")
    by_lines = x if axes[0] else apply("t", x)
    line, place = entries.coords_of(by_lines)
    return _Lines(line, place, entries.values_of(by_lines), by_lines.shape[0], length, axes[0])


def _sum_duplicates_as_scipy(x: Symbolic, axis: int | None, whole_formats: tuple[str, ...]) -> None:
    """SciPy sums duplicates in place, unless it first has to convert the matrix to another format."""
    if sparse_forms.format_of(x) in (whole_formats if axis is None else (("csc", "csr")[axis],)):
        editing.sum_duplicates(x)


def _as_csr(x: Symbolic) -> Symbolic:
    """Only to look up the type of the result, which is the same for all formats."""
    return x._alias(sparse_forms.kind_like(x, "csr"))


def _as_line(found: Symbolic, axis: int) -> Symbolic:
    return reshaped(found, (len(found), 1) if axis else (1, len(found)))


def _extremes(lines: _Lines, values: Symbolic, is_max: bool) -> Symbolic:
    return from_comparable(lines.reduce("amax" if is_max else "amin", comparable(values)), values._spec.dtype)


def extreme(x: Symbolic, ufunc: np.ufunc, axis: Any, out: Any, explicit: bool) -> Symbolic:
    """`ufunc` is `maximum`, `minimum`, `fmax` or `fmin`."""
    is_max = ufunc in (np.maximum, np.fmax)
    lines = _lines(x, axis, out, explicit, "max" if is_max else "min")
    _sum_duplicates_as_scipy(x, lines.axis, ("coo", "csr", "csc"))
    stored, values = lines.stored(), lines.values
    if ufunc in (np.fmax, np.fmin) and x._spec.dtype.is_inexact:
        is_nan = apply("isnan", values)
        found = _extremes(lines, apply("where", is_nan, -inf if is_max else inf, values), is_max)
        found = apply("where", apply("eq", lines.count_where(is_nan), stored), nan, found)
    else:
        found = _extremes(lines, values, is_max)
    zero = make(x._graph, "full", shape=(), dtype=x._spec.dtype)
    if not explicit:
        found = apply("where", apply("lt", stored, lines.length), ufuncs.call(ufunc, found, zero), found)
    found = apply("where", apply("eq", stored, 0), zero, found)
    if lines.axis is None:
        return as_result(reshaped(found, ()))
    wanted = result_type(_ALONG["max", lines.axis], [_as_csr(x)])
    return entries.as_kind(
        _as_line(found, lines.axis) if wanted.ndim == 2 else found, wanted.kind._replace(wide_index=False)
    )


def position_of_extreme(x: Symbolic, is_max: bool, axis: Any, out: Any, explicit: bool) -> Symbolic:
    name = "argmax" if is_max else "argmin"
    lines = _lines(x, axis, out, explicit, name)
    _sum_duplicates_as_scipy(x, lines.axis, ("coo",))
    values, ranks, stored = lines.values, lines.ranks(), lines.stored()
    if explicit and lines.axis is None and not len(values):
        raise InvalidArgument(f"{name} with explicit=True needs a stored entry")
    best = _extremes(lines, values, is_max)
    is_best = ufuncs.call(np.logical_or, ufuncs.call(np.equal, values, lines.spread(best)), apply("isnan", values))
    # Of the whole matrix, SciPy gives the position within `data`.
    places = ranks if explicit and lines.axis is None else lines.place
    found = lines.reduce("amin", apply("where", is_best, places, lines.length))
    if not explicit:
        first_gap = lines.count_where(apply("eq", lines.place, ranks))
        first_zero = apply("where", ufuncs.call(np.equal, best, 0), apply("minimum", found, first_gap), first_gap)
        beats_zero = ufuncs.call(np.greater if is_max else np.less, best, 0)
        found = apply("where", apply("logical_or", beats_zero, apply("eq", stored, lines.length)), found, first_zero)
    if lines.axis is None:
        return as_result(reshaped(found, ()))
    wanted = result_type(_ALONG["argmax", lines.axis], [_as_csr(x)])
    found = _as_line(found, lines.axis) if wanted.ndim == 2 else found
    return matrices.as_matrix(found) if wanted.kind.is_matrix else found
