"""Recurrent layers: by oneDNN or cuDNN where torch has those for the operands, and otherwise step by step.

What the libraries keep for a gradient has a size that only they know, so it cannot be a result. It lasts only as a
tape, from a layer to its gradient in the same program. Any other gradient runs the layer again.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.program import Apply, Node, Vjp
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.recurrent import GATES, Parts, parts_of
from gradwire_server import backend
from gradwire_server.kernels.plain import recurrent as plain
from gradwire_server.kernels.plain.recurrent import Layer
from gradwire_server.kernels.registry import Context, kernel, lone_op
from gradwire_server.kernels.usage import Keeps, Sizes, Use
from gradwire_server.sparse.matrix import unread
from gradwire_server.torch_types import cast

Run = Callable[[Layer], tuple[Tensor, ...]]

_TORCH_FUNCTIONS: dict[str, Any] = {
    "lstm": torch.lstm,
    "gru": torch.gru,
    "tanh": torch.rnn_tanh,
    "relu": torch.rnn_relu,
}
_MOST_CUDNN_STEPS = 65_535
# For each cell, how many tensors of a state's size autograd keeps of one plain step.
_KEPT_STATES = {"lstm": 7, "gru": 8, "tanh": 1, "relu": 1}
# Python's and autograd's objects for each of those.
_OBJECT_BYTES = 2 << 10
# BLAS packs a factor into a buffer of its own.
_PACKED_BYTES = 4 << 20
# Smaller tensors come from the heap, where those of single steps leave holes as they come and go.
_MAPPED_BYTES = 64 << 10
# In values. The libraries round each row up to a multiple of this.
_PADDING = 16

# Each weight is a value of its own here, so torch has to copy them into one buffer for cuDNN.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


def _by_library(layer: Layer) -> tuple[Tensor, ...]:
    x, states, weights = layer.x.contiguous(), *([x.contiguous() for x in xs] for xs in (layer.states, layer.weights))
    # One layer and no dropout. Training only says that a gradient will follow.
    options = layer.has_biases, 1, 0.0, torch.is_grad_enabled(), len(states[0]) == 2
    function, start = _TORCH_FUNCTIONS[layer.cell], states if layer.cell == "lstm" else states[0]
    if layer.batch_sizes:
        return tuple(function(x, torch.tensor(layer.batch_sizes), start, weights, *options))
    return tuple(function(x, start, weights, *options, False))


def _steps(parts: Parts[Spec]) -> int:
    return (parts.batch_sizes or parts.x).shape[0]


def _has_library(parts: Parts[Spec], cell: str, dtype: torch.dtype) -> bool:
    if backend.active().is_cuda:
        return _steps(parts) <= _MOST_CUDNN_STEPS
    is_ordinary = cell == "lstm" and parts.batch_sizes is None and parts.states[0] == parts.states[1]
    return is_ordinary and dtype is torch.float32 and bool(torch.backends.mkldnn.is_available())


def _plain_use(sizes: Sizes, parts: Parts[Spec], cell: str) -> Use:
    directions, batch, inner = parts.states[-1].shape
    gates, weights = GATES[cell], sum(map(sizes.of, parts.weights))
    # The sizes of one state at all steps of one direction, and at one step.
    history, state = (sizes.itemsize * rows * inner for rows in (prod(sizes.x.shape[:-1]), batch))
    objects = _OBJECT_BYTES * _steps(parts)
    tape, gradients = directions * _KEPT_STATES[cell] * (history + objects), directions * sizes.of(sizes.x) + weights
    packed = min(weights + sizes.of(sizes.x), _PACKED_BYTES)
    forward = (gates + directions + 2) * history + (gates + 8) * state + objects + packed
    backward = tape + (gates + 4) * history + (2 * gates + 12) * state + sizes.result + gradients + packed
    graph = 3 * tape + 2 * (directions * gates * history + objects) + sizes.result + gradients
    second = tape + (2 * gates + 6) * history + sizes.result + gradients + weights + packed
    slack = 1.35 if state < _MAPPED_BYTES else 1.1
    return Use(slack * forward, slack * backward, 0, Keeps.OPERANDS, slack * graph, slack * second)


def _layer_use(sizes: Sizes) -> Use:
    cell = sizes.params["cell"]
    parts = parts_of(sizes.operands, cell, sizes.x.ndim == 2)
    use = _plain_use(sizes, parts, cell)
    if not _has_library(parts, cell, sizes.computed_in):
        return use
    (directions, batch, inner), gates, features = parts.states[-1].shape, GATES[cell], sizes.x.shape[-1]
    row = sizes.itemsize * (prod(sizes.x.shape[:-1]) + batch)
    state, all_gates, widest = (row * (n + _PADDING) for n in (inner, gates * inner, max(inner, features)))
    # They copy the weights into layouts of their own.
    copied = 2 * sum(map(sizes.of, parts.weights)) + 2 * _PADDING * sizes.itemsize * gates * (inner + features)
    if backend.active().is_cuda:
        # Without cuDNN, torch takes plain steps.
        workspace = directions * 2 * (all_gates + state) + widest + copied
        # In training, cuDNN also fills a reserve for the gradient.
        forward = max(use.forward, workspace) + directions * (all_gates + 2 * state) * sizes.params["is_training"]
        return use._replace(forward=forward, backward=use.backward + workspace)
    forward = all_gates // 2 + directions * state + 2 * widest + copied
    backward = (directions + 1) * (all_gates + 3 * state + 2 * widest) + sizes.result + 1.5 * copied
    return use._replace(forward=backward if sizes.params["is_training"] else forward, backward=backward)


def _with_tensors(layer: Layer, tensors: Sequence[Tensor]) -> Layer:
    x, states, weights, _ = parts_of(tensors, layer.cell, is_packed=False)
    return layer._replace(x=x, states=states, weights=weights)


class Tape(NamedTuple):
    """Autograd's graph of one run of a layer."""

    variables: Sequence[Tensor]
    results: Sequence[Tensor]

    def gradients(self, cotangents: Mapping[int, Tensor], *, is_nested: bool = False) -> Sequence[Tensor | None]:
        """`cotangents` go by the positions of the results. A variable that none of those depends on has None."""
        seeded = [at for at in cotangents if self.results[at].requires_grad]
        if not seeded:
            return [None] * len(self.variables)
        results, seeds = [self.results[at] for at in seeded], [cotangents[at] for at in seeded]
        return torch.autograd.grad(results, self.variables, seeds, create_graph=is_nested, allow_unused=True)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, context: Context, run: Run, layer: Layer, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.run, ctx.layer = run, layer._replace(x=None, states=(), weights=())  # type: ignore[arg-type]
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if context.graph_only:
            return tuple([unread(layer.x, *spec.shape) for spec in context.results])
        # The libraries round differently when they prepare for a gradient. The bits must not depend on a tape.
        with torch.set_grad_enabled(layer.is_training):
            return run(_with_tensors(layer, [x.detach() for x in tensors]))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        is_nested, is_wanted = torch.is_grad_enabled(), ctx.needs_input_grad[3:]
        with torch.enable_grad():
            # Each is a variable of its own, even if one tensor is given twice.
            tensors = [x.view_as(x) for x in ctx.saved_tensors]
            # cuDNN has no second derivative.
            results = (plain.run if is_nested else ctx.run)(_with_tensors(ctx.layer, tensors))
        tape = Tape(list(compress(tensors, is_wanted)), results)
        found = iter(tape.gradients({at: x for at, x in enumerate(cotangents) if x is not None}, is_nested=is_nested))
        return None, None, None, *[next(found) if wants else None for wants in is_wanted]


