"""One call, from its header to its last chunk."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from gradwire_protos import codec, framing
from gradwire_protos.errors import CacheMiss, LimitExceeded
from gradwire_protos.planning import Plan
from gradwire_protos.requests import Request, Rpc, read_request
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_server import devices, executor, heap, tensors
from gradwire_server.memory import Memory, Reservation
from gradwire_server.metrics import Metrics
from gradwire_server.ops.sparse import Value
from gradwire_server.streams import WINDOW_BYTES, Stream

T = TypeVar("T")

_GO_AHEAD = Reply(go_ahead=True).SerializeToString()


class Calls:
    def __init__(self, device: torch.device, memory: Memory, metrics: Metrics) -> None:
        self._device = device
        self._memory = memory
        self._cache = memory.cache
        self._metrics = metrics

    def serve(self, rpc: Rpc, header: bytes, stream: Stream, owner: bytes, last: bool) -> Iterator[bytes]:
        """Yields the messages of the reply."""
        request = read_request(rpc, header)
        stream.begin_call(request.call.timeout_seconds)
        if request.call.release:
            self._cache.release(owner, request.call.release)
        reservation = Reservation(self._memory, stream.check)
        try:
            # The tensors belong to the inner generator, so they are gone before their room is given up.
            yield from self._answer(rpc, request, stream, owner, reservation, last)
        finally:
            for operand in request.operands:
                operand.tensor.values, operand.tensor.index = None, ()
            reservation.release()

    def _answer(
        self, rpc: Rpc, request: Request, stream: Stream, owner: bytes, reservation: Reservation, last: bool
    ) -> Iterator[bytes]:
        began = time.perf_counter()
        # Looked up twice: to refuse a miss before any wait, and so that a waiting call holds no entry.
        if self._memory.device.waiting:
            self._look_up(request, owner)
        # The header exists as bytes and as a message, and gRPC takes a window of chunks without being asked.
        announced = 0 if request.call.ask_first else sum([operand.nbytes for operand in request.operands])
        reservation.admit(request.plan, 2 * stream.received + min(announced, WINDOW_BYTES))
        cached = self._look_up(request, owner)
        self._metrics.cache_hits.inc(len(cached))
        admitted = time.perf_counter()

        stream.expect_progress()
        if request.call.ask_first:
            yield _GO_AHEAD
        sent = self._with_room(lambda: codec.allocate(request.operands))
        operands = codec.receive(request.operands, sent, stream.next_message)
        stream.pause_clock()
        received = time.perf_counter()

        inputs, results = self._with_room(lambda: self._compute(request.plan, operands, cached, reservation))
        reply, writer = Reply(last=last), codec.Writer()
        # Stored after the work, so that an entry's size includes the forms that the kernels derived.
        for position, (operand, value) in enumerate(zip(operands, inputs, strict=True)):
            entry_id = operand.keep_as or operand.kept_as
            if entry_id and not self._cache.put(owner, entry_id, operand.spec, value):
                reply.declined.append(position)
        for result in results:
            writer.write(reply.results.add(), result)
        computed = time.perf_counter()

        stream.expect_progress()
        try:
            yield reply.SerializeToString()
            for chunk in framing.chunks(writer.streamed):
                yield chunk
                stream.count_progress(len(chunk))
        finally:
            # A client may hang up as soon as it has the last message, and then this is never resumed.
            self._metrics.record(
                rpc.name,
                queue=admitted - began,
                compute=computed - received,
                transfer=received - admitted + time.perf_counter() - computed,
                received=stream.received,
                sent=reply.ByteSize() + sum(array.nbytes for array in writer.streamed),
            )

    def _look_up(self, request: Request, owner: bytes) -> dict[int, Value]:
        found, missing = {}, []
        for position, operand in enumerate(request.operands):
            if operand.tensor.kept_as:
                value = self._cache.get(owner, operand.tensor.kept_as, operand.tensor.spec)
                if value is None:
                    missing.append(position)
                else:
                    found[position] = value
        if missing:
            self._metrics.cache_misses.inc(len(missing))
            raise CacheMiss(f"the server does not hold {request.operands[missing[0]].name}; send its data", missing)
        return found

    def _compute(
        self,
        plan: Plan,
        operands: Sequence[codec.HostTensor],
        cached: dict[int, Value],
        reservation: Reservation,
    ) -> tuple[list[Value], list[codec.HostTensor]]:
        inputs = [cached[i] if i in cached else tensors.load(x, self._device) for i, x in enumerate(operands)]
        outputs = executor.run(plan, inputs, reservation)
        return inputs, [
            tensors.unload(x, spec, inputs, plan.inputs) for x, spec in zip(outputs, plan.outputs, strict=True)
        ]

    def _with_room(self, work: Callable[[], T]) -> T:
        """Admission only predicts, and other programs may share the device, so memory can still run out."""
        for _ in range(2):
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not devices.is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
            self._metrics.out_of_memory.inc()
            self._cache.shrink_to(0)
            devices.release_cached_memory(self._device)
            heap.trim()
        raise LimitExceeded(f"{self._device} ran out of memory, even with the cache emptied")
