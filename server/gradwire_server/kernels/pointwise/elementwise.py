"""Arithmetic, and the commonest functions of one value, on dense or sparse tensors."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import entries_with
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import (
    Form,
    Keeps,
    Sizes,
    Usage,
    Use,
    always,
    by_type,
    copies,
    elements,
    one_pass,
    unless_complex,
)
from gradwire_server.kernels.workspaces import merging
from gradwire_server.sparse.tensor import Sparse, Value, align, dense_form, map_values, merged_sum, sample
from gradwire_server.torch_types import converted, scaled, workable, working_type

_EXACT_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4)


def _abs(x: Tensor) -> Tensor:
    if x.requires_grad and not x.is_complex():
        # torch's own second derivative is a symbolic zero, on which a third can fail. Adding 0 clears -0.
        return x * x.detach().sign() + 0.0
    return x if x.dtype == torch.bool else x.abs()


def _abs_use(sizes: Sizes) -> Use:
    if sizes.is_complex:
        return copies(1, 1, keeps=Keeps.OPERANDS, second=5.5, form=Form.ONE_PASS)(sizes)
    # Under autograd, it is a product with the signs.
    return copies(2 * sizes.is_differentiated, 0, kept=1, form=Form.ONE_PASS)(sizes)


def _part_use(sizes: Sizes) -> Use:
    return Use(form=Form.STRIDED_VIEW, casts=None if sizes.x.dtype.itemsize < 4 else 0)


# These can write over an operand that is no longer needed.
_REUSING: dict[str, Usage] = {
    "neg": one_pass(),
    "sqrt": one_pass(1, Keeps.RESULTS),
    "tanh": one_pass(0, Keeps.RESULTS),
    "exp": one_pass(0, Keeps.RESULTS),
    "log": one_pass(0, Keeps.OPERANDS),
}
_UNARY: dict[str, tuple[Callable[[Tensor], Tensor], Usage]] = {
    "conj": (torch.conj_physical, by_type(copies(form=Form.ALIAS, passes_cotangent=True), complex=one_pass())),
    "real": (torch.real, _part_use),
    "imag": (torch.imag, _part_use),
}


def _unary(function: Callable[[Tensor], Tensor], context: Context, x: Value) -> Value:
    return map_values(x, function)


def _reusing(function: Callable[..., Tensor], context: Context, x: Value) -> Value:
    return function(x, out=context.out) if isinstance(x, Tensor) else map_values(x, function)


for _name, _usage in _REUSING.items():
    kernel(_name, usage=_usage, halves=Halves.FORWARD, in_place=always)(partial(_reusing, getattr(torch, _name)))
for _name, (_function, _usage) in _UNARY.items():
    kernel(_name, promotes=_name != "real", usage=_usage, halves=Halves.FORWARD)(partial(_unary, _function))


@kernel("abs", usage=_abs_use, halves=Halves.FORWARD, in_place=unless_complex)
def absolute(context: Context, x: Value) -> Value:
    return x.abs_() if context.out is x and x.dtype != torch.bool else map_values(x, _abs)


@kernel("relu", usage=one_pass(0, Keeps.RESULTS), halves=Halves.FORWARD, in_place=always)
def relu(context: Context, x: Value) -> Value:
    if context.result.dtype is dtypes.BOOL:
        return x
    return map_values(x, torch.relu_ if context.out is x else torch.relu)


def _integer_power_use(sizes: Sizes) -> Use:
    return Use(16 * elements(sizes.x) * (sizes.dtype is not dtypes.INT64), form=Form.ONE_PASS)


@kernel(
    "pow",
    usage=by_type(one_pass(2, Keeps.OPERANDS), integer=_integer_power_use),
    halves=Halves.FORWARD,
    in_place=lambda sizes: sizes.dtype.is_inexact,
)
def power(context: Context, x: Value, *, p: Number) -> Value:
    exponent = int(p) if isinstance(p, bool) else p
    if not context.result.dtype.is_inexact:
        # torch refuses an exponent that a narrow integer type cannot hold.
        return map_values(x, lambda values: values.long().pow(exponent))
    is_rounded = context.dtype is not working_type(context.dtype) and exponent not in _EXACT_EXPONENTS
    if is_rounded or max(abs(exponent.real), abs(exponent.imag)) > torch.finfo(context.dtype).max:
        # CUDA would round the exponent to a half type, and refuses one that overflows the operand's type.
        exact = context.tensor(exponent, working_type(context.dtype))
        return map_values(x, lambda values: torch.pow(workable(values), exact, out=context.out))
    return map_values(x, lambda values: torch.pow(values, exponent, out=context.out))


def combine(x: Value, y: Value, function: Callable[[Tensor, Tensor], Tensor]) -> Value:
    """A sum or difference: sparse on the union if both are sparse, and otherwise dense."""
    if isinstance(x, Sparse) and isinstance(y, Sparse):
        pattern, left, right = align(x, y, union=True)
        return Sparse(pattern, function(left, right))
    return function(dense_form(x), dense_form(y))


def _is_plain(context: Context, x: Value | Number, y: Value | Number) -> bool:
    """Whether torch can take these as they are: a dense floating tensor, and another or a real number."""
    if type(x) is Tensor:
        return context.dtype.is_floating_point and type(y) in (Tensor, float, int)
    return context.dtype.is_floating_point and type(y) is Tensor and type(x) in (float, int)


def _values(context: Context, *operands: Value | Number) -> list[Value]:
    """With numbers as tensors, in the working type."""
    dtype = working_type(context.dtype)
    return [x if isinstance(x, Sparse) else context.tensor(x, dtype) for x in operands]


def combining_bytes(sizes: Sizes, *operands: Spec) -> int:
    """The temporaries of `combine` or `align`: both operands in the result's form, and the merge of their patterns."""
    result = sizes.results[0]
    if not result.is_sparse:
        return sum([prod(spec.shape) * sizes.itemsize for spec in operands if spec.is_sparse])
    entries = sum([entries_with(spec, result.sparse_dim) or 0 for spec in operands])
    return 2 * sizes.result + 8 * entries + merging(entries)


