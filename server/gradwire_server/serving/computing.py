"""The middle of a call, on a compute thread: its operands become values, its routine runs, and its results are kept."""

import ctypes
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from gradwire_protos.errors import Error
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape
from gradwire_protos.v1.program_pb2 import Flush
from gradwire_protos.v1.service_pb2 import Failure, Reply
from gradwire_protos.wire import codec
from gradwire_protos.wire.failures import facts_of
from gradwire_server import cuda_streams, derived
from gradwire_server.cuda_streams import CudaStreams
from gradwire_server.engine import executor, flush, transfer
from gradwire_server.kernels.registry import Budget
from gradwire_server.memory.store import ENTRY_BYTES, size_of
from gradwire_server.serving.headers import PlannedRequest
from gradwire_server.serving.leases import Lease
from gradwire_server.sparse.tensor import Sparse, Value, detached

# What torch's allocator gives. MKL rounds differently at other alignments, and a replay must give the same bits.
_ALIGNMENT = 64
# A reply's header must hold the messages of as many failures as a program has nodes.
_FAILURES_IN_FULL = 100
_MESSAGE_BYTES = 1000
_SHORT_MESSAGE_BYTES = 200


class CallResults(NamedTuple):
    results: list[codec.HostTensor]
    declined: tuple[int, ...] = ()
    # Any further fields of the reply.
    others: Reply | None = None


def aligned_array(shape: Shape, dtype: DType) -> Array:
    memory = np.empty(prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(shape, dtype.storage, memory, -address % _ALIGNMENT)


def shortened(error: Error, nbytes: int) -> str:
    return str(error).encode(errors="replace")[:nbytes].decode(errors="ignore")


def _load(
    planned: PlannedRequest, uploads: Sequence[codec.HostTensor], lease: Lease, device: torch.device
) -> list[Any]:
    operands = planned.request.operands
    inputs: list[Any] = [None] * len(operands)
    for position, upload in zip(planned.uploaded, uploads, strict=True):
        inputs[position] = transfer.load(upload, device)
    for position in planned.numbers:
        outline = operands[position].outline
        inputs[position] = np.frombuffer(outline.number, outline.spec.dtype.storage).item()
    for position, entry in lease.borrowed.items():
        inputs[position] = detached(entry.value) if cuda_streams.is_passing() else entry.value
    return inputs


def check_live_values_fit(planned: PlannedRequest, options: Flush, lease: Lease) -> None:
    """Refuses a Flush before it has moved any data, going by the least that its values can take."""
    plan, operands = planned.request.plan, planned.request.operands
    kept = [
        spec for spec, entry_id in zip(plan.outputs, options.keep_as, strict=True) if entry_id and not spec.is_sparse
    ]
    kept += [plan.inputs[position] for position in planned.uploaded if operands[position].outline.keep_as]
    added = sum([prod(spec.values_shape) * spec.dtype.itemsize + ENTRY_BYTES for spec in kept])
    donated = set(options.donated)
    staying = {entry for position, entry in lease.borrowed.items() if position not in donated}
    lease.check_fits(options.other_live_bytes + added + sum([entry.nbytes for entry in staying]))


def compute(
    planned: PlannedRequest,
    uploads: Sequence[codec.HostTensor],
    lease: Lease,
    budget: Budget,
    device: torch.device,
    streams: CudaStreams | None,
) -> CallResults:
    if streams is None:
        return _compute(planned, uploads, lease, budget, device)
    with streams.for_call(is_short=planned.routine.is_short):
        if not cuda_streams.is_passing():
            return _compute(planned, uploads, lease, budget, device)
        # The main stream could reuse the memory of a donated operand while this one still reads it.
        lease.hold_until_end()
        results = _compute(planned, uploads, lease, budget, device)
        streams.hand_over(derived.tensors_in(lease.added_values()))
        return results


def _compute(
    planned: PlannedRequest, uploads: Sequence[codec.HostTensor], lease: Lease, budget: Budget, device: torch.device
) -> CallResults:
    inputs, plan = _load(planned, uploads, lease, device), planned.request.plan
    if planned.request.flush:
        return _flush(planned, planned.request.flush, inputs, lease, budget, device)
    outputs = executor.execute(planned.routine, inputs.copy(), budget, device)
    results = [transfer.unload(x, spec, inputs, plan.inputs) for x, spec in zip(outputs, plan.outputs, strict=True)]
    # Sized after the work, so that an entry includes the forms that the kernels derived.
    declined = []
    for position, nbytes in lease.measure_again().items() if lease.borrowed else ():
        if nbytes > lease.capacity():
            lease.forget(position)
            declined.append(position)
    for position, upload in zip(planned.uploaded, uploads, strict=True):
        if upload.keep_as:
            if (nbytes := size_of(inputs[position])) <= lease.capacity():
                lease.keep(upload.keep_as, upload.spec, inputs[position], nbytes)
            else:
                declined.append(position)
    program_hash = planned.request.program_hash
    return CallResults(results, tuple(sorted(declined)), Reply(program_hash=program_hash) if program_hash else None)


def _flush(
    planned: PlannedRequest, options: Flush, inputs: list[Any], lease: Lease, budget: Budget, device: torch.device
) -> CallResults:
    plan, keep_as = planned.request.plan, list(options.keep_as)
    outlines = [(position, planned.request.operands[position].outline) for position in planned.uploaded]
    kept = [(outline.keep_as, outline.spec, inputs[position]) for position, outline in outlines if outline.keep_as]
    for position in set(options.donated):
        lease.forget(position)
    outputs, failures = flush.run(planned.routine, inputs, keep_as, budget, device)

    counts = [len(value.pattern) if isinstance(value, Sparse) else 0 for value in outputs]
    for entry_id, spec, value, count in zip(keep_as, plan.outputs, outputs, counts, strict=True):
        if entry_id and value is not None:
            kept.append((entry_id, spec._replace(nnz=count, listed=True) if spec.is_sparse else spec, value))
    sent: list[tuple[Value | None, int]] = [(outputs[position], position) for position in options.send]
    results = [transfer.unload(value, plan.outputs[i], (), ()) for value, i in sent if value is not None]

    sizes = [size_of(value) for _, _, value in kept]
    staying = {lease.borrowed[position]: nbytes for position, nbytes in lease.measure_again().items()}
    lease.check_fits(options.other_live_bytes + sum(sizes) + sum(staying.values()))
    for (entry_id, spec, value), nbytes in zip(kept, sizes, strict=True):
        lease.keep(entry_id, spec, value, nbytes)
    listed = [_failure(error, failed, is_in_full=i < _FAILURES_IN_FULL) for i, (error, failed) in enumerate(failures)]
    return CallResults(
        results, (), Reply(program_hash=planned.request.program_hash, failures=listed, entry_counts=counts)
    )


def _failure(error: Error, outputs: list[int], *, is_in_full: bool) -> Failure:
    failure = facts_of(error)
    failure.reason = error.reason
    failure.message = shortened(error, _MESSAGE_BYTES if is_in_full else _SHORT_MESSAGE_BYTES)
    failure.outputs.extend(outputs)
    return failure
