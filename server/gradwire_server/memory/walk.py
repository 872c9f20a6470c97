"""Goes through a plan as the executor and autograd would, following which blocks of memory are alive at each step."""

from collections.abc import Mapping
from math import prod

from gradwire_protos.ir.dtypes import INDEX_TYPES
from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Scan, Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import entries_with
from gradwire_server.kernels import has_rule
from gradwire_server.kernels.usage import Form, Keeps, widening
from gradwire_server.kernels.workspaces import merging
from gradwire_server.memory import costs
from gradwire_server.memory.abstract_autograd import PASSING, AbstractGraph
from gradwire_server.memory.costs import BackwardCosts, MemoryCosts
from gradwire_server.memory.liveness import AbstractAllocator, AbstractValue, Allocation, Strides

# A kernel may be several nodes of autograd's graph, each with a hook. That adds up over the turns of a loop.
_GRAPH_BYTES_PER_STEP = 3 << 10
# For an entry that a sparse cotangent shares with its result: its key, and its position in each.
_MATCHING_PER_ENTRY = 24


# By their positions, the results that a kernel would write over an operand: that operand, or None if it is shared.
Overwritten = Mapping[int, AbstractValue | None]


class Walk:
    def __init__(self) -> None:
        self.memory = AbstractAllocator()
        # The peak during each step that `forward` has taken, by the step's id.
        self.peaks: dict[int, int] = {}
        self._graph = AbstractGraph(self.memory)

    def forward(self, plan: Plan, values: list[AbstractValue]) -> None:
        """Appends each step's results to `values`, and drops every value after its last use."""
        for step, finished in zip(plan.steps, plan.finished, strict=True):
            earlier, self.memory.peak = self.memory.peak, 0
            values += self.take(step, [values[number] for number in step.node.inputs])
            self.peaks[id(step)], self.memory.peak = self.memory.peak, max(self.memory.peak, earlier)
            self.memory.finish(values, finished)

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
            self.memory.work(0)
        else:
            strides = _strides_of_result(form, step.results[0], any(strided))
            results = [
                AbstractValue(
                    spec,
                    self.memory.hold(operand)
                    if (operand := over.get(position))
                    else (self.memory.new(costs.of_value(spec)),),
                    Strides.ROW_MAJOR if position in over else strides,
                )
                for position, spec in enumerate(step.results)
            ]
            self.memory.work(cost.forward(strided))
        if wanted:
            kept = [operands[position] for position in cost.kept_operands()]
            kept += results if cost.keeps_results() else ()
            blocks = (*self.memory.hold(*kept), self.memory.new(cost.kept_bytes(strided)))
            self._graph.record([operands[position] for position in wanted], results, blocks, cost.backward(strided))
        return results

    def _derive_forms(self, operands: list[AbstractValue]) -> None:
        for operand in operands:
            if operand.spec.is_sparse and not operand.has_derived_forms:
                # They last as long as the pattern does, whoever holds it.
                self.memory.grow(operand.blocks[0], costs.of_derived_forms(operand.spec))
                operand.has_derived_forms = True

    def _remember(self, operands: list[AbstractValue], nbytes: int) -> None:
        for index in [operand for operand in operands if operand.spec.dtype in INDEX_TYPES] if nbytes else ():
            if (block := index.blocks[0]).room_for_forms:
                block.room_for_forms -= 1
                self.memory.grow(block, nbytes)

    def _view(self, form: Form, operand: AbstractValue, spec: Spec) -> AbstractValue:
        if form in (Form.RESHAPED_VIEW, Form.RESTRIDED_VIEW) and operand.strides is not Strides.ROW_MAJOR:
            # Of the blocks that a chain of such steps may stand for, it holds only one.
            base = self.memory.hold_blocks([max(operand.blocks, key=lambda block: block.nbytes)])
            return AbstractValue(
                spec, (*base, self.memory.new(max(operand.spec.values_bytes, spec.values_bytes))), Strides.ANY
            )
        if form in (Form.ALIAS, Form.RESHAPED_VIEW):
            return AbstractValue(spec, self.memory.hold(operand), operand.strides)
        is_transposed = form is Form.PERMUTED_VIEW and spec.ndim == 2 and operand.strides is not Strides.ANY
        return AbstractValue(spec, self.memory.hold(operand), Strides.EITHER_ORDER if is_transposed else Strides.ANY)

    def _scan(self, step: Step, operands: list[AbstractValue]) -> list[AbstractValue]:
        """Every turn takes the same, so one stands for all."""
        node, body = step.node, step.inner
        assert isinstance(node, Scan) and body is not None
        wanted = [operand for operand in operands if operand.needs_gradient]
        count = -(-node.turns // costs.turns_per_checkpoint(step)) if wanted else 0
        held = count * costs.of_checkpoint(step)
        if step.history:
            held += (2 * costs.turns_per_state(step) + 3) * costs.of_checkpoint(step.history)
        checkpoints = self.memory.new(held)
        ys = [AbstractValue(spec, (self.memory.new(spec.values_bytes),)) for spec in step.results[node.carries :]]
        if step.history:
            self._history(step, step.history, operands)
        if node.turns:
            self._turn(node, body, operands)
        results = [*map(self._carry, step.results[: node.carries]), *ys]
        self.memory.work(2 * costs.of_turn(body) if costs.of_turn(body) <= costs.MOST_BUFFERED_BYTES else 0)
        if wanted:
            self._graph.record(
                wanted, results, (*self.memory.hold(*operands), checkpoints), Walk()._scan_backward(step, operands)
            )
        else:
            self.memory.drop([checkpoints])
        return results

    def _history(self, step: Step, past: Step, operands: list[AbstractValue]) -> None:
        """It runs while the loop's own carry waits. Its carries then stand in for some of the `operands`."""
        assert isinstance(step.node, Scan) and isinstance(past.node, Scan)
        waiting = self.memory.new(costs.of_checkpoint(step))
        for result in self._scan(past, [operands[position] for position in past.node.inputs]):
            self.memory.drop(result.blocks)
        self.memory.drop([waiting])
        for position in past.node.inputs[: past.node.carries]:
            operands[position] = AbstractValue(operands[position].spec, operands[position].blocks, Strides.ANY)

    def _carry(self, spec: Spec) -> AbstractValue:
        return AbstractValue(spec, (self.memory.new(spec.values_bytes),), Strides.ANY)

    def _turn(self, node: Scan, body: Plan, operands: list[AbstractValue]) -> None:
        values = [self._carry(spec) for spec in body.inputs[: node.carries]]
        for x, spec in list(zip(operands, body.inputs, strict=True))[node.carries :]:
            strides = x.strides if spec == x.spec or x.strides is Strides.ROW_MAJOR else Strides.ANY
            values.append(AbstractValue(spec, self.memory.hold(x), strides, False, x.has_derived_forms))
        sequences = {x.blocks[0]: x.blocks[0].nbytes for x in node.split(operands)[1]}
        self.forward(body, values)
        for block, before in sequences.items():
            # Each turn derives the forms of another item, for as long as there is room.
            if more := (block.nbytes - before) * block.room_for_forms:
                block.room_for_forms = 0
                self.memory.grow(block, more)
                self.memory.peak += more
        # A carry that is a part of a larger block is copied out of it.
        carry = [values[number] for number in body.program.outputs[: node.carries]]
        self.memory.work(sum([x.spec.values_bytes for x in carry if x.strides is not Strides.ROW_MAJOR]))
        read = {number for finished in body.finished for number in finished}
        self.memory.drop(block for number, value in enumerate(values) if number not in read for block in value.blocks)

    def _scan_backward(self, step: Step, operands: list[AbstractValue]) -> BackwardCosts:
        """On a walk of its own, this differentiates one turn."""
        node, body = step.node, step.inner
        assert isinstance(node, Scan) and body is not None
        values = [self._carry(spec) for spec in body.inputs[: node.carries]]
        for value in values:
            value.needs_gradient = value.spec.dtype.is_inexact
        for x, spec in list(zip(operands, body.inputs, strict=True))[node.carries :]:
            strides = x.strides if x.strides is Strides.ROW_MAJOR else Strides.ANY
            values.append(AbstractValue(spec, (Allocation(0),), strides, x.needs_gradient, True))
        variables = [value for value in values if value.needs_gradient]
        of_carry, of_items, _, of_constants = (
            sum([x.spec.values_bytes + costs.OBJECT_BYTES for x in part if x.needs_gradient])
            for part in node.split(values)
        )
        self.forward(body, values)
        graph, outputs = list(self._graph.nodes), [values[number] for number in body.program.outputs]
        objects = _GRAPH_BYTES_PER_STEP * (len(graph) + len(outputs) + node.sequences)
        # What the next turn keeps of the carry is counted as its own.
        handed_on = {block for x in outputs[: node.carries] for block in x.blocks if block.holders == 1}
        # The items' gradients are made one by one, and then stacked.
        kept = self.memory.live - sum([block.nbytes for block in handed_on]) + objects + 2 * of_items
        cotangents = {x: self._graph.gradient(x) for x in outputs if x.needs_gradient}
        self._graph.pull_back(graph, variables, cotangents, is_nested=False)
        # The gradient of a constant is a running sum, to which each turn adds its own.
        last = self.memory.peak + of_carry + 2 * of_constants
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
        first = len(self._graph.nodes)
        values = [self._alias(operand) for operand in operands[: len(inner.inputs)]]
        start, variables = len(self._graph.nodes), [values[position] for position in node.wanted]
        for variable in variables:
            variable.needs_gradient = True
        self.forward(inner, values)
        outputs = [values[number] for number in inner.program.outputs]
        cotangents: dict[AbstractValue, AbstractValue] = {}
        for position, given in zip(node.seeded, operands[-len(node.seeded) :], strict=True):
            self._graph.accumulate(cotangents, outputs[position], self._matched(given, outputs[position].spec))
        self._graph.pull_back(self._graph.nodes[start:], variables, cotangents, is_nested=is_nested)
        gradients = [cotangents.pop(x) if x in cotangents else self._graph.gradient(x) for x in variables]
        results = outputs * node.with_outputs + gradients
        results = [
            AbstractValue(spec, self.memory.hold(x), x.strides, is_nested)
            for x, spec in zip(results, step.results, strict=True)
        ]
        self.memory.work(0)
        # `forward` has dropped the inputs that a step read last, and all other values but the outputs.
        read = {number for finished in inner.finished for number in finished}
        left = {value for number, value in enumerate(values) if number not in read}
        self.memory.drop(block for value in (*left, *gradients, *cotangents.values()) for block in value.blocks)
        if is_nested:
            for result, value in zip(results, outputs * node.with_outputs + gradients, strict=True):
                self._graph.record([value], [result], (), PASSING)
            self._graph.merge_high_orders(first, operands, results)
        else:
            self.memory.drop(block for recorded in self._graph.nodes[first:] for block in recorded.kept)
            del self._graph.nodes[first:]
        return results

    def _alias(self, operand: AbstractValue) -> AbstractValue:
        alias = AbstractValue(
            operand.spec, self.memory.hold(operand), operand.strides, False, operand.has_derived_forms
        )
        if operand.needs_gradient:
            self._graph.record([operand], [alias], (), PASSING)
        return alias

    def _by_rule(self, node: Vjp, inner: Plan, operands: list[AbstractValue]) -> list[AbstractValue]:
        cotangent = self._matched(operands[-1], inner.outputs[0])
        gradients = [self._graph.gradient(operands[position]) for position in node.wanted]
        cost, strided = MemoryCosts(inner.steps[0], node.wanted), [x.strides is not Strides.ROW_MAJOR for x in operands]
        backward = cost.backward(strided, by_rule=True)
        self._remember(operands, cost.use.remembered)
        self.memory.work(backward.workspace + cost.copies(strided) + backward.copying * strided[-1])
        self.memory.drop(cotangent.blocks)
        return gradients

    def _matched(self, cotangent: AbstractValue, result: Spec) -> AbstractValue:
        """A sparse cotangent has to take the form of its result."""
        given = cotangent.spec
        if not given.is_sparse:
            return self._alias(cotangent)
        matched = AbstractValue(result.values_spec(), (self.memory.new(result.values_bytes),))
        whole, matching, filling = prod(given.shape) * given.dtype.itemsize, 0, 0
        shared = min(given.values_bytes, whole if result.nnz is None else result.values_bytes)
        if result.is_sparse:
            entries = entries_with(given, max(given.sparse_dim, result.sparse_dim)) or 0
            # With fewer sparse dims, each entry fills a block of zeros.
            block = prod(given.shape[result.sparse_dim : given.sparse_dim])
            filling = min(given.values_bytes * block, whole) * (block > 1)
            matching = merging(entries + (result.nnz or 0)) + _MATCHING_PER_ENTRY * entries + shared + filling
        self.memory.work(max(matching, costs.of_coalescing(given)))
        if cotangent.needs_gradient:
            workspace = shared + filling + min(given.values_bytes, whole) + widening(given)
            backward = BackwardCosts(workspace, 0, None, False, 0, matching)
            self._graph.record([cotangent], [matched], [self.memory.new(16 * (given.nnz or 0))], backward)
        return matched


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
