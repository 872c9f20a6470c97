"""One call, from its header to its last chunk."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import torch

from gradwire_protos.errors import CacheMiss, InvalidArgument, LimitExceeded
from gradwire_protos.ir.planning import Plan
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import write_reply
from gradwire_protos.wire.requests import Request, read_request
from gradwire_protos.wire.rpcs import Rpc
from gradwire_server import devices
from gradwire_server.engine import executor, transfer
from gradwire_server.engine.workers import Workers
from gradwire_server.memory import heap, prediction
from gradwire_server.memory.ledger import Memory, Reservation
from gradwire_server.serving.metrics import Metrics
from gradwire_server.serving.streams import WINDOW_BYTES, Stream
from gradwire_server.sparse.tensor import Value

T = TypeVar("T")

_GO_AHEAD = Reply(go_ahead=True).SerializeToString()


# A training loop sends the same few headers again and again, and checking one costs more than a small op.
_REMEMBERED_HEADERS = 128
_REMEMBERED_HEADER_BYTES = 4 << 10


def _check_header(rpc: Rpc, header: bytes) -> tuple[Request, prediction.Needs]:
    request = read_request(rpc, header)
    return request, prediction.needs_of(request.plan)


_check_short_header = lru_cache(_REMEMBERED_HEADERS)(_check_header)


class _Admitted(NamedTuple):
    rpc: Rpc
    request: Request
    first_chunk: memoryview
    owner: bytes
    reservation: Reservation
    arrived: float
    is_short: bool


class Calls:
    def __init__(self, device: torch.device, memory: Memory, workers: Workers, metrics: Metrics) -> None:
        self._workers = workers
        self._device = device
        self._memory = memory
        self._cache = memory.cache
        self._metrics = metrics

    def serve(self, rpc: Rpc, message: bytes, stream: Stream, owner: bytes, last: bool) -> Iterator[bytes]:
        """Yields the messages of the reply to a call that starts with `message`."""
        began = time.perf_counter()
        chunk, header = framing.split(message)
        if chunk and not header:
            raise InvalidArgument("expected the header of a call, but got a chunk of data")
        request, needs = (_check_short_header if len(header) <= _REMEMBERED_HEADER_BYTES else _check_header)(
            rpc, header
        )
        stream.begin_call(request.call.timeout_seconds)
        if request.call.release:
            self._cache.release(owner, request.call.release)
        # Looked up twice: to refuse a miss before any wait, and so that a waiting call holds no entry.
        if self._memory.device.waiting:
            self._look_up(request, owner)
        # The header exists as bytes and as a message, and gRPC takes a window of chunks without being asked.
        announced = 0 if request.call.ask_first else sum([operand.nbytes for operand in request.operands])
        buffered = len(message) + len(header) + min(max(announced - len(chunk), 0), WINDOW_BYTES)
        reservation = Reservation(self._memory, stream.check, self._workers.note_starved)
        try:
            reservation.admit(needs, buffered)
            call = _Admitted(
                rpc, request, memoryview(request.chunk) or chunk, owner, reservation, began, needs.is_short
            )
            # The tensors belong to the inner generator, so they are gone before their room is given up.
            yield from self._answer(call, stream, last)
        finally:
            reservation.release()

    def _answer(self, call: _Admitted, stream: Stream, last: bool) -> Iterator[bytes]:
        rpc, request, chunk, owner, reservation, began, is_short = call
        cached = self._look_up(request, owner)
        admitted = time.perf_counter()

        stream.expect_progress()
        if request.call.ask_first:
            yield _GO_AHEAD
        operands = self._with_room(lambda: codec.Incoming(request.operands)).receive(stream.next_message, chunk)
        stream.pause_clock()
        received = time.perf_counter()

        inputs, results = self._workers.run(
            lambda: self._with_room(lambda: self._compute(request.plan, operands, cached, reservation)),
            owner,
            stream.check,
            is_short=is_short,
        )
        # Stored after the work, so that an entry's size includes the forms that the kernels derived.
        declined = []
        for position, (operand, value) in enumerate(zip(operands, inputs, strict=True)):
            entry_id = operand.keep_as or operand.kept_as
            if entry_id and not self._cache.put(owner, entry_id, operand.spec, value):
                declined.append(position)
        computed = time.perf_counter()

        stream.expect_progress()
        sent = 0
        try:
            for message in write_reply(results, tuple(declined), last=last, packed=request.call.packed_reply):
                sent += len(message)
                yield message
                stream.count_progress(len(message))
        finally:
            # A client may hang up as soon as it has the last message, and then this is never resumed.
            self._metrics.record(
                rpc.name,
                queue=admitted - began,
                compute=computed - received,
                transfer=received - admitted + time.perf_counter() - computed,
                received=stream.received,
                sent=sent,
                cache_hits=len(cached),
            )

    def _look_up(self, request: Request, owner: bytes) -> dict[int, Value]:
        found, missing = {}, []
        for position, operand in enumerate(request.operands):
            if operand.outline.kept_as:
                value = self._cache.get(owner, operand.outline.kept_as, operand.outline.spec)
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
        inputs = [cached[i] if i in cached else transfer.load(x, self._device) for i, x in enumerate(operands)]
        outputs = executor.run(plan, inputs, reservation)
        return inputs, [
            transfer.unload(x, spec, inputs, plan.inputs) for x, spec in zip(outputs, plan.outputs, strict=True)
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
