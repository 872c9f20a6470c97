"""Mathematical functions, of which those that keep zero take sparse tensors."""

import operator
from functools import partial

import torch

from tests.ops.operands import COMPLEX, EXACT, D, S
from tests.ops.table.row import (
    INEXACT,
    NUMBERS,
    REAL,
    Row,
    Sample,
    boolean,
    floating,
    kept,
    real,
    same,
    spectrum,
    unary,
    widened,
)

BOOL = (torch.bool,)


def function(name, values="any", reference=None, gives=floating, **options):
    samples = [Sample(D(3, 4, values=values)), Sample(D(values=values)), Sample(D(0, 3))]
    return Row(name, reference or getattr(torch, name), samples, [(Sample(S(3)), "x must be dense")], gives, **options)


def keeping_zero(name, values="any", reference=None, gives=floating, **options):
    return unary(name, reference or getattr(torch, name), values, gives=gives, **options)


def nan_to_num(x, *numbers):
    return (
        torch.complex(x.real.nan_to_num(*numbers), x.imag.nan_to_num(*numbers))
        if x.is_complex()
        else x.nan_to_num(*numbers)
    )


def of_two(name, values="nonzero", reference=None, gives=widened, order=2, **options):
    def refer(x, y):
        like = x if isinstance(x, torch.Tensor) else y
        return (reference or getattr(torch, name))(*(torch.as_tensor(each, dtype=like.dtype) for each in (x, y)))

    samples = [
        Sample(D(3, 1, values=values), D(4, values=values), order=order),
        Sample(D(5, values=values), 2, only=NUMBERS, order=order),
        Sample(3, D(5, values=values), only=NUMBERS, order=order),
    ]
    refusals = [] if torch.float32 in options.get("refused_types", ()) else [(Sample(D(3), D(4)), "do not broadcast")]
    return Row(name, refer, samples, refusals, gives, **options)


ROWS = [
    *(keeping_zero(name) for name in ("sin", "tan", "atan", "sinh", "asinh", "expm1")),
    *(function(name) for name in ("cos", "cosh", "exp2", "sigmoid")),
    *(keeping_zero(name, "fraction") for name in ("asin", "atanh")),
    function("acos", "fraction"),
    keeping_zero("log1p", "positive"),
    *(function(name, "positive") for name in ("log2", "log10", "rsqrt", "reciprocal")),
    function("acosh", "above one"),
    *(keeping_zero(name, refused_types=COMPLEX) for name in ("erf", "deg2rad", "rad2deg")),
    function("erfc", refused_types=COMPLEX),
    *(function(name, "positive", refused_types=COMPLEX) for name in ("lgamma", "digamma")),
    keeping_zero("erfinv", "fraction", refused_types=COMPLEX),
    *(keeping_zero(name, gives=widened, refused_types=BOOL + COMPLEX) for name in ("ceil", "floor", "trunc")),
    keeping_zero("frac", refused_types=EXACT + COMPLEX),
    *(function(name, "with nan", gives=boolean) for name in ("isfinite", "logical_not")),
    keeping_zero("isinf", "with nan", gives=boolean),
    *(keeping_zero(name, gives=boolean, refused_types=COMPLEX) for name in ("signbit", "isposinf", "isneginf")),
    Row(
        "nan_to_num",
        nan_to_num,
        [
            Sample(S(3, 4, values="with nan"), only=REAL),
            Sample(S(3, 4)),
            Sample(S(2, 3, 4, values="with nan"), 2.5, only=REAL),
            Sample(D(9, values="with nan"), -1),
        ],
        [(Sample(D(3), 1j), "nan is 1j")],
        same,
        pattern=kept,
    ),
    keeping_zero(
        "sgn", "nonzero", lambda x: x / x.abs().masked_fill(x == 0, 1) if x.is_complex() else x.sign(), widened
    ),
    keeping_zero("angle", "nonzero", gives=lambda dtype: real(floating(dtype))),
    Row(
        "round",
        lambda x, decimals=0: x.round(decimals=decimals) if x.is_floating_point() else x,
        [Sample(S(3, 4)), Sample(S(2, 3, 4), 1), Sample(D(3, 4)), Sample(D(3, 4), 2)],
        [(Sample(D(3), 400), "decimals is 400")],
        refused_types=BOOL + COMPLEX,
        pattern=kept,
    ),
    *(of_two(name, "any", gives=boolean) for name in ("logical_and", "logical_or", "logical_xor")),
    *(of_two(name, refused_types=COMPLEX) for name in ("maximum", "minimum", "clamp_min", "clamp_max")),
    *(of_two(name, "with nan", refused_types=COMPLEX) for name in ("fmax", "fmin")),
    *(
        of_two(name, gives=floating, refused_types=COMPLEX)
        for name in ("atan2", "hypot", "copysign", "logaddexp", "nextafter")
    ),
    *(of_two(name, refused_types=BOOL + COMPLEX) for name in ("remainder", "fmod")),
    of_two("floor_divide", reference=partial(torch.div, rounding_mode="floor"), refused_types=BOOL + COMPLEX),
    of_two(
        "trunc_divide",
        reference=partial(torch.div, rounding_mode="trunc"),
        refused_types=BOOL + COMPLEX,
        method=lambda remote, x, y: remote.div(x, y, rounding_mode="trunc"),
    ),
    of_two("bitwise_xor", "any", refused_types=INEXACT, exact=True),
    of_two("bitwise_left_shift", "positive", refused_types=BOOL + INEXACT, exact=True),
    of_two("bitwise_right_shift", "positive", refused_types=BOOL + INEXACT, exact=True),
    Row(
        "power",
        operator.pow,
        [Sample(D(3, 1, values="positive"), D(4, values="positive")), Sample(2, D(4, values="positive"))],
        [(Sample(D(3), D(4)), "do not broadcast")],
        refused_types=BOOL,
        method=lambda remote, x, y: remote.pow(x, y),
    ),
    Row(
        "complex",
        lambda x, y: x + 1j * y,
        [Sample(D(3, 1), D(4)), Sample(D(3), 0.5)],
        gives=spectrum,
        refused_types=COMPLEX,
    ),
]
