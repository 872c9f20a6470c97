"""Predicts the memory that a call needs from specs alone, by following which blocks are alive at each step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from gradwire_protos.ir.planning import Plan, Step, plan_step
from gradwire_protos.ir.program import Apply, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_server.kernels import KERNELS
from gradwire_server.memory import costs, traits

# gRPC's own copies of the messages on their way, besides the window of those that it has received.
_TRANSPORT_BYTES = 6 << 20
# Python's and torch's objects for one value or one node of autograd's graph.
_OBJECT_BYTES = 1 << 10


class _Strides(Enum):
    ROW_MAJOR = auto()
    # A matrix in row-major or column-major order. A dense matrix product reads both as they are.
    EITHER_ORDER = auto()
    ANY = auto()


@dataclass(eq=False, slots=True)
class _Block:
    nbytes: int
    holders: int = 1


class _Value(NamedTuple):
    # A result that may or may not be a view holds both its operand's blocks and one of its own.
    blocks: tuple[_Block, ...]
    strides: _Strides = _Strides.ROW_MAJOR
    needs_gradient: bool = False


class _Recorded(NamedTuple):
    """A step in autograd's graph."""

    step: Step
    first_result: int
    wanted: Sequence[int]
    kept: list[_Block]
    workspace: int


class _Walk:
    """Goes through a plan as the executor and autograd would, and notes the most that is alive at once."""

    def __init__(self) -> None:
        self.live = self.peak = 0
        # All that was ever made, which is what a graph for a higher derivative may keep.
        self.made = 0

    def new(self, nbytes: int) -> _Block:
        block = _Block(nbytes + _OBJECT_BYTES)
        self.live += block.nbytes
        self.made += block.nbytes
        return block

    def hold(self, blocks: Iterable[_Block]) -> tuple[_Block, ...]:
        held = tuple(blocks)
        for block in held:
            block.holders += 1
        return held

    def drop(self, blocks: Iterable[_Block]) -> None:
        for block in blocks:
            block.holders -= 1
            self.live -= 0 if block.holders else block.nbytes

    def work(self, nbytes: int) -> None:
        self.peak = max(self.peak, self.live + nbytes)
        self.made += nbytes

    def forward(self, plan: Plan, values: list[_Value], graph: list[_Recorded]) -> None:
        """Appends each step's results to `values`, and drops every value after its last use."""
        for step, finished in zip(plan.steps, plan.finished, strict=True):
            operands = [values[number] for number in step.node.inputs]
            passes = step.node.passes_gradient and any(spec.dtype.is_inexact for spec in step.results)
            wanted = [position for position, operand in enumerate(operands) if passes and operand.needs_gradient]
            results, kept, workspace = self.take(step, operands, wanted)
            if wanted:
                graph.append(_Recorded(step, len(values), wanted, kept, workspace))
            for (blocks, strides, _), spec in zip(results, step.results, strict=True):
                values.append(_Value(blocks, strides, bool(wanted) and spec.dtype.is_inexact))
            for number in finished:
                self.drop(values[number].blocks)

    def take(self, step: Step, operands: list[_Value], wanted: list[int]) -> tuple[list[_Value], list[_Block], int]:
        """The step's results, the blocks that autograd keeps for it, and the workspace of its backward step."""
        return (self._differentiate if step.inner else self._apply)(step, operands, wanted)

    def _apply(self, step: Step, operands: list[_Value], wanted: list[int]) -> tuple[list[_Value], list[_Block], int]:
        readable = _Strides.EITHER_ORDER if step.node.name == "matmul" else _Strides.ROW_MAJOR
        strided = [operand.strides not in (_Strides.ROW_MAJOR, readable) for operand in operands]
        if traits.is_view(step):
            results = [self._view(step, operands[0], is_recorded=bool(wanted))]
        else:
            strides = _strides_of_result(step, any(strided))
            results = [_Value((self.new(costs.of_value(spec)),), strides) for spec in step.results]
        self.work(costs.workspace(step, strided))
        if not wanted:
            return results, [], 0
        backward = costs.backward(step, wanted, strided)
        kept = [operands[position] for position in backward.operands] + results * backward.keeps_results
        blocks = self.hold(block for value in kept for block in value.blocks)
        return results, [*blocks, self.new(backward.kept_bytes)], backward.workspace

    def _view(self, step: Step, operand: _Value, *, is_recorded: bool) -> _Value:
        name, blocks = step.node.name, self.hold(operand.blocks)
        is_row_major = operand.strides is _Strides.ROW_MAJOR
        if name in ("reshape", "as_strided") and (not is_row_major or (is_recorded and name == "as_strided")):
            copy = self.new(max(map(costs.of_value, (step.operands[0], step.results[0]))))
            # Of the blocks that a chain of such steps may stand for, it holds only one.
            self.drop(blocks)
            return _Value((*self.hold([max(blocks, key=lambda block: block.nbytes)]), copy), _Strides.ANY)
        if name in ("reshape", "detach", "checked", "to", "conj", "to_dense"):
            return _Value(blocks, operand.strides)
        is_turned = name in traits.PERMUTING and step.results[0].ndim == 2 and operand.strides is not _Strides.ANY
        return _Value(blocks, _Strides.EITHER_ORDER if is_turned else _Strides.ANY)

    def _differentiate(
        self, step: Step, operands: list[_Value], outer_wanted: list[int]
    ) -> tuple[list[_Value], list[_Block], int]:
        """`outer_wanted` are the operands in which an enclosing Vjp will differentiate these gradients."""
        node, inner = step.node, step.inner
        assert isinstance(node, Vjp) and inner is not None
        walk = _Walk()
        walk.gradients(step, node, inner, operands, is_nested=bool(outer_wanted))
        graph = [*self.hold(x for each in operands for x in each.blocks), self.new(walk.made)] if outer_wanted else []
        self.work(0 if outer_wanted else walk.peak)
        # An output of the program may be a view of an operand, and a gradient may be the cotangent itself.
        results = [_Value((self.new(costs.of_value(spec)),), _Strides.ANY) for spec in step.results]
        self.work(0)
        return results, graph, 2 * walk.made

    def gradients(self, step: Step, node: Vjp, inner: Plan, operands: list[_Value], *, is_nested: bool) -> None:
        """Leaves out the operands, which the enclosing walk counts."""
        values = [
            _Value((_Block(0),), operand.strides, operand.needs_gradient or position in node.wanted)
            for position, operand in enumerate(operands[: len(inner.inputs)])
        ]
        for position, cotangent in zip(node.seeded, step.operands[-len(node.seeded) :], strict=True):
            self.new(_matching_bytes(cotangent, inner.outputs[position]))
        if _has_rule(node) and not is_nested:
            (op_step,), strided = inner.steps, [value.strides is not _Strides.ROW_MAJOR for value in values]
            self.new(sum(map(costs.of_values, step.results)))
            self.work(costs.workspace(op_step, strided) + 2 * costs.of_value(op_step.results[0]))
            return
        graph: list[_Recorded] = []
        self.forward(inner, values, graph)
        specs = [*inner.inputs, *(spec for each in inner.steps for spec in each.results)]
        cotangents = {inner.program.outputs[position]: _Block(0) for position in node.seeded}
        for recorded, first, wanted, kept, workspace in reversed(graph):
            arriving = [cotangents.pop(n) for n in range(first, first + len(recorded.results)) if n in cotangents]
            if arriving:
                numbers = [recorded.node.inputs[position] for position in wanted]
                made = [self.new(costs.of_values(specs[number])) for number in numbers]
                self.work(workspace)
                self.drop([*arriving, *kept])
                for number, gradient in zip(numbers, made, strict=True):
                    if earlier := cotangents.get(number):
                        self.work(gradient.nbytes)
                        self.drop([earlier])
                    cotangents[number] = gradient


