"""`torch.special`. torch's autograd has their gradients, in terms of one another."""

from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.factories import arange
from gradwire.frontends.torch.device.lowerings.table import cast, lowers
from gradwire.frontends.torch.device.recording import pointwise
from gradwire_protos.ops.special import Polynomial, Unary

for _name in get_args(Unary):
    lowers("i0" if _name == "i0" else f"special_{_name}")(partial(pointwise, "special.unary", function=_name))
for _name in get_args(Polynomial):
    _overloads = [f"special_{_name}{variant}" for variant in ("", ".x_scalar", ".n_scalar")]
    lowers(*_overloads)(partial(pointwise, "special.polynomial", function=_name))
for _name, _overloads in {
    "gammainc": ["igamma"],
    "gammaincc": ["igammac"],
    "zeta": ["special_zeta", "special_zeta.self_scalar", "special_zeta.other_scalar"],
}.items():
    lowers(*_overloads)(partial(pointwise, "special.binary", function=_name))


@lowers("polygamma")
def polygamma(n: int, x: Tensor) -> Tensor:
    if n < 0:
        raise RuntimeError(f"polygamma: n is {n}; expected 0 or more")
    return pointwise("special.polygamma", x, n=n)


# It takes its arguments in another order than `polygamma`.
lowers("polygamma_")(lambda x, n: torch.polygamma(n, x, out=x))


@lowers("kaiser_window", "kaiser_window.periodic", "kaiser_window.beta", as_kernel=True)
def kaiser_window(length: int, periodic: bool = True, beta: float = 12, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtype or torch.get_default_dtype()
    if length < 0 or not dtype.is_floating_point:
        raise RuntimeError(f"kaiser_window: {length} values of {dtype}; expected 0 or more of a floating type")
    steps = arange(0, length, dtype=torch.float64, **options)
    offsets = steps / ((length - 1 + periodic) / 2) - 1 if length > 1 else steps
    return cast((beta * (1 - offsets * offsets).sqrt()).i0() / steps.new_full((), beta).i0(), dtype)
