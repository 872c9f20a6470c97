"""Ops that work value by value."""

import math
from functools import partial

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import TensorOrNumber, cast, check_same_type, element, lowers
from gradwire.frontends.torch.device.recording import pointwise, run
from gradwire_protos.ir.dtypes import Number

_UNARY = """abs neg sqrt tanh relu exp log sin cos tan asin acos atan sinh cosh asinh acosh atanh exp2 expm1 log1p log2
log10 sigmoid rsqrt reciprocal erf erfc erfinv lgamma digamma ceil floor trunc round sgn angle signbit isnan isinf
logical_not bitwise_not"""
_BINARY = "atan2 hypot logaddexp nextafter maximum minimum fmax fmin logical_and logical_or logical_xor"
_WITH_NUMBERS = "mul div copysign remainder fmod bitwise_and bitwise_or bitwise_xor"


for _name in (*_UNARY.split(), *_BINARY.split()):
    lowers(_name)(partial(pointwise, _name))
for _name in _WITH_NUMBERS.split():
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(partial(pointwise, _name))
for _name in ("clamp_min", "clamp_max"):
    lowers(_name, f"{_name}.Tensor")(partial(pointwise, _name))
for _name, _operator in (("bitwise_left_shift", "__lshift__"), ("bitwise_right_shift", "__rshift__")):
    _overloads = f"{_name}.Tensor", f"{_name}.Tensor_Scalar", f"{_operator}.Tensor", f"{_operator}.Scalar"
    lowers(*_overloads)(partial(pointwise, _name))
lowers("floor_divide", "floor_divide.Scalar")(partial(pointwise, "floor_divide"))
lowers("remainder.Scalar_Tensor")(partial(pointwise, "remainder"))
lowers("pow.Tensor_Tensor")(partial(pointwise, "power"))
# torch makes this one's result row-major, whatever the exponent's strides.
lowers("pow.Scalar")(partial(run, "power"))
lowers("_conj_physical")(partial(pointwise, "conj"))


def _compare(name: str, x: Tensor, y: TensorOrNumber) -> Tensor:
    """torch rounds or wraps both sides to one type first, so that 300 is 44 to uint8. Our op would be exact."""
    if isinstance(y, Tensor):
        common = x.dtype if x.dtype is y.dtype else torch.result_type(x, y)
        return pointwise(name, *[each.to(common) if each.dtype is not common else each for each in (x, y)])
    if not _is_inexact(x) and not (type(y) is int and 0 <= y < 128):
        common = torch.result_type(x, y)
        x, y = x.to(common), torch.tensor(y, device="cpu").to(common).item() if type(y) is int else y
    return pointwise(name, x, y)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _name))


@lowers("complex")
def make_complex(real: Tensor, imag: Tensor) -> Tensor:
    check_same_type("complex", real, imag)
    if real.dtype not in (torch.float32, torch.float64):
        raise NotImplementedError(f"complex numbers made of {real.dtype} are not supported on the gradwire device")
    return pointwise("complex", real, imag)


def _is_inexact(x: TensorOrNumber) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


@lowers("add.Tensor", "add.Scalar")
def add(x: TensorOrNumber, y: TensorOrNumber, alpha: Number = 1) -> Tensor:
    if alpha == 1:
        return pointwise("add", x, y)
    # A learning rate arrives as `alpha`. As an operand, it can change without changing the program.
    return pointwise("add_scaled", x, y, alpha) if _is_inexact(x) else pointwise("add", x, y, alpha=alpha)


@lowers("sub.Tensor", "sub.Scalar")
def sub(x: TensorOrNumber, y: TensorOrNumber, alpha: Number = 1) -> Tensor:
    if alpha == 1:
        return pointwise("sub", x, y)
    return add(x, y, -alpha) if _is_inexact(x) else pointwise("sub", x, y, alpha=alpha)


@lowers("rsub.Tensor", "rsub.Scalar")
def rsub(x: Tensor, y: TensorOrNumber, alpha: Number = 1) -> Tensor:
    return sub(y, x, alpha)


