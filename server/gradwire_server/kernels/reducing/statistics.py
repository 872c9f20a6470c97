"""Extremes, products, variances, norms and quantiles of dense tensors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.reducing.ordering import in_order
from gradwire_server.kernels.reducing.reductions import norm_use, scaled_norm
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies, elements, one_pass, reducing, widening
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.sparse.sums import take_along
from gradwire_server.torch_types import workable


def _with_dims(x: Tensor, dim: Shape) -> tuple[Tensor, Shape]:
    """`x` with at least one dim, and the reduced ones spelt out."""
    return (x, reduced_dims(dim, x.ndim)) if x.ndim else (x.reshape(1), (0,))


def _with_one_dim(x: Tensor, dim: Shape) -> tuple[Tensor, int]:
    """`x` with its reduced dims merged into one, and which that is."""
    x, dims = _with_dims(x, dim)
    together = tuple(range(dims[0], dims[0] + len(dims)))
    return x.movedim(dims, together).flatten(together[0], together[-1]), dims[0]


@unless_empty
def _over_dims(context: Context, x: Tensor, *, function: Callable[..., Tensor], dim: Shape, keepdim: bool) -> Tensor:
    return function(*_with_dims(x, dim)).reshape(context.result.shape)


@unless_empty
def _over_one_dim(context: Context, x: Tensor, *, function: Callable[..., Tensor], dim: Shape, keepdim: bool) -> Tensor:
    x = x.to(torch.uint8) if x.dtype == torch.bool else workable(x)
    return function(*_with_one_dim(x, dim)).reshape(context.result.shape)


def _merging_bytes(sizes: Sizes) -> int:
    """`_with_one_dim` copies an operand whose reduced dims are apart."""
    dims = reduced_dims(sizes.params["dim"], sizes.x.ndim)
    is_apart = bool(dims) and dims[-1] - dims[0] >= len(dims)
    return is_apart * elements(sizes.x) * max(sizes.x.dtype.itemsize, 4)


def _position_use(sizes: Sizes) -> Use:
    return Use(_merging_bytes(sizes) + elements(sizes.x), form=Form.ROW_MAJOR, casts=widening(sizes.x))


def _truth_use(sizes: Sizes) -> Use:
    return Use(form=Form.ONE_PASS, casts=elements(sizes.x))


for _name, _usage in (
    ("amax", reducing(one_pass(1.25, Keeps.BOTH), 0, 3.25)),
    ("amin", reducing(one_pass(1.25, Keeps.BOTH), 0, 3.25)),
    ("any", _truth_use),
    ("all", _truth_use),
    ("logsumexp", reducing(copies(1, 2, keeps=Keeps.BOTH, form=Form.ONE_PASS), 1.5, 0)),
):
    kernel(_name, usage=_usage)(partial(_over_dims, function=getattr(torch, _name)))
for _name in ("argmax", "argmin"):
    kernel(_name, promotes=False, usage=_position_use)(partial(_over_one_dim, function=getattr(torch, _name)))


def _running_products(x: Tensor) -> Tensor:
    """Along the first dim, by pairs. Beside a zero, torch's own higher derivatives take quadratic time and memory."""
    if len(x) < 2:
        return x
    firsts, seconds = x[::2], x[1::2]
    to_seconds = _running_products(firsts[: len(seconds)] * seconds)
    to_firsts = torch.cat([firsts[:1], to_seconds[: len(firsts) - 1] * firsts[1:]])
    pairs = torch.stack([to_firsts[: len(seconds)], to_seconds], 1).flatten(0, 1)
    return torch.cat([pairs, to_firsts[-1:]]) if len(x) % 2 else pairs


def _product(x: Tensor, dim: int) -> Tensor:
    return _running_products(x.movedim(dim, 0))[-1].clone() if x.requires_grad and x.numel() else x.prod(dim)


def _pairwise_use(sizes: Sizes) -> Use:
    if not sizes.is_differentiated:
        return Use(form=Form.ROW_MAJOR)
    return copies(2.5, 1.5, kept=2, keeps=Keeps.OPERANDS, graph=2, second=3.75)(sizes)


def _product_use(sizes: Sizes) -> Use:
    if sizes.is_differentiated and elements(sizes.x) == elements(sizes.results[0]):
        # With one factor each, the products are a copy.
        return Use(backward=sizes.result)
    use = _pairwise_use(sizes)
    merged = _merging_bytes(sizes)
    forward = use.forward + merged + sizes.largest * sizes.is_differentiated
    use = use._replace(forward=forward, backward=use.backward + merged, kept=use.kept + merged)
    if use.graph is None:
        return use
    # More than a few factors are paired at several levels, each with gradients of its own.
    deeper = max(sizes.largest - 3 * sizes.result, 0)
    return use._replace(backward=use.backward + deeper, graph=use.graph + 3.25 * deeper)


kernel("prod", usage=_product_use)(partial(_over_one_dim, function=_product))


@kernel("cumprod", usage=_pairwise_use)
@unless_empty
def cumprod(context: Context, x: Tensor, *, dim: int) -> Tensor:
    return _running_products(x.movedim(dim, 0)).movedim(0, dim) if x.requires_grad and x.ndim else x.cumprod(dim)


_VARIANCE = reducing(copies(2.5, 2.25, kept=1, keeps=Keeps.NOTHING, form=Form.ONE_PASS), 1.5, 1, kept=1.5)


