"""A rough measure of how long a step takes: the elements that it reads and writes. Bytes are in `memory/costs.py`."""

from math import inf, prod

from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.program import Scan

# What the interpreter costs for a step of any size.
_STEP_COST = 1 << 10
_INPUT_COST = 1 << 7
_SHORT_COST = 1 << 22


def of_step(step: Step) -> float:
    specs = (*step.operands, *step.results)
    if step.node.name.startswith("sparse.cg") or any(spec.is_sparse and spec.nnz is None for spec in specs):
        return inf
    if step.inner is None:
        inner = 0.0
    elif isinstance(step.node, Scan):
        inner = float(step.node.turns) * of_turn(step.inner) if step.node.turns else 0
        inner += 2 * of_step(step.history) if step.history else 0
    else:
        # A gradient costs about twice its forward pass, which runs first.
        inner = 3 * sum(map(of_step, step.inner.steps))
    return _STEP_COST + sum([prod(spec.values_shape) for spec in specs]) + inner


def of_turn(body: Plan) -> float:
    moved = [_STEP_COST + prod(spec.values_shape) for spec in body.outputs]
    return sum(moved) + len(body.inputs) * _INPUT_COST + sum(map(of_step, body.steps))


def short_run(body: Plan) -> int:
    """How many turns of a loop will be done in a few milliseconds, or else one."""
    return max(int(_SHORT_COST / of_turn(body)), 1)


def is_short(plan: Plan) -> bool:
    """Whether it will be done in a few milliseconds."""
    return sum(map(of_step, plan.steps)) <= _SHORT_COST
