"""One call, from its header to its last chunk."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch

from gradwire_protos.errors import InvalidArgument, LimitExceeded, Unavailable
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import GO_AHEAD, write_reply
from gradwire_protos.wire.requests import Bindings, UnknownProgram, ids_of
from gradwire_protos.wire.rpcs import Rpc
from gradwire_server.cuda_streams import CudaStreams
from gradwire_server.engine import transfer
from gradwire_server.engine.plans import Plans
from gradwire_server.engine.workers import Workers, may_compute
from gradwire_server.memory.claims import PATIENCE_SECONDS, Claim
from gradwire_server.memory.clients import Client
from gradwire_server.memory.ledger import Memory
from gradwire_server.memory.reservations import Reservation
from gradwire_server.out_of_memory import is_out_of_memory
from gradwire_server.serving import computing
from gradwire_server.serving.headers import Headers
from gradwire_server.serving.leases import Lease, check_held
from gradwire_server.serving.metrics import CallStats, Metrics
from gradwire_server.serving.planned import PlannedRequest, slots_of
from gradwire_server.serving.streams import Stream

T = TypeVar("T")

_CROWDED, _DRAINING = Reply(crowded=True).SerializeToString(), Reply(draining=True).SerializeToString()


class _Admitted(NamedTuple):
    rpc: Rpc
    planned: PlannedRequest
    bindings: Bindings
    first_chunk: memoryview
    client: Client
    reservation: Reservation
    lease: Lease
    arrived: float


class Calls:
    def __init__(self, device: torch.device, memory: Memory, workers: Workers, plans: Plans, metrics: Metrics) -> None:
        self._device = device
        self._cuda_streams = CudaStreams(device) if device.type == "cuda" else None
        self._memory = memory
        self._store = memory.store
        self._workers = workers
        self._headers = Headers(plans, memory.window)
        self._metrics = metrics
        # From then on, only the clients that have live values here are served.
        self.is_draining = False

    def serve(self, rpc: Rpc, message: bytes, stream: Stream, client: Client, last: bool) -> Iterator[bytes]:
        """Answers the call that starts with `message`, by yielding what is to be sent."""
        arrived, owner = time.perf_counter(), client.owner
        chunk, header = framing.split(message)
        if chunk and not header:
            raise InvalidArgument("expected the header of a call, but got a chunk of data")
        try:
            planned, bindings = self._headers.read(rpc, header, owner)
        except UnknownProgram as unknown:
            operands = unknown.operands
            check_held(self._store, owner, operands, slots_of(operands)[0], ids_of(operands))
            raise
        if planned.tiny and may_compute() and not (last or self.is_draining):
            with self._workers.busy:
                reply = planned.tiny.answer(chunk, self._device, self._cuda_streams)
            if reply:
                computed = time.perf_counter()
                yield reply
                seconds = 0, computed - arrived, time.perf_counter() - computed
                self._metrics.record(CallStats(rpc.name, owner, *seconds, len(message), len(reply), 0))
                return
        # A forked child may be reading its parent's values, to save them.
        if self.is_draining and not (client.size or planned.store_use.is_read):
            refusal = Unavailable("the server is stopping, and takes no new client")
            refusal.is_draining = True
            raise refusal
        options, ids = bindings.call, bindings.ids
        stream.begin_call(options.timeout_seconds, heartbeats=options.heartbeats)
        if released := [*options.release, *(ids[planned.flush.first_released :] if planned.flush else ())]:
            self._store.release(owner, released)
        # A waiting call holds no entry, but a miss is refused before the wait.
        if planned.stored:
            check_held(self._store, owner, planned.operands, planned.stored, ids)
        # The header exists as bytes and as a message, and gRPC takes a window of chunks without being asked.
        announced = 0 if options.ask_first else planned.upload_bytes
        buffered = len(message) + len(header) + min(max(announced - len(chunk), 0), self._memory.window)
        use, flush = planned.store_use, planned.flush
        claim = Claim(client, use, ids, planned.needs.device, buffered, is_short=planned.routine.is_short)
        # A call that is no flush is answered at once, since its client may be able to cut it into tiles that do fit.
        claim.patience = min(PATIENCE_SECONDS, (options.timeout_seconds or math.inf) / 2) if flush else 0
        reservation = Reservation(
            self._memory, claim, bindings.other_live_bytes, stream.check, self._workers.note_starved
        )
        lease = Lease(self._memory, client, keeps_values=use.keeps_values)
        try:
            with self._store.lock:
                if flush and use.keeps_values:
                    client.is_irreplaceable = flush.is_irreplaceable
                reservation.admit(planned.needs.host)
                if planned.stored:
                    lease.borrow(planned.operands, planned.stored, ids)
                if not use.is_read:
                    reservation.promise(lease.borrowed)
                    if flush and not use.keeps_values:
                        lease.check_fits(bindings.other_live_bytes + use.added_bytes, use.donated)
            self._with_room(reservation.make_room, client)
            chunk = memoryview(bindings.chunk) if bindings.chunk else chunk
            call = _Admitted(rpc, planned, bindings, chunk, client, reservation, lease, arrived)
            # The tensors belong to the inner frame, so they are gone before their room is given up.
            yield from self._answer(call, stream, last)
        finally:
            with self._store.lock:
                lease.end()
                reservation.release()

    def _answer(self, call: _Admitted, stream: Stream, last: bool) -> Iterator[bytes]:
        rpc, planned, bindings, chunk, client, reservation, lease, arrived = call
        options = bindings.call
        admitted = time.perf_counter()

        stream.expect_progress()
        if options.ask_first:
            yield from stream.send(GO_AHEAD)
        announced = [planned.operands[position] for position in planned.uploaded]
        incoming = self._with_room(lambda: codec.Incoming(announced, transfer.aligned_array), client)
        incoming.filler.copy(chunk)
        while not incoming.filler.is_full:
            yield from stream.heartbeat()
            incoming.filler.add(reservation.moved(stream.next_message()))
        uploads = incoming.checked()
        stream.pause_clock()
        received = time.perf_counter()

        def compute() -> tuple[float, computing.CallResults]:
            # A first attempt may have overwritten donated operands.
            attempts = 1 if planned.flush and planned.flush.donated else 2
            return time.perf_counter(), self._with_room(
                lambda: computing.compute(
                    planned, bindings, uploads, lease, reservation, self._device, self._cuda_streams
                ),
                client,
                attempts,
            )

        if computing.is_plain_read(planned, lease):
            started, (results, declined, others) = (
                received,
                computing.read(planned, bindings, lease, self._cuda_streams),
            )
        else:
            if planned.store_use.is_read:
                reservation.grow_to(planned.needs.device)
            started, (results, declined, others) = self._workers.run(
                compute, client.owner, stream.check, is_short=planned.routine.is_short
            )
        if planned.flush and self._memory.occupants.is_crowded:
            others += _CROWDED
        if self.is_draining:
            others += _DRAINING
        computed = time.perf_counter()

        stream.expect_progress()
        packed, short = options.packed_reply, options.short_chunks
        try:
            for message in write_reply(results, declined, last=last, packed=packed, others=others, short_chunks=short):
                yield from stream.send(reservation.moved(message))
        finally:
            queued = admitted - arrived + started - received
            moving = received - admitted + time.perf_counter() - computed
            moved = stream.received, stream.sent
            self._metrics.record(
                CallStats(rpc.name, client.owner, queued, computed - started, moving, *moved, len(planned.stored))
            )

    def _with_room(self, work: Callable[[], T], client: Client, attempts: int = 2) -> T:
        """Admission only predicts, and other programs may share the device, so memory can still run out."""
        for _ in range(attempts):
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
            self._metrics.out_of_memory.inc()
            self._memory.clear_device(client)
        emptied = "even with the cache emptied" if attempts > 1 else "although the call was within its limit"
        raise LimitExceeded(f"{self._device} ran out of memory, {emptied}", lacks_memory=True)
