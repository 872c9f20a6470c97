"""Sums of values that share a slot, with the same bits in every run and the accuracy of a dense sum.

torch's `index_add_` and `scatter_add_` have neither, and nor have the gradients of its `index_select` and `gather`.
`add_up` and `take` stand in for them. Each is the other's gradient.
"""

from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_server import backend, derived
from gradwire_server.backend import Runs
from gradwire_server.sparse import totals
from gradwire_server.torch_types import cast, is_inexact, workable


def runs_of(slots: Tensor, count: int, longest: int | None = None) -> Runs:
    """`longest` is a bound on how often one slot occurs, if the caller knows one."""
    side = backend.active()
    ordered, order = side.sort_keys(slots, count)
    # With far more slots than terms, an offset for each slot would outweigh the sums themselves.
    if is_compact := count > 2 * len(slots):
        # One offset for each term: the start of its run. So a run is listed at its last term, and the others are empty.
        crow = torch.searchsorted(ordered, torch.nn.functional.pad(ordered, (0, 1), value=count))
    else:
        crow = side.offsets(ordered, count)
    return Runs(ordered, order, None, crow, is_compact, count, longest or len(slots))


def add_runs(terms: Tensor, runs: Runs, dim: int) -> Tensor:
    """Outside autograd, and for floating terms."""
    if terms.is_complex():
        return torch.view_as_complex(add_runs(torch.view_as_real(terms.resolve_conj()), runs, dim))
    before, after = terms.shape[:dim], terms.shape[dim + 1 :]
    folded = terms.resolve_neg().reshape(prod(before), terms.shape[dim], prod(after))
    return (backend.active().add_runs or totals.add_runs)(folded, runs).view(*before, runs.total_count, *after)


def _add_up(terms: Tensor, slots: Tensor, count: int, dim: int) -> Tensor:
    if backend.active().add_runs and is_inexact(terms) and terms.numel():
        return add_runs(terms, derived.of_part(slots, ("runs", count), partial(runs_of, slots, count)), dim)
    widened = terms.long() if terms.dtype == torch.bool else workable(terms)
    return cast(totals.add_in_order(widened.movedim(dim, 0), slots.long(), count).movedim(0, dim), terms.dtype)


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, slots: Tensor, count: int, dim: int) -> Tensor:
        ctx.save_for_backward(slots)
        ctx.dim = dim
        return _add_up(terms, slots, count, dim)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return take(cotangent, ctx.saved_tensors[0], ctx.dim), None, None, None


def _select(values: Tensor, positions: Tensor, dim: int) -> Tensor:
    # Along the last of several dims, `index_select` makes a copy for each position, and takes ten times as long.
    if values.ndim > 1 and dim % values.ndim == values.ndim - 1 and positions.dtype == torch.int64:
        return values.gather(dim, positions.expand(*values.shape[:-1], -1))
    return values.index_select(dim, positions)


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, positions: Tensor, dim: int) -> Tensor:
        ctx.save_for_backward(positions)
        ctx.dim, ctx.count = dim, values.shape[dim]
        return _select(values, positions, dim)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return add_up(cotangent, ctx.saved_tensors[0], ctx.count, ctx.dim), None, None


def add_up(values: Tensor, slots: Tensor, count: int, dim: int = 0) -> Tensor:
    """A tensor of length `count` along `dim`, each part the sum of the values whose slot names it.

    The slots are a vector, and must be in range.
    """
    add = _AddUp.apply if values.requires_grad else _add_up
    sums: Tensor = add(values, slots, count, dim % values.ndim)
    return sums


def take(values: Tensor, positions: Tensor, dim: int = 0) -> Tensor:
    """`index_select`, for positions that may repeat."""
    taken: Tensor = _Take.apply(values, positions, dim) if values.requires_grad else _select(values, positions, dim)
    return taken


def flat_positions(index: Tensor, dim: int, shape: tuple[int, ...]) -> Tensor:
    """The row-major offsets within `shape` that the index of a `gather` or `scatter` along `dim` names."""
    dim %= len(shape)
    make = partial(_flat_positions, index, dim, shape)
    # Where sums need a sort, a kept index remembers these positions, and they in turn remember their order.
    return derived.of_part(index, (dim, shape), make) if backend.active().add_runs else make()


def _flat_positions(index: Tensor, dim: int, shape: tuple[int, ...]) -> Tensor:
    offsets = index * prod(shape[dim + 1 :])
    for d, length in enumerate(index.shape):
        if d != dim and length > 1:
            steps = torch.arange(length, device=index.device).reshape(-1, *[1] * (index.ndim - d - 1))
            offsets.add_(steps, alpha=prod(shape[d + 1 :]))
    # `reshape` gives a view, for which `derived` would keep its forms on the base. Detached, it has its own.
    return offsets.reshape(-1).detach()


def take_along(values: Tensor, index: Tensor, dim: int) -> Tensor:
    """`gather`, for an int64 index that is in range."""
    # With one position in each slice, torch's own gradient has nothing to add up.
    if not values.requires_grad or not values.ndim or not index.numel() or index.shape[dim] == 1:
        return values.gather(dim, index)
    return take(values.reshape(-1), flat_positions(index, dim, tuple(values.shape))).reshape(index.shape)
