"""The record of everything that differs between a CPU and a GPU, and the one that this process uses.

`kernels/choice.py` chooses it. All other code calls `active()`, and never asks a tensor where it lives.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from gradwire_protos.ir.spec import Shape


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


class Descent(NamedTuple):
    """One run of conjugate gradients from zero, on each column of `residual`, which it overwrites."""

    a: Csr
    # `a` times a dense matrix.
    multiply: Callable[[Tensor], Tensor]
    inverse_diagonal: Tensor
    residual: Tensor
    # A column is done once the squared norm of its residual, or of that times `inverse_diagonal`, is within its goal.
    judges_preconditioned: bool
    goal: Tensor
    most_steps: int
    # Raises if the caller has gone.
    check: Callable[[], None]


class Progress(NamedTuple):
    solution: Tensor
    steps: int
    # False if a step showed that the matrix is not positive definite.
    is_definite: bool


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
    # (values, the length of a slice, the size of a value): the bytes that a stable sort takes besides its results.
    sort_workspace: Callable[[int, int, int], int]
    # (the length of a slice that torch is to sort): raises if the device cannot.
    require_sortable: Callable[[int], None]
    # (sorted rows, the number of rows): CSR's crow.
    offsets: Callable[[Tensor, int], Tensor]
    # Its positions say where each operand's keys fall in the union.
    union: Merge
    # Its positions say which of each operand's keys are shared.
    intersection: Merge
    # (keys and values, keys and values, whether to subtract): the keys of the union and the sums on it, zeros too.
    # The values are vectors of float32 or float64. None where sums are made from `union`.
    add_sparse: Callable[[tuple[Tensor, Tensor], tuple[Tensor, Tensor], bool], tuple[Tensor, Tensor]] | None

    # (totals, slots, terms): adds each term to its row of the totals, in the same order in every run.
    accumulate: Callable[[Tensor, Tensor, Tensor], object]
    # The index work of `accumulate` for each term, in bytes.
    accumulate_workspace: int
    # (slots): a bound on how often one slot occurs, as tight as can be had without waiting for a device.
    most_repeats: Callable[[Tensor], int]

    # (a, dense): their product. Here and in `sample` the operands are floating, contiguous and not empty.
    multiply: Callable[[Csr, Tensor], Tensor]
    # (a matrix of zeros, left, right): the entries of `left @ right.T` at the matrix's positions.
    sample: Callable[[Csr, Tensor, Tensor], Tensor]
    # (a, b, reserve, check): their product, with every position that a term falls on. It calls `reserve` with a bound
    # on the entries and the bytes of its temporaries. None where the product is made from the other kernels here.
    multiply_sparse: Callable[[Csr, Csr, Callable[[int, int], None], Callable[[], None]], Csr] | None
    descend: Callable[[Descent], Progress]

    # (slices of shape (outer, length, inner), whether positions are wanted). Ties go as in a stable sort.
    find_middles: Callable[[Tensor, bool], Middles]
    # (that shape, the size of a value, whether positions are wanted): the bytes that it takes besides its results.
    middles_workspace: Callable[[Shape, int, bool], int]

    # Held during each Fourier transform, and while the plans of transforms are dropped.
    fft_lock: AbstractContextManager[Any]
    # (the bytes of a whole spectrum, and of its longest line whose length has a large prime factor): the library's own.
    fft_workspace: Callable[[int, int], int]
    # Whether a transform to real values needs zero imaginary parts in the bins that have no mirror image.
    needs_hermitian_input: bool

    # For each hand-written kernel: whether it serves, or why the plain one does.
    hand_written: Callable[[], dict[str, str]] = dict


_active: Backend


def active() -> Backend:
    return _active


def activate(backend: Backend) -> None:
    global _active
    _active = backend
