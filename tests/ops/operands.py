"""Random operands in every form that a caller can pass, each with its dense meaning."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
import torch

from gradwire import Coo, Csr

INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
EXACT = (torch.bool, *INTEGERS)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
COMPLEX = (torch.complex64, torch.complex128)
TYPES = EXACT + FLOATS + COMPLEX


def is_inexact(dtype):
    return dtype.is_floating_point or dtype.is_complex


@dataclass(frozen=True)
class Form:
    # "torch", "container", or SciPy's "array" or "matrix".
    holder: str
    layout: str
    index: torch.dtype = torch.int64
    # Shuffled, with duplicates.
    messy: bool = False
    dense_dims: int = 0
    empty: bool = False
    numpy: bool = False

    def holds(self, arg):
        if self.empty and (arg.is_full or arg.values == "positive definite"):
            return False
        if self.holder in ("array", "matrix"):
            return len(arg.shape) == 2
        return self.layout == "coo" or len(arg.shape) in (2, 3)


TORCH_FORMS = {
    "coo": Form("torch", "coo"),
    "coo-uncoalesced": Form("torch", "coo", messy=True),
    "coo-hybrid": Form("torch", "coo", messy=True, dense_dims=1),
    "coo-empty": Form("torch", "coo", empty=True),
    "csr": Form("torch", "csr"),
    "csr-int32": Form("torch", "csr", torch.int32, messy=True),
    "csc": Form("torch", "csc"),
    "Coo-int32": Form("container", "coo", torch.int32, messy=True),
    "Csr": Form("container", "csr", messy=True),
    "Csr-int32-empty": Form("container", "csr", torch.int32, empty=True),
}
NUMPY_FORMS = {
    "coo_array": Form("array", "coo", messy=True, numpy=True),
    "csr_matrix": Form("matrix", "csr", torch.int32, messy=True, numpy=True),
    "csc_array": Form("array", "csc", numpy=True),
    "Coo-hybrid": Form("container", "coo", messy=True, dense_dims=1, numpy=True),
    "Csr-int32": Form("container", "csr", torch.int32, messy=True, numpy=True),
}


@dataclass(frozen=True)
class Arg:
    shape: tuple
    is_sparse: bool
    # "any", which has zeros too, "nonzero", "positive", "above one", "fraction", "share", "distinct",
    # "with nan" or "positive definite".
    values: str = "any"
    density: float = 0.5
    # The sample needs its entries, so it has no empty form.
    is_full: bool = False


def S(*shape, **options):
    return Arg(shape, True, **options)


def D(*shape, **options):
    return Arg(shape, False, **options)


def draw(rng, shape, dtype, values="nonzero"):
    """Small multiples of a quarter, which every type holds exactly, in NumPy's widest type."""
    drawn = rng.integers(1, 10, shape)
    if values == "above one":
        return np.asarray(draw(rng, shape, dtype, "positive") + (dtype != torch.bool))
    if values == "share":
        return np.asarray(draw(rng, shape, dtype, "positive") / 4)
    if values == "distinct":
        return (rng.permutation(drawn.size).reshape(shape) - 3 * dtype.is_signed) / (4 if is_inexact(dtype) else 1)
    if values == "fraction":
        return np.asarray(draw(rng, shape, dtype, "any") / 4) if is_inexact(dtype) else np.zeros(shape, np.int64)
    if dtype == torch.bool:
        drawn = np.ones(shape, np.int64)
    elif dtype.is_signed and values != "positive":
        drawn = drawn * rng.choice([-1, 1], shape)
    if dtype.is_complex:
        drawn = drawn + 1j * rng.integers(1, 10, shape) * rng.choice([-1, 1], shape)
    if is_inexact(dtype):
        drawn = drawn / 4
    if values in ("any", "with nan"):
        drawn = drawn * (rng.random(shape) > 0.2) + 0
    if values == "with nan" and is_inexact(dtype):
        drawn = np.where(rng.random(shape) < 0.3, np.nan, drawn)
    return np.asarray(drawn)


