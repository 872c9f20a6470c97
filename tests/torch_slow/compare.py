"""Runs an entry of torch's own op table on the CPU and on the device, and compares values and gradients."""

import itertools
import random
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

import gradwire

# The table's helper for random ops takes any tensor of the device's type for one of torch's own lazy backend.
torch._lazy = SimpleNamespace(mark_step=lambda: None)

CPU = torch.device("cpu")
# Their results are random, or memory that was never written, so only shapes and types can agree.
UNPREDICTABLE = {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal", "uniform"),
    *("rand_like", "randint", "randint_like", "randn", "randn_like", "resize_", "resize_as_"),
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *(f"nn.functional.{name}" for name in ("dropout", "dropout2d", "dropout3d", "alpha_dropout", "rrelu")),
    "nn.functional.feature_alpha_dropout",
}


class Verdict(NamedTuple):
    # "agrees", "refused", "wrong", "unpredictable", or "untried" if the CPU runs no sample of the type.
    outcome: str
    detail: str = ""


def moved(tree, device, widen):
    """Each tensor keeps its place in its memory, so that views reach the device as views."""

    def move(x):
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if not isinstance(x, torch.Tensor):
            return x
        dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
        if x.layout is not torch.strided:
            return x.detach().to(device, dtype, copy=True).requires_grad_(x.requires_grad)
        memory = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
        placed = memory.to(device, dtype, copy=True).as_strided(x.shape, x.stride(), x.storage_offset())
        return placed.requires_grad_(x.requires_grad)

    return tree_map(move, tree, is_leaf=lambda x: isinstance(x, torch.Size))


def _cotangent(x, generator):
    drawn = torch.randn(x.shape, dtype=torch.cfloat if x.is_complex() else torch.float32, generator=generator)
    dense = drawn.to(x.device, x.dtype)
    return dense if x.layout is torch.strided else dense.sparse_mask(x.detach())


def evaluate(entry, sample, device, widen=False):
    """The results, the gradients for fixed random cotangents, and the operands afterwards."""
    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), device, widen)
    if entry.name == "tensor_split":
        # torch demands that the places to split at be on the CPU.
        args = (args[0], *sample.args)
    operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    results = tree_leaves(entry(*args, **kwargs))
    outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    leaves, gradients = [x for x in operands if x.requires_grad], []
    if outputs and leaves:
        generator = torch.Generator().manual_seed(0)
        found = torch.autograd.grad(outputs, leaves, [_cotangent(x, generator) for x in outputs], allow_unused=True)
        gradients = [torch.zeros(x.shape) if each is None else each for each, x in zip(found, leaves, strict=True)]
    return {"results": results, "gradients": gradients, "operands": operands}


def _comparable(x):
    if isinstance(x, torch.Tensor):
        return x.detach().to_dense().resolve_conj().resolve_neg()
    return x if isinstance(x, bool | int | float | complex) else str(x)


def _difference(found, expected):
    try:
        pair = tree_map(_comparable, (found, expected))
        torch.testing.assert_close(*pair, rtol=1e-3, atol=1e-4, equal_nan=True, check_dtype=False)
    except AssertionError as error:
        return str(error)
    return None


def _forms(found):
    return [(x.shape, x.dtype, x.layout) for x in found["results"] if isinstance(x, torch.Tensor)]


def _fault(entry, sample, found, expected):
    if _forms(found) != _forms(expected):
        return f"{_forms(found)} is not {_forms(expected)}"
    dropout = sample.args[9] if "multi_head_attention" in entry.name else sample.kwargs.get("dropout_p")
    if entry.name in UNPREDICTABLE or dropout:
        return None
    difference = _difference(found, expected)
    # Where the CPU's own rounding is the larger error, its answer in double precision decides.
    return difference and _difference(found, evaluate(entry, sample, CPU, widen=True)) and difference


def _samples(entry, dtype, count):
    torch.manual_seed(0)
    needs_gradient = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    samples = list(itertools.islice(entry.sample_inputs("cpu", dtype, requires_grad=needs_gradient), 1000))
    return samples if len(samples) <= count else random.Random(0).sample(samples, count)


def judge(entry, remote, count=60, dtype=torch.float32):
    """One wrong sample makes an entry wrong. It agrees only if every sample tried does."""
    verdict = Verdict("untried")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in _samples(entry, dtype, count) if dtype in entry.supported_dtypes("cpu") else ():
            try:
                expected = evaluate(entry, sample, CPU)
            except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
                continue
            try:
                found = remote.get(evaluate(entry, sample, remote.device))
            except (RuntimeError, gradwire.InvalidArgument) as error:
                verdict = Verdict("refused", f"{type(error).__name__}: {error} in {sample.summary()}")
                continue
            if fault := _fault(entry, sample, found, expected):
                return Verdict("wrong", f"{fault} in {sample.summary()}")
            if verdict.outcome == "untried":
                verdict = Verdict("unpredictable" if entry.name in UNPREDICTABLE else "agrees")
    return verdict
