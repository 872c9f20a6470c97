"""Ops that work value by value, sparse ones among them."""

import operator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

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
    sparse_among,
    unary,
    widened,
)

MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, False]])


def union_of_two(x, y, **kwargs):
    return x | y if len(sparse_among((x, y))) == 2 else None


def product(x, y, union=False):
    return (x | y if union else x & y) if len(sparse_among((x, y))) == 2 else kept(x, y)


def sums(name, function, **options):
    samples = [
        Sample(S(3, 4), S(3, 4)),
        Sample(S(2, 3, 4), S(2, 3, 4), alpha=3),
        Sample(S(3, 4), D(4), alpha=-0.5, only=INEXACT),
        Sample(D(2, 3, 4), S(3, 4)),
        Sample(S(3, 4), 2, only=NUMBERS),
        Sample(D(3, 1), D(4), alpha=2j, only=COMPLEX),
        Sample(1.5, D(3), gives=floating),
    ]
    refusals = [
        (Sample(S(3, 4), S(4, 3)), "x and y"),
        (Sample(S(3, 4), D(5)), "do not broadcast"),
        (Sample(D(3), D(3), alpha=1j), "alpha"),
    ]
    return Row(name, lambda x, y, alpha=1: function(x, alpha * y), samples, refusals, pattern=union_of_two, **options)


def comparison(name, **options):
    samples = [Sample(D(3, 4, values="with nan"), D(4)), Sample(D(9), 1), Sample(0.5, D(9))]
    refusals = [(Sample(D(3), D(4)), "do not broadcast"), (Sample(D(3), S(3)), "y must be dense")]
    return Row(name, getattr(operator, name), samples, refusals, boolean, **options)


def bitwise(name, function, samples):
    return Row(name, function, samples, refused_types=INEXACT, exact=True)


ROWS = [
    unary("abs", torch.abs, gives=lambda dtype: real(widened(dtype))),
    unary("neg", torch.neg, refused_types=(torch.bool,)),
    unary("sqrt", torch.sqrt, "positive", gives=floating),
    unary("relu", torch.relu, refused_types=COMPLEX),
    unary("tanh", torch.tanh, gives=floating),
    unary("conj", torch.conj),
    Row(
        "pow",
        torch.pow,
        [
            Sample(S(3, 4), 2, gives=lambda dtype: torch.int64 if dtype == torch.bool else widened(dtype)),
            Sample(S(2, 3, 4, values="positive"), 1.5, gives=floating),
            Sample(D(3, values="nonzero"), -2, only=INEXACT),
            Sample(D(3), 0, only=NUMBERS),
        ],
        [(Sample(S(3, 4), 0), "p is 0"), (Sample(S(3, 4), -1), "p is -1"), (Sample(D(3), "2"), "p is '2'")],
        pattern=kept,
    ),
    sums("add", operator.add),
    sums("sub", operator.sub, refused_types=(torch.bool,)),
    Row(
        "mul",
        operator.mul,
        [
            Sample(S(3, 4), S(3, 4)),
            Sample(S(2, 3, 4), S(2, 3, 4)),
            Sample(S(3, 4), D(3, 1)),
            Sample(D(3, 4), S(2, 3, 4)),
            Sample(S(3, 4), D()),
            Sample(2.5, S(3, 4), gives=floating),
            Sample(D(3, 1), D(4)),
        ],
        [(Sample(S(3, 1), D(1, 2)), "would have to broadcast"), (Sample(S(3, 4), S(3, 1)), "x and y")],
        pattern=product,
    ),
    Row(
        "div",
        operator.truediv,
        [
            Sample(S(3, 4), S(3, 4, values="nonzero", density=1)),
            Sample(S(2, 3, 4), S(2, 3, 4), only=REAL, order=1),
            Sample(S(2, 3, 4), D(3, 1, values="nonzero")),
            Sample(S(3, 4), 4),
            Sample(D(3, 1), D(4, values="nonzero")),
            Sample(3, D(4, values="nonzero")),
        ],
        [(Sample(D(3, 4), S(3, 4)), "y is sparse"), (Sample(S(1, 4), D(3, 4)), "would have to broadcast")],
        floating,
        pattern=partial(product, union=True),
    ),
    unary("exp", torch.exp, sparse=False, gives=floating),
    unary("log", torch.log, "positive", sparse=False, gives=floating),
    unary("real", torch.real, gives=real),
    unary("imag", torch.imag, gives=real, refused_types=REAL),
    unary("isnan", torch.isnan, "with nan", gives=boolean),
    Row(
        "gelu",
        functional.gelu,
        [Sample(D(3, 4)), Sample(D(3, 4), approximate="tanh")],
        [(Sample(D(3), approximate="erf"), "approximate is 'erf'")],
        floating,
        COMPLEX,
    ),
    Row(
        "sparse.gelu",
        functional.gelu,
        [Sample(S(3, 4)), Sample(S(2, 3, 4), approximate="tanh")],
        gives=floating,
        refused_types=COMPLEX,
        pattern=kept,
        method=lambda remote, x, **options: remote.gelu(x, **options),
    ),
    Row(
        "leaky_relu",
        functional.leaky_relu,
        [Sample(S(3, 4)), Sample(S(2, 3, 4), 2.0), Sample(D(3, 4)), Sample(D(3, 4), -0.5)],
        [(Sample(D(3), 1j), "negative_slope"), (Sample(S(3), np.inf), "zeros stay zero")],
        floating,
        COMPLEX,
        kept,
    ),
    *(comparison(name) for name in ("eq", "ne")),
    *(comparison(name, refused_types=COMPLEX) for name in ("lt", "le", "gt", "ge")),
    bitwise("bitwise_and", operator.and_, [Sample(D(3, 4), D(4)), Sample(D(4), True)]),
    bitwise("bitwise_or", operator.or_, [Sample(D(3, 4), D(4)), Sample(6, D(4), only=NUMBERS)]),
    bitwise("bitwise_not", operator.invert, [Sample(D(3, 4))]),
    Row(
        "where",
        lambda condition, x, y: torch.where(torch.tensor(condition), x, y),
        [Sample(MASK, D(3, 4, values="with nan"), D(4)), Sample(MASK, 0.5, D(3, 1), gives=floating)],
        [(Sample(D(3), D(3), D(3)), "condition must be bool")],
        same,
    ),
    Row(
        "to",
        lambda x, dtype: x if dtype.is_complex else x.real,
        [
            Sample(S(3, 4), torch.float32, gives=lambda dtype: torch.float32),
            Sample(D(3, 4), torch.float16, gives=lambda dtype: torch.float16),
            Sample(D(3, 4), torch.int16, gives=lambda dtype: torch.int16),
            Sample(D(3, 4), torch.complex64, gives=lambda dtype: torch.complex64, only=EXACT + COMPLEX),
        ],
        [(Sample(D(3), torch.float8_e5m2), "float8_e5m2"), (Sample(D(3), "wide"), "dtype is 'wide'")],
        pattern=kept,
    ),
    Row(
        "detach",
        lambda x: x.detach() * x,
        [Sample(D(3, 4)), Sample(S(3, 4))],
        pattern=kept,
        method=lambda remote, x: remote.fuse(lambda x: remote.mul(x.detach(), x))(x),
    ),
]
