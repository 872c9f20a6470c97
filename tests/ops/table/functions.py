"""Mathematical functions of dense tensors."""

import operator
from functools import partial

import torch

from tests.ops.operands import COMPLEX, D, S
from tests.ops.table.row import (
    INEXACT,
    NUMBERS,
    Row,
    Sample,
    boolean,
    floating,
    real,
    spectrum,
    widened,
)

BOOL = (torch.bool,)


def function(name, values="any", reference=None, gives=floating, **options):
    samples = [Sample(D(3, 4, values=values)), Sample(D(values=values)), Sample(D(0, 3))]
    return Row(name, reference or getattr(torch, name), samples, [(Sample(S(3)), "x must be dense")], gives, **options)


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
    *(function(name) for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "exp2", "expm1", "sigmoid")),
    *(function(name, "fraction") for name in ("asin", "acos", "atanh")),
    *(function(name, "positive") for name in ("log1p", "log2", "log10", "rsqrt", "reciprocal")),
    function("acosh", "above one"),
    *(function(name, refused_types=COMPLEX) for name in ("erf", "erfc")),
    *(function(name, "positive", refused_types=COMPLEX) for name in ("lgamma", "digamma")),
    function("erfinv", "fraction", refused_types=COMPLEX),
    *(function(name, gives=widened, refused_types=BOOL + COMPLEX) for name in ("ceil", "floor", "trunc")),
    *(function(name, "with nan", gives=boolean) for name in ("isinf", "isfinite", "logical_not")),
    function("signbit", gives=boolean, refused_types=COMPLEX),
    function("sgn", "nonzero", lambda x: x / x.abs() if x.is_complex() else x.sign(), widened),
    function("angle", "nonzero", gives=lambda dtype: real(floating(dtype))),
    Row(
        "round",
        lambda x, decimals=0: x.round(decimals=decimals) if x.is_floating_point() else x,
        [Sample(D(3, 4)), Sample(D(3, 4), 2)],
        [(Sample(D(3), 400), "decimals is 400")],
        refused_types=BOOL + COMPLEX,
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
