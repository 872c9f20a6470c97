"""The middle of a call, on a compute thread: its operands become values, its routine runs, and its results are kept."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gradwire_protos.errors import Error
from gradwire_protos.v1.service_pb2 import Failure, Reply
from gradwire_protos.wire import codec
from gradwire_protos.wire.failures import facts_of
from gradwire_protos.wire.requests import Bindings
from gradwire_server import cuda_streams, derived
from gradwire_server.cuda_streams import CudaStreams
from gradwire_server.engine import executor, flush, reads, transfer
from gradwire_server.kernels.registry import Budget
from gradwire_server.memory import costs
from gradwire_server.memory.clients import Entry
from gradwire_server.memory.store import size_of
from gradwire_server.serving.leases import Lease
from gradwire_server.serving.planned import PlannedRequest
from gradwire_server.sparse.tensor import Sparse, Value, coalesced, detached, has_coalesced_form

# A reply's header must hold the messages of as many failures as a program has nodes.
_FAILURES_IN_FULL = 100
_MESSAGE_BYTES = 1000
_SHORT_MESSAGE_BYTES = 200


class CallResults(NamedTuple):
    results: list[codec.HostTensor]
    declined: tuple[int, ...] = ()
    # A Reply with any further fields.
    others: bytes = b""


def shortened(error: Error, nbytes: int) -> str:
    return str(error).encode(errors="replace")[:nbytes].decode(errors="ignore")


def _load(
    planned: PlannedRequest, bindings: Bindings, uploads: Sequence[codec.HostTensor], lease: Lease, device: torch.device
) -> list[Any]:
    inputs: list[Any] = bindings.numbers.copy()
    for position, upload in zip(planned.uploaded, uploads, strict=True):
        inputs[position] = transfer.load(upload, device)
    on_priority_stream = cuda_streams.on_priority_stream()
    for position, entry in lease.borrowed.items():
        inputs[position] = detached(entry.value) if on_priority_stream else entry.value
    return inputs


def compute(
    planned: PlannedRequest,
    bindings: Bindings,
    uploads: Sequence[codec.HostTensor],
    lease: Lease,
    budget: Budget,
    device: torch.device,
    streams: CudaStreams | None,
) -> CallResults:
    run = _flush if planned.flush else _call
    lease.restore(device)

    def load_and_run() -> CallResults:
        return run(planned, bindings, _load(planned, bindings, uploads, lease, device), lease, budget, device)

    if streams is None:
        return load_and_run()
    with streams.for_call(is_short=planned.routine.is_short):
        if not cuda_streams.on_priority_stream():
            return load_and_run()
        # The main stream could reuse the memory of a donated operand while this one still reads it.
        lease.hold_until_end()
        results = load_and_run()
        streams.hand_over(derived.tensors_in(lease.added_values()))
        return results


def _call(
    planned: PlannedRequest, bindings: Bindings, inputs: list[Any], lease: Lease, budget: Budget, device: torch.device
) -> CallResults:
    plan = planned.plan
    outputs = executor.execute(planned.routine, inputs.copy(), budget, device)
    results = [transfer.unload(x, spec, inputs, plan.inputs) for x, spec in zip(outputs, plan.outputs, strict=True)]
    # Sized after the work, so that an entry includes the forms that the kernels derived.
    lease.measure_again()
    capacity = lease.capacity() if lease.borrowed or planned.kept_uploads else 0
    declined = [position for position, entry in lease.borrowed.items() if entry.nbytes > capacity]
    if declined:
        lease.forget(declined)
    for position, at, spec in planned.kept_uploads:
        if (nbytes := size_of(inputs[position])) <= capacity:
            lease.keep([Entry(bindings.ids[at], spec, inputs[position], nbytes, lease.pool)])
        else:
            declined.append(position)
    return CallResults(results, tuple(sorted(declined)), _program_hash(bindings))


def _flush(
    planned: PlannedRequest, bindings: Bindings, inputs: list[Any], lease: Lease, budget: Budget, device: torch.device
) -> CallResults:
    plan, options, ids = planned.plan, planned.flush, bindings.ids
    assert options is not None
    uploads = [(ids[at], spec, inputs[position]) for position, at, spec in planned.kept_uploads]
    lease.forget(options.donated)
    positions = [slot[0] for slot in options.kept]
    outputs, failures = flush.run(planned.routine, inputs, positions, budget, device, planned.footprint)

    sent = [(outputs[position], plan.outputs[position]) for position in options.send]
    results = [transfer.unload(value, spec, (), ()) for value, spec in sent if value is not None]
    for _, spec, value in uploads if lease.pool.is_live else ():
        if not has_coalesced_form(value):
            # Later, there may be no room to make what a read sends.
            if (more := costs.of_coalescing(spec) - costs.of_reading(spec)) > 0:
                budget.reserve(more)
            coalesced(value)
    kept = [Entry(entry_id, spec, value, size_of(value), lease.pool) for entry_id, spec, value in uploads]
    for position, at, spec in options.kept:
        if (value := outputs[position]) is not None:
            counted = spec._replace(nnz=len(value.pattern), listed=True) if isinstance(value, Sparse) else spec
            kept.append(Entry(ids[at], counted, value, size_of(value), lease.pool))
    lease.measure_again()
    lease.check_fits(bindings.other_live_bytes + sum([entry.nbytes for entry in kept]))
    lease.keep(kept)
    if (others := options.entry_counts) is None or failures:
        listed = [_failure(*failure, is_in_full=i < _FAILURES_IN_FULL) for i, failure in enumerate(failures)]
        others = Reply(failures=listed, entry_counts=map(_entry_count, outputs)).SerializeToString()
    return CallResults(results, (), others + _program_hash(bindings))


def is_plain_read(planned: PlannedRequest, lease: Lease) -> bool:
    """Whether there is nothing to compute. A sparse upload loses its coalesced form when it is offloaded."""
    return planned.store_use.is_read and all(has_coalesced_form(entry.value) for entry in lease.borrowed.values())


def read(planned: PlannedRequest, bindings: Bindings, lease: Lease, streams: CudaStreams | None) -> CallResults:
    """Takes no worker, and leaves each value where it is."""
    plan, options = planned.plan, planned.flush
    assert options is not None
    outputs = [coalesced(lease.borrowed[number].value) for number in plan.program.outputs]
    lease.forget(options.donated)
    results = [reads.lazily(outputs[position], plan.outputs[position], streams) for position in options.send]
    counts = options.entry_counts or Reply(entry_counts=map(_entry_count, outputs)).SerializeToString()
    return CallResults(results, (), counts + _program_hash(bindings))


def _entry_count(value: Value | None) -> int:
    return len(value.pattern) if isinstance(value, Sparse) else 0


def _program_hash(bindings: Bindings) -> bytes:
    return bindings.program_hash and Reply(program_hash=bindings.program_hash).SerializeToString()


def _failure(error: Error, outputs: list[int], *, is_in_full: bool) -> Failure:
    failure = facts_of(error)
    failure.reason = error.reason
    failure.message = shortened(error, _MESSAGE_BYTES if is_in_full else _SHORT_MESSAGE_BYTES)
    failure.outputs.extend(outputs)
    return failure
