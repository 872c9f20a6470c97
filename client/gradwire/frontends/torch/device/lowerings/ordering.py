"""Sorting, searching, medians and distinct values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import TensorOrNumber, cast, composite, lowers, reshape
from gradwire.frontends.torch.device.recording import run, run_all
from gradwire.frontends.torch.device.tensor import DeviceTensor

Pair = tuple[Tensor, Tensor]


@lowers("sort")
def sort(x: Tensor, dim: int = -1, descending: bool = False) -> Pair:
    values, positions = run_all("sort", x, dim=dim, descending=descending)
    return values, positions


# Our sort is always stable, which is also one of the answers that an unstable one may give.
lowers("sort.stable")(lambda x, *, stable, dim=-1, descending=False: sort(x, dim, descending))


def _ranks(x: Tensor, dim: int, start: int, count: int, descending: bool) -> list[Tensor]:
    """The values and positions of `count` consecutive ranks."""
    length = x.shape[dim] if x.ndim else 1
    if not 0 <= start <= start + count <= length:
        raise RuntimeError(f"k is {start + count}, out of range for a dim of length {length}")
    return [each.narrow(dim, start, count).contiguous() if x.ndim else each for each in sort(x, dim, descending)]


@lowers("topk")
def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> list[Tensor]:
    if not x.ndim or not 0 <= k <= x.shape[dim]:
        return _ranks(x, dim, 0, k, largest)
    return list(run_all("topk", x, k=k, dim=dim, largest=largest))


@lowers("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return [each if keepdim else each.squeeze(dim) for each in _ranks(x, dim, k - 1, 1, False)]


@lowers("nanmedian.dim")
def nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    if x.ndim and not x.shape[dim]:
        raise IndexError(f"median: dim {dim} is empty")
    values, positions = run_all("nanmedian", x, dim=dim, keepdim=keepdim, mode="min", return_indices=True)
    # A slice of nothing but NaN has the position -1, where torch gives that of one of them.
    return values, positions[..., 0].clamp_min(0)


@lowers("median.dim")
def median(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    values, positions = nanmedian(x, dim, keepdim)
    if not x.is_floating_point():
        return values, positions
    has_nan, first_nan = x.isnan().max(dim, keepdim)
    return values.masked_fill(has_nan, torch.nan), run("where", has_nan, first_nan, positions)


def _over_all(along: Callable[[Tensor, int], Pair]) -> Callable[[Tensor], Tensor]:
    return lambda x: along(reshape(x, (-1,)), 0)[0] if x.numel() else x.new_full((), torch.nan)


lowers("nanmedian")(_over_all(nanmedian))
lowers("median")(_over_all(median))


@lowers("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The least of the most frequent values, and its last position. No NaN equals another."""
    if x.ndim and not x.shape[dim]:
        raise IndexError(f"mode: dim {dim} is empty")
    ordered, positions = sort(torch.atleast_1d(x.movedim(dim, -1)))
    repeats = torch.arange(ordered.shape[-1], device=x.device) - run("searchsorted", ordered, ordered)
    last = repeats.masked_fill(ordered.isnan(), 0).argmax(-1, keepdim=True)
    found = [each.gather(-1, last).squeeze(-1) for each in (ordered, positions)]
    return [each.unsqueeze(dim) for each in found] if keepdim and x.ndim else found


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    sequence: Tensor,
    values: TensorOrNumber,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side is {side!r} and right is {right}")
    ordered = sequence if sorter is None else sequence.gather(-1, sorter)
    found = run("searchsorted", ordered, values, right=right or side == "right")
    return cast(found, torch.int32 if out_int32 else None)


