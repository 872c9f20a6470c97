"""Sums of values that share a slot, with the same bits in every run and the accuracy of a dense sum.

torch's `index_add_` and `scatter_add_` have neither, and nor have the gradients of its `index_select` and `gather`.
`add_up` and `take` stand in for them. Each is the other's gradient.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_server import backend
from gradwire_server.torch_types import cast, is_inexact, workable

# Adding this many terms one after the other loses no more than a dense sum does.
_FEW_TERMS = 16
_BLOCK_ELEMENTS = 1 << 20
# Clears the last 29 of a double's 53 bits.
_LEADING_BITS = -1 << 29


def _real(values: Tensor) -> Tensor:
    values = values.resolve_conj().resolve_neg()
    return torch.view_as_real(values) if values.is_complex() else values


class Totals:
    """Running sums in about twice the precision of their terms, which are like `like`."""

    def __init__(self, like: Tensor, count: int) -> None:
        self._dtype = like.dtype
        real = _real(like[:0])
        wide = torch.float64 if is_inexact(like) else torch.int64
        self._leading = real.new_zeros(count, *real.shape[1:], dtype=wide)
        # Nothing is wider than a double, so each is split into its leading bits and the rest. Each part is short
        # enough for a double to hold many of them added up, nearly without rounding.
        self._trailing = torch.zeros_like(self._leading) if real.dtype == torch.float64 else None

    def add(self, slots: Tensor, values: Tensor) -> None:
        accumulate = backend.active().accumulate
        step = max(_BLOCK_ELEMENTS // max(prod(values.shape[1:]), 1), 1)
        for start in range(0, len(slots), step):
            where, terms = slots[start : start + step], _real(values[start : start + step]).to(self._leading.dtype)
            if self._trailing is not None:
                # A NaN whose payload is all in the last bits becomes infinity here, but stays NaN in the rest.
                leading = (terms.view(torch.int64) & _LEADING_BITS).view(torch.float64)
                accumulate(self._trailing, where, (terms - leading).masked_fill_(terms == leading, 0))
                terms = leading
            accumulate(self._leading, where, terms)

    def result(self) -> Tensor:
        """Ends the sums."""
        totals = self._leading if self._trailing is None else self._leading.add_(self._trailing)
        if self._dtype.is_complex:
            return torch.complex(*totals.to(self._dtype.to_real()).unbind(-1))
        return totals.to(self._dtype)


def _add_up(terms: Tensor, slots: Tensor, count: int) -> Tensor:
    side = backend.active()
    if not is_inexact(terms) or len(slots) <= _FEW_TERMS or not terms.numel():
        return _add_in_turn(terms, slots, count)
    if count <= 2 * len(slots):
        if side.most_repeats(slots) <= _FEW_TERMS:
            return _add_in_turn(terms, slots, count)
        totals = Totals(terms, count)
        totals.add(slots, terms)
        return totals.result()
    # Most rows stay zero, as in the gradient of an embedding, so only those in use get a wide total.
    ordered, order = side.sort_keys(slots, count)
    runs = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    sums = _add_up(terms, torch.empty_like(runs).index_copy_(0, order, runs), len(slots))
    # A repeated slot is written several times, but with the same sum.
    return terms.new_zeros(count, *terms.shape[1:]).index_copy_(0, ordered, sums.index_select(0, runs))


def _add_in_turn(terms: Tensor, slots: Tensor, count: int) -> Tensor:
    totals = terms.new_zeros(count, *terms.shape[1:])
    backend.active().accumulate(_real(totals), slots, _real(terms))
    return totals


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, slots: Tensor, count: int) -> Tensor:
        ctx.save_for_backward(slots)
        return _add_up(terms, slots, count)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return take(cotangent, *ctx.saved_tensors), None, None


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
    if dim:
        return add_up(values.movedim(dim, 0), slots, count).movedim(0, dim)
    terms = values.long() if values.dtype == torch.bool else workable(values)
    return cast((_AddUp.apply if terms.requires_grad else _add_up)(terms, slots.long(), count), values.dtype)


def add_up_bytes(terms: int, totals: int, itemsize: int) -> int:
    """The temporaries of `add_up`, from the number of elements that go in and come out."""
    # Floats are widened a block at a time, while the block before is still held, and doubles are split in two.
    per_term = (8 if itemsize <= 4 else 4 * itemsize) + backend.active().accumulate_workspace
    return 2 * itemsize * min(totals, 2 * terms) + per_term * min(terms, 2 * _BLOCK_ELEMENTS)


def take(values: Tensor, positions: Tensor, dim: int = 0) -> Tensor:
    """`index_select`, for positions that may repeat."""
    taken: Tensor = _Take.apply(values, positions, dim) if values.requires_grad else _select(values, positions, dim)
    return taken


def flat_positions(index: Tensor, dim: int, shape: tuple[int, ...]) -> Tensor:
    """The row-major offsets within `shape` that the index of a `gather` or `scatter` along `dim` names."""
    dim %= len(shape)
    offsets = index * prod(shape[dim + 1 :])
    for d, length in enumerate(index.shape):
        if d != dim and length > 1:
            steps = torch.arange(length, device=index.device).reshape(-1, *[1] * (index.ndim - d - 1))
            offsets.add_(steps, alpha=prod(shape[d + 1 :]))
    return offsets.reshape(-1)


def take_along(values: Tensor, index: Tensor, dim: int) -> Tensor:
    """`gather`, for an int64 index that is in range."""
    if not values.requires_grad or not values.ndim or not index.numel():
        return values.gather(dim, index)
    return take(values.reshape(-1), flat_positions(index, dim, tuple(values.shape))).reshape(index.shape)
