"""Goes through a plan as the executor and autograd would, following which blocks of memory are alive at each step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from gradwire_protos.ir.dtypes import INDEX_TYPES
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Scan, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import entries_with
from gradwire_server.kernels import has_rule
from gradwire_server.kernels.usage import Form, Keeps, merging, widening
from gradwire_server.memory import costs
from gradwire_server.memory.costs import BackwardCosts, MemoryCosts

# A kernel may be several nodes of autograd's graph, each with a hook. That adds up over the turns of a loop.
_GRAPH_BYTES_PER_STEP = 3 << 10
# For an entry that a sparse cotangent shares with its result: its key, and its position in each.
_MATCHING_PER_ENTRY = 24
# A step that hands its cotangent on as it is.
_PASSING = BackwardCosts(0, 0, None, True, 0, 0)


class Strides(Enum):
    ROW_MAJOR = auto()
    # A matrix in row-major or column-major order. A dense matrix product reads both as they are.
    EITHER_ORDER = auto()
    ANY = auto()


@dataclass(eq=False, slots=True)
class Block:
    nbytes: int
    holders: int = 1
    # How many more derived forms it may come to remember. Only an input can be a stored value.
    room_for_forms: int = 0


@dataclass(eq=False, slots=True)
class AbstractValue:
    spec: Spec
    # A result that may or may not be a view holds both its operand's blocks and one of its own.
    blocks: tuple[Block, ...]
    strides: Strides = Strides.ROW_MAJOR
    needs_gradient: bool = False
    has_derived_forms: bool = False


# By their positions, the results that a kernel would write over an operand: that operand, or None if it is shared.
Overwritten = Mapping[int, AbstractValue | None]


class _AutogradNode(NamedTuple):
    """A step in autograd's graph."""

    # The operands that need a gradient.
    inputs: Sequence[AbstractValue]
    outputs: Sequence[AbstractValue]
    kept: list[Block]
    backward: BackwardCosts
    # How many backward passes it took to make this node.
    order: int = 0


