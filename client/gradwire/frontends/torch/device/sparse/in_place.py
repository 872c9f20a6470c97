"""Ops that write to a sparse tensor. Some write into its parts, as torch's do, and the others give it new ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import aliasing
from gradwire.frontends.torch.device.parts import parts_of
from gradwire.frontends.torch.device.sparse.conversions import to_copy, to_layout
from gradwire.frontends.torch.device.sparse.handlers import is_tracked
from gradwire.frontends.torch.device.tensor import SparseTensor
from gradwire.graph.refs import Cell

# torch applies divisions and functions to the values of COO. They need each position once, unless they are linear.
_LINEAR = ("div_", "true_divide_", "neg_")
_DIVISIONS = ("div_", "true_divide_", "floor_divide_")
# The functions of one tensor that have a form in place, by the name of that form.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {}


def _fitted(x: SparseTensor, result: Any) -> SparseTensor:
    if not isinstance(result, SparseTensor) or result.shape != x.shape or not torch.can_cast(result.dtype, x.dtype):
        found = f"{result.layout} of {result.dtype} and shape {tuple(result.shape)}"
        raise RuntimeError(f"a result of {found} cannot be written to this sparse tensor")
    fitted = to_layout(result if result.dtype is x.dtype else to_copy(result, dtype=x.dtype), x.layout)
    assert isinstance(fitted, SparseTensor)
    return fitted


def _overwrite(x: SparseTensor, result: SparseTensor, *, has_same_index: bool) -> None:
    entries, parts = x._held, x._held.parts
    for own, new in list(zip(parts, parts_of(result), strict=True))[-1 if has_same_index else 0 :] if parts else ():
        own.overwrite(new)
    entries._cell.write(result._held._ref())
    is_sorted = result._held.is_sorted
    entries.list_in(parts or (None if is_sorted else parts_of(result)), is_sorted=is_sorted)


def _replace(x: SparseTensor, result: SparseTensor) -> None:
    """Gives `x` new parts, and its aliases keep the old ones. `x` keeps its cell, so a failed update can be undone."""
    old, cell = x._held, x._held._cell
    vars(old).update(vars(old.in_cell(Cell(old._ref()))))
    cell.write(result._held._ref())
    x._held = result._held.in_cell(cell)


def writing(op: Any, name: str, compute: Callable[..., Any]) -> Callable[..., Tensor]:
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(x, SparseTensor):
            return aliasing.writing_in_place(op, compute)(x, *args, **kwargs)
        is_coo, is_on_values = x.layout is torch.sparse_coo, name in _DIVISIONS or name in FUNCTIONS
        if is_coo and is_on_values and (name not in _LINEAR or kwargs.get("rounding_mode")) and not x.is_coalesced():
            if name in FUNCTIONS:
                raise RuntimeError(f"{name} requires coalesced input")
            is_on_values = False
        is_scaled = name == "mul_" and not isinstance(args[0], SparseTensor)
        if name == "copy_" and args[0] is x:
            return x
        with x._runtime.lock:
            result = _fitted(x, compute(x, *args, **kwargs))
            if is_coo and not is_on_values:
                _replace(x, result)
                # torch does not mark the result of `mul_` by a dense operand as coalesced.
                x._held.is_coalesced &= not is_scaled
            elif name == "zero_":
                # The caller's own index tensors must not be cleared with it.
                x._held._cell.write(result._held._ref())
                x._held.list_in(None, is_sorted=True)
            else:
                _overwrite(x, result, has_same_index=is_on_values or is_scaled)
        return x

    return write


class _Written(torch.autograd.Function):
    """`x` after a write, with the gradient of `result`, which has the same values."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, result: Tensor, write: Callable[[], Tensor]) -> Tensor:
        write()
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor, None]:
        return None, cotangent, None


def apply_function(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Runs one of `FUNCTIONS` with a sparse gradient, where torch's is dense. torch still refuses a write to a leaf."""
    write = partial(getattr(torch.ops.aten, name), input, *args, **kwargs)
    is_rebased = is_tracked(input) and not input.is_leaf
    written: Tensor = (
        _Written.apply(input, FUNCTIONS[name](input.clone(), *args, **kwargs), write) if is_rebased else write()
    )
    return written
