"""What the fuzzer drives: the server's path from a stream's request bytes to its replies', without the network."""

from typing import NamedTuple

import torch

from gradwire_protos.errors import (
    CacheMiss,
    DeadlineExceeded,
    InvalidArgument,
    LimitExceeded,
    NotConverged,
    ProgramMiss,
)
from gradwire_protos.ir.planning import Plan
from gradwire_server import devices
from gradwire_server.config import read_config
from gradwire_server.engine import compute_costs, workers
from gradwire_server.engine.plans import Plans
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving.calls import Calls
from gradwire_server.serving.metrics import Metrics
from gradwire_server.serving.streams import CallerGone, Stream, Streams
from gradwire_server.sparse.tensor import values_of
from tests.support.servers import DEVICE

# Stands in for a call's deadline, which is what ends a solver that was allowed 2^63 iterations.
_CHECKS = 100
# A loop checks this often, so that one of 2^40 turns meets that deadline soon too.
_TURNS_BETWEEN_CHECKS = 3
# A refusal ends a stream, and the messages after it go down a new one, as a client's would.
_STREAMS = 3
OWNERS = (b"first", b"second")
_REFUSALS = (InvalidArgument, LimitExceeded, NotConverged, CacheMiss, ProgramMiss, DeadlineExceeded, CallerGone)

compute_costs.short_run = lambda body: _TURNS_BETWEEN_CHECKS
workers.prepare_to_compute()
_device = devices.open_device(DEVICE)
_memory = Memory(read_config(["--memory-limit", "16MiB"]), _device, owners=1)
_workers = workers.Workers(1, owners=1)
_metrics = Metrics(
    _memory, Streams(1, 1, 1, 1), _workers, Plans(), {owner: line for line, owner in enumerate(OWNERS, 1)}
)


class Exchange(NamedTuple):
    """One call, and what came of it."""

    # The position of its header among the messages, and how many chunks the server took after that.
    start: int
    chunks: int
    # None if the header was refused.
    plan: Plan | None
    reads_store: bool
    replies: list[bytes]
    error: Exception | None
    # The bytes of the values that the store held afterwards, by their ids.
    stored: dict[bytes, bytes]


class _Caller:
    def __init__(self):
        self.checks = 0

    def is_active(self):
        self.checks += 1
        return self.checks <= _CHECKS


class Server:
    """All that the fuzzer knows of the server's insides. A new one remembers nothing, so inputs stand alone."""

    def __init__(self):
        self._calls = Calls(_device, _memory, _workers, Plans(), _metrics)
        self._planned = None
        read = self._calls._headers.read

        def read_and_note(*arguments):
            self._planned, bindings = read(*arguments)
            return self._planned, bindings

        self._calls._headers.read = read_and_note

    def serve(self, rpc, messages, owner):
        """An Exchange for each call. It raises only for a bug, and leaves the store empty."""
        exchanges, unread, caller, streams = [], messages[::-1], _Caller(), _STREAMS
        source = iter(lambda: unread.pop() if unread else None, None)
        stream, client = Stream(source, caller, 1), _memory.store.client(owner, "")
        try:
            while unread and streams:
                start, replies, error = len(messages) - len(unread), [], None
                self._planned, caller.checks = None, 0
                try:
                    replies += self._calls.serve(rpc, stream.next_message(), stream, client, last=False)
                    stream.end_call()
                except _REFUSALS as refusal:
                    # Its traceback would keep the call's tensors alive.
                    error = refusal.with_traceback(None)
                    stream, streams = Stream(source, caller, 1), streams - 1
                assert _memory.device.reserved == 0, "a call has ended without giving back its memory"
                _check_counts(_memory.store, client)
                plan, reads_store = (self._planned.plan, bool(self._planned.stored)) if self._planned else (None, False)
                # The solvers' set-ups are the server's own, under ids that no client can name.
                entries = _memory.store._entries[owner]
                stored = {key: _bytes_of(entries[key].value) for key in entries.keys() - client.set_ups.keys()}
                chunks = len(messages) - len(unread) - start - 1
                exchanges.append(Exchange(start, chunks, plan, reads_store, replies, error, stored))
        finally:
            _memory.leave(client)
            _memory.eviction.shrink_all(0, owner)
        assert (_memory.store.nbytes, len(_memory.store)) == (0, 0), (
            "the store holds what no call uses, and cannot evict it"
        )
        return exchanges


def _check_counts(store, client):
    entries = store._entries[client.owner].values()
    total, live = sum(x.nbytes for x in entries), sum(x.nbytes for x in entries if x.pool.is_live)
    assert (store.nbytes, store.idle_bytes, store.live_bytes, client.size) == (total, total, live, live)
    assert not (client.calls or _memory.occupants.growing)


def _bytes_of(value):
    # By way of a copy, since the server never overwrites memory that `Tensor.numpy` has seen.
    values = values_of(value)
    return torch.empty(values.numel(), dtype=values.dtype).copy_(values.reshape(-1)).view(torch.uint8).numpy().tobytes()
