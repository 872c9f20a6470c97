"""Runs an entry of torch's own op table on the CPU and on the device, and compares values and gradients."""

import itertools
import random
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_map

import gradwire

# The table's helper for random ops takes any tensor of the device's type for one of torch's own lazy backend.
torch._lazy = SimpleNamespace(mark_step=lambda: None)

SAMPLES = 24
# Their results are random, or memory that was never written, so only shapes and types can agree.
UNPREDICTABLE = [
    "bernoulli",
    "cauchy",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "normal",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "uniform",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "nn.functional.dropout",
    "nn.functional.dropout2d",
    "nn.functional.dropout3d",
    "nn.functional.alpha_dropout",
    "nn.functional.feature_alpha_dropout",
    "nn.functional.rrelu",
    "resize_",
    "resize_as_",
]


class Verdict(NamedTuple):
    # "agrees", "refused", "wrong", "unpredictable", or "untried" if the CPU runs no sample in float32.
    outcome: str
    detail: str = ""


def moved(tree, device):
    """Each tensor keeps its place in its memory, so that views reach the device as views."""

    def move(x):
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if not isinstance(x, torch.Tensor):
            return x
        if x.layout is not torch.strided:
            return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)
        memory = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
        placed = memory.to(device, copy=True).as_strided(x.shape, x.stride(), x.storage_offset())
        return placed.requires_grad_(x.requires_grad)

    return tree_map(lambda x: tuple(x) if isinstance(x, torch.Size) else move(x), tree, is_leaf=_is_size)


def _is_size(x):
    return isinstance(x, torch.Size)


def evaluate(entry, sample, device):
    """The results, the gradients for fixed random cotangents, and the operands afterwards."""
    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), device)
    if entry.name == "tensor_split":
        # torch demands that the places to split at be on the CPU.
        args = (args[0], *sample.args)
    operands = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
    results = tree_flatten(entry(*args, **kwargs))[0]
    outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    leaves = [x for x in operands if x.requires_grad]
    gradients = []
    if outputs and leaves:
        generator = torch.Generator().manual_seed(0)
        cotangents = [torch.randn(x.shape, dtype=x.dtype, generator=generator).to(x.device) for x in outputs]
        cotangents = [
            each if x.layout is torch.strided else each.sparse_mask(x.detach())
            for each, x in zip(cotangents, outputs, strict=True)
        ]
        found = torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
        gradients = [
            torch.zeros(x.shape, dtype=x.dtype) if each is None else each for each, x in zip(found, leaves, strict=True)
        ]
    return {"results": results, "gradients": gradients, "operands": operands}


def comparable(x):
    if isinstance(x, torch.Tensor):
        return x.detach().to_dense().resolve_conj().resolve_neg()
    return x if isinstance(x, bool | int | float | complex) else str(x)


def forms(found):
    return [(x.shape, x.dtype, x.layout) for x in found["results"] if isinstance(x, torch.Tensor)]


def is_random(entry, sample):
    return (
        entry.name in UNPREDICTABLE or sample.kwargs.get("dropout_p") or ("multi_head" in entry.name and sample.args[9])
    )


def chosen_samples(entry, count):
    torch.manual_seed(0)
    samples = list(
        itertools.islice(entry.sample_inputs("cpu", torch.float32, requires_grad=entry.supports_autograd), 400)
    )
    return samples if len(samples) <= count else random.Random(0).sample(samples, count)


def judge(entry, remote, count=SAMPLES):
    """One wrong sample makes an entry wrong. It agrees only if every sample does."""
    if torch.float32 not in entry.supported_dtypes("cpu"):
        return Verdict("untried")
    verdict = Verdict("untried")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in chosen_samples(entry, count):
            try:
                expected = evaluate(entry, sample, torch.device("cpu"))
            except (RuntimeError, TypeError, ValueError, IndexError):
                continue
            try:
                found = remote.get(evaluate(entry, sample, remote.device))
            except gradwire.ServerError:
                raise
            except Exception as error:
                if verdict.outcome != "refused":
                    verdict = Verdict("refused", f"{type(error).__name__}: {error} in {sample.summary()}")
                continue
            try:
                assert forms(found) == forms(expected), f"{forms(found)} is not {forms(expected)}"
                if not is_random(entry, sample):
                    torch.testing.assert_close(
                        *tree_map(comparable, (found, expected)), rtol=1e-3, atol=1e-4, equal_nan=True
                    )
            except AssertionError as error:
                return Verdict("wrong", f"{error} in {sample.summary()}")
            if verdict.outcome == "untried":
                verdict = Verdict("unpredictable" if entry.name in UNPREDICTABLE else "agrees")
    return verdict
