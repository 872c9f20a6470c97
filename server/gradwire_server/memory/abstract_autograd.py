"""Imitates autograd on values without data: what its graph keeps, and what a backward pass makes and frees."""

from collections.abc import Sequence
from typing import NamedTuple

from gradwire_server.kernels.usage import Keeps
from gradwire_server.memory.costs import BackwardCosts
from gradwire_server.memory.liveness import AbstractAllocator, AbstractValue, Allocation, Strides

# A step that hands its cotangent on as it is.
PASSING = BackwardCosts(0, 0, None, True, 0, 0)


class AutogradNode(NamedTuple):
    """A step in autograd's graph."""

    # The operands that need a gradient.
    inputs: Sequence[AbstractValue]
    outputs: Sequence[AbstractValue]
    kept: list[Allocation]
    backward: BackwardCosts
    # How many backward passes it took to make this node.
    order: int = 0


class AbstractGraph:
    def __init__(self, memory: AbstractAllocator) -> None:
        self._memory = memory
        self.nodes: list[AutogradNode] = []

    def record(
        self,
        inputs: list[AbstractValue],
        outputs: Sequence[AbstractValue],
        kept: Sequence[Allocation],
        backward: BackwardCosts,
        order: int = 0,
    ) -> None:
        for output in outputs:
            output.needs_gradient = output.spec.dtype.is_inexact
        self.nodes.append(AutogradNode(inputs, outputs, list(kept), backward, order))

    def gradient(self, value: AbstractValue) -> AbstractValue:
        return AbstractValue(value.spec.values_spec(), (self._memory.new(value.spec.values_bytes),), Strides.ANY)

    def accumulate(
        self, cotangents: dict[AbstractValue, AbstractValue], value: AbstractValue, gradient: AbstractValue
    ) -> None:
        if earlier := cotangents.get(value):
            terms, gradient = (earlier, gradient), self.gradient(value)
            self._memory.work(0)
            self._memory.drop(block for term in terms for block in term.blocks)
            if recorded := [term for term in terms if term.needs_gradient]:
                self.record(recorded, [gradient], (), PASSING)
        cotangents[value] = gradient

    def pull_back(
        self,
        graph: list[AutogradNode],
        variables: list[AbstractValue],
        cotangents: dict[AbstractValue, AbstractValue],
        *,
        is_nested: bool,
    ) -> None:
        reached = set(variables)
        for node in graph:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        for node in reversed(graph):
            inputs = [value for value in node.inputs if value in reached]
            arriving = [cotangents.pop(value) for value in node.outputs if value in cotangents] if inputs else []
            if not arriving:
                continue
            backward, is_strided = node.backward, any(x.strides is not Strides.ROW_MAJOR for x in arriving)
            gradients = [self._passed(node, value, arriving[0]) or self.gradient(value) for value in inputs]
            self._memory.work(max(backward.workspace, backward.graph * is_nested) + backward.copying * is_strided)
            if is_nested:
                self._record_backward(node, arriving, gradients)
            else:
                self._memory.drop(node.kept)
                node.kept.clear()
            self._memory.drop(block for value in arriving for block in value.blocks)
            for value, gradient in zip(inputs, gradients, strict=True):
                self.accumulate(cotangents, value, gradient)

    def _passed(self, node: AutogradNode, value: AbstractValue, cotangent: AbstractValue) -> AbstractValue | None:
        """The gradient of `value`, if that takes no memory of its own."""
        spec, made = value.spec.values_spec(), node.outputs[0].spec
        if not node.backward.passes_cotangent or spec.values_bytes < made.values_bytes or spec.dtype is not made.dtype:
            return None
        # Another shape of the same size is a view only of a cotangent in row-major order.
        is_reshaped = spec.shape != made.values_shape and spec.values_bytes == made.values_bytes
        if is_reshaped and cotangent.strides is not Strides.ROW_MAJOR:
            return None
        return AbstractValue(spec, self._memory.hold(cotangent), Strides.ANY)

    def _record_backward(
        self, node: AutogradNode, arriving: list[AbstractValue], gradients: list[AbstractValue]
    ) -> None:
        """Makes a step of the backward pass part of the graph, as `create_graph` does."""
        backward, inputs = node.backward, [value for value in arriving if value.needs_gradient]
        kept = list(self._memory.hold_blocks(node.kept))
        if backward.keeps is not None:
            inputs += () if backward.keeps is Keeps.RESULTS else node.inputs
            inputs += [x for x in node.outputs if x.needs_gradient] if Keeps.RESULTS in backward.keeps else ()
            kept += [*self._memory.hold(*arriving), self._memory.new(backward.graph)]
        if inputs:
            self.record(inputs, gradients, kept, backward.differentiated(), node.order + 1)
        else:
            self._memory.drop(kept)

    def merge_high_orders(self, first: int, operands: list[AbstractValue], results: list[AbstractValue]) -> None:
        """Each order doubles the graph, so from the third derivative on one node stands for all of a Vjp's."""
        graph = self.nodes[first:]
        if any(node.order > 1 for node in graph):
            gradients = sum([value.spec.values_bytes for node in graph for value in node.inputs])
            steps = [node.backward for node in graph]
            workspace = gradients + max([step.workspace + step.copying for step in steps])
            keeping, second = gradients + sum([step.graph for step in steps]), max([step.second for step in steps])
            del self.nodes[first:]
            merged = BackwardCosts(workspace, 0, Keeps.BOTH, False, keeping, 2 * gradients + second)
            kept = [block for node in graph for block in node.kept]
            self.record([operand for operand in operands if operand.needs_gradient], results, kept, merged, 2)
