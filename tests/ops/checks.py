"""Runs one sample of the table, and compares its result and derivatives with the dense reference."""

import zlib
from contextlib import contextmanager

import numpy as np
import torch

from tests.ops.operands import Operand, draw, is_inexact
from tests.ops.results import assert_close, assert_stores, densified, layout_of, widest
from tests.ops.table import widened


def samples_of(row, form, dtype):
    """The samples that this form and type can make."""
    if dtype in row.refused_types:
        return []
    return [sample for sample in row.samples if dtype in sample.only and all(map(form.holds, sample.sparse))]


class Case:
    """`other` is the form of every sparse operand but the first."""

    def __init__(self, row, sample, form, dtype, other=None, seed=0):
        self.row, self.sample, self.dtype = row, sample, dtype
        self.label = f"{row.name} of {sample} as {form}, then {other}, in {dtype}"
        self.rng = np.random.default_rng([zlib.crc32(self.label.encode()), seed])
        self.operands, self.first_sparse, self.numpy = [], None, form.numpy
        for arg in sample.tensors:
            is_other = other and self.first_sparse and other.holds(arg)
            self.operands.append(Operand(self.rng, arg, other if is_other else form, dtype))
            if arg.is_sparse:
                self.first_sparse = self.first_sparse or form
        self.given = [operand.given for operand in self.operands]

    @contextmanager
    def named(self):
        try:
            yield
        except Exception as error:
            error.add_note(self.label)
            raise

    def _refer(self):
        row, sample, dtype = self.row, self.sample, self.dtype
        torch.set_default_dtype(torch.float64 if self.numpy else torch.float32)
        self.gives = (sample.gives or row.gives)(dtype)
        torch.set_default_dtype(torch.float32)
        working = torch.float64 if is_inexact(self.gives) or is_inexact(dtype) else torch.int64
        working = widened(dtype) if row.exact else torch.complex128 if dtype.is_complex else working
        self.mirrors, dense = zip(*(operand.mirror(working) for operand in self.operands), strict=True)
        expected = row.reference(*sample.filled(dense), **sample.kwargs)
        stored = [x.stored if x.is_sparse else each for x, each in zip(self.operands, dense, strict=True)]
        self.stored = row.pattern(*sample.filled(stored), **sample.kwargs)
        self.expected = expected if self.stored is None else torch.where(torch.tensor(self.stored), expected, 0)

    def _layout(self, form, layout, ndim, dense_dims=0):
        layout = layout if ndim in (2, 3) else "coo"
        if form.holder == "torch":
            return f"sparse_{layout if ndim == 2 else 'coo'}"
        fits_scipy = ndim == 2 or (form.holder, layout) == ("array", "coo")
        if form.holder != "container" and fits_scipy and not dense_dims and self.gives != torch.float16:
            return f"{layout}_{form.holder}"
        return "Coo" if layout == "coo" else "Csr"

    def _check_result(self, result):
        if isinstance(result, bool):
            result = np.array(result) if self.numpy else torch.tensor(result)
        values = result if isinstance(result, torch.Tensor) else getattr(result, "values", result)
        assert isinstance(values, torch.Tensor) != self.numpy
        assert densified(result)[0].dtype == self.gives
        assert_close(result, self.expected)
        if self.stored is None:
            assert layout_of(result) == "dense"
            return
        assert_stores(result, self.stored)
        if form := self.first_sparse:
            layout = self.row.layout or form.layout
            if layout == "csc" and form.holder == "torch":
                layout = "csr"
            elif form.layout == "csc" and form.numpy and layout == "csr":
                layout = "csc"
            dense_dims = values.ndim - 1 if layout_of(result) == "Coo" else 0
            assert layout_of(result) == self._layout(form, layout, result.ndim, dense_dims)

    def _coarser_type(self):
        return max(self.dtype, self.gives, key=lambda dtype: torch.finfo(dtype).eps)

    def _check_gradient(self, operand, found, expected):
        """A sparse leaf's gradient is on its pattern and in its layout."""
        assert densified(found)[0].dtype == self.dtype
        assert_close(found, expected, self._coarser_type())
        if operand.is_sparse and (self.numpy or operand.form.holder == "torch"):
            assert_stores(found, operand.stored)
            # torch cannot put CSC into `.grad`.
            layout = "coo" if operand.form.layout == "csc" and not self.numpy else operand.form.layout
            assert layout_of(found) == self._layout(operand.form, layout, found.ndim)

    def _cotangents(self, tensors):
        return [torch.tensor(draw(self.rng, x.shape, x.dtype)).to(x.dtype) for x in tensors]

    def _has_gradient(self):
        return is_inexact(self.dtype) and is_inexact(self.gives) and self.row.is_differentiable

    def check_forward(self, remote):
        with self.named():
            self._refer()
            self._check_result(self.row.call(remote, self.sample, self.given))

    def check(self, remote, order=2, call=None):
        """Through torch's autograd."""
        with self.named():
            self._refer()
            leaves = [operand.leaf.requires_grad_(is_inexact(self.dtype)) for operand in self.operands]
            result = (call or self.row.call)(remote, self.sample, self.given)
            self._check_result(result)
            if not self._has_gradient():
                assert not getattr(result, "requires_grad", False)
            else:
                output = result if isinstance(result, torch.Tensor) else result.to_dense()
                self._check_derivatives(output, leaves, min(order, self.sample.order))

    def _check_derivatives(self, output, leaves, order):
        (cotangent,) = self._cotangents([output])
        mirrored = widest(cotangent).requires_grad_()
        found = _gradients([output], leaves, [cotangent.requires_grad_(order > 1)], order > 1)
        expected = _gradients([self.expected], self.mirrors, [mirrored], order > 1)
        for operand, gradient, reference in zip(self.operands, found, expected, strict=True):
            assert gradient is not None
            self._check_gradient(operand, gradient, _or_zeros(reference, gradient))
        if order < 2:
            return
        directions = self._cotangents(leaves)
        found = _gradients(found, [*leaves, cotangent], directions)
        mirrors = [*self.mirrors, mirrored]
        expected = _gradients(expected, mirrors, map(widest, directions))
        for operand, gradient, reference, mirror in zip([*self.operands, None], found, expected, mirrors, strict=True):
            reference = _or_zeros(reference, mirror)
            if gradient is None:
                assert not reference.any()
            elif operand:
                self._check_gradient(operand, gradient, reference)
            else:
                assert_close(gradient, reference, self._coarser_type())

    def check_vjp(self, remote):
        with self.named():
            self._refer()
            result, pullback = remote.vjp(lambda *tensors: self.row.call(remote, self.sample, tensors), *self.given)
            self._check_result(result)
            if not is_inexact(self.dtype):
                assert pullback(np.ones(result.shape)) == (None,) * len(self.given)
            if not self._has_gradient():
                return
            cotangent = torch.tensor(draw(self.rng, result.shape, self.gives))
            expected = _gradients([self.expected], self.mirrors, [cotangent])
            for operand, gradient, reference in zip(self.operands, pullback(cotangent.numpy()), expected, strict=True):
                self._check_gradient(operand, gradient, _or_zeros(reference, gradient))


def _or_zeros(gradient, like):
    return torch.zeros(tuple(like.shape)) if gradient is None else gradient


def _gradients(outputs, leaves, cotangents, create_graph=False):
    seeds = [(x, seed) for x, seed in zip(outputs, cotangents, strict=True) if x is not None and x.requires_grad]
    if not seeds:
        return [None] * len(leaves)
    outputs, cotangents = zip(*seeds, strict=True)
    return torch.autograd.grad(outputs, leaves, cotangents, create_graph=create_graph, allow_unused=True)


def cases(row, forms, dtypes):
    """Every sample in each form and type; one with no sparse operand needs only the first form."""
    for number, form in enumerate(forms):
        for dtype in dtypes:
            for sample in samples_of(row, form, dtype):
                if sample.sparse or not number:
                    yield Case(row, sample, form, dtype)