@lowers("div.Tensor_mode", "div.Scalar_mode")
def div(x: Tensor, y: TensorOrNumber, *, rounding_mode: str | None) -> Tensor:
    names = {None: "div", "floor": "floor_divide", "trunc": "trunc_divide"}
    if rounding_mode not in names:
        raise RuntimeError(f"div: rounding_mode is {rounding_mode!r}; expected None, 'floor' or 'trunc'")
    return pointwise(names[rounding_mode], x, y)


@lowers("pow.Tensor_Scalar")
def power(x: Tensor, exponent: Number) -> Tensor:
    return pointwise("pow", x, p=exponent)


@lowers("sign")
def sign(x: Tensor) -> Tensor:
    return pointwise("where", run("isnan", x), element(0, x.dtype), run("sgn", x))


@lowers("round.decimals")
def rounded(x: Tensor, *, decimals: int) -> Tensor:
    return pointwise("round", x, decimals=decimals)


@lowers("clamp", "clamp.Tensor")
def clamp(x: Tensor, low: TensorOrNumber | None = None, high: TensorOrNumber | None = None) -> Tensor:
    if low is None and high is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    x = x if low is None else pointwise("clamp_min", x, low)
    return x if high is None else pointwise("clamp_max", x, high)


@lowers("where.self")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return pointwise("where", condition, x, y)


@lowers("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(x: Tensor, mask: Tensor, value: TensorOrNumber) -> Tensor:
    if not isinstance(value, Tensor):
        # For the half types, `element` gives infinity, as most of torch's ops do.
        if x.is_floating_point() and torch.finfo(x.dtype).max < abs(value) < math.inf:
            raise RuntimeError(f"masked_fill: {value} cannot be converted to {x.dtype} without overflow")
        return run("where", mask, element(value, x.dtype), x)
    if value.ndim:
        raise RuntimeError(f"masked_fill: value has shape {tuple(value.shape)}; expected no dims")
    if value.is_complex() and not x.is_complex():
        return masked_fill(x, mask, value.item())
    return run("where", mask, value.to(x.dtype), x)


@lowers("lerp.Scalar", "lerp.Tensor")
def lerp(x: Tensor, y: Tensor, weight: TensorOrNumber) -> Tensor:
    return pointwise("lerp", x, y, weight)


@lowers("addcmul")
def addcmul(x: Tensor, y: Tensor, z: Tensor, *, value: Number = 1) -> Tensor:
    return pointwise("addcmul", x, y, z, value) if _is_inexact(x) else add(x, y * z, value)


@lowers("addcdiv")
def addcdiv(x: Tensor, y: Tensor, z: Tensor, *, value: Number = 1) -> Tensor:
    return pointwise("addcdiv", x, y, z, value)


@lowers("polar")
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return make_complex(size * angle.cos(), size * angle.sin())


@lowers("frexp.Tensor")
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    if not x.is_floating_point():
        raise RuntimeError(f"frexp: the type is {x.dtype}; expected a real floating one")
    wide = cast(x, torch.float64)
    is_regular = wide.isfinite() & (wide != 0)
    exponent = (wide.abs().log2().floor() + 1).masked_fill(~is_regular, 0)
    # In two steps, since the whole power of 2 may be out of range.
    half = (exponent / 2).floor()
    mantissa = wide * (-half).exp2() * (half - exponent).exp2()
    # Beside a power of 2, the logarithm may have been rounded across it.
    slip = (cast(mantissa.abs() >= 1, wide.dtype) - cast(mantissa.abs() < 0.5, wide.dtype)) * is_regular
    return cast(mantissa * (-slip).exp2(), x.dtype), cast(exponent + slip, torch.int32)


@lowers("equal")
def equal(x: Tensor, y: Tensor) -> bool:
    common = torch.promote_types(x.dtype, y.dtype)
    return x.shape == y.shape and bool(run("all", run("eq", cast(x, common), cast(y, common))))
