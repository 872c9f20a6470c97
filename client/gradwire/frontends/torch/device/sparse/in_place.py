"""Ops that write to a sparse tensor. Some write into its parts, as torch's do, and the others give it new ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import aliasing
from gradwire.frontends.torch.device.parts import parts_of
from gradwire.frontends.torch.device.sparse.conversions import to_copy, to_layout
from gradwire.frontends.torch.device.tensor import SparseTensor

# Those that torch applies to the values of COO. They need each position once, unless they are linear.
_LINEAR = ("div_", "true_divide_", "neg_")
_ON_VALUES = (*_LINEAR, "abs_", "sqrt_", "tanh_", "relu_")


def _fitted(x: SparseTensor, result: Any) -> SparseTensor:
    if not isinstance(result, SparseTensor) or result.shape != x.shape or not torch.can_cast(result.dtype, x.dtype):
        found = f"{result.layout} of {result.dtype} and shape {tuple(result.shape)}"
        raise RuntimeError(f"a result of {found} cannot be written to this sparse tensor")
    fitted = to_layout(result if result.dtype is x.dtype else to_copy(result, dtype=x.dtype), x.layout)
    assert isinstance(fitted, SparseTensor)
    return fitted


def _overwrite(x: SparseTensor, result: SparseTensor, *, has_same_index: bool) -> None:
    entries = x._held
    if entries.parts is not None:
        for own, new in list(zip(entries.parts, parts_of(result), strict=True))[-1 if has_same_index else 0 :]:
            own.overwrite(new)
        entries.list_in(entries.parts, is_sorted=result._held.is_sorted)
    elif not result._held.is_sorted:
        entries.list_in(parts_of(result), is_sorted=False)
    entries._cell.write(result._held._ref())


def writing(op: Any, name: str, pure: Callable[..., Any]) -> Callable[..., Tensor]:
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(x, SparseTensor):
            return aliasing.writing_in_place(op, pure)(x, *args, **kwargs)
        is_coo, is_on_values = x.layout is torch.sparse_coo, name in _ON_VALUES
        if is_coo and is_on_values and name not in _LINEAR and not x.is_coalesced():
            raise RuntimeError(f"{name} requires coalesced input")
        is_scaled = name == "mul_" and not isinstance(args[0], SparseTensor)
        if name == "copy_" and args[0] is x:
            return x
        with x._runtime.lock:
            result = _fitted(x, pure(x, *args, **kwargs))
            if is_coo and not is_on_values:
                x._held = result._held
                # torch forgets the flag here.
                x._held.is_coalesced &= not is_scaled
            elif name == "zero_":
                # The caller's own index tensors must not be cleared with it.
                x._held.parts, x._held.is_sorted = None, True
                x._held._cell.write(result._held._ref())
            else:
                _overwrite(x, result, has_same_index=is_on_values or is_scaled)
        return x

    return write
