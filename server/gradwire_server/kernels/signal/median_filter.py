"""The running median that ignores NaN. It takes the operand a block at a time, each with the margins of its windows."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, constants
from gradwire_server.backend import WindowTask
from gradwire_server.kernels.reducing.nanmedian import mean_of_middles
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements
from gradwire_server.kernels.workspaces import adding
from gradwire_server.sparse.sums import add_up
from gradwire_server.torch_types import SIGNED, TORCH, workable, working_type

_SIDES = {"lower": (0,), "upper": (1,), "avg": (0, 1)}


class _Blocking(NamedTuple):
    """How the result is cut into blocks. Dims along which windows have one value come first, and form a batch."""

    order: list[int]
    # In that order: the operand's shape, a window's, and the number of windows in a block.
    shape: Shape
    size: Shape
    extents: Shape
    batch_dims: int

    @classmethod
    def of(cls, shape: Shape, size: Shape) -> "_Blocking":
        shape, size = shape or (1,), size or (1,)
        order = sorted(range(len(size)), key=lambda dim: size[dim] > 1)
        shape, size = tuple([shape[dim] for dim in order]), tuple([size[dim] for dim in order])
        extents, most = list(shape), max(backend.active().window_block, 4 * prod(size))

        def relative_extent(dim: int) -> float:
            return 0 if extents[dim] == 1 else extents[dim] / (size[dim] - 1) if size[dim] > 1 else inf

        # Cutting where a block is longest beside its margins adds the least to what is read twice.
        while prod(_with_margins(extents, size)) > most:
            dim = max(range(len(size)), key=relative_extent)
            extents[dim] = -(-extents[dim] // 2)
        return cls(order, shape, size, tuple(extents), min(size.count(1), len(size) - 1))

    def blocks(self) -> Iterator[tuple[slice, ...]]:
        cuts = zip(self.shape, self.extents, strict=True)
        return product(*[[slice(at, min(at + step, length)) for at in range(0, length, step)] for length, step in cuts])

    def batched(self, shape: Sequence[int]) -> Shape:
        return prod(shape[: self.batch_dims]), *shape[self.batch_dims :]


def _with_margins(extents: Sequence[int], size: Shape) -> Shape:
    return tuple([extent + length - 1 for extent, length in zip(extents, size, strict=True)])


def _folded(at: Tensor, length: int, mode: str) -> Tensor:
    """The positions within a dim whose values appear at these, which may be beyond its ends."""
    if mode == "wrap":
        return at % length
    if mode in ("constant", "nearest") or length == 1:
        return at.clamp(0, length - 1)
    # "reflect" repeats the value at the edge, and "mirror" does not.
    period, back = (2 * length, 2 * length - 1) if mode == "reflect" else (2 * length - 2, 2 * length - 2)
    at = at % period
    return torch.minimum(at, back - at)


def _sources(x: Tensor, order: list[int], spans: list[range], mode: str) -> Tensor:
    """The flat position in `x` of each value of a block. It is negative for the constant beyond an edge."""
    sources = None
    for dim, span in zip(order, spans, strict=True):
        length, stride = x.shape[dim], prod(x.shape[dim + 1 :])
        at = torch.arange(span.start * stride, span.stop * stride, stride, device=x.device)
        for beyond in (range(span.start, min(span.stop, 0)), range(max(span.start, length), span.stop)):
            if not beyond:
                continue
            margin = at[beyond.start - span.start : beyond.stop - span.start]
            if mode == "constant":
                margin.fill_(-x.numel())
            else:
                margin.copy_(_folded(torch.arange(beyond.start, beyond.stop, device=x.device), length, mode) * stride)
        sources = at if sources is None else sources[..., None] + at
    assert sources is not None
    return sources


def _values_at(x: Tensor, sources: Tensor, constant: Tensor | None) -> Tensor:
    # torch cannot index every unsigned type.
    bits = x.view(SIGNED[x.itemsize])
    if constant is None:
        return workable(bits.take(sources).view(x.dtype))
    return workable(bits.take(sources.clamp(min=0)).where(sources >= 0, constant.view(bits.dtype)).view(x.dtype))


class _Filtered(torch.autograd.Function):
    """Attaches the gradient to medians that were computed outside autograd."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, medians: Tensor, middles: Tensor) -> Tensor:
        ctx.middles = middles
        return medians.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        sides, count = len(ctx.middles), cotangent.numel()
        shares = (cotangent.reshape(1, -1) / sides).expand(sides, -1).reshape(-1)
        # The last slot takes what belongs to no value of the operand.
        return add_up(shares, ctx.middles.view(-1), count + 1)[:count].view(cotangent.shape), None, None


