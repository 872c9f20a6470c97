"""Prometheus metrics. Labels take only values that the server chose."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gradwire_server.engine.plans import Plans
from gradwire_server.engine.workers import Workers
from gradwire_server.memory.clients import Client
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving.streams import Streams

_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
# Counting answered calls this many at a time takes a fraction of the time, since the code stays in the CPU's caches.
_COUNTED_AT_ONCE = 32
_TOKEN = "token_line"


class CallStats(NamedTuple):
    rpc: str
    owner: bytes
    # In seconds.
    queue: float
    compute: float
    transfer: float
    # In bytes.
    received: int
    sent: int
    cache_hits: int


class _ScrapedCounters(Collector):
    """Counters that are read when they are scraped. Busy time thus rises in the course of a long call too."""

    def __init__(self, workers: Workers, plans: Plans, catch_up: Callable[[], None]) -> None:
        self._catch_up = catch_up
        self._workers = workers
        self._plans = plans

    def collect(self) -> Iterator[CounterMetricFamily]:
        # The registry collects in the order of registration, so the metrics after this one are up to date.
        self._catch_up()
        for name, meaning, total in (
            ("busy_seconds", "Time in which at least one call was computing", self._workers.busy.seconds()),
            ("plan_hits", "Calls whose plan was at hand", self._plans.hits),
            ("plan_misses", "Calls that had to be planned", self._plans.misses),
        ):
            yield CounterMetricFamily(f"gradwire_{name}", meaning, total)


class _Holdings(Collector):
    """What each token's clients have stored."""

    def __init__(self, memory: Memory, labels: Mapping[bytes, str]) -> None:
        self._memory = memory
        self._labels = labels

    def collect(self) -> Iterator[GaugeMetricFamily | CounterMetricFamily]:
        store, now = self._memory.store, time.monotonic()
        self._memory.eviction.expire()
        with store.lock:
            clients = list(store.clients.values())
        gauges: tuple[tuple[str, str, Callable[[Client], int]], ...] = (
            ("value_bytes", "Memory held by live values", lambda x: x.values.nbytes),
            ("cache_bytes", "Memory held by pins and kept operands", lambda x: x.cached.nbytes),
            ("clients", "Clients that are there and have live values", lambda x: bool(x.size) and not x.is_gone(now)),
            ("waiting_clients", "Clients that wait for others' values to go", lambda x: x.is_waiting_for_room(now)),
        )
        for name, meaning, read in gauges:
            family = GaugeMetricFamily(f"gradwire_token_{name}", meaning, labels=[_TOKEN])
            for owner, label in self._labels.items():
                family.add_metric([label], sum([read(client) for client in clients if client.owner == owner]))
            yield family
        evictions = self._memory.occupants.evictions
        yield CounterMetricFamily("gradwire_evicted_clients", "Clients that gave way to an earlier one", evictions)


class Metrics:
    """`lines` gives each owner's line in the token file. Without tokens, all count as line 0."""

    def __init__(
        self, memory: Memory, streams: Streams, workers: Workers, plans: Plans, lines: Mapping[bytes, int]
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._begun: deque[str] = deque()
        self._uncounted: deque[CallStats] = deque()
        self._counting = threading.Lock()
        self.registry.register(_ScrapedCounters(workers, plans, self._catch_up))
        self._calls_of = cache(self._counter("calls", "Calls begun", "rpc").labels)
        self.errors = self._counter("errors", "Calls that failed", "rpc", "reason")
        self._cache_hits = self._counter("cache_hits", "Operands found in the cache")
        self.cache_misses = self._counter("cache_misses", "Operands that had to be sent again")
        self.out_of_memory = self._counter("out_of_memory", "Times that memory ran out despite admission")
        self.stalled = self._counter("stalled_calls", "Calls dropped because their client stopped moving data")
        self._received = self._counter("received_bytes", "Bytes in the requests of answered calls")
        self._sent = self._counter("sent_bytes", "Bytes in replies")
        labels = {owner: str(line) for owner, line in (lines or {b"": 0}).items()}
        self.registry.register(_Holdings(memory, labels))
        by_token = [
            self._counter(f"token_{name}", meaning, _TOKEN)
            for name, meaning in (
                ("calls", "Calls answered"),
                ("compute_seconds", "Time on the device"),
                ("received_bytes", "Bytes in the requests of answered calls"),
                ("sent_bytes", "Bytes in replies"),
            )
        ]
        self._totals_of = {owner: [each.labels(label) for each in by_token] for owner, label in labels.items()}
        refusals = self._counter("token_refusals", "Calls put off because others' values left no room", _TOKEN)
        self._refusals_of = {owner: refusals.labels(label) for owner, label in labels.items()}
        phases = [
            Histogram(f"gradwire_{phase}_seconds", meaning, ["rpc"], buckets=_SECONDS, registry=self.registry)
            for phase, meaning in (
                ("queue", "Time waiting for memory or a worker"),
                ("compute", "Time on the device, copies included"),
                ("transfer", "Time receiving operands and sending results"),
            )
        ]
        self._phases_of = cache(lambda rpc: [histogram.labels(rpc) for histogram in phases])
        for name, meaning, read in (
            ("memory_limit_bytes", "The memory limit", lambda: memory.device.limit),
            ("memory_reserved_bytes", "Memory held by admitted calls", lambda: memory.device.reserved),
            ("queued_calls", "Calls waiting for memory or a worker", lambda: memory.waiting + workers.waiting),
            ("cache_bytes", "Memory held by stored tensors", lambda: memory.store.nbytes),
            ("cache_entries", "Stored tensors", lambda: len(memory.store)),
            ("offloaded_bytes", "The part of it that has moved to the host", lambda: memory.store.offloaded_bytes),
            ("open_streams", "Streams that hold a thread", lambda: len(streams)),
        ):
            Gauge(f"gradwire_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"gradwire_{name}", meaning, labels, registry=self.registry)

    def count_call(self, rpc: str) -> None:
        self._begun.append(rpc)
        # `record` catches up first, once a reply has left, unless the calls keep failing.
        if len(self._begun) > 2 * _COUNTED_AT_ONCE:
            self._catch_up()

    def count_refusal(self, owner: bytes) -> None:
        self._refusals_of[owner].inc()

    def record(self, call: CallStats) -> None:
        self._uncounted.append(call)
        if len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._catch_up()

    def _catch_up(self) -> None:
        with self._counting:
            while self._begun:
                self._calls_of(self._begun.popleft()).inc()
            by_owner: defaultdict[bytes, list[tuple[float, ...]]] = defaultdict(list)
            while self._uncounted:
                rpc, owner, *seconds, received, sent, cache_hits = call = self._uncounted.popleft()
                for histogram, spent in zip(self._phases_of(rpc), seconds, strict=True):
                    histogram.observe(spent)
                by_owner[owner].append((1, call.compute, received, sent, received, sent, cache_hits))
            for owner, amounts in by_owner.items():
                counters = (*self._totals_of[owner], self._received, self._sent, self._cache_hits)
                for counter, column in zip(counters, zip(*amounts, strict=True), strict=True):
                    counter.inc(sum(column))