@kernel("var", usage=_VARIANCE)
@unless_empty
def variance(context: Context, x: Tensor, *, dim: Shape, keepdim: bool, correction: float) -> Tensor:
    x, dims = _with_dims(x, dim)
    if not x.numel():
        return x.real.new_full(context.result.shape, math.nan)
    centred = x - x.mean(dims, keepdim=True)
    squares = centred.real.square() + centred.imag.square() if x.is_complex() else centred.square()
    freedom = max(math.prod(x.shape[d] for d in dims) - correction, 0)
    return (squares.sum(dims) / freedom).reshape(context.result.shape)


@kernel("std", usage=_VARIANCE)
def deviation(context: Context, x: Tensor, *, dim: Shape, keepdim: bool, correction: float) -> Tensor:
    squared = variance(context, x, dim=dim, keepdim=keepdim, correction=correction)
    # The root has no slope at 0. As in torch, equal values get a gradient of 0.
    return squared.masked_fill(squared == 0, 1).sqrt().masked_fill(squared == 0, 0)


@kernel("vector_norm", usage=norm_use)
@unless_empty
def vector_norm(context: Context, x: Tensor, *, p: float, dim: Shape, keepdim: bool) -> Tensor:
    x, dims = _with_dims(x, dim)
    if not x.numel():
        return x.real.new_zeros(context.result.shape)
    if not p:
        return (x != 0).sum(dims).reshape(context.result.shape)
    norm: Tensor = scaled_norm(x, p, dims) if 1 < p < math.inf else torch.linalg.vector_norm(x, p, dims)
    return norm.reshape(context.result.shape)


_ROUNDED_RANKS: dict[str, Callable[[Tensor], Tensor]] = {
    "lower": torch.floor,
    "higher": torch.ceil,
    "nearest": torch.round,
    "midpoint": lambda rank: (rank.floor() + rank.ceil()) / 2,
    "linear": lambda rank: rank,
}


def _quantile(context: Context, x: Tensor | float, q: Tensor | float, **params: Any) -> Tensor:
    x = x if isinstance(x, Tensor) else context.tensor(x, torch.float64)
    return _quantile_of(context, x, context.tensor(q, torch.float64).reshape(-1), **params)


@unless_empty
def _quantile_of(
    context: Context, x: Tensor, q: Tensor, *, skips_nan: bool, dim: Shape, keepdim: bool, interpolation: str
) -> Tensor:
    is_valid = (q >= 0) & (q <= 1)
    context.expectations.expect(is_valid.all(), lambda: InvalidArgument("q must be between 0 and 1"))
    x, along = _with_one_dim(workable(x) if x.is_floating_point() else x.double(), dim)
    if not x.numel():
        return x.new_full(context.result.shape, math.nan)
    rows = in_order(x.movedim(along, -1), -1)[0]
    count = rows.shape[-1] - rows.isnan().sum(-1, keepdim=True)
    has_answer = count > 0 if skips_nan else count == rows.shape[-1]
    rank = _ROUNDED_RANKS[interpolation](q.masked_fill(~is_valid, 0) * (count - 1).clamp(min=0))
    below, above = rank.detach().floor(), rank.detach().ceil()
    low, high = (take_along(rows, each.long(), -1).masked_fill(~has_answer, 0) for each in (below, above))
    weight = (rank - below).to(rows.dtype)
    # Beside an infinity, the difference that lerp takes would turn the limit into NaN.
    is_finite = low.isfinite() & high.isfinite()
    between = torch.lerp(low.masked_fill(~is_finite, 0), high.masked_fill(~is_finite, 0), weight)
    found = torch.where(is_finite, between, low + high).masked_fill(~has_answer, math.nan)
    return found.movedim(-1, 0).reshape(context.result.shape)


def _quantile_use(sizes: Sizes) -> Use:
    count, made = elements(sizes.x), elements(sizes.results[0])
    length = math.prod(sizes.x.shape[d] for d in reduced_dims(sizes.params["dim"], sizes.x.ndim))
    itemsize = max(sizes.x.dtype.itemsize, 4) if sizes.x.dtype.is_inexact else 8
    # The sorted values, and either their positions or the marks of NaN as they are counted.
    ordered = count * (itemsize + 9 + 8 * sizes.is_differentiated) + sorting(count, length, itemsize)
    ordered += 2 * count * itemsize * backend.active().is_for_gpu
    # Three ranks in doubles, and the steps between the two neighbours.
    picking = made * (34 + 7 * itemsize + 32 * sizes.is_differentiated)
    adding = sizes.adding(made, made, count, repeats=elements(sizes.operands[1]))
    backward = 2 * count * itemsize + adding + 3 * made * itemsize
    kept = 8 * count + made * (28 + 3 * itemsize)
    casts = count * itemsize * (itemsize != sizes.x.dtype.itemsize or not sizes.x.dtype.is_inexact)
    forward = _merging_bytes(sizes) + ordered + picking
    return Use(forward, backward, kept, Keeps.NOTHING, graph=2 * made * itemsize, second=backward, casts=casts)


for _name in ("quantile", "nanquantile"):
    kernel(_name, promotes=False, usage=_quantile_use, takes_numbers=True)(
        partial(_quantile, skips_nan=_name == "nanquantile")
    )
