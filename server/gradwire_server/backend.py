"""The record of everything that differs between a CPU and a GPU, and the one that this process uses.

`kernels/choice.py` chooses it. All other code calls `active()`, and never asks a tensor where it lives.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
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


class WindowTask(NamedTuple):
    """Every window of `size` that fits in a block, whose first dim is a batch and whose memory is contiguous."""

    block: Tensor
    size: Shape
    # Which middles are wanted: 0 is the lower, and 1 the upper.
    sides: tuple[int, ...]
    # Raises if the caller has gone.
    check: Callable[[], None] = lambda: None


class RealTransform(NamedTuple):
    """A forward cosine or sine transform, in SciPy's terms."""

    is_sine: bool
    type: int
    norm: str
    is_orthogonal: bool


class KrylovTask(NamedTuple):
    """One run of a Krylov method from zero, on each column of `residual`, which it overwrites."""

    # The system's matrix times a dense one.
    multiply: Callable[[Tensor], Tensor]
    inverse_diagonal: Tensor
    residual: Tensor
    # A column is done once the squared norm of its residual, or of that times `inverse_diagonal`, is within its goal.
    judges_preconditioned: bool
    goal: Tensor
    most_steps: int
    # Raises if the caller has gone.
    check: Callable[[], None]
    # (bytes): reserves them within a block, for a method that keeps more than a few vectors.
    holding: Callable[[int], AbstractContextManager[None]]


class KrylovResult(NamedTuple):
    solution: Tensor
    steps: int
    # False if a step showed that the matrix is not positive definite.
    is_definite: bool


class Runs(NamedTuple):
    """Terms sorted by the slot that they add to, out of `total_count` slots. Its arrays are contiguous int64."""

    # For each term in that order: its slot, its position among the unsorted terms, and any factor, as a double.
    slots: Tensor
    sources: Tensor
    weights: Tensor | None
    # Where each slot's run starts, and where the last one ends. A compact form lists only runs of slots that occur.
    crow: Tensor
    is_compact: bool
    total_count: int
    # A bound on the length of a run.
    longest: int


class Attention(NamedTuple):
    """The operands are of one type, and of shape (batch, heads, length, features)."""

    query: Tensor
    key: Tensor
    value: Tensor
    # Added to the scores, to whose shape it broadcasts.
    bias: Tensor | None
    is_causal: bool
    scale: float
    dropout: float
    seed: int
    # Raises if the caller has gone.
    check: Callable[[], None] = lambda: None


class AttentionForm(NamedTuple):
    """What decides whether a fused kernel can serve."""

    dtype: torch.dtype
    batch: int
    heads: int
    features: int
    value_features: int
    has_bias: bool
    has_dropout: bool


class FusedAttention(Protocol):
    """A kernel of torch's that never holds all the scores at once."""

    def suits(self, form: AttentionForm, *, for_bias: bool = False) -> bool:
        """Whether it is expected to serve. With `for_bias`, also for the bias's gradient."""

    def serves(self, form: AttentionForm, *, for_bias: bool = False) -> bool:
        """The same, for certain, which may take a trial on the device."""

    def forward(self, task: Attention) -> tuple[Tensor, Tensor]:
        """The result, and the logsumexp of each row of scores."""

    def backward(
        self, task: Attention, result: Tensor, logsumexp: Tensor, cotangent: Tensor, for_bias: bool
    ) -> tuple[Tensor | None, ...]:
        """The gradients of the query, the key, the value, and with `for_bias` of the broadcast bias."""

    def dropout_mask(self, task: Attention) -> Tensor:
        """Which weights `forward` keeps."""


# Takes two arrays of increasing keys, and gives the combined keys and an array of positions for each operand.
Merge = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Backend:
    name: str
    # Whether these are the kernels written for a GPU, which tests also run on CPU tensors. Reading a value makes the
    # host wait for a GPU, so they avoid that, and their checks on data are collected and read together.
    is_for_gpu: bool

    # (values): the same, with any NaN or zero that a sort by bits would misplace replaced by its usual form.
    comparable: Callable[[Tensor], Tensor]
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
    # Conjugate gradients, preconditioned by the inverse diagonal.
    conjugate_gradients: Callable[[Csr, KrylovTask], KrylovResult]
    # (the transposes of triangles l and u with unit diagonals, b, transposed): solves `l u x = b`, or its transpose.
    # The diagonal of l is stored as ones, and that of u as zeros.
    substitute: Callable[[Csr, Csr, Tensor, bool], Tensor]

    # (slices of shape (outer, length, inner), whether positions are wanted). Ties go as in a stable sort.
    find_middles: Callable[[Tensor, bool], Middles]
    # (that shape, the size of a value, whether positions are wanted): the bytes that it takes besides its results.
    middles_workspace: Callable[[Shape, int, bool], int]
    # For each side, the flat position in the block of each window's middle, or of a NaN if it has only those. Ties go
    # as in a stable sort of the window. Two sides may come as one if they are the same in every window.
    find_window_middles: Callable[[WindowTask], list[Tensor]]
    # (the block's shape, the window's, the size of a value, the number of sides): the bytes besides its results.
    windows_workspace: Callable[[Shape, Shape, int, int], int]
    # How many values a block should have.
    window_block: int

    # Held during each Fourier transform, and while the plans of transforms are dropped.
    fft_lock: AbstractContextManager[Any]
    # (the bytes of a whole spectrum, and of its longest line whose length has a large prime factor): the library's own.
    fft_workspace: Callable[[int, int], int]
    # Whether a transform to real values needs zero imaginary parts in the bins that have no mirror image.
    needs_hermitian_input: bool

    # Whether tensors are on a CUDA device, with its tensor cores and the fused kernels that only it has.
    is_cuda: bool = False
    # (floating terms of shape (outer, terms, inner), their runs): the sums, of shape (outer, slots, inner).
    # None where sums are made by `accumulate`, with no sort.
    add_runs: Callable[[Tensor, Runs], Tensor] | None = None
    # Whether `add_runs` needs no copy of the terms, as its plain version does.
    adds_runs_in_place: Callable[[], bool] = bool
    fused_attention: FusedAttention | None = None
    # (real values, dims, which transform). None where it is made from Fourier transforms.
    real_transform: Callable[[Tensor, list[int], RealTransform], Tensor] | None = None
    # (values, results, the size of a partial result): the bytes that a reduction over outer dims may take.
    reduce_workspace: Callable[[int, int, int], int] | None = None

    # For each hand-written kernel: whether it serves, or why the plain one does.
    hand_written: Callable[[], dict[str, str]] = dict


_active: Backend


def active() -> Backend:
    return _active


def activate(backend: Backend) -> None:
    global _active
    _active = backend
