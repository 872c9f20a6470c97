"""A recurrent layer step by step, in ops that autograd differentiates any number of times."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

States = tuple[Tensor, ...]

_STEPS_PER_CHECK = 16


class Layer(NamedTuple):
    """The tensors are as the record of `rnn_layer` describes them."""

    cell: str
    has_biases: bool
    is_training: bool
    x: Tensor
    states: Sequence[Tensor]
    weights: Sequence[Tensor]
    # How many sequences are still under way at each step, if `x` is packed.
    batch_sizes: list[int] | None
    # Raises if the caller has gone.
    check: Callable[[], None]


def _lstm_step(from_input: Tensor, states: States, recurrent: Tensor, projection: Tensor | None) -> States:
    gates = torch.addmm(from_input, states[0], recurrent)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    memory = torch.addcmul(keep.sigmoid() * states[1], admit.sigmoid(), candidate.contiguous().tanh())
    hidden = emit.sigmoid() * memory.tanh()
    return hidden if projection is None else functional.linear(hidden, projection), memory


def _gru_step(from_input: Tensor, hidden: Tensor, recurrent: Tensor, bias: Tensor | None) -> States:
    from_hidden = hidden @ recurrent if bias is None else torch.addmm(bias, hidden, recurrent)
    widths = [2 * hidden.shape[1], hidden.shape[1]]
    (input_gates, input_news), (hidden_gates, hidden_news) = (x.split(widths, 1) for x in (from_input, from_hidden))
    reset, keep = (input_gates + hidden_gates).sigmoid_().chunk(2, 1)
    candidate = torch.addcmul(input_news, reset, hidden_news).tanh_()
    return (torch.addcmul(candidate, keep, hidden - candidate),)


def _stepper(layer: Layer, weights: Sequence[Tensor]) -> tuple[Tensor, Callable[[Tensor, States], States]]:
    """The share of the input in every step's gates, and the function from one step's share and states to the next."""
    rows, recurrent = layer.x.flatten(0, -2), weights[1].T
    input_bias, hidden_bias = weights[2:4] if layer.has_biases else (None, None)
    if layer.cell == "gru":
        # The reset gate scales the second bias, which therefore cannot join the first.
        shares = functional.linear(rows, weights[0], input_bias)
        return shares, lambda share, states: _gru_step(share, states[0], recurrent, hidden_bias)
    shares = functional.linear(rows, weights[0], weights[2] + weights[3] if layer.has_biases else None)
    if layer.cell == "lstm":
        projection = weights[-1] if len(weights) % 2 else None
        return shares, lambda share, states: _lstm_step(share, states, recurrent, projection)
    activate = Tensor.tanh_ if layer.cell == "tanh" else Tensor.relu_
    return shares, lambda share, states: (activate(torch.addmm(share, states[0], recurrent)),)


def _direction(layer: Layer, weights: Sequence[Tensor], first: States, *, is_reversed: bool) -> States:
    """The outputs as rows, and the last states. Only the sequences under way, which are the first ones, take a step."""
    shares, step = _stepper(layer, weights)
    order = slice(None, None, -1 if is_reversed else 1)
    states = tuple([x[:0] for x in first])
    outputs: list[Tensor] = []
    ended: list[States] = []
    for turn, share in enumerate(shares.split(layer.batch_sizes or layer.x.shape[1])[order]):
        before, now = len(states[0]), len(share)
        if now < before:
            ended.append(tuple([x[now:] for x in states]))
            states = tuple([x[:now] for x in states])
        elif now > before:
            states = tuple([torch.cat([x, start[before:now]]) for x, start in zip(states, first, strict=True)])
        states = step(share, states)
        outputs.append(states[0])
        if not turn % _STEPS_PER_CHECK:
            _check_both_ways(layer.check, states[0])
    return torch.cat(outputs[order]), *map(torch.cat, zip(states, *ended[::-1], strict=True))


def _check_both_ways(check: Callable[[], None], x: Tensor) -> None:
    check()
    if x.requires_grad:
        x.register_hook(lambda cotangent: check())


def run(layer: Layer) -> tuple[Tensor, ...]:
    count = len(layer.weights) // len(layer.states[0])
    found = [
        _direction(layer, layer.weights[at * count :][:count], first, is_reversed=at > 0)
        for at, first in enumerate(zip(*layer.states, strict=True))
    ]
    outputs, *states = zip(*found, strict=True)
    joined = torch.cat(outputs, 1) if len(outputs) > 1 else outputs[0]
    return joined.unflatten(0, layer.x.shape[:-1]), *map(torch.stack, states)