class Operand:
    """`given` is what the caller passes, `dense` what it means, and `stored` which elements it stores."""

    def __init__(self, rng, arg, form, dtype):
        self.form, self.is_sparse, self.dtype = form, arg.is_sparse, dtype
        self.dense = draw(rng, arg.shape, dtype, arg.values)
        self.stored = np.ones(arg.shape, bool)
        if not arg.is_sparse:
            self.given = self.leaf = self._array(self.dense, dtype)
            return
        self.blocks = self._draw_pattern(rng, arg)
        trailing = (1,) * (len(arg.shape) - self.blocks.ndim)
        self.stored = np.broadcast_to(self.blocks.reshape(self.blocks.shape + trailing), arg.shape).copy()
        self.dense = np.where(self.stored, self.dense, 0)
        self.indices, self.values = self._list(rng)
        self.given = self._hold()
        self.leaf = self.given.values if form.holder == "container" else self.given

    def _array(self, array, dtype):
        tensor = torch.tensor(array.copy()).to(dtype)
        return tensor.numpy() if self.form.numpy else tensor

    def _draw_pattern(self, rng, arg):
        form = self.form
        shape = arg.shape[: max(len(arg.shape) - form.dense_dims, 1)]
        blocks = np.asarray(rng.random(shape) < (0 if form.empty else arg.density))
        if arg.values == "positive definite":
            upper = np.triu(self.dense * (rng.random(arg.shape) < arg.density) * (self.dtype != torch.bool), 1)
            self.dense = (
                upper + upper.conj().T + np.eye(len(upper), dtype=int) * (1 if self.dtype == torch.bool else 40)
            )
            return self.dense != 0 if len(shape) == 2 else np.ones(shape, bool)
        if self._needs_equal_batches():
            for batch in blocks[1:]:
                batch[...] = rng.permutation(blocks[0].reshape(-1)).reshape(batch.shape)
        return blocks

    def _needs_equal_batches(self):
        return self.form.holder == "torch" and self.form.layout != "coo" and self.dense.ndim == 3

    def _list(self, rng):
        indices, values = np.argwhere(self.blocks).T, self.dense[self.blocks]
        if self.form.messy and not self._needs_equal_batches():
            twice = np.flatnonzero(rng.random(len(values)) < 0.4)
            # Where there is a sign, the parts differ in it, so an op that skips adding them up goes wrong.
            part = np.full_like(values[twice], 3) if self.dtype.is_signed else values[twice] // 2
            values[twice] -= part
            indices, values = np.hstack([indices, indices[:, twice]]), np.concatenate([values, part])
            order = rng.permutation(len(values))
            indices, values = indices[:, order], values[order]
        if self.form.layout != "coo":
            order = np.argsort(self._lines(indices)[0], kind="stable")
            indices, values = indices[:, order], values[order]
        return indices, values

    def _lines(self, indices):
        """Each entry's compressed row or column, counted through the batches, and how many a batch has."""
        major = -1 if self.form.layout == "csc" else -2
        length = self.dense.shape[major]
        return indices[major] + (indices[0] * length if len(indices) == 3 else 0), length

    def _hold(self):
        form, shape = self.form, self.dense.shape
        values = self._array(self.values, self.dtype)
        if form.layout == "coo":
            indices = self._array(self.indices, form.index)
            if form.holder == "container":
                return Coo(indices, values, shape)
            if form.holder == "torch":
                return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=not form.messy)
            return getattr(scipy.sparse, f"coo_{form.holder}")((values, tuple(indices)), shape)
        lines, length = self._lines(self.indices)
        batch = shape[:-2]
        counts = np.bincount(lines, minlength=int(np.prod(batch)) * length).reshape(*batch, length)
        offsets = self._array(np.concatenate([np.zeros((*batch, 1), int), counts.cumsum(-1)], -1), form.index)
        plain = self._array(self.indices[-2 if form.layout == "csc" else -1], form.index)
        if form.holder == "container":
            return Csr(offsets.reshape(-1), plain, values, shape)
        if form.holder != "torch":
            return getattr(scipy.sparse, f"{form.layout}_{form.holder}")((values, plain, offsets), shape)
        each = (*batch, len(plain) // max(int(np.prod(batch)), 1))
        layout = getattr(torch, f"sparse_{form.layout}")
        return torch.sparse_compressed_tensor(offsets, plain.reshape(each), values.reshape(each), shape, layout=layout)

    def mirror(self, dtype):
        """A dense leaf that stands for `leaf`, and the dense form as a function of it."""
        by_entry = self.is_sparse and self.form.holder == "container" and not self.form.numpy
        leaf = torch.tensor((self.values if by_entry else self.dense).copy()).to(dtype)
        leaf.requires_grad_(is_inexact(dtype))
        if by_entry:
            keys = np.array(self.blocks.strides, np.int64) @ self.indices
            rows = leaf.new_zeros(self.blocks.size, *leaf.shape[1:])
            dense = rows.index_add(0, torch.tensor(keys), leaf).reshape(self.dense.shape)
        else:
            dense = torch.where(torch.tensor(self.stored), leaf, torch.zeros((), dtype=dtype))
        if self.is_sparse:
            dense.stored, dense.blocks = torch.tensor(self.stored), torch.tensor(self.blocks)
        return leaf, dense
