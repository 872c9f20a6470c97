"""The functions of one sparse tensor that keep zero at zero, and so only give its entries new values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.differentiable import call
from gradwire.frontends.torch.device.entries import Part
from gradwire.frontends.torch.device.parts import listed_like, parts_of
from gradwire.frontends.torch.device.recording import run
from gradwire.frontends.torch.device.sparse import in_place
from gradwire.frontends.torch.device.sparse.handlers import handles
from gradwire.frontends.torch.device.tensor import SparseTensor

_SAME_NAME = """abs neg sqrt sin tan asin atan sinh tanh asinh atanh expm1 log1p erf erfinv sgn ceil floor trunc frac
round deg2rad rad2deg angle isnan isinf isposinf isneginf signbit gelu"""
# torch's other names for them.
_ALIASES = {
    "absolute": "abs",
    "negative": "neg",
    "fix": "trunc",
    **{f"arc{name}": f"a{name}" for name in ("sin", "tan", "sinh", "tanh")},
    **{f"special_{name}": name for name in ("expm1", "log1p", "erf", "erfinv", "round")},
}
# With the attributes that may be passed by position.
_ACTIVATIONS = {
    "relu": (),
    "silu": (),
    "mish": (),
    "hardswish": (),
    "leaky_relu": ("negative_slope",),
    "elu": ("alpha", "scale", "input_scale"),
}


def _unary(name: str, input: Tensor, **attributes: Any) -> Tensor:
    """torch coalesces COO first, except to negate or conjugate it."""
    result = call(name, input, as_csc=input.layout is torch.sparse_csc, **attributes)
    if input.layout is torch.sparse_coo and name not in ("neg", "conj"):
        return result
    return listed_like(input, result, partial(run, name, **attributes))


def _register(name: str, function: Callable[..., Tensor]) -> None:
    handles(name)(function)
    if hasattr(torch.ops.aten, f"{name}_"):
        in_place.FUNCTIONS[f"{name}_"] = function


def _activation(name: str, input: Tensor, *args: Any, inplace: bool = False, **attributes: Any) -> Tensor:
    attributes |= zip(_ACTIVATIONS[name], args, strict=False)
    if inplace:
        return in_place.apply_function(f"{name}_", input, **attributes)
    return _unary(name, input, **attributes)


def _sign(input: Tensor) -> Tensor:
    if input.is_complex():
        raise NotImplementedError("sign takes no complex numbers; sgn does")
    return _unary("sgn", input)


def _nan_to_num(input: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    return _unary("nan_to_num", input, nan=nan, posinf=posinf, neginf=neginf)


for _alias, _name in ({name: name for name in _SAME_NAME.split()} | _ALIASES).items():
    _register(_alias, partial(_unary, _name))
for _name in _ACTIVATIONS:
    _register(_name, partial(_activation, _name))
_register("sign", _sign)
_register("nan_to_num", _nan_to_num)
_register("square", partial(_unary, "pow", p=2))
handles("pow", "__pow__")(lambda input, exponent: _unary("pow", input, p=exponent))
handles("_conj", "_conj_physical")(partial(_unary, "conj"))


@handles("conj", "conj_physical")
def conj(input: Tensor) -> Tensor:
    return _unary("conj", input) if input.is_complex() else input


def _complex_part(name: str, input: Tensor) -> Tensor:
    """Its values are a view of those of `input`."""
    if not input.is_complex():
        if name == "imag":
            raise RuntimeError("imag is not implemented for tensors with non-complex dtypes")
        return input
    result = call(name, input, as_csc=input.layout is torch.sparse_csc)
    assert isinstance(input, SparseTensor) and isinstance(result, SparseTensor)
    *index, values = parts_of(input)
    # torch does not mark a COO result as coalesced here.
    result._held.is_coalesced, result._held._kind = not input.is_sparse, input._held._kind
    result._held.list_in([*index, Part.of(getattr(values.tensor(), name))], is_sorted=False)
    return result


for _name in ("real", "imag"):
    handles(_name)(partial(_complex_part, _name))