@lowers("bucketize.Tensor", "bucketize.Scalar")
def bucketize(values: TensorOrNumber, boundaries: Tensor, **options: Any) -> Tensor:
    return searchsorted(boundaries, values, **options)


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first of each run of equal rows, the run that each row is in, and the length of each run."""
    count = len(rows)
    differs = (rows[1:] != rows[:-1]).reshape(max(count - 1, 0), rows.shape[1:].numel()).any(1)
    is_first = torch.cat([differs.new_ones(min(count, 1)), differs])
    starts = is_first.nonzero()[:, 0]
    return (
        rows[starts],
        is_first.cumsum(0) - 1,
        torch.cat([starts[1:], starts.new_full((min(count, 1),), count)]) - starts,
    )


def _asked(found: tuple[Tensor, Tensor, Tensor], return_inverse: bool, return_counts: bool) -> list[Tensor]:
    asked = (True, return_inverse, return_counts)
    return [each if is_asked else each.new_zeros(0) for each, is_asked in zip(found, asked, strict=True)]


@lowers("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> list[Tensor]:
    values, inverse, counts = _runs(x.flatten() if dim is None else x.movedim(dim, 0))
    found = (values, reshape(inverse, x.shape)) if dim is None else (values.movedim(0, dim).contiguous(), inverse)
    return _asked((*found, counts), return_inverse, return_counts)


@lowers("_unique2")
def unique(
    x: Tensor, is_sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Tensor]:
    ordered, order = sort(x.flatten())
    values, runs, counts = _runs(ordered)
    return _asked((values, reshape(runs.scatter(0, order, runs), x.shape), counts), return_inverse, return_counts)


lowers("_unique")(lambda x, is_sorted=True, return_inverse=False: unique(x, is_sorted, return_inverse)[:2])


@lowers("unique_dim")
def unique_dim(
    x: Tensor, dim: int, is_sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> list[Tensor]:
    rows = x.movedim(dim, 0)
    order = torch.arange(len(rows), device=x.device)
    for column in reversed(rows.reshape(len(rows), rows.shape[1:].numel()).unbind(1)):
        order = order[sort(column[order])[1]]
    values, runs, counts = _runs(rows[order])
    # torch gives the inverse and the counts here whether or not they were asked for.
    return [values.movedim(0, dim).contiguous(), runs.scatter(0, order, runs), counts]


@lowers("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.ndim != 1 or x.is_floating_point() or minlength < 0:
        raise RuntimeError("bincount takes a vector of integers, and a minlength of 0 or more")
    slots, count = cast(x, torch.int64), max(int(x.max()) + 1 if len(x) else 0, minlength)
    if weights is None:
        weights = torch.ones_like(slots)
    elif weights.dtype is not torch.float32:
        weights = cast(weights, torch.float64)
    return weights.new_zeros(count).index_add(0, slots, weights)


@lowers("_convert_indices_from_coo_to_csr")
def row_offsets(rows: Tensor, count: int, *, out_int32: bool = False) -> Tensor:
    return searchsorted(rows.flatten(), torch.arange(count + 1, device=rows.device), out_int32=out_int32)


@lowers("_convert_indices_from_csr_to_coo")
def coordinates(crow: Tensor, col: Tensor, *, out_int32: bool = False, transpose: bool = False) -> Tensor:
    if crow.ndim != 1:
        raise NotImplementedError("aten._convert_indices_from_csr_to_coo takes no batches on the gradwire device")
    rows = searchsorted(crow[1:], torch.arange(len(col), device=col.device), right=True)
    return cast(torch.stack([col, rows] if transpose else [rows, col]), torch.int32 if out_int32 else torch.int64)


def _quantile(name: str, x: Tensor, q: Tensor, *args: Any, **options: Any) -> Tensor:
    """torch's formula checks `q` only on the CPU."""
    if isinstance(q, DeviceTensor):
        is_valid = ((q >= 0) & (q <= 1)).all()
        q = q + run("checked", torch.zeros_like(q), is_valid, rule="q lies between 0 and 1")
    return composite(name)(x, q, *args, **options)  # type: ignore[no-any-return]


for _name in ("quantile", "nanquantile"):
    lowers(_name, above_autograd=True)(partial(_quantile, _name))
