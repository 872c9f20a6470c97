"""A rough measure of how long a step takes: the elements that it reads and writes. Bytes are in `memory/costs.py`."""

from math import inf, prod

from gradwire_protos.ir.planning import Plan, Step

# What the interpreter costs for a step of any size.
_STEP_COST = 1 << 10
_SHORT_COST = 1 << 22


def of_step(step: Step) -> float:
    specs = (*step.operands, *step.results)
    if step.node.name.startswith("sparse.cg") or any(spec.is_sparse and spec.nnz is None for spec in specs):
        return inf
    # A gradient costs about twice its forward pass, which runs first.
    inner = 3 * sum(map(of_step, step.inner.steps)) if step.inner else 0
    return _STEP_COST + sum([prod(spec.values_shape) for spec in specs]) + inner


def is_short(plan: Plan) -> bool:
    """Whether it will be done in a few milliseconds."""
    return sum(map(of_step, plan.steps)) <= _SHORT_COST
