"""Reductions over runs of rows."""

from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import by_autograd, lowers
from gradwire.frontends.torch.device.recording import run

_NEUTRAL = {"sum": 0, "mean": 0, "prod": 1, "amax": -torch.inf, "amin": torch.inf}
# ATen's codes for the mode of an embedding bag. The first is the sum.
_MEAN, _MAX = 1, 2


def _segment_ids(offsets: Tensor, count: int) -> Tensor:
    """For each of `count` rows, the last segment that starts at or before it, or -1."""
    rows = torch.arange(count, device=offsets.device).expand(*offsets.shape[:-1], count)
    return torch.searchsorted(offsets, rows, right=True) - 1


def _reduce(x: Tensor, reduce: str, offsets: Tensor, axis: int, initial: float | None) -> Tensor:
    reduce = f"a{reduce}" if reduce in ("max", "min") else reduce
    if reduce not in _NEUTRAL or offsets.ndim != axis + 1:
        raise RuntimeError(f"segment_reduce: reduce must be in {list(_NEUTRAL)}, and axis the last dim of the lengths")
    count, spare = offsets.shape[-1] - 1, (1,) * (x.ndim - offsets.ndim)
    # Rows outside every segment go to a further one, which is dropped.
    segments = _segment_ids(offsets, x.shape[axis]).remainder(count + 1)
    start = x.new_full(
        (*x.shape[:axis], count + 1, *x.shape[axis + 1 :]), _NEUTRAL[reduce] if initial is None else initial
    )
    index = segments.reshape(segments.shape + spare).expand(x.shape)
    combine = "sum" if reduce == "mean" else reduce
    result = start.scatter_reduce(axis, index, x, combine).narrow(axis, 0, count).contiguous()
    if reduce != "mean":
        return result
    lengths = offsets.diff().reshape(*offsets.shape[:-1], count, *spare)
    means = result / lengths.clamp_min(1)
    return means if initial is not None else means.masked_fill(lengths == 0, torch.nan)


def _offsets(x: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int, is_checked: bool) -> Tensor:
    if offsets is not None:
        return offsets
    if lengths is None:
        raise RuntimeError("segment_reduce needs lengths or offsets")
    offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    if not is_checked:
        return offsets
    is_valid = (lengths >= 0).all() & (offsets[..., -1] == x.shape[axis]).all()
    return run("checked", offsets, is_valid, rule="lengths are not negative, and cover the data")


@lowers("segment_reduce")
def segment_reduce(
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    offsets = _offsets(x, lengths, offsets, axis, not unsafe)
    return _reduce(x, reduce, offsets, axis % x.ndim, initial)


@lowers("_segment_reduce_backward")
def segment_reduce_backward(
    cotangent: Tensor,
    result: Tensor,
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: float | None = None,
) -> Tensor:
    offsets = _offsets(x, lengths, offsets, axis, False)
    return by_autograd(_reduce, cotangent, [x], reduce, offsets, axis % x.ndim, initial)[0]


@lowers("embedding_bag", "embedding_bag.padding_idx", above_autograd=True)
def embedding_bag(
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> list[Any]:
    """Made of differentiable ops. The other three results are for torch's own backward, which is then not needed."""
    if scale_grad_by_freq:
        raise NotImplementedError("aten.embedding_bag with scale_grad_by_freq is not supported on the gradwire device")
    count = len(offsets) - include_last_offset
    is_valid = (offsets[:1] == 0).all() & (offsets <= len(index)).all()
    offsets = run("checked", offsets, is_valid, rule="offsets start at 0, and lie within the input")
    # Rows outside every bag go to a further one, which is dropped.
    segments = _segment_ids(offsets, len(index)).remainder(count + 1)
    if padding_idx is not None:
        segments = segments.masked_fill(index == padding_idx % len(table), count)
    rows = torch.nn.functional.embedding(index, table, sparse=sparse)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    if mode == _MAX:
        bags = _first_maxima(rows, segments, count + 1)
    else:
        bags = rows.new_zeros(count + 1, rows.shape[1]).index_add(0, segments, rows)
    if mode == _MEAN:
        sizes = segments.new_zeros(count + 1).index_add(0, segments, torch.ones_like(segments))
        bags = bags / sizes.clamp_min(1).unsqueeze(1)
    return [bags[:count].clone(), *(index.new_zeros(0) for _ in range(3))]


def _first_maxima(rows: Tensor, segments: Tensor, count: int) -> Tensor:
    """As in torch, an empty bag is zero, and among equal maxima the first gets all of the gradient."""
    values, spread, shape = rows.detach(), segments.unsqueeze(1).expand_as(rows), (count, rows.shape[1])
    maxima = values.new_zeros(shape).scatter_reduce(0, spread, values, "amax", include_self=False)
    loses = (values != maxima[segments]) & ~values.isnan()
    positions = torch.arange(len(rows), device=rows.device).unsqueeze(1).expand_as(rows).masked_fill(loses, len(rows))
    firsts = segments.new_full(shape, len(rows)).scatter_reduce(0, spread, positions, "amin")
    return torch.nn.functional.pad(rows, (0, 0, 0, 1)).gather(0, firsts)
