"""Recurrent layers and the CTC loss."""

from itertools import groupby, product

import numpy as np
import torch

from tests.ops.operands import D
from tests.ops.table.row import Sample, applied, float_row

FUNCTIONS = {"lstm": torch.lstm, "gru": torch.gru, "tanh": torch.rnn_tanh, "relu": torch.rnn_relu}


def joined(results):
    return torch.cat([x.flatten() for x in results])


def rnn_layer(x, *others, cell="lstm", has_biases=True):
    start, others = (others[:2], others[2:]) if cell == "lstm" else (others[0], others[1:])
    options = has_biases, 1, 0.0, True, len(start[0] if cell == "lstm" else start) == 2
    if x.ndim == 2:
        return joined(FUNCTIONS[cell](x, torch.tensor(others[-1]), start, others[:-1], *options))
    return joined(FUNCTIONS[cell](x, start, others, *options, False))


def all_results_of(name):
    def call(remote, *operands, **attributes):
        return remote.cat([remote.reshape(x, (-1,)) for x in applied(name)(remote, *operands, **attributes)])

    return call


def layer(cell, x_shape, *batch_sizes, directions=1, width=3, has_biases=True, **options):
    """Fractions keep the gates from saturating."""
    gates = 3 * {"lstm": 4, "gru": 3}.get(cell, 1)
    states = [(directions, 2, width), *[(directions, 2, 3)] * (cell == "lstm")]
    weights = [(gates, x_shape[-1]), (gates, width), *[(gates,)] * 2 * has_biases, *[(width, 3)] * (width < 3)]
    operands = [D(*shape, values="fraction") for shape in (x_shape, *states, *weights * directions)]
    return Sample(*operands, *map(np.array, batch_sizes), cell=cell, has_biases=has_biases, **options)


def likelihoods(log_probs, targets, input_lengths, target_lengths, blank):
    """By adding up every path that spells the target."""
    rows = np.split(targets, target_lengths.cumsum()[:-1]) if targets.ndim == 1 else targets
    found = []
    for sample, (row, steps, count) in enumerate(zip(rows, input_lengths, target_lengths, strict=True)):
        paths = product(range(log_probs.shape[2]), repeat=steps)
        spelling = [path for path in paths if [c for c, _ in groupby(path) if c != blank] == list(row[:count])]
        chances = [log_probs[list(range(steps)), sample, list(path)].sum().exp() for path in spelling]
        found.append(sum(chances, 0 * log_probs.sum()))
    return torch.stack(found)


def ctc_loss(*operands, blank=0):
    return -likelihoods(*operands, blank).log()


def ctc_loss_backward(log_probs, targets, input_lengths, target_lengths, cotangent, blank=0, zero_infinity=False):
    log_probs = log_probs.detach().requires_grad_()
    chances = likelihoods(log_probs, targets, input_lengths, target_lengths, blank)
    visits = torch.autograd.grad(chances.sum(), log_probs)[0] / chances[:, None]
    gradient = (log_probs.exp() - visits) * cotangent[:, None]
    is_used = (torch.arange(len(log_probs))[:, None] < torch.tensor(input_lengths)) & (
        (chances > 0) | (not zero_infinity)
    )
    return torch.where(is_used[..., None], gradient, 0)


def aligned(targets, input_lengths, target_lengths, *cotangent, **options):
    integers = (np.array(each, np.int64) for each in (targets, input_lengths, target_lengths))
    return Sample(D(4, 3, 3, values="fraction"), *integers, *cotangent, **options)


def ctc_row(name, reference, *cotangent, **last_options):
    samples = [
        aligned([[1, 1, -7], [2, 1, 2], [99, 99, 99]], [4, 3, 2], [2, 3, 0], *cotangent),
        aligned([0, 1, 0, 0], [4, 0, 3], [2, 0, 2], *cotangent, blank=2),
        aligned([], [4, 1, 2], [0, 0, 0], *cotangent),
        # The first two have no alignment.
        aligned([1, 1, 2, 1], [2, 0, 4], [2, 1, 1], *cotangent),
        aligned([1, 1, 2, 1], [2, 0, 4], [2, 1, 1], *cotangent, **last_options),
    ]
    refusals = [
        (aligned([1, 3, 1], [4, 4, 4], [1, 1, 1], *cotangent), "index holds 3"),
        (aligned([1, -1, 1], [4, 4, 4], [1, 1, 1], *cotangent), "index holds -1"),
        (aligned([1, 1, 1], [4, 5, 4], [1, 1, 1], *cotangent), "an input length is 5"),
        (aligned([1, 1, 1], [4, 4, 4], [2, 2, -1], *cotangent), "a target length is -1"),
        (aligned([[1], [1], [1]], [4, 4, 4], [1, 2, 0], *cotangent), "a target length is 2"),
        (aligned([1, 1, 1], [4, 4, 4], [1, 1, 2], *cotangent), "add up to 4"),
        (aligned([1, 1, 1], [4, 4], [1, 1, 1], *cotangent), "3 lengths of each kind"),
        (aligned([1, 1, 1], [4, 4, 4], [1, 1, 1], *cotangent, blank=3), "blank is 3"),
    ]
    return float_row(name, reference, samples, refusals, applied, is_differentiable=False)


ROWS = [
    float_row(
        "rnn_layer",
        rnn_layer,
        [
            layer("lstm", (3, 2, 4), directions=2),
            layer("lstm", (5, 4), [2, 2, 1], directions=2, width=2, has_biases=False),
            layer("lstm", (2, 2, 4), has_biases=False),
            layer("gru", (3, 2, 4)),
            layer("gru", (4, 2), [2, 1, 1], directions=2, has_biases=False),
            layer("tanh", (3, 2, 1), directions=2),
            layer("relu", (3, 2), [2, 1]),
        ],
        [
            (layer("gru", (4, 2), [1, 2, 1]), "must start at 2, never rise"),
            (layer("gru", (4, 2), [2, 2, 1]), "add up to 5"),
            (layer("gru", (3, 5, 2)), "a batch of 2"),
            (layer("gru", (3, 2, 2), width=2), "must have weights of"),
        ],
        all_results_of,
    ),
    ctc_row("ctc_loss", ctc_loss),
    ctc_row("ctc_loss_backward", ctc_loss_backward, D(3), zero_infinity=True),
]
