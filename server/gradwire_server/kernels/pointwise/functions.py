"""Mathematical functions that need more than one call to torch. `direct.py` has the others."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_server.kernels.direct import on_stored_values, promoted, unless_empty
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
from gradwire_server.torch_types import TORCH, cast, is_inexact


def _divide(
    function: Callable[[Tensor, Tensor], Tensor], is_quotient: bool, context: Context, x: Tensor, y: Tensor
) -> Tensor:
    x, y = promoted(context, x), promoted(context, y)
    if is_inexact(x):
        return function(x, y)
    is_zero = y == 0
    context.expectations.expect(~is_zero.any(), lambda: InvalidArgument("an integer is divided by zero"))
    if not y.dtype.is_signed:
        return function(x, y.masked_fill(is_zero, 1))
    # A processor traps on the smallest integer divided by -1, as it does on a divisor of 0.
    negates = y == -1
    found = function(x, y.masked_fill(is_zero | negates, 1))
    return torch.where(negates, -found, found) if is_quotient else found


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    rest = torch.remainder(x, y)
    if is_inexact(rest):
        # A zero has the divisor's sign too, as in Python and NumPy.
        rest.detach().copysign_(y.detach())
    return rest


def _rest_use(sizes: Sizes) -> Use:
    if 1 in sizes.wanted:
        return one_pass(1, Keeps.OPERANDS)(sizes)
    # torch keeps the operands, though the dividend's gradient is the cotangent.
    return Use(kept=sum(map(sizes.of, sizes.operands)), form=Form.ONE_PASS, passes_cotangent=True)


# Integers are checked, with masks and a copy of the divisor.
_INTEGER_DIVISION = copies(4, form=Form.ONE_PASS)
_QUOTIENT = by_type(one_pass(kept=2), integer=_INTEGER_DIVISION)
for _name, _mode in (("floor_divide", "floor"), ("trunc_divide", "trunc")):
    kernel(_name, promotes=False, usage=_QUOTIENT)(partial(_divide, partial(torch.div, rounding_mode=_mode), True))
for _name, _function in (("remainder", _remainder), ("fmod", torch.fmod)):
    kernel(_name, promotes=False, usage=by_type(_rest_use, integer=_INTEGER_DIVISION))(
        partial(_divide, _function, False)
    )


def _near_one(
    function: Callable[..., Tensor], plainly: Callable[[Tensor], Tensor], context: Context, x: Tensor
) -> Tensor:
    """torch's complex `expm1` and `log1p` give NaN for infinities, where the plain formula has nothing to lose."""
    if not x.is_complex():
        return function(x, out=context.out)
    is_finite = x.isfinite()
    found = torch.where(is_finite, function(x.masked_fill(~is_finite, 0)), plainly(x.masked_fill(is_finite, 0)))
    # Adding 0 clears -0, which C's complex functions never give here.
    return torch.complex(found.real + 0.0, found.imag)


def _near_one_usage(keeps: Keeps) -> Usage:
    return by_type(one_pass(1, keeps), complex=copies(4.25, 1, kept=3.75, keeps=Keeps.OPERANDS, graph=3))


kernel("expm1", usage=_near_one_usage(Keeps.RESULTS), in_place=unless_complex)(
    on_stored_values(partial(_near_one, torch.expm1, lambda x: x.exp() - 1))
)
kernel("log1p", usage=_near_one_usage(Keeps.OPERANDS), in_place=unless_complex)(
    on_stored_values(partial(_near_one, torch.log1p, lambda x: (x + 1).log()))
)


@kernel("acos", usage=by_type(one_pass(5, Keeps.OPERANDS), complex=copies(0.5, 4, keeps=Keeps.OPERANDS)))
def acos(context: Context, x: Tensor) -> Tensor:
    angle = x.acos()
    if x.is_complex():
        # The sign of a zero picks the side of a branch cut in whatever follows, and torch loses it.
        angle.detach().imag.copysign_(-x.detach().imag)
    return angle


_POWER = by_type(
    one_pass(4.25, Keeps.BOTH, graph=5.5, second=5),
    complex=copies(1.25, 3.25, kept=1.25, keeps=Keeps.BOTH, graph=5.5, second=5, form=Form.ONE_PASS),
    integer=copies(1, form=Form.ONE_PASS),
)


@kernel("power", promotes=False, usage=_POWER)
def power(context: Context, x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(context, x), promoted(context, y)
    if not is_inexact(y):
        context.expectations.expect((y >= 0).all(), lambda: InvalidArgument("integers have no negative powers"))
    # torch takes a complex power through the logarithm, which makes 0 ** 0 NaN.
    return torch.pow(x.masked_fill((x == 0) & (y == 0), 1) if x.is_complex() else x, y)


class _WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, data: Tensor) -> Tensor:
        return data.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        return cotangent, None


