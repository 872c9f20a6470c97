"""Runs an entry of torch's own op table on the CPU and on the device, and compares values, gradients and errors."""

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
    *("nn.functional.feature_alpha_dropout", "pca_lowrank", "svd_lowrank"),
}


class Form(NamedTuple):
    """A way to call an entry."""

    dtype: torch.dtype = torch.float32
    # How many of its samples are tried.
    count: int = 12
    is_contiguous: bool = True
    writes: str | None = None


FORMS = {
    "float32": Form(count=60),
    "bfloat16": Form(torch.bfloat16),
    "float16": Form(torch.float16),
    "strided": Form(is_contiguous=False),
    "in_place": Form(writes="in place"),
    "out": Form(writes="out"),
}
# Relative and absolute.
TOLERANCES = {torch.float32: (1e-3, 1e-4), torch.float16: (4e-3, 4e-3), torch.bfloat16: (3e-2, 3e-2)}
ERRORS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError, AttributeError)
# Only the first result counts in a half type. The others are statistics, which we keep in float32 as CUDA does.
WITH_STATISTICS = {"native_group_norm", "native_layer_norm", "native_batch_norm"}
WITH_STATISTICS |= {"_native_batch_norm_legit", "_batch_norm_with_update"}


class Verdict(NamedTuple):
    # "agrees", "refused", "wrong", "unpredictable", or "untried" if the CPU runs no sample of the form.
    outcome: str
    detail: str = ""


def moved(tree, device, widen=False):
    """Each tensor keeps its place in its memory, so that views reach the device as views, and overlaps as overlaps."""
    memories, tensors = {}, {}

    def placed(x):
        dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
        if x.layout is not torch.strided:
            return x.detach().to(device, dtype, copy=True)
        key = x.untyped_storage()._cdata, x.dtype, x.is_conj(), x.is_neg()
        if key not in memories:
            memory = x.detach().as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
            memories[key] = memory.to(device, dtype, copy=True)
        return memories[key].as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    def move(x):
        if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
            return device
        if not isinstance(x, torch.Tensor) or x.is_meta:
            return x
        if id(x) not in tensors:
            tensors[id(x)] = placed(x).requires_grad_(x.requires_grad)
        return tensors[id(x)]

    return tree_map(move, tree, is_leaf=lambda x: isinstance(x, torch.Size))


def _cotangent(x, generator):
    drawn = torch.randn(x.shape, dtype=torch.cfloat if x.is_complex() else torch.float32, generator=generator)
    dense = drawn.to(x.device, x.dtype)
    return dense if x.layout is torch.strided else dense.sparse_mask(x.detach())


def _targets(entry, sample):
    """Tensors for `out=`, which hold other values than the results. Half are views with gaps between their elements."""

    def target(x):
        if x.layout is not torch.strided:
            raise TypeError("the result is not dense")
        return torch.ones((*x.shape, 1 + x.numel() % 2), dtype=x.dtype)[..., 0]

    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), CPU)
    results = entry(*args, **kwargs)
    return target(results) if isinstance(results, torch.Tensor) else tuple(map(target, results))


def _values_at(positions, x, dim=-1, keepdim=False):
    return x.gather(dim, positions if keepdim or not x.ndim else positions.unsqueeze(dim))


def evaluate(entry, sample, device, form, widen=False):
    """The results, the gradients for fixed random cotangents, and the operands afterwards."""
    out = {"out": _targets(entry, sample)} if form.writes == "out" else {}
    args, kwargs = moved(((sample.input, *sample.args), sample.kwargs | out), device, widen)
    if entry.name == "tensor_split":
        # torch demands that the places to split at be on the CPU.
        args = (args[0], *sample.args)
    operands = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    if form.writes == "in place":
        written = tree_map(torch.clone, args[0])
        results = tree_leaves([entry.inplace_variant(written, *args[1:], **kwargs), written])
    else:
        results = tree_leaves(entry(*args, **kwargs))
    if entry.name in WITH_STATISTICS and form.dtype is not torch.float32:
        results = results[:1]
    if entry.name == "mode" and form.dtype is not torch.float32:
        # Among a half type's many ties, any position of the value is right.
        results[1] = _values_at(results[1], *args, **kwargs)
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
    return x if isinstance(x, bool | int | float | complex) else list(str(x).encode())


def _difference(found, expected, rtol, atol):
    try:
        torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True, check_dtype=False)
    except AssertionError as error:
        return str(error)
    return None


def _is_as_exact(found, expected, exact, rtol, atol):
    """Ours may be twice as far from double precision as the CPU is, and one rounding of the largest value further."""
    if not (torch.is_tensor(expected) and expected.is_floating_point() and expected.shape == exact.shape):
        return False
    own_error, largest = (float(x.abs().nan_to_num(0, 0, 0).max()) for x in (expected.to(exact.dtype) - exact, exact))
    return not _difference(found, exact, rtol, atol + 2 * own_error + largest * torch.finfo(expected.dtype).eps)


def _forms(found):
    return [(x.shape, x.dtype, x.layout) for x in found["results"] if isinstance(x, torch.Tensor)]


