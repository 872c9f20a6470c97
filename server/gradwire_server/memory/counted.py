"""Predicts the memory of steps on sparse values whose number of entries shows only as the plan runs.

Admission goes by specs alone, and counts such a value as empty. Once its entries have been counted, the functions here
say how much more a step has to reserve.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradwire_protos.ir.planning import Step, plan_step
from gradwire_protos.ir.program import Vjp
from gradwire_protos.ir.spec import Spec
from gradwire_server.memory import costs
from gradwire_server.memory.liveness import AbstractValue, Allocation, Strides
from gradwire_server.memory.prediction import of_delivery
from gradwire_server.memory.walk import Walk

# For each of several values, its number of entries if it is sparse.
Counts = Sequence[int | None]


class Found(NamedTuple):
    """What running a step has shown."""

    results: Counts
    shares_pattern: bool


def is_uncounted(spec: Spec) -> bool:
    return spec.is_sparse and spec.nnz is None


def with_counts(specs: Sequence[Spec], counts: Counts) -> tuple[Spec, ...]:
    return tuple([x._replace(nnz=n) if x.is_sparse else x for x, n in zip(specs, counts, strict=True)])


def _walked(step: Step, strides: Strides, is_tracked: bool = False, derived: Sequence[bool] = ()) -> Walk:
    """Counts nothing for the operands. `derived` says which have their other forms already."""
    walk, operands = Walk(), []
    for spec, has_forms in zip(step.operands, derived or [False] * len(step.operands), strict=True):
        # One value for each entry lies in a vector, whose strides no kernel minds.
        own = Strides.ROW_MAJOR if spec.is_sparse and not spec.dense_shape else strides
        operands.append(AbstractValue(spec, (Allocation(0),), own, is_tracked and spec.dtype.is_inexact, has_forms))
    walk.take(step, operands)
    return walk


class StepNeeds(NamedTuple):
    """Beyond the prediction from the header."""

    peak: int
    # What stays besides its results: other forms of its operands, and what autograd keeps.
    lasting: int


def _on_values(step: Step) -> Step:
    """An op on two operands of one pattern merges nothing, and works on their values."""
    results = with_counts(step.results, [step.operands[0].nnz])
    return step._replace(operands=tuple([spec.values_spec() for spec in step.operands]), results=results)


def of_step(step: Step, counts: Counts, *, is_tracked: bool, shares_pattern: bool) -> StepNeeds:
    """For its way forward, given the counts of its operands."""
    counted = plan_step(step.node, with_counts(step.operands, counts))
    counted = _on_values(counted) if shares_pattern else counted
    walk = _walked(counted, Strides.ANY, is_tracked)
    results = sum([costs.of_value(spec) + costs.OBJECT_BYTES for spec in counted.results])
    predicted = _walked(step, Strides.ROW_MAJOR).memory.peak
    return StepNeeds(max(walk.memory.peak - predicted, 0), max(walk.memory.live - results, 0))


def of_step_and_gradients(step: Step, counts: Counts, derivatives: int) -> int:
    """A bound that takes no other step into account, for one within so many Vjps."""
    counted = plan_step(step.node, with_counts(step.operands, counts))
    needed = _walked(counted, Strides.ANY).memory.peak
    if counted.inner:
        return needed << 2 * derivatives
    wanted = [position for position, spec in enumerate(counted.operands) if spec.dtype.is_inexact]
    backward = costs.MemoryCosts(counted, wanted).backward(())
    gradients = sum([spec.values_bytes for spec in (*counted.operands, *counted.results)])
    for _ in range(derivatives):
        needed += gradients + backward.workspace + backward.copying
        backward = backward.differentiated()
    return needed


def spare_within(step: Step) -> dict[int, int]:
    """By their ids: how much of the prediction for a Vjp its steps leave unused on their way forward."""
    predicted = _walked(step, Strides.ROW_MAJOR, derived=[True] * len(step.operands)).memory.peak
    return {key: max(predicted - peak, 0) for key, peak in _walked(step, Strides.ANY).peaks.items()}


def of_vjp(step: Step, path: tuple[int, ...], operands: Counts, found: Mapping[tuple[int, ...], Found]) -> int:
    """What a whole Vjp needs beyond the prediction. `found` has its steps so far, by their paths."""
    derived = [not is_uncounted(spec) for spec in step.operands]
    counted = _recounted(step, path, with_counts(step.operands, operands), found)
    # Whatever strides the prediction took the operands to have, it was no less than for these.
    predicted = _walked(step, Strides.ROW_MAJOR, derived=derived).memory.peak
    return max(_walked(counted, Strides.ANY, derived=derived).memory.peak - predicted, 0)


def _recounted(
    step: Step, path: tuple[int, ...], operands: tuple[Spec, ...], found: Mapping[tuple[int, ...], Found]
) -> Step:
    if (inner := step.inner) is None:
        if path not in found:
            return step._replace(operands=operands)
        step = step._replace(operands=operands, results=with_counts(step.results, found[path].results))
        return _on_values(step) if found[path].shares_pattern else step
    assert isinstance(step.node, Vjp)
    inputs = operands[: len(inner.inputs)]
    specs, steps = list(inputs), []
    for position, each in enumerate(inner.steps):
        steps.append(_recounted(each, (*path, position), tuple([specs[n] for n in each.node.inputs]), found))
        specs += steps[-1].results
    outputs = tuple([specs[number] for number in inner.program.outputs])
    made = outputs * step.node.with_outputs + step.results[-len(step.node.wanted) :]
    return step._replace(
        operands=operands, results=made, inner=inner._replace(inputs=inputs, steps=tuple(steps), outputs=outputs)
    )


def of_outputs(specs: Sequence[Spec], counts: Counts) -> int:
    """What it takes to send or keep those whose entries had not been counted."""
    pairs = zip(specs, with_counts(specs, counts), strict=True)
    outputs = [(x, Strides.ANY if x.dense_shape else Strides.ROW_MAJOR) for spec, x in pairs if is_uncounted(spec)]
    return of_delivery([AbstractValue(spec, (), strides) for spec, strides in outputs])
