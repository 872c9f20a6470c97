"""Normalisations and attention."""

import numpy as np
import torch

from tests.ops.operands import D
from tests.ops.table.row import Sample, float_row


def standardize(x, dim=None, eps=1e-5):
    variance, mean = torch.var_mean(x, dim, correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt()


def affine(unit, weight=None, bias=None, spare_dims=0):
    weight, bias = (x if x is None else x.reshape(*x.shape, *[1] * spare_dims) for x in (weight, bias))
    return unit * (1 if weight is None else weight) + (0 if bias is None else bias)


def layer_norm(x, *parameters, rank=1, eps):
    return affine(standardize(x, list(range(-rank, 0)), eps), *parameters)


def rms_norm(x, *weight, rank=1, eps):
    return affine(x / (x.square().mean(list(range(-rank, 0)), True) + eps).sqrt(), *weight)


def group_norm(x, *parameters, groups, eps):
    unit = standardize(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape)
    return affine(unit, *parameters, spare_dims=x.ndim - 2)


def batch_norm(x, momentum, *others, running=False, training=True, eps):
    parameters, moments = others[: len(others) - 2 * running], others[len(others) - 2 * running :]
    if training:
        unit = standardize(x, [0, *range(2, x.ndim)], eps)
    else:
        mean, variance = (each.detach().reshape(-1, *[1] * (x.ndim - 2)) for each in moments)
        unit = (x - mean) / (variance + eps).sqrt()
    return affine(unit, *parameters, spare_dims=x.ndim - 2)


def attention(query, key, value, seed, *bias, is_causal=False, scale=1.0):
    weights = (scale * query @ key.mT + sum(bias)).exp()
    weights = weights * torch.tensor(np.tri(*weights.shape[2:])) if is_causal else weights
    return weights / weights.sum(-1, True) @ value


QUERY, KEY, VARIANCE = D(2, 2, 3, 8), D(2, 2, 5, 8), D(3, values="positive")
ROWS = [
    float_row(
        "standardize",
        standardize,
        [Sample(D(3, 8), dim=(1,), eps=0.5), Sample(D(4, 2, 3), dim=(0, -1), eps=0.25), Sample(D(9), eps=1.0)],
        [(Sample(D(3, 4), dim=(2,)), "dim is 2")],
    ),
    float_row(
        "layer_norm",
        layer_norm,
        [
            Sample(D(3, 8), D(8), D(8), eps=0.5),
            Sample(D(2, 2, 3), D(2, 3), rank=2, eps=0.25),
            Sample(D(9), eps=1.0),
        ],
        [(Sample(D(3, 4), D(3)), "must have shape (4,)"), (Sample(D(3), rank=2), "rank is 2")],
    ),
    float_row(
        "rms_norm",
        rms_norm,
        [Sample(D(3, 8), D(8), eps=0.5), Sample(D(2, 2, 3), rank=2, eps=0.25)],
        [(Sample(D(3, 4), D(4), D(4)), "at most 1")],
    ),
    float_row(
        "group_norm",
        group_norm,
        [Sample(D(2, 4, 3), D(4), D(4), groups=2, eps=0.5), Sample(D(3, 6), groups=1, eps=0.25)],
        [(Sample(D(2, 4), groups=3), "a divisor of 4")],
    ),
    float_row(
        "batch_norm",
        batch_norm,
        [
            Sample(D(4, 3, 2), 0.1, D(3), D(3), D(3), VARIANCE, running=True, eps=0.5),
            Sample(D(4, 3, 2, 2), 0.1, D(3), D(3), VARIANCE, running=True, training=False, eps=0.5),
            Sample(D(6, 2), 0.1, eps=0.25),
        ],
        [
            (Sample(D(4, 3), 0.1, training=False), "needs a running mean"),
            (Sample(D(1, 3), 0.1, D(3), D(3), running=True), "two values of a channel"),
        ],
    ),
    float_row(
        "attention",
        attention,
        [
            Sample(QUERY, KEY, KEY, 0, scale=0.125),
            Sample(KEY, QUERY, QUERY, 0, scale=0.125, is_causal=True),
            Sample(QUERY, KEY, KEY, 0, D(2, 1, 1, 5), scale=0.125),
            Sample(D(1, 2, 3, 3), D(1, 2, 4, 3), D(1, 2, 4, 2), 0, D(1, 2, 3, 4), scale=0.25, is_causal=True),
        ],
        [(Sample(QUERY, KEY, QUERY, 0), "only in features"), (Sample(QUERY, KEY, KEY, 0, KEY), "do not broadcast")],
    ),
]