def _fault(entry, sample, form, found, expected):
    if _forms(found) != _forms(expected):
        return f"{_forms(found)} is not {_forms(expected)}"
    dropout = sample.args[9] if "multi_head_attention" in entry.name else sample.kwargs.get("dropout_p")
    if entry.name in UNPREDICTABLE or dropout:
        return None
    # Like every fused attention, ours takes its gradient from the result as rounded to a half type.
    slack = 4 if "scaled_dot_product" in entry.name and form.dtype is not torch.float32 else 1
    tolerances, exact = [slack * each for each in TOLERANCES[form.dtype]], None
    for part in expected:
        for position, pair in enumerate(zip(found[part], expected[part], strict=True)):
            pair = list(map(_comparable, pair))
            if difference := _difference(*pair, *tolerances):
                exact = exact or evaluate(entry, sample, CPU, form, widen=True)
                if not _is_as_exact(*pair, _comparable(exact[part][position]), *tolerances):
                    return f"{part}[{position}]: {difference}"
    return None


def _samples(entry, form):
    has_form = {None: True, "in place": entry.inplace_variant, "out": entry.supports_out}[form.writes]
    if not has_form or form.dtype not in entry.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    has_gradient = {None: True, "in place": entry.supports_inplace_autograd, "out": False}[form.writes]
    # Among a half type's many ties, the CPU's unstable sort sends the gradients anywhere.
    has_gradient &= not (entry.name in ("msort", "mode") and form.dtype is not torch.float32)
    has_gradient &= entry.supports_autograd and form.dtype in entry.supported_backward_dtypes("cpu")
    samples = list(itertools.islice(entry.sample_inputs("cpu", form.dtype, requires_grad=has_gradient), 1000))
    samples = [sample for sample in samples if not (form.writes == "in place" and sample.broadcasts_input)]
    if entry.name == "grid_sampler_3d":
        # The others have the same settings, on millions of values, and would take minutes.
        samples = [sample for sample in samples if sample.args[0].numel() < 10_000]
    samples = samples if len(samples) <= form.count else random.Random(0).sample(samples, form.count)
    if entry.name == "nn.functional.normalize" and form.dtype is not torch.float32:
        # Along a dim of one element the gradient is 0, as the difference of two large terms. What a half type leaves of
        # it depends on the last bit of `pow`, which the CPU does not always round correctly.
        for sample in samples:
            if sample.input.ndim and sample.input.size(sample.kwargs.get("dim", 1)) == 1:
                sample.kwargs["dim"] = -1
    if "fractional_max_pool" in entry.name:
        for sample in samples:
            _fix_windows(sample, rank=int(entry.name[-2]))
    return samples if form.is_contiguous else [_with_gaps(sample) for sample in samples]


def _fix_windows(sample, rank):
    """Left to itself, each device would draw its own."""
    planes = (1, *sample.input.shape[:-rank])[-2:]
    sample.kwargs.setdefault("_random_samples", torch.rand(*planes, rank, dtype=sample.input.dtype))


def _with_gaps(sample):
    is_dense = all(x.layout is torch.strided for x in tree_leaves([sample.input, sample.args]) if torch.is_tensor(x))
    return sample.noncontiguous() if is_dense else sample


def _is_refusal(error):
    """One that names what we lack."""
    if isinstance(error, NotImplementedError):
        return "gradwire device" in str(error)
    return isinstance(error, gradwire.InvalidArgument) and "complex32 is not supported" in str(error)


def judge(entry, remote, form):
    """One wrong sample makes an entry wrong, and so does any error but a refusal. It agrees if every sample does."""
    verdict = Verdict("untried")
    with warnings.catch_warnings(action="ignore"):
        for sample in _samples(entry, form):
            try:
                expected = evaluate(entry, sample, CPU, form)
            except ERRORS:
                continue
            try:
                found = remote.get(evaluate(entry, sample, remote.device, form))
            except (*ERRORS, gradwire.Error) as error:
                if _is_refusal(error):
                    verdict = Verdict("refused", f"{error} in {sample.summary()}")
                    continue
                return Verdict("wrong", f"{error!r} in {sample.summary()}")
            if fault := _fault(entry, sample, form, found, expected):
                return Verdict("wrong", f"{fault} in {sample.summary()}")
            if verdict.outcome == "untried":
                verdict = Verdict("unpredictable" if entry.name in UNPREDICTABLE else "agrees")
    return verdict


def _error_of(entry, sample, device, read):
    try:
        args, kwargs = moved(((sample.input, *sample.args), sample.kwargs), device)
        read([entry.op(*args, **kwargs), args, kwargs])
    except (*ERRORS, gradwire.Error) as error:
        return error
    return None


def judge_errors(entry, remote):
    """Where torch raises, so must we: at the call, or for an error in the data when the result is read."""
    if entry.error_inputs_func is None:
        return Verdict("untried")
    torch.manual_seed(0)
    missed, tried = [], 0
    with warnings.catch_warnings(action="ignore"):
        for sample in (each.sample_input for each in entry.error_inputs("cpu")):
            if expected := _error_of(entry, sample, CPU, lambda results: None):
                tried += 1
                found = _error_of(entry, sample, remote.device, remote.get)
                # These two would be faults of ours, and no answers to the caller's mistake.
                is_internal = isinstance(found, AssertionError | gradwire.ServerError)
                if found is None or (is_internal and type(found) is not type(expected)):
                    missed.append(f"{found!r} for {expected!r} in {sample.summary()}")
    return Verdict("wrong", "\n".join(missed)) if missed else Verdict("agrees" if tried else "untried")
