"""The steps of optimizers."""

import numpy as np
import torch

from tests.ops.operands import D
from tests.ops.table.row import INEXACT, Row, Sample, applied, float_row, floating, result_of

FORMULAS = {
    "add_scaled": lambda x, y, factor: x + factor * y,
    "lerp": lambda x, y, factor: x + factor * (y - x),
    "addcmul": lambda x, y, z, factor: x + factor * y * z,
    "addcdiv": lambda x, y, z, factor: x + factor * y / z,
}


def update(name, *operands):
    samples = [Sample(*operands, 0.5, only=INEXACT), Sample(*operands, D(4)), Sample(*operands, 2)]
    refusals = [(Sample(*operands, D(5)), "do not broadcast")]
    return Row(name, FORMULAS[name], samples, refusals, floating, method=applied(name))


def second_of_two(*operands, function, count):
    """A last operand that stands alone serves both."""
    own = [*operands[1::2], *operands[-1:] * (len(operands) % 2)]
    return (FORMULAS.get(function) or getattr(torch, function))(*own)


def adam(parameter, first, second, gradient, step, rate, beta1, beta2, decay, eps, count, is_decoupled=False):
    parameter, gradient = (
        (parameter * (1 - rate * decay), gradient) if is_decoupled else (parameter, gradient + decay * parameter)
    )
    first = (beta1 * first + (1 - beta1) * gradient) / (1 - beta1 ** float(step))
    second = (beta2 * second + (1 - beta2) * gradient**2) / (1 - beta2 ** float(step))
    return parameter - rate * first / (second.sqrt() + eps)


def on_lists(name, reference, samples, refusals, position):
    return float_row(
        name, reference, samples, refusals, lambda name: result_of(name, position), is_differentiable=False
    )


PAIR, POSITIVE = (D(2), D(3, 4)), (D(2, values="positive"), D(3, 4, values="positive"))
ADAM = (D(5), D(5), D(5, values="positive"), D(5), np.array(3, np.float32), 0.125, 0.5, 0.75, 0.25, 0.5)
ROWS = [
    update("add_scaled", D(3, 4), D(3, 1)),
    update("lerp", D(3, 4), D(3, 1)),
    update("addcmul", D(3, 4), D(3, 1), D(4)),
    update("addcdiv", D(3, 4), D(3, 1), D(4, values="nonzero")),
    on_lists(
        "foreach",
        second_of_two,
        [
            *(
                Sample(*POSITIVE, function=name, count=2)
                for name in ("abs", "neg", "reciprocal", "rsqrt", "sign", "sqrt")
            ),
            *(Sample(*PAIR, *POSITIVE, function=name, count=2) for name in ("add", "sub", "div", "maximum", "minimum")),
            Sample(*PAIR, 0.5, function="sub", count=2),
            Sample(*PAIR, 3, 0.25, function="div", count=2),
            Sample(*PAIR, D(), function="mul", count=2),
            Sample(*PAIR, *PAIR, -0.5, function="add_scaled", count=2),
            Sample(*PAIR, *PAIR, 0.25, function="lerp", count=2),
            Sample(*PAIR, *PAIR, *PAIR, 0.5, function="addcmul", count=2),
            Sample(*PAIR, *PAIR, *POSITIVE, 2, 0.5, function="addcdiv", count=2),
        ],
        [
            (Sample(*PAIR, *PAIR[::-1], function="add", count=2), "do not suit add"),
            (Sample(*PAIR, 1e300, function="add", count=2), "too large for float32"),
        ],
        1,
    ),
    on_lists(
        "foreach_norm",
        lambda x, y, count, p=2: y.abs().max() if p == np.inf else y.abs().pow(p).sum() ** (1 / p),
        [Sample(*PAIR, count=2), Sample(*PAIR, count=2, p=1.0), Sample(*PAIR, count=2, p=np.inf)],
        [(Sample(*PAIR, count=2, p=3.0), "p is 3")],
        1,
    ),
    on_lists(
        "fused_adam",
        adam,
        [Sample(*ADAM, count=1), Sample(*ADAM, count=1, is_decoupled=True)],
        [(Sample(*ADAM[:-1], count=1), "each step must be")],
        0,
    ),
]
