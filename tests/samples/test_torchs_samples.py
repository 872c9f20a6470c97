"""torch's own samples for every op that a `remote.*` method offers by name. None may give another answer."""

import re
import warnings
from operator import attrgetter

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import gradwire
from gradwire.api.ops import Ops
from gradwire.api.ops.fft import FftOps
from gradwire.api.ops.sparse import SparseOps
from tests.samples.explained import ABSENT, CALLS, REFUSALS
from tests.support.servers import ROOT

pytest.importorskip("expecttest")
from tests.support.op_table import SampleInput, op_db

TYPES = (torch.float32, torch.float64, torch.complex128, torch.int64)
OFFERED = {*dir(Ops), *(f"fft.{name}" for name in dir(FftOps)), *(f"sparse.{name}" for name in dir(SparseOps))}
SPARSE_UNARY = {"abs", "neg", "sqrt", "relu", "tanh", "conj", "isnan"}


def name_of(info):
    return info.name.removeprefix("nn.functional.")


def samples_of(info, dtype):
    yield from info.sample_inputs("cpu", dtype)
    for layout in (torch.sparse_coo, torch.sparse_csr):
        if name_of(info) in ("mul", "sum"):
            yield from info.sample_inputs_sparse(layout, "cpu", dtype)
        elif name_of(info) in SPARSE_UNARY and info.supports_sparse_layout(layout):
            # torch tests these on its dense samples, converted.
            matrices = (sample for sample in info.sample_inputs("cpu", dtype) if sample.input.ndim == 2)
            yield from (SampleInput(sample.input.to_sparse(layout=layout)) for sample in matrices)


def dense(x):
    return torch.as_tensor(x).detach().to_dense() if isinstance(x, bool) else x.to_dense()


def outcome(function, sample, is_differentiated):
    """The results, and the gradients of a fixed random combination of them."""
    leaves = []

    def leaf(x):
        if is_differentiated and isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()):
            leaves.append(x.detach().clone().requires_grad_())
            return leaves[-1]
        return x

    first, args, kwargs = tree_map(leaf, (sample.input, sample.args, sample.kwargs))
    returned = function(first, *args, **kwargs)
    results = [dense(x) for x in (returned if isinstance(returned, tuple | list) else [returned])]
    outputs = [x for x in results if x.requires_grad]
    if not outputs:
        return results, []
    random = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(x.shape, dtype=x.dtype, generator=random) for x in outputs]
    gradients = torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
    return results, [
        torch.zeros(x.shape, dtype=x.dtype) if found is None else dense(found)
        for x, found in zip(leaves, gradients, strict=True)
    ]


def gradients_by_dense_form(function, sample):
    """torch's own sparse gradients are often missing or wrong, so these are the dense ones at the stored positions."""
    arguments = (sample.input, sample.args, sample.kwargs)
    first, args, kwargs = tree_map(lambda x: x.to_dense() if isinstance(x, torch.Tensor) else x, arguments)
    gradients = outcome(function, SampleInput(first, args=args, kwargs=kwargs), True)[1]
    leaves = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    leaves = [x for x in leaves if x.is_floating_point() or x.is_complex()]
    return [torch.where(stored(x), gradient, 0) for x, gradient in zip(leaves, gradients, strict=bool(gradients))]


def stored(x):
    if x.layout == torch.strided:
        return torch.tensor(True)
    x = x.detach().to_sparse_coo().coalesce()
    return torch.sparse_coo_tensor(x.indices(), torch.ones(x.values().shape), x.shape).to_dense() != 0


@pytest.mark.parametrize("info", [info for info in op_db if name_of(info) in OFFERED], ids=lambda info: info.full_name)
def test_values_and_gradients(remote, info):
    name, compared, faults = name_of(info), 0, []
    ours, theirs = CALLS.get(name, lambda method, own: (method, own))(attrgetter(name)(remote), info.op)
    for dtype in (dtype for dtype in TYPES if info.supports_dtype(dtype, "cpu")):
        has_gradient = (
            info.supports_autograd and dtype in info.supported_backward_dtypes("cpu") and dtype != torch.float32
        )
        for sample in samples_of(info, dtype):
            is_dense = all(
                x.layout == torch.strided
                for x in tree_leaves((sample.input, sample.args))
                if isinstance(x, torch.Tensor)
            )
            try:
                with warnings.catch_warnings(action="ignore"):
                    expected = outcome(theirs, sample, has_gradient and is_dense)
                    if has_gradient and not is_dense:
                        expected = expected[0], gradients_by_dense_form(theirs, sample)
            except (RuntimeError, IndexError):
                continue
            try:
                found = outcome(ours, sample, bool(expected[1]))
                tolerance = 1e-4 if dtype in (torch.float32, torch.int64) else 1e-7
                torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
                compared += 1
            except (gradwire.InvalidArgument, TypeError) as error:
                if not any(re.search(pattern, f"{name}: {error}") for pattern in REFUSALS):
                    faults.append(f"refused: {error}")
            except AssertionError as error:
                faults.append(f"wrong: {' '.join(str(error).split())} for {sample.summary()}")
    assert not faults, "\n".join([f"{len(faults)} samples", *list(dict.fromkeys(faults))[:3]])
    assert compared or info.full_name in ABSENT


def test_the_docs_explain_each_refusal():
    page = (ROOT / "docs/differences.md").read_text()
    assert [words for words in REFUSALS.values() if words not in page] == []
