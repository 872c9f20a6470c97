"""The steps of optimizers, each one pass over memory, for one tensor or for lists of them.

Their factors are operands, since a factor that changed at each step would otherwise make each step a new program.
"""

from typing import Literal

from gradwire_protos import limits
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import arithmetic_type, broadcast, require, require_real_floating
from gradwire_protos.ops.registry import op, pointwise


def _floating(*operands: Spec) -> Spec:
    return Spec(dtypes.inexact(arithmetic_type(*operands)), broadcast(*[x.shape for x in operands]))


@pointwise("add_scaled", reads={1: (2,), 2: (1,)}, numbers=True, sparse=False)
def add_scaled(x: Spec, y: Spec, factor: Spec) -> Spec:
    """`x + factor * y`."""
    return _floating(x, y, factor)


@pointwise("lerp", numbers=True, sparse=False)
def lerp(x: Spec, y: Spec, factor: Spec) -> Spec:
    """`x + factor * (y - x)`."""
    return _floating(x, y, factor)


@pointwise("addcmul", "addcdiv", numbers=True, sparse=False)
def add_combined(x: Spec, y: Spec, z: Spec, factor: Spec) -> Spec:
    """`x + factor * y * z`, or `x + factor * y / z`."""
    return _floating(x, y, z, factor)


# How many operands each function of `foreach` has for one result.
FOREACH_ARITIES = {
    **dict.fromkeys(("abs", "neg", "reciprocal", "rsqrt", "sign", "sqrt"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "maximum", "minimum"), 2),
    **dict.fromkeys(("add_scaled", "lerp"), 3),
    **dict.fromkeys(("addcmul", "addcdiv"), 4),
}


def _count(params: Params) -> int:
    """This is asked before the rule has seen the count."""
    return min(max(int(params["count"]), 0), limits.MAX_OPERANDS)


def _is_real_number(x: Spec) -> bool:
    return x.layout is Layout.SCALAR and not x.dtype.is_complex


def _lists(operands: tuple[Spec, ...], count: int, lists: int) -> tuple[Spec, ...]:
    """The first of these lists of tensors, which the others must be just like."""
    require(0 < count * lists <= len(operands), f"count is {count}; expected {lists} lists of that many operands")
    first = operands[:count]
    require_real_floating(first[0], "each tensor")
    require(all(x.layout is Layout.DENSE and x.dtype is first[0].dtype for x in first), "expected tensors of one type")
    require(operands[: count * lists] == first * lists, "the lists must be alike in types and shapes")
    return first


@op("foreach", results=_count, numbers=True, sparse=False, differentiable=False)
def foreach(
    *operands: Spec,
    function: Literal[tuple(FOREACH_ARITIES)],  # type: ignore[valid-type]
    count: int,
) -> tuple[Spec, ...]:
    """One function on `count` tensors at once. The operands are a list for each of the function's own, in turn.

    The last list may be of numbers, or be one number. A factor must, and that of `add_scaled` must be one number.
    `mul` also takes one tensor without dims.
    """
    arity = FOREACH_ARITIES[function]
    leading = max(arity - 1, 1)
    first, last = _lists(operands, count, leading), operands[count * leading :]
    if arity == 1:
        fits = not last
    elif last and all(map(_is_real_number, last)):
        fits = len(last) == 1 or (len(last) == count and function != "add_scaled")
    else:
        is_factor = function == "mul" and len(last) == 1 and not last[0].shape and not last[0].dtype.is_complex
        fits = is_factor or (last == first and (arity == 2 or function == "lerp"))
    require(fits, f"the last {len(last)} operands do not suit {function} of {count} tensors")
    return first


@op("foreach_norm", results=_count, sparse=False, differentiable=False)
def foreach_norm(*tensors: Spec, count: int, p: float = 2.0) -> tuple[Spec, ...]:
    require(len(tensors) == count, f"count is {count}, but there are {len(tensors)} tensors")
    require(p in (1, 2, float("inf")), f"p is {p}; expected 1, 2 or infinity")
    require(all(0 not in x.shape for x in tensors), "no tensor may be empty")
    return tuple(Spec(x.dtype, ()) for x in _lists(tensors, count, 1))


def _adam_results(params: Params) -> int:
    return _count(params) * (4 if params["amsgrad"] else 3)


@op("fused_adam", results=_adam_results, numbers=True, sparse=False, differentiable=False)
def fused_adam(
    *operands: Spec, count: int, amsgrad: bool = False, maximize: bool = False, is_decoupled: bool = False
) -> tuple[Spec, ...]:
    """One step of Adam for `count` parameters, or with `is_decoupled` of AdamW. It gives the lists that change.

    The lists are the parameters, the first and the second moments, with `amsgrad` the largest second moments, the
    gradients, and the numbers of the steps. Then come the rate, which may be a tensor, both betas, the decay and eps.
    """
    changing = 4 if amsgrad else 3
    parameters, others = _lists(operands, count, changing + 1), operands[count * (changing + 1) :]
    single = Spec(dtypes.FLOAT32, ())
    require(len(others) == count + 5 and others[:count] == (single,) * count, "each step must be one float32")
    rate, *numbers = others[count:]
    require((rate == single or _is_real_number(rate)) and all(map(_is_real_number, numbers)), "expected five numbers")
    return parameters * changing
