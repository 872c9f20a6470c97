"""Recurrent layers."""

from collections.abc import Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import require, require_real_floating
from gradwire_protos.ops.registry import op

T = TypeVar("T")

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def state_count(cell: str) -> int:
    return 2 if cell == "lstm" else 1


class Parts(NamedTuple, Generic[T]):
    """The operands of `rnn_layer`, or anything that has an item for each."""

    x: T
    # The hidden state, and then an LSTM's cell state.
    states: Sequence[T]
    weights: Sequence[T]
    batch_sizes: T | None


def parts_of(operands: Sequence[T], cell: str, is_packed: bool) -> Parts[T]:
    start, end = 1 + state_count(cell), len(operands) - is_packed
    return Parts(operands[0], operands[1:start], operands[start:end], operands[-1] if is_packed else None)


@op("rnn_layer", results=lambda params: 1 + state_count(params["cell"]), sparse=False)
def rnn_layer(
    x: Spec,
    hidden: Spec,
    *others: Spec,
    cell: Literal["lstm", "gru", "tanh", "relu"] = "lstm",
    has_biases: bool = True,
    tf32: bool = False,
    is_training: bool = False,
) -> tuple[Spec, ...]:
    """One layer of torch's LSTM, GRU or RNN, in one direction or both: its outputs, and then its last states.

    `x` is (steps, batch, features), or if it is packed (rows, features). A state is (directions, batch, width).
    `others` are an LSTM's cell state, the weights of each direction in torch's order, and if packed the batch sizes.
    An LSTM whose hidden state is narrower than its cell state has a projection as the last weight of a direction.
    `is_training` says that a gradient will follow. If it does so in the same program, the layer need not run again.
    """
    require_real_floating(x)
    require(x.ndim in (2, 3), "x must have three dims, or two if it is packed")
    require(len(others) > 1, "the weights are missing")
    _, states, weights, batch_sizes = parts_of((x, hidden, *others), cell, x.ndim == 2)
    require(all(each.dtype is x.dtype for each in (*states, *weights)), "x, states and weights must have one type")
    require(all(each.ndim == 3 for each in states), "a state must have three dims")
    require(all(0 not in each.shape for each in (x, *states)), "x and the states must not be empty")
    (directions, batch, width), inner = hidden.shape, states[-1].shape[2]
    require(directions <= 2, f"there are {directions} directions; expected 1 or 2")
    require(
        states[-1].shape[:2] == (directions, batch) and width <= inner, "the cell state does not fit the hidden one"
    )
    if batch_sizes is None:
        require(x.shape[1] == batch, f"x must have a batch of {batch}, as the states do")
    else:
        is_list = batch_sizes.dtype is dtypes.INT64 and batch_sizes.ndim == 1
        require(is_list and 0 < batch_sizes.shape[0] <= x.shape[0], "the batch sizes must be one int64 for each step")
    gates = GATES[cell] * inner
    shapes = [(gates, x.shape[-1]), (gates, width), *[(gates,)] * 2 * has_biases, *[(width, inner)] * (width < inner)]
    require([each.shape for each in weights] == shapes * directions, f"each direction must have weights of {shapes}")
    return Spec(x.dtype, (*x.shape[:-1], directions * width)), *states
