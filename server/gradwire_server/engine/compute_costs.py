"""A rough measure of how long a step takes, in elements moved. Bytes are in `memory/costs.py`."""

from collections.abc import Sequence
from math import inf, prod

from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Scan
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_server.engine import arithmetic

# What the interpreter costs for a step of any size, and for each value that it handles.
_STEP_COST = 1 << 10
_VALUE_COST = 1 << 7
# The position of a sparse entry may have to be sorted, merged or searched for.
_ENTRY_COST = 1 << 5
_SHORT_COST = 1 << 22


def _of_values(specs: Sequence[Spec]) -> float:
    total = _VALUE_COST * len(specs)
    for spec in specs:
        if not spec.is_sparse:
            total += arithmetic.extent(spec.shape)
        elif spec.nnz is None:
            return inf
        else:
            # CSR has an offset for each row, however few entries there are.
            rows = arithmetic.extent(spec.shape[:-1]) if spec.layout is Layout.CSR else 0
            total += arithmetic.extent(spec.values_shape) + _ENTRY_COST * spec.nnz + 4 * rows
    return total


def of_step(step: Step) -> float:
    if step.inner is None:
        inner = arithmetic.of_op(step)
    elif isinstance(step.node, Scan):
        inner = float(step.node.turns) * of_turn(step.inner) if step.node.turns else 0
        inner += 2 * of_step(step.history) if step.history else 0
    else:
        # A gradient costs about twice its forward pass, which runs first.
        inner = 3 * sum(map(of_step, step.inner.steps))
    return _STEP_COST + _of_values(step.operands + step.results) + inner


def of_turn(body: Plan) -> float:
    moved = [_STEP_COST + prod(spec.values_shape) for spec in body.outputs]
    return sum(moved) + len(body.inputs) * _VALUE_COST + sum(map(of_step, body.steps))


def short_run(body: Plan) -> int:
    """How many turns of a loop will be done in a few milliseconds, or else one."""
    return max(int(_SHORT_COST / of_turn(body)), 1)


def is_short_step(step: Step) -> bool:
    return of_step(step) <= _SHORT_COST


def is_short(plan: Plan) -> bool:
    """Whether it will be done in a few milliseconds."""
    # Even without a step, uploads are put in order and outputs are copied.
    return max(sum(map(of_step, plan.steps)), _of_values(plan.inputs + plan.outputs)) <= _SHORT_COST
