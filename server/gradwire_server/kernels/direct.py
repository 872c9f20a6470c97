"""The kernels of the ops whose record names one function of torch's, and what other dense kernels share with them."""

from collections.abc import Callable
from functools import partial, wraps
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ops import OPS
from gradwire_server import backend
from gradwire_server.kernels.pointwise import gamma
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import (
    UNMEASURED,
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
)
from gradwire_server.sparse.tensor import Value, map_values
from gradwire_server.torch_types import TORCH, cast, is_inexact, workable, working_type


def promoted(context: Context, x: Tensor) -> Tensor:
    """An operand in the type to compute in. That of a predicate keeps its own, and a complex one stays complex."""
    dtype = context.dtype
    if x.dtype is dtype and dtype is not torch.bool:
        return x
    if context.result.dtype is dtypes.BOOL or (x.is_complex() and not dtype.is_complex):
        return workable(x)
    narrowed = cast(x, dtype)
    if not x.ndim and x.dtype != dtype and not is_inexact(narrowed):
        # A number takes no part in promotion, and as int8 a bound of 300 would be 44.
        holds = narrowed.long() == x.long()
        context.expectations.expect(holds, lambda: InvalidArgument(f"{context.result.dtype} cannot hold {x.item()}"))
    return narrowed


def unless_empty(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Skips a kernel whose result is empty. Its other dims may be so long that walking them would never end."""

    @wraps(forward)
    def guarded(context: Context, x: Tensor, *others: Tensor, **params: Any) -> Tensor:
        if 0 in context.result.shape:
            return x.new_zeros(context.result.shape, dtype=TORCH[context.result.dtype])
        return forward(context, x, *others, **params)

    return guarded


def on_stored_values(forward: Callable[..., Tensor]) -> Callable[..., Value]:
    """Lets the kernel of a function that keeps zero at zero take a sparse operand."""

    @wraps(forward)
    def mapped(context: Context, x: Value, **params: Any) -> Value:
        return map_values(x, partial(forward, context, **params))

    return mapped


def _works_in_place(name: str) -> bool:
    """Whether torch's function may write its result over an operand."""
    overloads = getattr(torch.ops.aten, name, None)
    names = overloads.overloads() if overloads else []
    # ATen has such an overload of isinf, but Python's function does not offer it.
    has_out = name != "isinf" and any(each.endswith("out") for each in names)
    return has_out and any(torch.Tag.pointwise in getattr(overloads, each).tags for each in names)


def _call(
    function: Callable[..., Tensor], reuses: bool, context: Context, x: Value, *others: Tensor, **params: Any
) -> Value:
    if not isinstance(x, Tensor):
        return map_values(x, lambda values: function(promoted(context, values), **params))
    if 0 in context.result.shape:
        return x.new_zeros(context.result.shape, dtype=TORCH[context.result.dtype])
    if reuses and context.out is not None:
        params["out"] = context.out
    return function(promoted(context, x), *[promoted(context, each) for each in others], **params)


def _logical_use(sizes: Sizes) -> Use:
    """torch converts both operands to their common type, though the result is a mask."""
    common = torch.promote_types(*(working_type(TORCH[spec.dtype]) for spec in sizes.operands))
    others = [spec for spec in sizes.operands if working_type(TORCH[spec.dtype]) != common]
    return Use(common.itemsize * sum(map(elements, others)), form=Form.ONE_PASS)


def _test_use(sizes: Sizes) -> Use:
    """torch first makes the magnitudes, and a mask for each condition."""
    return Use(sizes.largest + 2 * elements(sizes.x), form=Form.ONE_PASS)


def _softmax_use(sizes: Sizes) -> Use:
    # CUDA's gradient first multiplies the cotangent by the result.
    backward = 1 if backend.active().is_cuda else 0.25
    return copies(0, backward, keeps=Keeps.RESULTS, graph=0.25, second=7.5, form=Form.ROW_MAJOR)(sizes)


# For the functions that have been measured. A one-pass function's number is the temporaries of its gradient formula.
_USAGES: dict[str, Usage] = {
    name: usage
    for names, usage in (
        ("ceil floor trunc deg2rad rad2deg", one_pass()),
        ("frac", one_pass(passes_cotangent=True)),
        ("sigmoid", one_pass(0, Keeps.RESULTS)),
        ("exp2", one_pass(1, Keeps.RESULTS)),
        ("tan rsqrt reciprocal", one_pass(2, Keeps.RESULTS)),
        ("sin sinh cosh log2 log10 lgamma digamma", one_pass(1, Keeps.OPERANDS)),
        ("maximum minimum", one_pass(2.5, Keeps.OPERANDS)),
        ("cos atan", one_pass(2, Keeps.OPERANDS)),
        ("asinh atanh logaddexp", one_pass(3, Keeps.OPERANDS)),
        ("acosh", by_type(one_pass(3, Keeps.OPERANDS), complex=one_pass(5, Keeps.OPERANDS, graph=3))),
        ("asin erf erfc erfinv", one_pass(4, Keeps.OPERANDS, graph=3)),
        ("atan2", one_pass(5, Keeps.OPERANDS, graph=5.5)),
        ("hypot copysign", one_pass(1, Keeps.BOTH)),
        ("angle", by_type(one_pass(0, Keeps.OPERANDS), complex=copies(1, 3.25, keeps=Keeps.OPERANDS, second=3.5))),
        ("logical_and logical_or logical_xor", _logical_use),
        ("isposinf isneginf signbit logical_not bitwise_xor bitwise_left_shift bitwise_right_shift", one_pass()),
        ("isinf isfinite", _test_use),
        ("softmax", _softmax_use),
        ("cumsum", copies(0, 2, form=Form.ROW_MAJOR)),
    )
    for name in names.split()
}

for _op in OPS.values():
    if _op.kernel:
        _reuses = _works_in_place(_op.kernel)
        _forward = partial(_call, gamma.FUNCTIONS.get(_op.name) or attrgetter(_op.kernel)(torch), _reuses)
        # CUDA's running sum would keep its total in half precision.
        _halves = Halves.NEVER if _op.name == "cumsum" else Halves.FORWARD
        _usage, _in_place = _USAGES.get(_op.name, UNMEASURED), always if _reuses else None
        kernel(_op.name, promotes=False, usage=_usage, halves=_halves, in_place=_in_place)(_forward)
