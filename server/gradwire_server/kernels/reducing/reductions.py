"""Sums, norms and softmax."""

from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import reduced_dims, wrap_dim
from gradwire_server import backend
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, copies, elements, reducing
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.sums import add_up, take
from gradwire_server.sparse.tensor import Sparse, Value, values_of


def _sum(x: Tensor, dims: Shape) -> Tensor:
    # To torch, no dims means all of them.
    return x.sum(dims) if dims else x


def _sum_use(sizes: Sizes) -> Use:
    x = sizes.x
    if not x.is_sparse:
        return Use(form=Form.ONE_PASS, passes_cotangent=True)
    count, dims = x.nnz or 0, reduced_dims(sizes.params["dim"], x.ndim)
    if all(d in dims for d in range(x.sparse_dim)):
        return Use(sizes.of(x) * bool(x.dense_shape), form=Form.ONE_PASS)
    adding = sizes.adding(count, elements(x), elements(sizes.results[0]))
    return Use(8 * count + max(16 * count, adding), kept=8 * count, form=Form.ONE_PASS)


@kernel("sum", usage=_sum_use, halves=Halves.FORWARD)
def total(context: Context, x: Value, *, dim: Shape, keepdim: bool) -> Tensor:
    if isinstance(x, Tensor):
        return x.sum(dim or None, keepdim) if x.ndim else x
    dims = reduced_dims(dim, len(x.shape))
    values = _sum(x.values, tuple(d - x.sparse_dim + 1 for d in dims if d >= x.sparse_dim))
    kept = [d for d in range(x.sparse_dim) if d not in dims]
    if not kept:
        return values.sum(0).reshape(context.result.shape)
    return add_up(values, x.pattern.keys_over(kept), prod(x.shape[d] for d in kept)).reshape(context.result.shape)


@kernel("nansum", usage=copies(1.25, kept=0.25, form=Form.ONE_PASS))
def nansum(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    return total(context, torch.where(x.isnan(), 0, x), dim=dim, keepdim=keepdim)


@kernel("mean", usage=lambda sizes: Use(sizes.result, sizes.result, form=Form.ONE_PASS), halves=Halves.FORWARD)
def mean(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    if x.requires_grad or not x.ndim:
        # torch's own gradient would divide after it has expanded the cotangent.
        return total(context, x, dim=dim, keepdim=keepdim) / prod(x.shape[d] for d in reduced_dims(dim, x.ndim))
    return x.mean(dim or None, keepdim)


def _nanmean_use(sizes: Sizes) -> Use:
    """The marks of NaN, and either their int64 copy or the values without NaN."""
    count, made = elements(sizes.x), elements(sizes.results[0])
    forward = count * (2 + max(8, sizes.itemsize)) + 17 * made + 2 * sizes.result
    return Use(forward, 2 * sizes.result, count + 9 * made, form=Form.ONE_PASS)


@kernel("nanmean", usage=_nanmean_use)
def nanmean(context: Context, x: Tensor, *, dim: Shape, keepdim: bool) -> Tensor:
    count = total(context, (~x.isnan()).long(), dim=dim, keepdim=keepdim)
    # Dividing by a count of 0 would put NaN into higher derivatives too.
    return torch.where(count > 0, nansum(context, x, dim=dim, keepdim=keepdim) / count.clamp(min=1), torch.nan)


def norm_use(sizes: Sizes) -> Use:
    """It keeps the scaled values. torch has short gradient formulas for the usual norms alone."""
    is_usual = sizes.params["p"] in (1, 2)
    formula, graph = (1, 1) if is_usual else (2.75, 5.5)
    usage = copies(1.5, formula + 0.25, kept=1, keeps=Keeps.NOTHING, graph=graph, second=3.5, form=Form.ONE_PASS)
    return reducing(usage, 3, 1.5, kept=2)(sizes)


def scaled_norm(x: Tensor, p: float, dims: Shape) -> Tensor:
    """With its dims kept. No power on the way overflows, and none that matters underflows."""
    limits, norm = torch.finfo(x.dtype), partial(torch.linalg.vector_norm, ord=p, dim=dims, keepdim=True)
    if p == 2 and len(dims) == x.ndim and not backend.active().is_for_gpu:
        # A result far from both ends of the type's range shows that it needed no scaling. A GPU would have to wait.
        plain: Tensor = norm(x)
        if limits.tiny**0.25 < plain.item() < limits.max**0.25:
            return plain
    largest = x.detach().abs().amax(dims, keepdim=True)
    # Complex division takes a reciprocal, which overflows below the smallest normal number.
    scale = torch.where(largest.isfinite() & (largest > 0), largest.clamp(min=limits.tiny), 1)
    scaled: Tensor = norm(x / scale) * scale
    return scaled


@kernel("norm", usage=norm_use)
def norm(context: Context, x: Value, *, p: float) -> Tensor:
    values = values_of(x)
    if not values.numel():
        return values.abs().sum()
    return scaled_norm(values, p, tuple(range(values.ndim))).reshape(())


def _softmax_use(sizes: Sizes) -> Use:
    count, size = sizes.x.nnz or 0, sizes.result
    if wrap_dim(sizes.params["dim"], sizes.x.ndim) >= sizes.x.sparse_dim:
        return copies(keeps=Keeps.RESULTS, second=6)(sizes)
    adding = sizes.adding(count, elements(sizes.x), elements(sizes.x))
    forward = max(32 * count + sorting(count), 3 * size + adding)
    return Use(forward, 2 * size + adding, 2 * size, Keeps.NOTHING, 4 * size, 5 * size + adding, derives_forms=True)


@kernel("sparse.softmax", usage=_softmax_use)
def softmax(context: Context, x: Sparse, *, dim: int) -> Sparse:
    dim = wrap_dim(dim, len(x.shape))
    if dim >= x.sparse_dim:
        return x.with_values(x.values.softmax(dim - x.sparse_dim + 1 if x.shape else 0))
    others = [d for d in range(x.sparse_dim) if d != dim]

    def group_entries() -> tuple[int, Tensor]:
        groups, group_of = patterns.grouped(x.pattern.keys_over(others), tuple(x.shape[d] for d in others))
        return len(groups), group_of

    count, group_of = x.pattern.derive(("groups", dim), group_entries)
    index = group_of.reshape(-1, *[1] * len(x.dense_shape)).expand_as(x.values)
    largest = x.values.new_zeros(count, *x.dense_shape)
    largest.scatter_reduce_(0, index, x.values.detach(), "amax", include_self=False)
    weights = (x.values - take(largest, group_of)).exp()
    return x.with_values(weights / take(add_up(weights, group_of, count), group_of))


@kernel(
    "log_softmax",
    usage=copies(0.125, 0.125, keeps=Keeps.RESULTS, second=3.5, form=Form.ROW_MAJOR),
    halves=Halves.FORWARD,
)
def log_softmax(context: Context, x: Tensor, *, dim: int) -> Tensor:
    return x.log_softmax(dim)
