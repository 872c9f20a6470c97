"""Makes steps ask for the memory of sparse values whose number of entries only the run shows, and give it back."""

from collections.abc import Iterable
from typing import Any

from gradwire_protos.ir.planning import Plan, Step
from gradwire_server.engine.execution import Execution, Path
from gradwire_server.engine.routines import Instruction, Registers
from gradwire_server.kernels import KERNELS
from gradwire_server.memory import costs, counted
from gradwire_server.sparse import pattern as patterns
from gradwire_server.sparse.tensor import Sparse


def _counts(values: Iterable[Any]) -> counted.Counts:
    return [len(x.values) if isinstance(x, Sparse) else None for x in values]


def _operand_counts(step: Step, registers: Registers) -> counted.Counts:
    return _counts([registers[number] for number in step.node.inputs])


def _shares_pattern(step: Step, registers: Registers) -> bool:
    if step.node.name not in ("add", "sub", "mul", "div"):
        return False
    x, y = (registers[number] for number in step.node.inputs)
    is_aligned = isinstance(x, Sparse) and isinstance(y, Sparse) and x.slots is y.slots is None
    return is_aligned and x.sparse_dim == y.sparse_dim and patterns.same(x.pattern, y.pattern)


def _needs(step: Step, registers: Registers, *, is_tracked: bool) -> counted.StepNeeds:
    counts, shares_pattern = _operand_counts(step, registers), _shares_pattern(step, registers)
    return counted.of_step(step, counts, is_tracked=is_tracked, shares_pattern=shares_pattern)


def _result_bytes(step: Step, results: range, registers: Registers) -> dict[int, int]:
    """By their registers, the sizes of the results that the prediction could not count."""
    found = zip(
        results,
        step.results,
        counted.with_counts(step.results, _counts(registers[results.start : results.stop])),
        strict=True,
    )
    return {number: costs.of_value(x) for number, spec, x in found if counted.is_uncounted(spec)}


def outermost(
    instruction: Instruction, step: Step, position: int, results: range, *, is_recounted: bool
) -> Instruction:
    """What the step claims goes back when it ends, and the room of a result when nothing needs that any more.

    A Vjp that `is_recounted` leaves the claims to its steps, which are `within_vjp`.
    """
    uncounted = [number for number, x in zip(step.node.inputs, step.operands, strict=True) if counted.is_uncounted(x)]
    spare = counted.spare_within(step) if is_recounted else {}

    def claiming(execution: Execution, registers: Registers) -> None:
        execution.move_to(position)
        before, lasting = execution.claimed, 0
        try:
            if is_recounted:
                execution.spare_within = spare
                _recount_before_backward(execution, step, position, _operand_counts(step, registers))
            elif uncounted:
                peak, lasting = _needs(step, registers, is_tracked=False)
                execution.reserve(peak)
            instruction(execution, registers)
        finally:
            execution.claimed, execution.before_backward = before, None
        claims = _result_bytes(step, results, registers)
        if lasting:
            # The forms that it derived last as long as its operands, and a later step would only find them.
            sizes = counted.with_counts(step.operands, _operand_counts(step, registers))
            for number, spec in zip(step.node.inputs, sizes, strict=True):
                if number in uncounted:
                    claims[number] = costs.of_value(spec) + costs.of_derived_forms(spec)
        execution.reserve(sum([nbytes - execution.claims.get(number, 0) for number, nbytes in claims.items()]))
        execution.claims.update(claims)

    return claiming


def _recount_before_backward(execution: Execution, step: Step, position: int, operands: counted.Counts) -> None:
    """Once the counts are in, a prediction for the whole Vjp replaces what its steps have claimed one by one."""
    before = execution.claimed
    execution.found, execution.kept_by_kernels = {}, 0

    def recount() -> None:
        execution.claimed, execution.spare_within = before + execution.kept_by_kernels, {}
        execution.reserve(counted.of_vjp(step, (position,), operands, execution.found))

    execution.before_backward = recount


def within_vjp(instruction: Instruction, step: Step, path: Path, results: range, *, is_tracked: bool) -> Instruction:
    """Claims for the way forward only. Autograd may hold on to whatever the step makes."""
    keeps_claims = step.inner is not None or not KERNELS[step.node.name].claims_for_results

    def claiming(execution: Execution, registers: Registers) -> None:
        peak = lasting = 0
        if step.has_uncounted_operand:
            peak, lasting = _needs(step, registers, is_tracked=is_tracked)
        spare = execution.spare_within.get(id(step), 0)
        before = execution.claimed = execution.claimed - spare
        execution.reserve(peak)
        instruction(execution, registers)
        kept = (execution.claimed - before - peak) * keeps_claims
        execution.kept_by_kernels += kept
        execution.found[path] = counted.Found(
            _counts(registers[results.start : results.stop]), _shares_pattern(step, registers)
        )
        execution.claimed = before + kept
        execution.reserve(lasting + sum(_result_bytes(step, results, registers).values()))
        execution.claimed += spare

    return claiming


def with_gradients(instruction: Instruction, step: Step, derivatives: int) -> Instruction:
    """For a step in or beside a loop, where counts vary from turn to turn. It claims for its gradients too."""

    def claiming(execution: Execution, registers: Registers) -> None:
        execution.reserve(counted.of_step_and_gradients(step, _operand_counts(step, registers), derivatives))
        instruction(execution, registers)

    return claiming


def for_outputs(execution: Execution, plan: Plan, outputs: list[Any]) -> None:
    """Claims what it takes to list their entries."""
    execution.move_to(len(plan.steps))
    counts = [count or 0 for count in _counts(outputs)]
    execution.reserve(counted.of_outputs(plan.outputs, counts))