def _strides_of_result(step: Step, has_strided_operand: bool) -> _Strides:
    name, rank = step.node.name, step.results[0].ndim
    if name in traits.ROW_MAJOR and (rank < 2 or name == "matmul" or not has_strided_operand):
        return _Strides.ROW_MAJOR
    is_dense_matrix = rank == 2 and (name in traits.ROW_MAJOR or costs.is_matrix_product(step))
    return _Strides.EITHER_ORDER if is_dense_matrix else _Strides.ANY


def _has_rule(node: Vjp) -> bool:
    sole = node.program.sole_node()
    is_lone = isinstance(sole, Apply) and not node.with_outputs and node.saved == sole.op.saves
    return bool(sole and is_lone and KERNELS[sole.name].backward)


def _matching_bytes(cotangent: Spec, result: Spec) -> int:
    """A sparse cotangent has to take the form of its result."""
    if not cotangent.is_sparse:
        return 0
    dense = 16 * prod(cotangent.shape) if result.sparse_dim < cotangent.sparse_dim else 0
    return dense + costs.of_converting(cotangent) + costs.of_converting(result)


class Footprint(NamedTuple):
    """The most that a plan holds at once, apart from gRPC's buffers."""

    device: int
    host: int


def footprint_of(plan: Plan, donated: frozenset[int]) -> Footprint:
    """`donated` are the inputs that are freed after their last use."""
    walk = _Walk()
    values = [_Value((walk.new(costs.of_input(spec)),)) for spec in plan.inputs]
    walk.hold(value.blocks[0] for position, value in enumerate(values) if position not in donated)
    walk.work(max(map(costs.of_converting, plan.inputs), default=0))
    walk.forward(plan, values, [])
    # An output is copied to be sent or kept unless it is in row-major order.
    outputs = zip(plan.program.outputs, plan.outputs, strict=True)
    copies = [costs.of_values(spec) for number, spec in outputs if values[number].strides is not _Strides.ROW_MAJOR]
    walk.work(sum(copies) + sum(map(costs.of_converting, plan.outputs)))
    return Footprint(walk.peak, _computed_on_the_host(plan))