def with_gradient_of(x: Tensor, data: Tensor) -> Tensor:
    """The values of `data`, which pass their cotangent on to `x`."""
    joined: Tensor = _WithGradientOf.apply(x, data.detach())
    return joined


def _extreme(
    function: Callable[..., Tensor], wins: Callable[..., Tensor], context: Context, x: Tensor, y: Tensor
) -> Tensor:
    """From torch 2.14 on, its own gradient is shared in a tie."""
    x, y = promoted(context, x), promoted(context, y)
    if not (x.requires_grad or y.requires_grad):
        return function(x, y, out=context.out)
    if function in (torch.fmax, torch.fmin):
        return torch.where(wins(x, y) | y.isnan(), x, y)
    # A NaN on either side is the result, and passes no gradient.
    return torch.where(x.isnan() | y.isnan(), torch.nan, torch.where(wins(x, y), x, y))


def _extreme_use(sizes: Sizes) -> Use:
    masks = 3 * elements(sizes.results[0]) * sizes.is_differentiated
    return Use(masks + sizes.result * sizes.is_differentiated, sizes.result, masks, form=Form.ONE_PASS)


for _name, _wins in (("fmax", torch.ge), ("fmin", torch.le), ("clamp_min", torch.ge), ("clamp_max", torch.le)):
    _forward = unless_empty(partial(_extreme, getattr(torch, _name), _wins))
    kernel(_name, promotes=False, usage=_extreme_use, halves=Halves.FORWARD, in_place=always)(_forward)


def _nextafter_use(sizes: Sizes) -> Use:
    return copies(2.25 * sizes.is_differentiated, 1, kept=0.25, form=Form.ONE_PASS)(sizes)


@kernel("nextafter", promotes=False, usage=_nextafter_use)
def nextafter(context: Context, x: Tensor, y: Tensor) -> Tensor:
    # The step is that of the result's own type, not of a wider working one.
    dtype = TORCH[context.result.dtype]
    stepped = torch.nextafter(cast(x.detach(), dtype), cast(y.detach(), dtype))
    # torch 2.11 has no gradient for it.
    return with_gradient_of(x.expand(stepped.shape).masked_fill(x == y, 0), stepped) if x.requires_grad else stepped


@kernel("sgn", usage=by_type(one_pass(), complex=one_pass(4, Keeps.BOTH)))
@on_stored_values
def sgn(context: Context, x: Tensor) -> Tensor:
    # For real input, the gradient of torch's `sgn` is a symbolic zero, on which higher derivatives fail.
    return x.sgn() if x.is_complex() else x.sign()


@kernel("round", usage=one_pass(), in_place=always)
@on_stored_values
def rounded(context: Context, x: Tensor, *, decimals: int) -> Tensor:
    return torch.round(x, decimals=decimals, out=context.out) if is_inexact(x) else x


_NAN_TO_NUM = by_type(one_pass(1.5, Keeps.OPERANDS, graph=1, second=1), integer=one_pass())


@kernel("nan_to_num", usage=_NAN_TO_NUM)
@on_stored_values
def nan_to_num(context: Context, x: Tensor, *, nan: float, posinf: float | None, neginf: float | None) -> Tensor:
    if not is_inexact(x):
        return x
    # The extremes are those of the result's own type, not of a wider working one.
    largest = torch.finfo(TORCH[context.result.dtype]).max
    numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    if x.is_complex():
        # torch has no gradient for complex values, though it has one for their parts.
        return torch.view_as_complex(torch.view_as_real(x.resolve_conj()).nan_to_num(*numbers))
    return x.nan_to_num(*numbers)


def parts_use(sizes: Sizes) -> Use:
    """For a kernel that joins real operands as they are, if they have the precision of the result."""
    part = TORCH[sizes.dtype].to_real()
    casts = sum([elements(x) * part.itemsize for x in sizes.operands if TORCH[x.dtype].to_real() != part])
    # torch keeps both parts, though their gradients do not read them.
    return Use(kept=casts + sum([x.values_bytes for x in sizes.operands]), form=Form.ONE_PASS, casts=casts)


@kernel("complex", promotes=False, usage=parts_use)
def from_parts(context: Context, real: Tensor, imag: Tensor) -> Tensor:
    dtype = TORCH[context.result.dtype].to_real()
    return torch.complex(cast(real, dtype), cast(imag, dtype))