def _filter_use(sizes: Sizes) -> Use:
    x, count, sides = sizes.x, elements(sizes.x), len(_SIDES[sizes.params["middle"]])
    if not count:
        return Use()
    blocking, itemsize = _Blocking.of(x.shape, sizes.params["size"]), working_type(TORCH[x.dtype]).itemsize
    shape = blocking.batched(_with_margins(blocking.extents, blocking.size))
    windows = prod(blocking.extents)
    selecting = backend.active().windows_workspace(shape, blocking.size[blocking.batch_dims :], itemsize, sides)
    averaging = windows * (8 * sides + max(itemsize, sizes.itemsize, 8 * (not x.dtype.is_inexact)) * sides**2)
    gathering = prod(shape) * (9 + itemsize)
    block = prod(shape) * (8 + itemsize) + max(gathering, windows * 8 * sides + max(selecting, averaging + 8 * windows))
    # One block's temporaries do not always fit the holes that the last one's have left in the heap.
    block += block // 8
    kept = 8 * sides * count * sizes.is_differentiated
    terms = sides * count
    backward = sizes.itemsize * terms + adding(sizes.dtype, terms, terms, count)
    forward = kept + max(block, sizes.result * sizes.is_differentiated)
    return Use(
        forward, backward, kept, graph=0, second=backward, form=Form.ONE_PASS, casts=sizes.casts(sizes.results[0])
    )


@kernel("nanmedian_filter", promotes=False, usage=_filter_use)
def nanmedian_filter(
    context: Context, x: Tensor, *, size: Shape, origin: Shape, mode: str, cval: Number, middle: str, **params: object
) -> Tensor:
    dtype = working_type(TORCH[context.result.dtype])
    if not x.numel():
        return x.to(dtype, copy=True)
    blocking, sides = _Blocking.of(tuple(x.shape), size), _SIDES[middle]
    order, window = blocking.order, blocking.size[blocking.batch_dims :]
    values = torch.atleast_1d(x.detach().view(torch.uint8) if x.dtype == torch.bool else x.detach().resolve_neg())
    constant = constants.on_device(cval, values.dtype, x.device) if mode == "constant" else None
    before = [length // 2 + (origin[dim] if origin else 0) for dim, length in zip(order, blocking.size, strict=True)]
    medians = values.new_empty(values.shape, dtype=dtype)
    middles = values.new_empty((len(sides), *values.shape), dtype=torch.int64) if x.requires_grad else None

    def fill(block: tuple[slice, ...]) -> None:
        spans = [
            range(part.start - margin, part.stop - margin + length - 1)
            for part, margin, length in zip(block, before, blocking.size, strict=True)
        ]
        sources, target = _sources(values, order, spans, mode), medians.permute(order)[block]
        padded = _values_at(values, sources, constant).view(blocking.batched(sources.shape))
        found = backend.active().find_window_middles(WindowTask(padded, window, sides, context.budget.check))
        low = padded.take(found[0])
        median = low if len(found) == 1 else mean_of_middles(low, padded.take(found[1]), dtype)
        target.copy_(median.view(target.shape))
        if middles is not None:
            for side, chosen in enumerate(middles):
                source = sources.take(found[side % len(found)])
                source.masked_fill_((source < 0) | low.isnan(), x.numel())
                chosen.permute(order)[block].copy_(source.view(target.shape))

    for block in blocking.blocks():
        context.budget.check()
        fill(block)
    result: Tensor = medians.view(x.shape) if middles is None else _Filtered.apply(x, medians.view(x.shape), middles)
    return result