def of_counted_step(step: Step, counts: Sequence[int | None]) -> int:
    """What a step needs, given how many entries each sparse operand turned out to have."""
    counted = plan_step(step.node, tuple(x._replace(nnz=n) for x, n in zip(step.operands, counts, strict=True)))
    walk = _Walk()
    operands = [_Value((_Block(0),), _Strides.ANY)] * len(counts)
    walk.take(counted, operands, [])
    walk.work(sum(map(costs.of_converting, counted.results)))
    return walk.peak


def of_counted_result(spec: Spec, count: int) -> int:
    return costs.of_value(spec._replace(nnz=count))


def _computed_on_the_host(plan: Plan) -> int:
    """CUDA has no integer matrix product, so those are made on the host, from int64 copies."""
    most = 0
    for step in plan.steps:
        if step.inner is not None:
            most = max(most, _computed_on_the_host(step.inner))
        elif step.node.name in ("matmul", "einsum") and not step.results[0].dtype.is_inexact:
            most = max(most, costs.workspace(step, ()))
    return most


class Needs(NamedTuple):
    device: int
    # Counted apart only beside a GPU.
    host: int


def needs_of(footprint: Footprint, uploaded: Sequence[Spec], sent: Sequence[Spec], window: int) -> Needs:
    incoming = sum(map(costs.on_the_wire, uploaded))
    on_the_wire = incoming + sum(map(costs.on_the_wire, sent))
    buffers = min(3 * on_the_wire, _TRANSPORT_BYTES + min(incoming, window))
    # Reading a sparse operand's indices takes temporaries on the host.
    reading = max([8 * (spec.nnz or 0) for spec in uploaded], default=0)
    return Needs(footprint.device + buffers, footprint.host + on_the_wire + reading + buffers)
