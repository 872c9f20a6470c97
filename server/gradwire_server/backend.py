"""The record of everything that differs between a CPU and a GPU, and the one that this process uses.

`kernels/choice.py` chooses it. All other code calls `active()`, and never asks a tensor where it lives.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor


class Csr(NamedTuple):
    """A matrix in compressed rows. `crow` and `col` share a type, and each row's columns are sorted."""

    crow: Tensor
    col: Tensor
    values: Tensor
    shape: tuple[int, int]


class Middles(NamedTuple):
    """The two middle values of each slice, and their positions in it. A slice of NaN has NaN and -1."""

    # Both are of shape (slices, 2).
    values: Tensor
    positions: Tensor | None


# Takes two arrays of increasing keys, and gives the combined keys and an array of positions for each operand.
Merge = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Backend:
    name: str
    # Reading a value makes the host wait for a GPU, so checks on data are collected and read together.
    defers_checks: bool

    # (keys, divisor), for keys that are not negative.
    quotient: Callable[[Tensor, int], Tensor]
    # (keys, a bound on them): the keys in stable order, and where each came from.
    sort_keys: Callable[[Tensor, int], tuple[Tensor, Tensor]]
    # (sorted rows, the number of rows): CSR's crow.
    offsets: Callable[[Tensor, int], Tensor]
    # Its positions say where each operand's keys fall in the union.
    union: Merge
    # Its positions say which of each operand's keys are shared.
    intersection: Merge

    # (totals, slots, terms): adds each term to its row of the totals, in the same order in every run.
    accumulate: Callable[[Tensor, Tensor, Tensor], object]
    # (slots): a bound on how often one slot occurs, as tight as can be had without waiting for a device.
    most_repeats: Callable[[Tensor], int]

    # (a, dense): their product. Here and below the operands are floating, contiguous and not empty.
    multiply: Callable[[Csr, Tensor], Tensor]
    # (a matrix of zeros, left, right): the entries of `left @ right.T` at the matrix's positions.
    sample: Callable[[Csr, Tensor, Tensor], Tensor]

    # (slices of shape (outer, length, inner), whether positions are wanted). Ties go as in a stable sort.
    find_middles: Callable[[Tensor, bool], Middles]

    # Held during each Fourier transform, and while the plans of transforms are dropped.
    fft_lock: AbstractContextManager[Any]
    # Whether a transform to real values needs zero imaginary parts in the bins that have no mirror image.
    needs_hermitian_input: bool


_active: Backend


def active() -> Backend:
    return _active


def activate(backend: Backend) -> None:
    global _active
    _active = backend
