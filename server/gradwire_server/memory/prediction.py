"""Predicts the memory that a call needs, from specs alone."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.indices import crow_length
from gradwire_protos.ir.planning import Plan, Step, plan_step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_server.kernels import KERNELS

# Keys, their sorted copy, the order and the slots: sorting is the costliest index work.
_INDEX_WORK_PER_ENTRY = 48
_CROW_WORK_PER_ROW = 32
# gRPC's own copies of the messages on their way, besides the window of those that it has received.
_TRANSPORT_BYTES = 6 << 20
# Python objects and autograd's records.
_STEP_BYTES = 4 << 10
_PRODUCTS = ("matmul", "einsum")
_WORKED_IN_FOUR_BYTES = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.UINT16)


def _elements(spec: Spec) -> int:
    return prod(spec.values_shape)


def _held(spec: Spec) -> int:
    return _elements(spec) * spec.dtype.itemsize + 8 * (spec.nnz or 0)


def _converting(spec: Spec) -> int:
    """Temporaries for going between a sparse tensor's wire form and its pattern."""
    if not spec.is_sparse:
        return 0
    rows = crow_length(spec.shape) if spec.layout is Layout.CSR else 0
    return (spec.nnz or 0) * (_INDEX_WORK_PER_ENTRY + 8 * spec.sparse_dim) + rows * _CROW_WORK_PER_ROW + _held(spec)


def _workspace(step: Step) -> int:
    if step.inner is not None:
        # Autograd keeps what forward made, and backward makes as much again.
        inner = sum(_workspace(each) + sum(map(_held, each.results)) for each in step.inner.steps)
        cotangents = sum(
            _converting(spec) + 16 * prod(spec.shape) * _is_densified(step, spec) for spec in step.operands
        )
        return 2 * inner + max(map(_broadcast_gradients, step.inner.steps), default=0) + cotangents + _STEP_BYTES
    assert isinstance(step.node, Apply)
    kernel = KERNELS[step.node.op.name]
    specs = (*step.operands, *step.results)
    result_type = step.results[0].dtype
    itemsize = max(4 if x.dtype in _WORKED_IN_FOUR_BYTES else x.dtype.itemsize for x in specs)
    if not result_type.is_inexact and any(spec.is_sparse for spec in specs):
        itemsize = 8
    total = _STEP_BYTES + (kernel.extra_bytes(step) if kernel.extra_bytes else 0)
    for spec in specs:
        is_cast = spec.dtype is not result_type or spec.dtype.itemsize != itemsize
        total += int(_elements(spec) * itemsize * (kernel.workspace + is_cast))
        if spec.is_sparse:
            # A product makes every element of a hybrid tensor an entry of its own.
            total += _INDEX_WORK_PER_ENTRY * max(spec.nnz or 0, _elements(spec) if kernel.workspace else 0)
    return total


def _broadcast_gradients(step: Step) -> int:
    """The gradient of an operand that broadcasts is made at the result's size, and only then summed."""
    result = step.results[0]
    if result.is_sparse or not isinstance(step.node, Apply) or not step.node.op.numbers:
        return 0
    stretched = sum(x.layout is Layout.DENSE and x.shape != result.shape for x in step.operands)
    return stretched * _elements(result) * max(result.dtype.itemsize, 4)


def _is_densified(step: Step, operand: Spec) -> bool:
    """Whether a sparse cotangent may have to take the form of a result with other sparse dims."""
    assert step.inner is not None
    is_cotangent = any(operand is spec for spec in step.operands[len(step.inner.inputs) :])
    matches = (x.shape == operand.shape and x.sparse_dim < operand.sparse_dim for x in step.inner.outputs)
    return operand.is_sparse and is_cotangent and any(matches)


def of_counted_step(step: Step, counts: Sequence[int | None]) -> int:
    """What a step needs, given how many entries each sparse operand turned out to have."""
    counted = plan_step(step.node, tuple(x._replace(nnz=n) for x, n in zip(step.operands, counts, strict=True)))
    return _workspace(counted) + sum(_held(spec) + _converting(spec) for spec in counted.results)


def of_counted_result(spec: Spec, count: int) -> int:
    return _held(spec._replace(nnz=count))


def _on_the_wire(spec: Spec) -> int:
    rows = crow_length(spec.shape) if spec.layout is Layout.CSR else 0
    return _held(spec) + 8 * (spec.sparse_dim * (spec.nnz or 0) + rows)


def _computed_on_the_host(plan: Plan) -> int:
    """CUDA has no integer matrix product, so those are made on the host, from int64 copies."""
    most = 0
    for step in plan.steps:
        if step.inner is not None:
            most = max(most, _computed_on_the_host(step.inner))
        elif isinstance(step.node, Apply) and step.node.op.name in _PRODUCTS and not step.results[0].dtype.is_inexact:
            most = max(most, _workspace(step))
    return most


class Footprint(NamedTuple):
    """The most that a plan holds at once, apart from what crosses the wire."""

    device: int
    host: int


def footprint_of(plan: Plan, donated: frozenset[int]) -> Footprint:
    """`donated` are the inputs that are freed after their last use."""
    sizes = [_held(spec) + _converting(spec) for spec in plan.inputs]
    peak = live = sum(sizes)
    for step, finished in zip(plan.steps, plan.finished, strict=True):
        made = [_held(spec) for spec in step.results]
        sizes += made
        live += sum(made)
        peak = max(peak, live + _workspace(step))
        live -= sum(sizes[value] for value in finished if value >= len(plan.inputs) or value in donated)
    # Among several steps, an output may be strided or repeated, and then is copied to be sent or kept.
    copies = 0 if plan.program.sole_node() else sum(map(_held, plan.outputs))
    sending = live + sum(map(_converting, plan.outputs)) + copies
    return Footprint(max(peak, sending), _computed_on_the_host(plan))


class Needs(NamedTuple):
    device: int
    # Counted apart only beside a GPU.
    host: int


def needs_of(footprint: Footprint, uploaded: Sequence[Spec], sent: Sequence[Spec], window: int) -> Needs:
    incoming = sum(map(_on_the_wire, uploaded))
    on_the_wire = incoming + sum(map(_on_the_wire, sent))
    buffers = min(3 * on_the_wire, _TRANSPORT_BYTES + min(incoming, window))
    return Needs(footprint.device + buffers, footprint.host + on_the_wire + buffers)
