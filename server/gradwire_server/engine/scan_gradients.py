"""A Scan as one node of autograd's graph, in memory for about the root of its length.

Forward keeps the carry at the start of each segment of turns. Backward takes the segments from last to first, runs
one again under autograd, and pulls the cotangents through it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire_server.engine.differentiation import as_variable, call_before_each_node
from gradwire_server.engine.execution import Execution
from gradwire_server.engine.routines import Routine
from gradwire_server.engine.scans import Feed, Loop, compact, own_expectations, segments
from gradwire_server.memory import costs
from gradwire_server.sparse.tensor import Sparse, Value, map_values, values_of

# A backward pass of up to so many short runs goes without a hook on each node to ask for the caller.
_UNCHECKED_RUNS = 32
# That hook also gives freed memory back. Without it, large turns leave holes in the heap that add up past the limit.
_CHECKED_TURN_BYTES = 1 << 20

Cotangents = Sequence[Tensor | None]


class CheckpointedLoop:
    def __init__(self, loop: Loop, body: Routine) -> None:
        """`body` is compiled for autograd, unlike the loop's own."""
        self._loop, self._node, self._body = loop, loop.node, body
        self._spacing = costs.turns_per_checkpoint(loop.step)
        self._is_checked = not body.is_short or costs.of_turn(body.plan) >= _CHECKED_TURN_BYTES

    def run(self, execution: Execution, operands: list[Any]) -> list[Any]:
        if not self._node.turns:
            return self._loop.run(execution, operands)
        values = [values_of(x) if isinstance(x, Value) else None for x in operands]
        return list(_Function.apply(self, execution, operands, *values))  # type: ignore[no-untyped-call]

    def forward(self, execution: Execution, operands: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and the carries of all checkpoints in one list."""
        carry, feed = self._loop.split([_constant(x) for x in operands])
        ys, checkpoints = self._loop.new_ys(execution), []
        for segment in segments(self._node.turns, self._spacing):
            checkpoints += [compact(x) for x in carry]
            carry = self._loop.advance(execution, carry, feed, ys, segment)
            execution.expectations.settle()
        # Each result needs a tensor of its own for its place in the graph, even if it is an operand or another result.
        return [*map(Tensor.detach, carry), *ys], checkpoints

    def backward(
        self,
        execution: Execution,
        operands: list[Any],
        wanted: Sequence[bool],
        saved: Sequence[Tensor],
        given: Cotangents,
    ) -> list[Tensor | None]:
        """The gradient of each operand. None stands for zeros, which times an infinite derivative would give NaN."""
        node, count = self._node, self._node.carries
        _, feed = self._loop.split([_constant(x) for x in operands])
        others = [position for position in range(count, len(operands)) if wanted[position]]
        gradients: list[Tensor | None] = [*given[:count], *[None] * (len(operands) - count)]
        for number, segment in reversed(list(enumerate(segments(node.turns, self._spacing)))):
            rows, claimed = slice(segment.start, segment.stop), execution.claimed
            inputs = [*saved[number * count : (number + 1) * count], *[x[rows] for x in feed.sequences]]
            inputs += [*feed.seeds, *feed.constants]
            variables = [*(i for i in range(count) if self._loop.step.operands[i].dtype.is_inexact), *others]
            cotangents = [*gradients[:count], *[x if x is None else x[rows] for x in given[count:]]]
            gradients[:count] = [None] * count
            for position, part in self._pull_back(execution, inputs, variables, cotangents, segment, is_nested=False):
                total = gradients[position]
                if count <= position < count + node.sequences:
                    total = gradients[position] = torch.zeros_like(operands[position]) if total is None else total
                    total[rows] = part
                else:
                    gradients[position] = part if total is None else total + part
            execution.claimed = claimed
        return gradients

    def differentiable_backward(
        self, execution: Execution, operands: list[Any], wanted: Sequence[bool], given: Cotangents
    ) -> list[Tensor | None]:
        """The same as part of the graph, for a higher derivative. That keeps every turn."""
        carry, feed = self._loop.split(operands)
        inputs = [*carry, *feed.sequences, *feed.seeds, *feed.constants]
        variables, turns = [i for i, is_wanted in enumerate(wanted) if is_wanted], range(self._node.turns)
        found = dict(self._pull_back(execution, inputs, variables, given, turns, is_nested=True))
        return [found.get(position) for position in range(len(operands))]

    def _pull_back(
        self,
        execution: Execution,
        inputs: list[Any],
        variables: Sequence[int],
        cotangents: Cotangents,
        turns: range,
        *,
        is_nested: bool,
    ) -> list[tuple[int, Tensor]]:
        """Runs these turns under autograd, on their rows of the sequences. Gives the gradients that are not zero."""
        count = self._node.carries
        for position in variables:
            inputs[position] = map_values(inputs[position], as_variable)
        carry, sequences, seeds, constants = self._node.split(inputs)
        # The gradient of each `x[turn]` would be as large as `x`.
        feed = Feed([x.unbind() for x in sequences], [seed + turns.start for seed in seeds], constants)
        pairs: list[tuple[Tensor, Tensor]] = []
        of_ys = [(i, x.unbind()) for i, x in enumerate(cotangents) if i >= count and x is not None]
        for run in self._loop.checked(execution, range(len(turns))):
            for turn in run:
                outputs = self._body.run(execution, carry + feed.at(turn))
                pairs += [(outputs[position], rows[turn]) for position, rows in of_ys]
                carry = outputs[:count]
        execution.expectations.settle()
        pairs += [(x, cotangent) for x, cotangent in zip(carry, cotangents, strict=False) if cotangent is not None]
        if not (pairs := [pair for pair in pairs if pair[0].requires_grad]):
            return []
        (ends, given), leaves = zip(*pairs, strict=True), [values_of(inputs[position]) for position in variables]
        if self._is_checked or len(turns) >= _UNCHECKED_RUNS * self._loop.short_run:
            call_before_each_node(execution.check, ends, leaves)
        found = torch.autograd.grad(ends, leaves, given, create_graph=is_nested, allow_unused=True)
        return [(i, x) for i, x in zip(variables, found, strict=True) if x is not None and not x._is_zerotensor()]


def _constant(x: Any) -> Any:
    """What needs no gradient stays the same object, and so keeps the forms that were derived from it."""
    return map_values(x, Tensor.detach) if isinstance(x, Value) and values_of(x).requires_grad else x


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: CheckpointedLoop, execution: Execution, operands: list[Any], *values: Any) -> Any:
        # The body may take gradients of its own.
        with torch.enable_grad(), own_expectations(execution):
            results, checkpoints = loop.forward(execution, operands)
        ctx.loop, ctx.execution = loop, execution
        ctx.operands = [None if isinstance(x, Tensor) else _constant(x) for x in operands]
        ctx.save_for_backward(*values, *checkpoints)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Any:
        loop, execution, saved, wanted = ctx.loop, ctx.execution, ctx.saved_tensors, ctx.needs_input_grad[3:]
        operands = [_restored(x, values) for x, values in zip(ctx.operands, saved, strict=False)]
        is_nested = torch.is_grad_enabled()
        with torch.enable_grad(), own_expectations(execution):
            if is_nested:
                found = loop.differentiable_backward(execution, operands, wanted, given)
            else:
                cotangents = [_constant(x) for x in given]
                found = loop.backward(execution, operands, wanted, saved[len(operands) :], cotangents)
        return None, None, None, *[x if is_wanted else None for x, is_wanted in zip(found, wanted, strict=True)]


def _restored(operand: Any, values: Tensor | None) -> Any:
    if values is None:
        return operand
    if isinstance(operand, Sparse):
        return operand.with_values(values) if values.requires_grad else operand
    return values
