"""Activations, and the gradients that are ops of their own."""

import numpy as np
import torch

from tests.ops.operands import COMPLEX, D, S
from tests.ops.table.row import Row, Sample, applied, floating, kept, real_row

MASK = np.array([[True, False, True], [False, False, True]])


def elu(x, alpha=1, scale=1, input_scale=1):
    return scale * torch.where(x > 0, x, alpha * (x * input_scale).expm1())


def elu_backward(cotangent, x, alpha=1, scale=1, input_scale=1, is_result=False):
    below = input_scale * (x + alpha * scale if is_result else alpha * scale * (x * input_scale).exp())
    return cotangent * torch.where(x > 0, scale, below)


def gradient(name, reference, *options, refusals=(), values="nonzero"):
    samples = [Sample(D(3, 4), D(3, 4, values=values), **each) for each in options]
    return real_row(name, reference, samples, [(Sample(D(3), D(4), **options[0]), "shape"), *refusals])


def by_result(name, slope):
    samples = [Sample(D(3, 4), D(3, 4)), Sample(D(3, 1), D(4))]
    return Row(name, lambda cotangent, y: cotangent * slope(y).conj(), samples, (), floating, method=applied(name))


def keeping_zero(name, reference, samples, refusals=()):
    method = applied(name.removeprefix("sparse."))
    return Row(name, reference, samples, refusals, floating, COMPLEX, kept, method=method)


def dense_and_sparse(name, reference, values="any"):
    yield real_row(name, reference, [Sample(D(3, 4, values=values)), Sample(D(values=values))])
    yield keeping_zero(f"sparse.{name}", reference, [Sample(S(3, 4, values=values)), Sample(S(2, 3, 4, values=values))])


ROWS = [
    *dense_and_sparse("silu", lambda x: x / (1 + (-x).exp())),
    real_row("log_sigmoid", lambda x: -(-x).exp().log1p(), [Sample(D(3, 4)), Sample(D(0, 2))]),
    *dense_and_sparse("mish", lambda x: x * x.exp().log1p().tanh()),
    *dense_and_sparse("hardswish", lambda x: x * (x / 6 + 0.5).clamp(0, 1), "fraction"),
    real_row("hardsigmoid", lambda x: (x / 6 + 0.5).clamp(0, 1), [Sample(D(3, 4, values="fraction"))]),
    real_row(
        "softplus",
        lambda x, beta=1, threshold=20: torch.where(x * beta > threshold, x, (x * beta).exp().log1p() / beta),
        [Sample(D(3, 4)), Sample(D(9), beta=2.0, threshold=1.1)],
        [(Sample(D(3), beta=1e39), "finite in float32")],
    ),
    real_row(
        "prelu",
        lambda x, weight: torch.where(x > 0, x, weight * x),
        [Sample(D(2, 3, 4, values="nonzero"), D(3, 1)), Sample(D(4, values="nonzero"), D(3, 1)), Sample(D(0, 2), D(2))],
        [(Sample(D(3), D(4)), "shape")],
    ),
    keeping_zero(
        "elu",
        elu,
        [
            Sample(S(3, 4, values="nonzero")),
            Sample(D(3, 4, values="nonzero")),
            Sample(D(9, values="nonzero"), alpha=1.5, scale=0.75, input_scale=0.5),
        ],
        [(Sample(D(3), alpha=1e39), "finite in float32")],
    ),
    by_result("sigmoid_backward", lambda y: y * (1 - y)),
    by_result("tanh_backward", lambda y: 1 - y * y),
    gradient("threshold_backward", lambda g, x, threshold=0: g * (x > threshold), {}, {"threshold": 0.625}),
    gradient("hardtanh_backward", lambda g, x, low, high: g * ((low < x) & (x < high)), {"low": -0.375, "high": 1.125}),
    gradient(
        "leaky_relu_backward",
        lambda g, x, negative_slope: torch.where(x > 0, g, g * negative_slope),
        {"negative_slope": 0.25},
    ),
    gradient(
        "elu_backward",
        elu_backward,
        {"alpha": 1.5, "scale": 0.75, "input_scale": 0.5},
        {"is_result": True},
        refusals=[(Sample(D(3), D(3), alpha=-1.0, is_result=True), "hides the sign")],
    ),
    gradient("softmax_backward", lambda g, y, dim: y * (g - (g * y).sum(dim, True)), {"dim": 0}, {"dim": -1}),
    gradient("log_softmax_backward", lambda g, y, dim: g - y.exp() * g.sum(dim, True), {"dim": 0}, {"dim": -1}),
    real_row(
        "masked_scale",
        lambda x, mask, scale: x * torch.tensor(mask) * scale,
        [Sample(D(2, 3), MASK, scale=1.25)],
        [(Sample(D(3, 2), MASK), "of the shape of x")],
    ),
]
