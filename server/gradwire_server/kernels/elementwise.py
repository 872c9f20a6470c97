"""Ops that work value by value."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.sparse.tensor import Sparse, Value, align, dense_form, map_values, merged_sum, sample
from gradwire_server.torch_types import is_inexact, scaled


def _abs(x: Tensor) -> Tensor:
    if x.requires_grad and not x.is_complex():
        # torch's own second derivative is a symbolic zero, on which a third can fail. Adding 0 clears -0.
        return x * x.detach().sign() + 0.0
    return x if x.dtype == torch.bool else x.abs()


# These can write over an operand that is no longer needed.
_REUSING: dict[str, Callable[..., Tensor]] = {
    name: getattr(torch, name) for name in ("neg", "sqrt", "tanh", "exp", "log")
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": _abs,
    "relu": lambda x: x if x.dtype == torch.bool else x.relu(),
    "conj": torch.conj_physical,
    "real": torch.real,
    "imag": torch.imag,
}


def _unary(function: Callable[[Tensor], Tensor], context: Context, x: Value) -> Value:
    return map_values(x, function)


def _reusing(function: Callable[..., Tensor], context: Context, x: Value) -> Value:
    return function(x, out=context.out) if isinstance(x, Tensor) else map_values(x, function)


for _name, _function in _REUSING.items():
    kernel(_name, workspace=0)(partial(_reusing, _function))
for _name, _function in _UNARY.items():
    kernel(_name, promotes=_name != "real", workspace=0)(partial(_unary, _function))


@kernel("pow")
def power(context: Context, x: Value, *, p: Number) -> Value:
    # torch refuses an exponent that a narrow integer type cannot hold.
    exponent = int(p) if isinstance(p, bool) else p
    if isinstance(x, Tensor) and is_inexact(x):
        return torch.pow(x, exponent, out=context.out)
    return map_values(x, lambda values: (values if is_inexact(values) else values.long()).pow(exponent))


def combine(x: Value, y: Value, function: Callable[[Tensor, Tensor], Tensor]) -> Value:
    """A sum or difference: sparse on the union if both are sparse, and otherwise dense."""
    if isinstance(x, Sparse) and isinstance(y, Sparse):
        pattern, left, right = align(x, y, union=True)
        return Sparse(pattern, function(left, right))
    return function(dense_form(x), dense_form(y))


def _takes_alpha(x: Tensor, alpha: Number) -> bool:
    """torch's own `alpha` must fit the operands' type."""
    return x.is_floating_point() and type(alpha) in (int, float) and abs(alpha) < 1e38


@kernel("add")
def add(context: Context, x: Value, y: Value, *, alpha: Number, union: bool) -> Value:
    if isinstance(x, Tensor) and isinstance(y, Tensor) and _takes_alpha(x, alpha):
        return torch.add(x, y, alpha=alpha, out=context.out)
    merged = merged_sum(x, y, subtracts=False) if alpha == 1 else None
    return merged or combine(x, y, lambda left, right: left + scaled(right, alpha))


@kernel("sub")
def sub(context: Context, x: Value, y: Value, *, alpha: Number, union: bool) -> Value:
    if isinstance(x, Tensor) and isinstance(y, Tensor) and _takes_alpha(x, alpha):
        return torch.sub(x, y, alpha=alpha, out=context.out)
    merged = merged_sum(x, y, subtracts=True) if alpha == 1 else None
    return merged or combine(x, y, lambda left, right: left - scaled(right, alpha))


def _scale(x: Value, y: Value, function: Callable[[Tensor, Tensor], Tensor], *, union: bool) -> Value:
    if isinstance(x, Sparse):
        if isinstance(y, Sparse):
            pattern, left, right = align(x, y, union=union)
            return Sparse(pattern, function(left, right))
        return x.with_values(function(x.values, sample(y, x.pattern, len(x.shape))))
    assert isinstance(y, Sparse)
    return y.with_values(function(sample(x, y.pattern, len(y.shape)), y.values))


@kernel("mul")
def mul(context: Context, x: Value, y: Value, *, union: bool) -> Value:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return torch.mul(x, y, out=context.out)
    return _scale(x, y, torch.mul, union=union)


@kernel("div")
def div(context: Context, x: Value, y: Value, *, union: bool) -> Value:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return torch.div(x, y, out=context.out)
    return _scale(x, y, torch.div, union=True)
