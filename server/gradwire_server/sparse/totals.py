"""Adds terms to their slots' totals in the order listed, with torch's own kernels, in a wider type where needed."""

from math import prod

import torch
from torch import Tensor

from gradwire_server import backend
from gradwire_server.backend import Runs
from gradwire_server.torch_types import is_inexact, workable

# Adding this many terms one after the other loses no more than a dense sum does.
FEW_TERMS = 16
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


def add_in_order(terms: Tensor, slots: Tensor, count: int) -> Tensor:
    side = backend.active()
    if not is_inexact(terms) or len(slots) <= FEW_TERMS or not terms.numel():
        return _add_in_turn(terms, slots, count)
    if count <= 2 * len(slots):
        if side.most_repeats(slots) <= FEW_TERMS:
            return _add_in_turn(terms, slots, count)
        totals = Totals(terms, count)
        totals.add(slots, terms)
        return totals.result()
    # Most rows stay zero, as in the gradient of an embedding, so only those in use get a wide total.
    ordered, order = side.sort_keys(slots, count)
    if not (ordered[FEW_TERMS:] == ordered[:-FEW_TERMS]).any():
        return _add_in_turn(terms, slots, count)
    runs = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    sums = add_in_order(terms, torch.empty_like(runs).index_copy_(0, order, runs), len(slots))
    # A repeated slot is written several times, but with the same sum.
    return terms.new_zeros(count, *terms.shape[1:]).index_copy_(0, ordered, sums.index_select(0, runs))


def _add_in_turn(terms: Tensor, slots: Tensor, count: int) -> Tensor:
    totals = terms.new_zeros(count, *terms.shape[1:])
    backend.active().accumulate(_real(totals), slots, _real(terms))
    return totals


def workspace(terms: int, totals: int, itemsize: int) -> int:
    """The temporaries of `add_in_order`, from the number of elements that go in and come out."""
    # Floats are widened a block at a time, while the block before is still held, and doubles are split in two.
    per_term = (8 if itemsize <= 4 else 4 * itemsize) + backend.active().accumulate_workspace
    return 2 * itemsize * min(totals, 2 * terms) + per_term * min(terms, 2 * _BLOCK_ELEMENTS)


def add_runs(terms: Tensor, runs: Runs) -> Tensor:
    """The plain version of `Backend.add_runs`."""
    ordered = workable(terms).movedim(1, 0).index_select(0, runs.sources)
    if runs.weights is not None:
        ordered.mul_(runs.weights[:, None, None])
    return add_in_order(ordered, runs.slots, runs.total_count).movedim(0, 1).to(terms.dtype).contiguous()
