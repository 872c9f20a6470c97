"""`nn.LSTM`, `nn.GRU` and `nn.RNN` as one op for each layer, and the packing of sequences as one lookup.

On a device that it does not know, torch would take each step of a sequence by itself.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.differentiable import call_program, program_for
from gradwire.frontends.torch.device.lowerings.table import allows_tf32, composite, lowers, overload
from gradwire.frontends.torch.device.recording import runtime_among
from gradwire.frontends.torch.device.tensor import DeviceTensor
from gradwire.frontends.torch.device.transfer import to_device_of

_CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}
_RNN_PRECISION = partial(getattr, torch.backends.cudnn.rnn, "fp32_precision")


def _suits(x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor], layers: int, directions: int) -> bool:
    """Otherwise torch's own formula serves, or says what is wrong."""
    if private.is_transformed() or private.has_dual_level() or not x.is_floating_point() or layers < 1:
        return False
    if not all(
        type(each) is DeviceTensor and each.dtype is x.dtype and each.numel() for each in (x, *states, *weights)
    ):
        return False
    return not len(weights) % layers and all(each.shape[:-2] == (layers * directions,) for each in states)


def _layer(cell: str, has_biases: bool, *operands: Tensor) -> tuple[Tensor, ...]:
    x, runtime = operands[0], runtime_among(operands)
    # The server works on a half type in float32, and TF32 holds all of its bits.
    attributes = {
        "cell": cell,
        "has_biases": has_biases,
        "tf32": x.element_size() == 2 or allows_tf32(x, _RNN_PRECISION),
        "is_training": torch.is_grad_enabled() and any(each.requires_grad for each in operands),
    }
    return call_program(runtime, program_for(runtime, "rnn_layer", operands, attributes), operands)


def _stack(
    name: str,
    x: Tensor,
    batch_sizes: Tensor | None,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
) -> tuple[Tensor, ...] | None:
    states, directions = [start] if isinstance(start, Tensor) else start, 1 + is_bidirectional
    if x.ndim != (3 if batch_sizes is None else 2) or not _suits(x, states, weights, layers, directions):
        return None
    # As an operand, the batch sizes can change while the program stays the same.
    packing, count = [] if batch_sizes is None else [to_device_of(batch_sizes, x)], len(weights) // layers
    starts = zip(*[each.split(directions) for each in states], strict=True) if layers > 1 else [states]
    ends = []
    for at, first in enumerate(starts):
        x = torch.dropout(x, dropout, True) if at and dropout and is_training else x
        x, *last = _layer(_CELLS[name], has_biases, x, *first, *weights[at * count :][:count], *packing)
        ends.append(last)
    return x, *(map(torch.cat, zip(*ends, strict=True)) if layers > 1 else ends[0])


def _padded(name: str, x: Tensor, *arguments: Any) -> Any:
    *others, is_batch_first = arguments
    found = _stack(name, x.transpose(0, 1) if is_batch_first else x, None, *others)
    if found is None:
        return composite(f"{name}.input")(x, *arguments)
    return (found[0].transpose(0, 1), *found[1:]) if is_batch_first else found


def _packed(name: str, *arguments: Any) -> Any:
    return _stack(name, *arguments) or composite(f"{name}.data")(*arguments)


for _name in _CELLS:
    lowers(f"{_name}.input", above_autograd=True)(partial(_padded, _name))
    lowers(f"{_name}.data", above_autograd=True)(partial(_packed, _name))


def _rows(x: Tensor, positions: Tensor) -> Tensor:
    return x.index_select(0, positions.flatten().to(x.device)).view(*positions.shape, *x.shape[1:])


@lowers("_pack_padded_sequence", above_autograd=True)
def pack(x: Tensor, lengths: Tensor, is_batch_first: bool) -> tuple[Tensor, Tensor]:
    """torch packs the positions of the rows here, which also checks the lengths."""
    grid = torch.arange(x.shape[:2].numel(), device="cpu").view(x.shape[:2])
    positions, batch_sizes = overload("_pack_padded_sequence")(grid, lengths.cpu(), is_batch_first)
    return _rows(x.flatten(0, 1), positions), batch_sizes


@lowers("_pad_packed_sequence", above_autograd=True)
def pad(x: Tensor, batch_sizes: Tensor, is_batch_first: bool, value: float, length: int) -> tuple[Tensor, Tensor]:
    """The padding is one more row."""
    rows = torch.arange(len(x), device="cpu")
    positions, lengths = overload("_pad_packed_sequence")(rows, batch_sizes.cpu(), False, len(x), length)
    padded = _rows(torch.cat([x, x.new_full((1, *x.shape[1:]), value)]), positions)
    return padded.transpose(0, 1) if is_batch_first else padded, lengths