def _aligns(sizes: Sizes) -> bool:
    """Operands that are known to lie on one pattern are given as their values, though the result is sparse."""
    return any(spec.is_sparse for spec in sizes.operands)


def _sum_use(sizes: Sizes, *, negates: bool = False) -> Use:
    alpha = sizes.params["alpha"]
    is_fused = sizes.dtype.is_inexact and not sizes.is_complex and not sizes.is_sparse and type(alpha) in (int, float)
    scaling = sizes.result * (alpha != 1 and not (is_fused and abs(alpha) < ATTRIBUTE_BOUND))
    if not _aligns(sizes):
        return Use(scaling, form=Form.ONE_PASS, passes_cotangent=alpha == 1 and not negates)
    positions = 8 * sum([spec.nnz or 0 for spec in sizes.operands])
    return Use(combining_bytes(sizes, *sizes.operands) + scaling, sizes.result, positions, form=Form.ONE_PASS)


def _sum(subtracts: bool, context: Context, x: Any, y: Any, *, alpha: Number, union: bool) -> Value:
    function = torch.sub if subtracts else torch.add
    if _is_plain(context, x, y):
        if alpha == 1:
            return function(x, y, out=context.out)
        # torch's own `alpha` must fit the operands' type.
        if type(alpha) in (int, float) and abs(alpha) < ATTRIBUTE_BOUND:
            return function(x, y, alpha=alpha, out=context.out)
    x, y = _values(context, x, y)
    if context.out is not None:
        # A mask times a number is no longer a mask.
        return function(x, converted(scaled(y, alpha), y.dtype), out=context.out)
    merged = merged_sum(x, y, subtracts=subtracts) if alpha == 1 else None
    return merged or combine(x, y, lambda left, right: function(left, scaled(right, alpha)))


_arithmetic = partial(kernel, halves=Halves.FORWARD, takes_numbers=True, in_place=always, keeps_order=True)
_arithmetic("add", usage=_sum_use)(partial(_sum, False))
_arithmetic("sub", usage=partial(_sum_use, negates=True))(partial(_sum, True))


def _scale(context: Context, function: Callable[..., Tensor], x: Value, y: Value, *, union: bool) -> Value:
    """A product or quotient: sparse if either operand is."""
    if isinstance(x, Sparse):
        if isinstance(y, Sparse):
            pattern, left, right = align(x, y, union=union)
            return Sparse(pattern, function(left, right))
        return x.with_values(function(x.values, sample(y, x.pattern, len(x.shape))))
    if isinstance(y, Sparse):
        return y.with_values(function(sample(x, y.pattern, len(y.shape)), y.values))
    return function(x, y, out=context.out)


def sampling_use(sizes: Sizes, dense: Spec, sparse: Spec) -> Use:
    """The memory of `sample`, which reads a dense tensor at the positions of a sparse one."""
    count, made = sparse.nnz or 0, elements(sparse)
    is_whole = dense.shape[: sparse.sparse_dim] == sparse.sparse_shape and dense.ndim == sparse.ndim
    adding = sizes.adding(count, made, elements(dense), repeats=1 if is_whole else None)
    return Use((0 if is_whole else 24) * count, adding, 8 * count)


def _scale_use(sizes: Sizes, *, formula: int) -> Use:
    """`formula` is how many temporaries the gradients of the dense op have."""
    x, y = sizes.operands
    if not _aligns(sizes):
        # A product's second derivative is two more products.
        return one_pass(formula, Keeps.OPERANDS, **({} if formula else {"graph": 0, "second": 1}))(sizes)
    if x.is_sparse and y.is_sparse:
        aligned = 2 * (sizes.of(x) + sizes.of(y) if sizes.params["union"] or formula else sizes.result)
        kept = aligned + 8 * ((x.nnz or 0) + (y.nnz or 0))
        return Use(combining_bytes(sizes, x, y), (1 + formula / 2) * aligned, kept, Keeps.NOTHING)
    sampling = sampling_use(sizes, *((y, x) if x.is_sparse else (x, y)))
    own = (1 + formula) * sizes.result
    backward, factors = sampling.backward + own, 2 * sizes.result
    forward = sampling.forward + sizes.result
    return Use(forward, backward, sampling.kept + factors, Keeps.NOTHING, graph=own, second=backward + factors)


@_arithmetic("mul", usage=partial(_scale_use, formula=0))
def mul(context: Context, x: Any, y: Any, *, union: bool) -> Value:
    if _is_plain(context, x, y):
        return torch.mul(x, y, out=context.out)
    return _scale(context, torch.mul, *_values(context, x, y), union=union)


@_arithmetic("div", usage=partial(_scale_use, formula=2))
def div(context: Context, x: Any, y: Any, *, union: bool) -> Value:
    # Given a number, CUDA multiplies by its reciprocal in float32, which only a half type's rounding hides.
    if context.dtype.itemsize == 2 and _is_plain(context, x, y):
        return torch.div(x, y, out=context.out)
    return _scale(context, torch.div, *_values(context, x, y), union=True)