def _listed(batch_sizes: Tensor, batch: int, rows: int) -> list[int]:
    """They decide which ops run, so even a GPU has to wait for them."""
    sizes: list[int] = batch_sizes.tolist()
    is_falling = sizes[0] == batch and sizes[-1] > 0 and sizes == sorted(sizes, reverse=True)
    require(is_falling, f"the batch sizes must start at {batch}, never rise, and stay above 0")
    require(sum(sizes) == rows, f"the batch sizes add up to {sum(sizes)}; expected {rows}, the rows of x")
    return sizes


def _prepared(
    context: Context, operands: Sequence[Tensor], *, cell: str, has_biases: bool, tf32: bool, is_training: bool
) -> tuple[Run, Layer]:
    is_packed = operands[0].ndim == 2
    tensors = [cast(x, context.dtype) for x in operands[: len(operands) - is_packed]]
    x, states, weights, _ = parts_of(tensors, cell, is_packed=False)
    sizes = _listed(operands[-1], states[0].shape[1], len(x)) if is_packed else None
    run = _by_library if _has_library(parts_of(context.operands, cell, is_packed), cell, context.dtype) else plain.run
    return run, Layer(cell, has_biases, is_training, x, states, weights, sizes, context.budget.check)


@kernel("rnn_layer", promotes=False, usage=_layer_use, multiplies=True)
def rnn_layer(context: Context, *operands: Tensor, **params: Any) -> tuple[Tensor, ...]:
    run, layer = _prepared(context, operands, **params)
    results: tuple[Tensor, ...] = _Recomputed.apply(context, run, layer, layer.x, *layer.states, *layer.weights)
    return results


def taped(context: Context, *operands: Tensor, **params: Any) -> Tape:
    """Runs the layer under autograd, for the gradients that the context wants."""
    tensors = [x.detach().requires_grad_() if at in context.wanted else x for at, x in enumerate(operands)]
    run, layer = _prepared(context, tensors, **params)
    return Tape([tensors[at] for at in context.wanted], run(layer))


def _is_training_layer(node: Node) -> bool:
    return isinstance(node, Apply) and node.name == "rnn_layer" and node.params["is_training"]


def taped_steps(plan: Plan) -> dict[int, int]:
    """The position of each layer in training whose gradient is a later step, and the position of that."""
    if not any(map(_is_training_layer, plan.program.nodes)):
        return {}
    # A client records a view anew for each use, so each value goes by the number of the first that is made alike.
    numbers = list(range(len(plan.inputs)))
    first_results: dict[Node, int] = {}
    waiting: dict[Node, int] = {}
    pairs = {}
    for position, step in enumerate(plan.steps):
        node = step.node.with_inputs(tuple([numbers[number] for number in step.node.inputs]))
        first = first_results.setdefault(node, len(numbers))
        numbers += range(first, first + len(step.results))
        if _is_training_layer(node):
            waiting[node] = position
        elif isinstance(node, Vjp) and (sole := lone_op(node)):
            layer = sole.with_inputs(node.inputs[: node.program.arity])
            if layer in waiting and all(spec.layout is Layout.DENSE for spec in step.operands):
                pairs[waiting.pop(layer)] = position
    return pairs
