"""Histograms. Each step rounds as on the CPU, so that a value on or beside an edge goes to the same bin."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, cast, check_same_type, lowers, reshape
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.torch_dense import dtype_of


def _check_range(name: str, low: float, high: float) -> None:
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(
            f"{name}: the range is [{low}, {high}]; expected a finite one, whose min is not above its max"
        )


def _ends(name: str, values: Tensor, given: Sequence[float] | None) -> list[Tensor]:
    """In double precision. If none are given, the extremes of the values."""
    if given is not None:
        _check_range(name, *given)
        return [values.new_full((), end, dtype=torch.float64) for end in given]
    low, high = (cast(end, torch.float64) for end in (values.min(), values.max()))
    is_finite = low.isfinite() & high.isfinite()
    return [run("checked", low, is_finite, rule="the range of a histogram is finite"), high]


def _even_bins(values: Tensor, low: Tensor, high: Tensor, count: int) -> Tensor:
    """The bin of each value by division, which may be one off beside an edge. The last edge gives `count`."""
    places = (values - low) * values.new_full((), count) / (high - low)
    return cast(cast(places, torch.float64).nan_to_num(0).clamp(0, count), torch.int64)


def _totals(bins: Tensor, is_inside: Tensor, count: int, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Values outside go to one more bin, which is dropped. Counting in integers is exact."""
    terms = torch.ones_like(bins) if weights is None else weights
    totals = terms.new_zeros(count + 1).index_add(0, bins.masked_fill(~is_inside, count), terms)
    return totals[:count].to(dtype, copy=True)


def _check_values(name: str, x: Tensor, counts: Ints) -> None:
    if not x.is_floating_point():
        raise NotImplementedError(f"{name} is not implemented for {x.dtype}")
    if min(counts, default=1) < 1:
        raise RuntimeError(f"{name}: bins is {min(counts)}; expected 1 or more")


@lowers("histc")
def histc(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Integers are taken too, as on CUDA."""
    is_whole = not (x.is_floating_point() or x.is_complex() or x.dtype is torch.bool)
    values = cast(reshape(x, (-1,)), torch.float64 if is_whole else None)
    _check_values("histc", values, [bins])
    start, end = _ends("histc", values, None if low == high and len(values) else (low, high))
    if low == high:
        is_point = start == end
        start, end = (
            torch.where(is_point, _beyond(start, side, values.dtype), own) for own, side in ((start, -1), (end, 1))
        )
    start, end = cast(start, values.dtype), cast(end, values.dtype)
    found = _even_bins(values, start, end, bins).clamp_max(bins - 1)
    return _totals(found, (values >= start) & (values <= end), bins, None, x.dtype)


def _beyond(point: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    """One further to that side, or the type's next number if that is further still."""
    rounded = cast(point, dtype)
    step = (cast(run("nextafter", rounded, side * math.inf), point.dtype) - point).abs()
    return point + side * step.nan_to_num(posinf=0).clamp_min(1)


def _columns(x: Tensor, counts: Ints) -> list[Tensor]:
    """The coordinates of all points along each dim."""
    if x.ndim < 2 or len(counts) != x.shape[-1]:
        raise RuntimeError(
            f"histogramdd: the input has shape {tuple(x.shape)}; expected 2 dims or more, "
            f"and a last one of length {len(counts)} to match bins"
        )
    _check_values("histogram", x, counts)
    return list(reshape(x, (x.shape[:-1].numel(), len(counts))).unbind(1))


@lowers("_histogramdd_bin_edges")
def even_edges(
    x: Tensor, counts: Ints, *, range: Sequence[float] | None = None, weight: Any = None, density: bool = False
) -> list[Tensor]:
    """The weights and `density` have no say in the edges."""
    columns, edges = _columns(x, counts), []
    if range is None and not x.numel():
        range = (0, 1) * len(counts)
    if range is not None and len(range) != 2 * len(counts):
        raise RuntimeError(f"histogram: range has {len(range)} elements; expected {2 * len(counts)}")
    for d, (column, count) in enumerate(zip(columns, counts, strict=True)):
        low, high = _ends("histogram", column, range and range[2 * d : 2 * d + 2])
        margin = cast(low == high, torch.float64) / 2
        edges.append(run("bin_edges", low - margin, high + margin, bins=count, dtype=dtype_of(x.dtype)))
    return edges


@lowers("_histogramdd_from_bin_tensors")
def between_edges(
    x: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False, are_even: bool = False
) -> Tensor:
    for other in (*edges, weight):
        check_same_type("histogram", x, other)
    if any(own.ndim != 1 for own in edges):
        raise RuntimeError("histogram: a tensor of bin edges must have one dim")
    counts, points = [len(own) - 1 for own in edges], x.shape[:-1].numel()
    columns = _columns(x, counts)
    if weight is not None and (weight.shape or (1,)) != x.shape[:-1]:
        raise RuntimeError(f"histogram: weight has shape {tuple(weight.shape)}; expected {tuple(x.shape[:-1])}")
    bins, is_inside = x.new_zeros(points, dtype=torch.int64), x.new_full((points,), bool(edges), dtype=torch.bool)
    for column, own, count in zip(columns, edges, counts, strict=True):
        found = run("searchsorted", own, column, right=True) - 1
        if are_even:
            # torch searches only this far, which shows where rounding has made many edges equal.
            guess = _even_bins(column, own[0], own[-1], count)
            found = found.clamp(guess - 2, guess + 1)
        bins = bins * count + found.clamp(0, count - 1)
        is_inside = is_inside & (column >= own[0]) & (column <= own[-1])
    weights = None if weight is None else reshape(weight, (points,))
    totals = reshape(_totals(bins, is_inside, math.prod(counts), weights, x.dtype), counts)
    return _as_density(totals, edges) if density else totals


def _as_density(totals: Tensor, edges: Sequence[Tensor]) -> Tensor:
    shares = totals / totals.sum()
    for d, own in enumerate(edges):
        shares = shares / reshape(own[1:] - own[:-1], (-1, *[1] * (len(edges) - 1 - d)))
    return shares


@lowers("_histogramdd_from_bin_cts")
def in_even_bins(x: Tensor, counts: Ints, *, range: Sequence[float] | None = None, **options: Any) -> Tensor:
    return between_edges(x, even_edges(x, counts, range=range), are_even=True, **options)


@lowers("histogram.bin_ct", "histogram.bins_tensor")
def histogram(
    x: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    points, weights = reshape(x, (x.numel(), 1)), None if weight is None else reshape(weight, (-1,))
    edges = [bins.clone()] if isinstance(bins, Tensor) else even_edges(points, [bins], range=range)
    return between_edges(points, edges, weight=weights, density=density, are_even=isinstance(bins, int)), edges[0]