class Walk:
    def __init__(self) -> None:
        self.live = self.peak = 0
        # The peak during each step that `forward` has taken, by the step's id.
        self.peaks: dict[int, int] = {}
        self._graph: list[_AutogradNode] = []

    def new(self, nbytes: int) -> Block:
        block = Block(nbytes + costs.OBJECT_BYTES)
        self.live += block.nbytes
        return block

    def hold(self, *values: AbstractValue) -> tuple[Block, ...]:
        return self._hold(block for value in values for block in value.blocks)

    def _hold(self, blocks: Iterable[Block]) -> tuple[Block, ...]:
        held = tuple(blocks)
        for block in held:
            block.holders += 1
        return held

    def _drop(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            block.holders -= 1
            self.live -= 0 if block.holders else block.nbytes

    def work(self, nbytes: int) -> None:
        self.peak = max(self.peak, self.live + nbytes)

    def forward(self, plan: Plan, values: list[AbstractValue]) -> None:
        """Appends each step's results to `values`, and drops every value after its last use."""
        for step, finished in zip(plan.steps, plan.finished, strict=True):
            earlier, self.peak = self.peak, 0
            values += self.take(step, [values[number] for number in step.node.inputs])
            self.peaks[id(step)], self.peak = self.peak, max(self.peak, earlier)
            self.finish(values, finished)

    def finish(self, values: list[AbstractValue], finished: Iterable[int]) -> None:
        for number in finished:
            self._drop(values[number].blocks)

    def take(self, step: Step, operands: list[AbstractValue], over: Overwritten | None = None) -> list[AbstractValue]:
        if isinstance(step.node, Scan):
            return self._scan(step, operands)
        return self._differentiate(step, operands) if step.inner else self._apply(step, operands, over or {})

    def _apply(self, step: Step, operands: list[AbstractValue], over: Overwritten) -> list[AbstractValue]:
        passes = step.node.passes_gradient and any(spec.dtype.is_inexact for spec in step.results)
        wanted = [position for position, operand in enumerate(operands) if passes and operand.needs_gradient]
        cost = MemoryCosts(step, wanted)
        form = cost.use.form
        readable = Strides.EITHER_ORDER if form in (Form.MATRIX_PRODUCT, Form.CONTRACTION) else Strides.ROW_MAJOR
        strided = [operand.strides not in (Strides.ROW_MAJOR, readable) for operand in operands]
        if cost.use.derives_forms:
            self._derive_forms(operands)
        self._remember(operands, cost.use.remembered)
        if cost.is_view:
            results = [self._view(form, operands[0], step.results[0])]
            self.work(0)
        else:
            strides = _strides_of_result(form, step.results[0], any(strided))
            results = [
                AbstractValue(
                    spec,
                    self.hold(operand) if (operand := over.get(position)) else (self.new(costs.of_value(spec)),),
                    Strides.ROW_MAJOR if position in over else strides,
                )
                for position, spec in enumerate(step.results)
            ]
            self.work(cost.forward(strided))
        if wanted:
            kept = [operands[position] for position in cost.kept_operands()]
            kept += results if cost.keeps_results() else ()
            blocks = (*self.hold(*kept), self.new(cost.kept_bytes(strided)))
            self._record([operands[position] for position in wanted], results, blocks, cost.backward(strided))
        return results

    def _derive_forms(self, operands: list[AbstractValue]) -> None:
        for operand in operands:
            if operand.spec.is_sparse and not operand.has_derived_forms:
                # They last as long as the pattern does, whoever holds it.
                nbytes = costs.of_derived_forms(operand.spec)
                operand.blocks[0].nbytes += nbytes
                operand.has_derived_forms = True
                self.live += nbytes

    def _remember(self, operands: list[AbstractValue], nbytes: int) -> None:
        for index in [operand for operand in operands if operand.spec.dtype in INDEX_TYPES] if nbytes else ():
            if (block := index.blocks[0]).room_for_forms:
                block.room_for_forms -= 1
                block.nbytes += nbytes
                self.live += nbytes

    def _view(self, form: Form, operand: AbstractValue, spec: Spec) -> AbstractValue:
        if form in (Form.RESHAPED_VIEW, Form.RESTRIDED_VIEW) and operand.strides is not Strides.ROW_MAJOR:
            # Of the blocks that a chain of such steps may stand for, it holds only one.
            base = self._hold([max(operand.blocks, key=lambda block: block.nbytes)])
            return AbstractValue(
                spec, (*base, self.new(max(operand.spec.values_bytes, spec.values_bytes))), Strides.ANY
            )
        if form in (Form.ALIAS, Form.RESHAPED_VIEW):
            return AbstractValue(spec, self.hold(operand), operand.strides)
        is_turned = form is Form.PERMUTED_VIEW and spec.ndim == 2 and operand.strides is not Strides.ANY
        return AbstractValue(spec, self.hold(operand), Strides.EITHER_ORDER if is_turned else Strides.ANY)

    def _record(
        self,
        inputs: list[AbstractValue],
        outputs: Sequence[AbstractValue],
        kept: Sequence[Block],
        backward: BackwardCosts,
        order: int = 0,
    ) -> None:
        for output in outputs:
            output.needs_gradient = output.spec.dtype.is_inexact
        self._graph.append(_AutogradNode(inputs, outputs, list(kept), backward, order))

    def _scan(self, step: Step, operands: list[AbstractValue]) -> list[AbstractValue]:
        """Every turn takes the same, so one stands for all."""
        node, body = step.node, step.inner
        assert isinstance(node, Scan) and body is not None
        wanted = [operand for operand in operands if operand.needs_gradient]
        count = -(-node.turns // costs.turns_per_checkpoint(step)) if wanted else 0
        held = count * costs.of_checkpoint(step)
        if step.history:
            held += (2 * costs.turns_per_state(step) + 3) * costs.of_checkpoint(step.history)
        checkpoints = self.new(held)
        ys = [AbstractValue(spec, (self.new(spec.values_bytes),)) for spec in step.results[node.carries :]]
        if step.history:
            self._history(step, step.history, operands)
        if node.turns:
            self._turn(node, body, operands)
        results = [*map(self._carry, step.results[: node.carries]), *ys]
        self.work(2 * costs.of_turn(body) if costs.of_turn(body) <= costs.MOST_BUFFERED_BYTES else 0)
        if wanted:
            self._record(wanted, results, (*self.hold(*operands), checkpoints), Walk()._scan_backward(step, operands))
        else:
            self._drop([checkpoints])
        return results

    def _history(self, step: Step, past: Step, operands: list[AbstractValue]) -> None:
        """It runs while the loop's own carry waits. Its carries then stand in for some of the `operands`."""
        assert isinstance(step.node, Scan) and isinstance(past.node, Scan)
        waiting = self.new(costs.of_checkpoint(step))
        for result in self._scan(past, [operands[position] for position in past.node.inputs]):
            self._drop(result.blocks)
        self._drop([waiting])
        for position in past.node.inputs[: past.node.carries]:
            operands[position] = AbstractValue(operands[position].spec, operands[position].blocks, Strides.ANY)

    def _carry(self, spec: Spec) -> AbstractValue:
        return AbstractValue(spec, (self.new(spec.values_bytes),), Strides.ANY)

    def _turn(self, node: Scan, body: Plan, operands: list[AbstractValue]) -> None:
        values = [self._carry(spec) for spec in body.inputs[: node.carries]]
        for x, spec in list(zip(operands, body.inputs, strict=True))[node.carries :]:
            strides = x.strides if spec == x.spec or x.strides is Strides.ROW_MAJOR else Strides.ANY
            values.append(AbstractValue(spec, self.hold(x), strides, False, x.has_derived_forms))
        sequences = {x.blocks[0]: x.blocks[0].nbytes for x in node.split(operands)[1]}
        self.forward(body, values)
        for block, before in sequences.items():
            # Each turn derives the forms of another item, for as long as there is room.
            if more := (block.nbytes - before) * block.room_for_forms:
                block.nbytes, block.room_for_forms = block.nbytes + more, 0
                self.live, self.peak = self.live + more, self.peak + more
        # A carry that is a part of a larger block is copied out of it.
        carry = [values[number] for number in body.program.outputs[: node.carries]]
        self.work(sum([x.spec.values_bytes for x in carry if x.strides is not Strides.ROW_MAJOR]))
        read = {number for finished in body.finished for number in finished}
        self._drop(block for number, value in enumerate(values) if number not in read for block in value.blocks)

    def _scan_backward(self, step: Step, operands: list[AbstractValue]) -> BackwardCosts:
        """On a walk of its own, this differentiates one turn."""
        node, body = step.node, step.inner
        assert isinstance(node, Scan) and body is not None
        values = [self._carry(spec) for spec in body.inputs[: node.carries]]
        for value in values:
            value.needs_gradient = value.spec.dtype.is_inexact
        for x, spec in list(zip(operands, body.inputs, strict=True))[node.carries :]:
            strides = x.strides if x.strides is Strides.ROW_MAJOR else Strides.ANY
            values.append(AbstractValue(spec, (Block(0),), strides, x.needs_gradient, True))
        variables = [value for value in values if value.needs_gradient]
        of_carry, of_items, _, of_constants = (
            sum([x.spec.values_bytes + costs.OBJECT_BYTES for x in part if x.needs_gradient])
            for part in node.split(values)
        )
        self.forward(body, values)
        graph, outputs = list(self._graph), [values[number] for number in body.program.outputs]
        objects = _GRAPH_BYTES_PER_STEP * (len(graph) + len(outputs) + node.sequences)
        # What the next turn keeps of the carry is counted as its own.
        handed_on = {block for x in outputs[: node.carries] for block in x.blocks if block.holders == 1}
        # The items' gradients are made one by one, and then stacked.
        kept = self.live - sum([block.nbytes for block in handed_on]) + objects + 2 * of_items
        cotangents = {x: self._gradient(x) for x in outputs if x.needs_gradient}
        self._pull_back(graph, variables, cotangents, is_nested=False)
        # The gradient of a constant is a running sum, to which each turn adds its own.
        last = self.peak + of_carry + 2 * of_constants
        workspace = last + (costs.turns_per_checkpoint(step) - 1) * kept + objects
        # To be differentiated in turn, it keeps the graphs of all turns, forward and backward.
        # The gradients from all uses of a value are added up as they come, and only their sum stays.
        used = {x for each in graph for x in each.inputs}
        gradients = sum([x.spec.values_bytes for x in used]) + of_constants + objects
        keeping = kept + gradients + sum([each.backward.graph for each in graph])
        second = max([each.backward.second for each in graph], default=0)
        whole = last + node.turns * keeping, last + second + node.turns * gradients
        return BackwardCosts(workspace, 0, Keeps.BOTH, False, *whole)

    def _differentiate(self, step: Step, operands: list[AbstractValue]) -> list[AbstractValue]:
        node, inner = step.node, step.inner
        assert isinstance(node, Vjp) and inner is not None
        # An enclosing Vjp will differentiate these gradients in turn.
        is_nested = any(operand.needs_gradient for operand in operands)
        if has_rule(node) and not is_nested:
            return self._by_rule(node, inner, operands)
        first = len(self._graph)
        values = [self._alias(operand) for operand in operands[: len(inner.inputs)]]
        start, variables = len(self._graph), [values[position] for position in node.wanted]
        for variable in variables:
            variable.needs_gradient = True
        self.forward(inner, values)
        outputs = [values[number] for number in inner.program.outputs]
        cotangents: dict[AbstractValue, AbstractValue] = {}
        for position, given in zip(node.seeded, operands[-len(node.seeded) :], strict=True):
            self._accumulate(cotangents, outputs[position], self._matched(given, outputs[position].spec))
        self._pull_back(self._graph[start:], variables, cotangents, is_nested=is_nested)
        gradients = [cotangents.pop(x) if x in cotangents else self._gradient(x) for x in variables]
        results = outputs * node.with_outputs + gradients
        results = [
            AbstractValue(spec, self.hold(x), x.strides, is_nested)
            for x, spec in zip(results, step.results, strict=True)
        ]
        self.work(0)
        # `forward` has dropped the inputs that a step read last, and all other values but the outputs.
        read = {number for finished in inner.finished for number in finished}
        left = {value for number, value in enumerate(values) if number not in read}
        self._drop(block for value in (*left, *gradients, *cotangents.values()) for block in value.blocks)
        if is_nested:
            for result, value in zip(results, outputs * node.with_outputs + gradients, strict=True):
                self._record([value], [result], (), _PASSING)
            self._merge_high_orders(first, operands, results)
        else:
            self._drop(block for recorded in self._graph[first:] for block in recorded.kept)
            del self._graph[first:]
        return results

    def _alias(self, operand: AbstractValue) -> AbstractValue:
        alias = AbstractValue(operand.spec, self.hold(operand), operand.strides, False, operand.has_derived_forms)
        if operand.needs_gradient:
            self._record([operand], [alias], (), _PASSING)
        return alias

    def _by_rule(self, node: Vjp, inner: Plan, operands: list[AbstractValue]) -> list[AbstractValue]:
        cotangent = self._matched(operands[-1], inner.outputs[0])
        gradients = [self._gradient(operands[position]) for position in node.wanted]
        cost, strided = MemoryCosts(inner.steps[0], node.wanted), [x.strides is not Strides.ROW_MAJOR for x in operands]
        backward = cost.backward(strided, by_rule=True)
        self._remember(operands, cost.use.remembered)
        self.work(backward.workspace + cost.copies(strided) + backward.copying * strided[-1])
        self._drop(cotangent.blocks)
        return gradients

    def _matched(self, cotangent: AbstractValue, result: Spec) -> AbstractValue:
        """A sparse cotangent has to take the form of its result."""
        given = cotangent.spec
        if not given.is_sparse:
            return self._alias(cotangent)
        matched = AbstractValue(result.values_spec(), (self.new(result.values_bytes),))
        whole, matching, filling = prod(given.shape) * given.dtype.itemsize, 0, 0
        shared = min(given.values_bytes, whole if result.nnz is None else result.values_bytes)
        if result.is_sparse:
            entries = entries_with(given, max(given.sparse_dim, result.sparse_dim)) or 0
            # With fewer sparse dims, each entry fills a block of zeros.
            block = prod(given.shape[result.sparse_dim : given.sparse_dim])
            filling = min(given.values_bytes * block, whole) * (block > 1)
            matching = merging(entries + (result.nnz or 0)) + _MATCHING_PER_ENTRY * entries + shared + filling
        self.work(max(matching, costs.of_coalescing(given)))
        if cotangent.needs_gradient:
            workspace = shared + filling + min(given.values_bytes, whole) + widening(given)
            backward = BackwardCosts(workspace, 0, None, False, 0, matching)
            self._record([cotangent], [matched], [self.new(16 * (given.nnz or 0))], backward)
        return matched

    def _gradient(self, value: AbstractValue) -> AbstractValue:
        return AbstractValue(value.spec.values_spec(), (self.new(value.spec.values_bytes),), Strides.ANY)

    def _accumulate(
        self, cotangents: dict[AbstractValue, AbstractValue], value: AbstractValue, gradient: AbstractValue
    ) -> None:
        if earlier := cotangents.get(value):
            terms, gradient = (earlier, gradient), self._gradient(value)
            self.work(0)
            self._drop(block for term in terms for block in term.blocks)
            if recorded := [term for term in terms if term.needs_gradient]:
                self._record(recorded, [gradient], (), _PASSING)
        cotangents[value] = gradient

    def _pull_back(
        self,
        graph: list[_AutogradNode],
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
            gradients = [self._passed(node, value, arriving[0]) or self._gradient(value) for value in inputs]
            self.work(max(backward.workspace, backward.graph * is_nested) + backward.copying * is_strided)
            if is_nested:
                self._record_backward(node, arriving, gradients)
            else:
                self._drop(node.kept)
                node.kept.clear()
            self._drop(block for value in arriving for block in value.blocks)
            for value, gradient in zip(inputs, gradients, strict=True):
                self._accumulate(cotangents, value, gradient)

    def _passed(self, node: _AutogradNode, value: AbstractValue, cotangent: AbstractValue) -> AbstractValue | None:
        """The gradient of `value`, if that takes no memory of its own."""
        spec, made = value.spec.values_spec(), node.outputs[0].spec
        if not node.backward.passes_cotangent or spec.values_bytes < made.values_bytes or spec.dtype is not made.dtype:
            return None
        if spec.shape == made.values_shape or (spec.values_bytes > made.values_bytes):
            return AbstractValue(spec, self.hold(cotangent), Strides.ANY)
        # Another shape of the same size is a view only of a cotangent in row-major order.
        return (
            AbstractValue(spec, self.hold(cotangent), Strides.ANY) if cotangent.strides is Strides.ROW_MAJOR else None
        )

    def _record_backward(
        self, node: _AutogradNode, arriving: list[AbstractValue], gradients: list[AbstractValue]
    ) -> None:
        """Makes a step of the backward pass part of the graph, as `create_graph` does."""
        backward, inputs = node.backward, [value for value in arriving if value.needs_gradient]
        kept = list(self._hold(node.kept))
        if backward.keeps is not None:
            inputs += () if backward.keeps is Keeps.RESULTS else node.inputs
            inputs += [x for x in node.outputs if x.needs_gradient] if Keeps.RESULTS in backward.keeps else ()
            kept += [*self.hold(*arriving), self.new(backward.graph)]
        if inputs:
            self._record(inputs, gradients, kept, backward.differentiated(), node.order + 1)
        else:
            self._drop(kept)

    def _merge_high_orders(self, first: int, operands: list[AbstractValue], results: list[AbstractValue]) -> None:
        """Each order doubles the graph, so from the third derivative on one node stands for all of a Vjp's."""
        graph = self._graph[first:]
        if any(node.order > 1 for node in graph):
            gradients = sum([value.spec.values_bytes for node in graph for value in node.inputs])
            steps = [node.backward for node in graph]
            workspace = gradients + max([step.workspace + step.copying for step in steps])
            keeping, second = gradients + sum([step.graph for step in steps]), max([step.second for step in steps])
            del self._graph[first:]
            merged = BackwardCosts(workspace, 0, Keeps.BOTH, False, keeping, 2 * gradients + second)
            kept = [block for node in graph for block in node.kept]
            self._record([operand for operand in operands if operand.needs_gradient], results, kept, merged, 2)


def _strides_of_result(form: Form, result: Spec, has_strided_operand: bool) -> Strides:
    if form is Form.MATRIX_PRODUCT:
        return Strides.ROW_MAJOR
    if result.is_sparse and not result.dense_shape and form is not Form.STRIDED_VIEW:
        return Strides.ROW_MAJOR
    if form not in (Form.ONE_PASS, Form.ROW_MAJOR):
        return Strides.ANY
    if result.ndim < 2 or not has_strided_operand:
        return Strides.ROW_MAJOR
    return Strides.EITHER_ORDER if result.ndim == 2 else Strides.ANY
