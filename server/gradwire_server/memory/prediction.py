"""Predicts the memory that a call needs, from specs alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradwire_protos.ir.planning import Plan, Step
from gradwire_protos.ir.spec import Spec
from gradwire_server import derived
from gradwire_server.kernels import overwriting
from gradwire_server.kernels.nn import recurrent
from gradwire_server.memory import costs
from gradwire_server.memory.liveness import AbstractValue, Allocation, Strides
from gradwire_server.memory.walk import Overwritten, Walk

# gRPC's own copies of the messages on their way, besides the window of those that it has received.
TRANSPORT_BYTES = 6 << 20


class Footprint(NamedTuple):
    """The most that a plan holds at once, apart from gRPC's buffers."""

    device: int
    host: int
    # By their numbers, the results that it counts on being written over an operand, and their sizes.
    in_place: Mapping[int, int]
    # How much of `device` each step leaves unused, and then the delivery of the outputs.
    spare: Sequence[int]


def footprint_of(plan: Plan, donated: frozenset[int]) -> Footprint:
    """`donated` are the inputs that are freed or overwritten at their last use."""
    walk = Walk()
    values = [
        AbstractValue(spec, (walk.memory.new(costs.of_input(spec)),), has_derived_forms=True) for spec in plan.inputs
    ]
    for value in values:
        value.blocks[0].room_for_forms = derived.MOST_FORMS_OF_PARTS
    walk.memory.hold(*(value for position, value in enumerate(values) if position not in donated))
    walk.memory.work(max(map(costs.of_reading, plan.inputs), default=0))
    reading, peaks, in_place = walk.memory.peak, [], {}
    readers = recurrent.taped_steps(plan)
    # The blocks of each tape, by the position of the step that reads it.
    tapes: dict[int, tuple[Allocation, ...]] = {}
    for at, (step, finished) in enumerate(zip(plan.steps, plan.finished, strict=True)):
        # A gradient is predicted as if it ran its layer again, so its own need includes the tape.
        walk.memory.drop(tapes.pop(at, ()))
        walk.memory.peak, over = 0, _overwritten(step, finished, values)
        in_place.update({len(values) + position: x.spec.values_bytes for position, x in over.items() if x})
        operands = [values[number] for number in step.node.inputs]
        values += walk.take(step, operands, over)
        if at in readers:
            tape = walk.memory.new(_tape_bytes(plan.steps[readers[at]]))
            tapes[readers[at]] = (tape, *walk.memory.hold(*operands, *values[-len(step.results) :]))
            walk.memory.work(0)
        walk.memory.finish(values, finished)
        peaks.append(walk.memory.peak)
    peaks.append(walk.memory.live + of_delivery([values[number] for number in plan.program.outputs]))
    peak = max(reading, *peaks)
    return Footprint(peak, _computed_on_the_host(plan), in_place, [peak - each for each in peaks])


def _tape_bytes(gradient: Step) -> int:
    """A tape takes no more than the gradient's step would take to make it again."""
    walk = Walk()
    walk.take(gradient, [AbstractValue(spec, (Allocation(0),), Strides.ANY) for spec in gradient.operands])
    return walk.memory.peak


def _overwritten(step: Step, finished: Sequence[int], values: Sequence[AbstractValue]) -> Overwritten:
    """What `engine/reuse.py` will find, unless something outside the program holds a value."""
    promised = overwriting.promised(step, finished)
    if not promised or any(values[number].strides is not Strides.ROW_MAJOR for number in overwriting.deciding(step)):
        return {}
    over = {}
    for position, numbers in promised.items():
        if fitting := [values[number] for number in numbers if values[number].strides is Strides.ROW_MAJOR]:
            over[position] = next((x for x in fitting if all(block.holders == 1 for block in x.blocks)), None)
    return over


def of_delivery(outputs: Sequence[AbstractValue]) -> int:
    """An output is copied to be sent or kept unless it is in row-major order, and a sparse one is listed."""
    copies = [output.spec.values_bytes for output in outputs if output.strides is not Strides.ROW_MAJOR]
    listings = [costs.of_listing(output.spec) for output in outputs if output.spec.is_sparse]
    return sum(copies) + sum([index for index, _ in listings]) + max([work for _, work in listings], default=0)


def _computed_on_the_host(plan: Plan) -> int:
    """CUDA has no integer matrix product, so those are made on the host, from int64 copies."""
    most = 0
    for step in plan.steps:
        if step.inner is not None:
            bodies = [each.inner for each in (step, step.history) if each and each.inner]
            most = max(most, *map(_computed_on_the_host, bodies))
        elif step.node.name in ("matmul", "einsum") and not step.results[0].dtype.is_inexact:
            most = max(most, costs.MemoryCosts(step).forward())
    return most


class Needs(NamedTuple):
    device: int
    # Counted apart only beside a GPU.
    host: int


def needs_of(footprint: Footprint, uploaded: Sequence[Spec], sent: Sequence[Spec], window: int) -> Needs:
    incoming = sum(map(costs.on_the_wire, uploaded))
    on_the_wire = incoming + sum(map(costs.on_the_wire, sent))
    buffers = min(3 * on_the_wire, TRANSPORT_BYTES + min(incoming, window))
    # Reading a sparse operand's indices takes temporaries on the host.
    reading = max([8 * (spec.nnz or 0) for spec in uploaded], default=0)
    return Needs(footprint.device + buffers, footprint.host + on_the_wire + reading + buffers)
