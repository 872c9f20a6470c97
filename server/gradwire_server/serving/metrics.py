"""Prometheus metrics. Labels take only values that the server chose."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from gradwire_server.engine.plans import Plans
from gradwire_server.engine.workers import Workers
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving.streams import Streams

_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
# Counting answered calls this many at a time takes a fraction of the time, since the code stays in the CPU's caches.
_COUNTED_AT_ONCE = 32


class CallStats(NamedTuple):
    rpc: str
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


class Metrics:
    def __init__(self, memory: Memory, streams: Streams, workers: Workers, plans: Plans) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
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
            ("cache_bytes", "Memory held by the cache", lambda: memory.store.usage()[0]),
            ("cache_entries", "Tensors in the cache", lambda: memory.store.usage()[1]),
            ("open_streams", "Streams that hold a thread", lambda: len(streams)),
        ):
            Gauge(f"gradwire_{name}", meaning, registry=self.registry).set_function(read)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"gradwire_{name}", meaning, labels, registry=self.registry)

    def count_call(self, rpc: str) -> None:
        self._calls_of(rpc).inc()

    def record(self, call: CallStats) -> None:
        self._uncounted.append(call)
        if len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._catch_up()

    def _catch_up(self) -> None:
        with self._counting:
            while self._uncounted:
                rpc, *seconds, received, sent, cache_hits = self._uncounted.popleft()
                for histogram, spent in zip(self._phases_of(rpc), seconds, strict=True):
                    histogram.observe(spent)
                self._received.inc(received)
                self._sent.inc(sent)
                self._cache_hits.inc(cache_hits)
