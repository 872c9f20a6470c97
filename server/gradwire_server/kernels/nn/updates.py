"""The steps of optimizers."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.attributes import Params
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.updates import FOREACH_ARITIES
from gradwire_server import backend, constants
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, always, copies, elements, widening
from gradwire_server.torch_types import TORCH, working_type

_LARGEST_FLOAT32 = torch.finfo(torch.float32).max
_ARITHMETIC = ("add", "sub", "mul", "div")


def _prepared(context: Context, *operands: Any) -> list[Any]:
    """The operands as tensors. The last stays a number if it is one, which torch folds into its one pass."""
    *tensors, factor = operands
    # torch refuses a number that overflows the type, and a bool.
    if not isinstance(factor, Tensor) and abs(factor.real) + abs(factor.imag) < _LARGEST_FLOAT32:
        return [*[context.tensor(x, context.dtype) for x in tensors], factor + 0.0]
    # The factor is applied in a pass of its own, whose result a half type must not round.
    return [context.tensor(x, working_type(context.dtype)) for x in operands]


_update = partial(kernel, promotes=False, halves=Halves.FORWARD, takes_numbers=True, in_place=always, keeps_order=True)


def _update_use(sizes: Sizes, *, scales: bool, formula: float, graph: float) -> Use:
    """With `scales`, a factor that is a tensor is first multiplied into the second operand.

    A second derivative keeps `graph` copies for each operand but the first, whose gradient is simple.
    """
    scaled = int(scales and sizes.operands[-1].layout is not Layout.SCALAR)
    factors = len({*sizes.wanted} - {0})
    facts = {"graph": graph * max(factors, 1), "second": min(1 + factors, 3), "form": Form.ONE_PASS}
    use = copies(scaled, formula if factors else 1, kept=scaled, keeps=Keeps.OPERANDS, **facts)(sizes)
    is_widened = sizes.is_half and sizes.operands[-1].layout is not Layout.SCALAR
    return use._replace(forward=2 * use.forward, casts=widening(*sizes.operands, *sizes.results)) if is_widened else use


@_update("add_scaled", usage=partial(_update_use, scales=False, formula=0.5, graph=1))
def add_scaled(context: Context, *operands: Any) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        return torch.addcmul(x, y, factor, out=context.out)
    return torch.add(x, y, alpha=factor, out=context.out)


@_update("lerp", usage=partial(_update_use, scales=False, formula=1, graph=1))
def lerp(context: Context, *operands: Any) -> Tensor:
    x, y, factor = _prepared(context, *operands)
    return torch.lerp(x, y, factor, out=context.out)


@_update("addcmul", usage=partial(_update_use, scales=True, formula=1, graph=1))
def addcmul(context: Context, *operands: Any) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcmul(x, y, z, value=factor, out=context.out)


@_update("addcdiv", usage=partial(_update_use, scales=True, formula=3, graph=2.5))
def addcdiv(context: Context, *operands: Any) -> Tensor:
    x, y, z, factor = _prepared(context, *operands)
    if isinstance(factor, Tensor):
        y, factor = y * factor, 1
    return torch.addcdiv(x, y, z, value=factor, out=context.out)


def _lists(operands: Sequence[Any], count: int, lists: int) -> list[list[Tensor]]:
    """CUDA takes a list in a few launches only if its tensors lie in memory as those of the other lists do."""
    tensors = list(map(Tensor.contiguous, operands[: count * lists]))
    return [tensors[start : start + count] for start in range(0, count * lists, count)]


def _writable(context: Context, leading: Sequence[Tensor]) -> list[Tensor]:
    """The first operands, with copies in place of those that are not donated."""
    tensors = list(leading)
    if shared := [position for position in range(len(tensors)) if position not in context.donated]:
        originals = [tensors[position].contiguous() for position in shared]
        for position in shared:
            tensors[position] = torch.empty_like(tensors[position], memory_format=torch.contiguous_format)
        torch._foreach_copy_([tensors[position] for position in shared], originals)
    return tensors


def _lists_use(sizes: Sizes) -> Use:
    # A CPU takes the tensors in turn, and may widen each.
    widened = 3 * sizes.largest * (sizes.dtype.itemsize < 4 and not backend.active().is_cuda)
    return Use(widened, form=Form.ROW_MAJOR, casts=0)


def _in_range(numbers: Sequence[float], dtype: DType, largest: float) -> list[float]:
    floats = list(map(float, numbers))
    if not max(map(abs, floats)) <= largest and any(isfinite(x) and abs(x) > largest for x in floats):
        raise InvalidArgument(f"a number is too large for {dtype}")
    return floats


def foreach_call(specs: Sequence[Spec], function: str, count: int, *, in_place: bool) -> Callable[..., Any]:
    """A function from the operands of `foreach` to its results. With `in_place`, those are its first list."""
    leading, dtype = max(FOREACH_ARITIES[function] - 1, 1), specs[0].dtype
    start, native = count * leading, TORCH[dtype]
    last, largest = specs[start:], torch.finfo(native).max
    ends_in_numbers = bool(last) and last[0].layout is Layout.SCALAR
    # torch would make a tensor of the number for each in the list, by way of a double, which triples a small op's time.
    wraps_numbers = function in _ARITHMETIC and dtype.itemsize > 2 and not backend.active().is_cuda
    apply = getattr(torch, f"_foreach_{function.removesuffix('_scaled')}{'_' * in_place}")

    def call(*operands: Any) -> Sequence[Tensor]:
        lists, rest = _lists(operands, count, leading), operands[start:]
        if not ends_in_numbers:
            results = apply(*lists, *(_lists(rest, count, 1) if len(rest) == count else rest))
        elif function == "add_scaled":
            results = apply(*lists, alpha=_in_range(rest, dtype, largest)[0])
        elif wraps_numbers:
            numbers = [constants.real_on_host(number, native) for number in _in_range(rest, dtype, largest)]
            results = apply(*lists, numbers * (count // len(rest)))
        else:
            floats = _in_range(rest, dtype, largest)
            results = apply(*lists, floats if len(floats) > 1 else floats[0])
        return lists[0] if in_place else results

    return call


def _first_list(params: Params, arity: int) -> range:
    return range(params["count"])


@kernel("foreach", promotes=False, usage=_lists_use, takes_numbers=True, updates=_first_list, in_place=always)
@torch.no_grad()
def foreach(context: Context, *operands: Any, function: str, count: int) -> tuple[Tensor, ...]:
    if context.donated:
        operands = (*_writable(context, operands[:count]), *operands[count:])
    return tuple(foreach_call(context.operands, function, count, in_place=bool(context.donated))(*operands))


def _norms_use(sizes: Sizes) -> Use:
    # CUDA has a partial sum for each tensor and each chunk of the longest one.
    chunks = max(map(elements, sizes.operands)) // (1 << 16) + 1
    use = _lists_use(sizes)
    return use._replace(forward=use.forward + 8 * chunks * len(sizes.operands))


@kernel("foreach_norm", promotes=False, usage=_norms_use)
@torch.no_grad()
def foreach_norm(context: Context, *tensors: Tensor, count: int, p: float) -> tuple[Tensor, ...]:
    return tuple(torch._foreach_norm(_lists(tensors, count, 1)[0], p))


def _adam_state(params: Params, arity: int) -> range:
    return range(params["count"] * (4 if params["amsgrad"] else 3))


@kernel("fused_adam", promotes=False, usage=_lists_use, takes_numbers=True, updates=_adam_state, in_place=always)
@torch.no_grad()
def fused_adam(
    context: Context, *operands: Any, count: int, amsgrad: bool, maximize: bool, is_decoupled: bool
) -> tuple[Tensor, ...]:
    changing = len(context.results)
    state = _writable(context, operands[:changing])
    parameters, first, second, *largest = _lists(state, count, changing // count)
    gradients, steps = _lists(operands[changing:], count, 2)
    numbers = [x if isinstance(x, Tensor) else float(x) for x in operands[-5:]]
    settings = dict(zip(("lr", "beta1", "beta2", "weight_decay", "eps"), numbers, strict=True))
    step: Any = torch._fused_adamw_ if is_decoupled else torch._fused_adam_
    step(
        parameters,
        gradients,
        first,
        second,
        largest[0] if amsgrad else [],
        steps,
        **settings,
        amsgrad=amsgrad,
        maximize=maximize,
    )
    return tuple(state)
