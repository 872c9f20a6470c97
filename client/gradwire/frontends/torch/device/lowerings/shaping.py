"""Ops that join, repeat, pad or rearrange, and the gradients of views."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.geometry import Geometry
from gradwire.frontends.torch.device.lowerings.factories import constant
from gradwire.frontends.torch.device.lowerings.table import Ints, cast, element, lowers, reshape
from gradwire.frontends.torch.device.recording import gradient, run
from gradwire.frontends.torch.device.tensor import DeviceTensor, view_of
from gradwire.graph.refs import Cell
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ops.common import wrap_dim, wrap_dims

lowers("tril")(lambda x, diagonal=0: run("tril", x, diagonal=diagonal))
lowers("triu")(lambda x, diagonal=0: run("triu", x, diagonal=diagonal))


@lowers("roll")
def roll(x: Tensor, shifts: Ints, dims: Ints = ()) -> Tensor:
    if dims and not x.ndim:
        raise IndexError(f"roll: dims is {list(dims)}, but the tensor has none")
    return run("roll", x, shifts=shifts, dims=dims)


@lowers("cat")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # torch lets an empty vector stand beside tensors of any shape, though its type still counts.
    kept = [x for x in tensors if x.shape != (0,)]
    joined = run("cat", *kept, dim=dim) if kept else run("cat", *tensors)
    for skipped in (x for x in tensors if x.shape == (0,)):
        joined = cast(joined, torch.promote_types(joined.dtype, skipped.dtype))
    return joined


@lowers("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    shape = tensors[0].shape
    if any(x.shape != shape for x in tensors):
        raise RuntimeError(f"stack: the shapes {[tuple(x.shape) for x in tensors[:8]]} must all be equal")
    d = wrap_dim(dim, len(shape) + 1)
    return run("cat", *[reshape(x, (*shape[:d], 1, *shape[d:])) for x in tensors], dim=d)


@lowers("flip")
def flip(x: Tensor, dims: Ints) -> Tensor:
    flipped = wrap_dims(dims, x.ndim)
    steps = [-1 if d in flipped else 1 for d in range(x.ndim)]
    starts = [max(length - 1, 0) if step < 0 else 0 for length, step in zip(x.shape, steps, strict=True)]
    return run("slice", x, starts=starts, counts=tuple(x.shape), steps=steps)


@lowers("repeat")
def repeat(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) < x.ndim:
        raise RuntimeError(f"repeat: there are {len(repeats)} repeats for {x.ndim} dims")
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.ndim) + x.shape, strict=True))
    spaced = reshape(x, [each for _, length in pairs for each in (1, length)])
    tiled = run("expand", spaced, shape=[each for pair in pairs for each in pair])
    return reshape(tiled, [count * length for count, length in pairs])


@lowers("repeat_interleave.Tensor")
def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    total = int(repeats.sum()) if output_size is None else output_size
    found = run("searchsorted", repeats.cumsum(0), torch.arange(max(total, 0), device=repeats.device), right=True)
    is_valid = (repeats >= 0).all() & (repeats.sum() == total)
    return cast(
        run("checked", found, is_valid, rule="repeats are not negative, and add up to output_size"), repeats.dtype
    )


@lowers("constant_pad_nd")
def pad(x: Tensor, widths: Ints, value: Number = 0) -> Tensor:
    return run("pad", x, pad=widths, value=element(value, x.dtype))


def _pad_edges(mode: str, x: Tensor, widths: Ints) -> Tensor:
    if mode == "reflect" and any(width >= x.shape[-1 - i // 2] for i, width in enumerate(widths)):
        raise RuntimeError(f"a reflection by {list(widths)} must be shorter than the dims of {tuple(x.shape)}")
    padded = run("pad_edges", x, pad=[max(width, 0) for width in widths], mode=mode)
    return pad(padded, [min(width, 0) for width in widths]) if min(widths) < 0 else padded


def _pad_edges_backward(mode: str, cotangent: Tensor, x: Tensor, widths: Ints) -> Tensor:
    uncropped = pad(cotangent, [max(-width, 0) for width in widths]) if min(widths) < 0 else cotangent
    return gradient("pad_edges", uncropped, x, pad=[max(width, 0) for width in widths], mode=mode)


for _mode, _name in (("reflect", "reflection"), ("replicate", "replication")):
    lowers(*(f"{_name}_pad{rank}d" for rank in (1, 2, 3)))(partial(_pad_edges, _mode))
    lowers(*(f"{_name}_pad{rank}d_backward" for rank in (1, 2, 3)))(partial(_pad_edges_backward, _mode))


def _scatter_into(view: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scatter(x: Tensor, source: Tensor, *args: Any) -> Tensor:
        written = x.clone(memory_format=torch.contiguous_format)
        part = view(written, *args)
        if part.shape != source.shape:
            raise RuntimeError(f"src has shape {tuple(source.shape)}; expected {tuple(part.shape)}")
        part.copy_(source)
        return written

    return scatter


for _name in ("slice", "select", "diagonal"):
    lowers(f"{_name}_scatter")(_scatter_into(getattr(torch.ops.aten, _name)))


@lowers("slice_backward")
def slice_backward(cotangent: Tensor, shape: Ints, dim: int, start: int, end: int, step: int) -> Tensor:
    taken, starts, steps = range(shape[dim])[start:end:step], [0] * len(shape), [1] * len(shape)
    starts[dim], steps[dim] = taken.start, step
    zeros = constant(cotangent.device, shape, 0, cotangent.dtype)
    return run("set_slice", zeros, cotangent, starts=starts, counts=tuple(cotangent.shape), steps=steps)


@lowers("select_backward")
def select_backward(cotangent: Tensor, shape: Ints, dim: int, index: int) -> Tensor:
    return slice_backward(cotangent.unsqueeze(dim), shape, dim, index % shape[dim], index % shape[dim] + 1, 1)


@lowers("as_strided_scatter")
def as_strided_scatter(
    x: DeviceTensor, source: Tensor, shape: Ints, strides: Ints, offset: int | None = None
) -> Tensor:
    """The strides refer to the whole storage of `x`, so all of that is copied."""
    written = view_of(Cell(x._held._cell.ref), Geometry.of(x))
    written.as_strided(shape, strides, offset).copy_(source)
    return written


@lowers("unfold_backward")
def unfold_backward(cotangent: Tensor, shape: Ints, dim: int, size: int, step: int) -> Tensor:
    """Adds overlapping frames back together."""
    x = cotangent.new_zeros(shape)
    frames = x.unfold(dim, size, step)
    return gradient("as_strided", cotangent, x, shape=tuple(frames.shape), strides=frames.stride())
