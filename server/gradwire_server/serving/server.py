"""Puts the server together, and runs it until it is told to stop."""

import signal
import time
import warnings
from contextlib import suppress

import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from gradwire_protos.wire.rpcs import SERVICE
from gradwire_server import devices
from gradwire_server.config import Config
from gradwire_server.engine.plans import Plans
from gradwire_server.engine.workers import Workers
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving import listeners, private
from gradwire_server.serving.access import Tokens, tls_credentials
from gradwire_server.serving.calls import Calls
from gradwire_server.serving.metrics import Metrics
from gradwire_server.serving.service import Service
from gradwire_server.serving.streams import Streams

# An idle stream holds a thread, so only the first `_KEPT_STREAMS` may stay open between calls.
_KEPT_STREAMS = 192
# gRPC also keeps an idle stream's last chunk, so each needs this much of the memory limit behind it.
_MEMORY_PER_KEPT_STREAM = 16 << 20
_RUNNING_CALLS = 192
# For what is over at once: unary calls, and telling a stream that the server is busy.
_SPARE_THREADS = 16
_HEALTH_THREADS = 16
_HEALTH_WINDOW_BYTES = 64 << 10
_TICK_SECONDS = 0.1
_TIDY_SECONDS = 5.0
_FATAL_GRACE_SECONDS = 1.0
_EXIT_DEVICE_FAILED = 70

log = structlog.get_logger()


class Server:
    def __init__(self, config: Config) -> None:
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support is in beta|invariant checks are)")
        self._config = config = private.with_identity(config)
        self._is_orphaned = private.watch_parent(config.parent)
        self._exit_status: int | None = None
        tokens, credentials = Tokens(config.token_file), tls_credentials(config)
        self._device = devices.open_device(config.device)
        self._memory = Memory(config, self._device, len(tokens))
        kept = min(_KEPT_STREAMS, 2 + self._memory.device.limit // _MEMORY_PER_KEPT_STREAM)
        streams = _KEPT_STREAMS + _RUNNING_CALLS + config.queue_limit
        self._streams = Streams(config.stall_timeout, kept, streams, len(tokens))
        workers, plans = Workers(config.workers, len(tokens)), Plans()
        self._metrics = Metrics(self._memory, self._streams, workers, plans, tokens.lines)
        self._health = health.HealthServicer()
        self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)

        # One token may have taken all the streams, and the others then still get their shares.
        threads = streams * (2 if len(tokens) > 1 else 1) + _SPARE_THREADS
        self._main, address = listeners.bind("--listen", config.listen, threads, self._memory.window, credentials)
        self._calls = calls = Calls(self._device, self._memory, workers, plans, self._metrics)
        service = Service(self._device, self._memory, calls, self._metrics, self._streams, tokens, self._fail)
        self._main.add_generic_rpc_handlers([service.handler()])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._main)
        reflection.enable_server_reflection(
            [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], self._main
        )
        self._addresses = {"listening": address}
        self._servers = [self._main]
        if config.health_listen:
            # Probes speak plaintext, and must get through when the main port is full.
            probes, self._addresses["health"] = listeners.bind(
                "--health-listen", config.health_listen, _HEALTH_THREADS, _HEALTH_WINDOW_BYTES
            )
            health_pb2_grpc.add_HealthServicer_to_server(self._health, probes)
            reflection.enable_server_reflection([health.SERVICE_NAME, reflection.SERVICE_NAME], probes)
            self._servers.append(probes)
        if config.metrics_listen:
            self._addresses["metrics"] = listeners.serve_metrics(config.metrics_listen, self._metrics.registry)

    def _fail(self) -> None:
        self._exit_status = _EXIT_DEVICE_FAILED

    def _on_signal(self, number: int, frame: object) -> None:
        self._exit_status = self._exit_status or 0
        # A second signal ends the process at once.
        signal.signal(number, signal.SIG_DFL)

    def run(self) -> int:
        """Serves until a signal, a broken device or the parent's end, and returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        for server in self._servers:
            server.start()
        with suppress(FileNotFoundError):
            # A client that has ended meanwhile has taken its folder away.
            private.publish_port(self._config, self._addresses["listening"])
        with suppress(OSError):
            print("\n".join(f"{role} on {address}" for role, address in self._addresses.items()), flush=True)
        limits = {"memory_limit": self._memory.device.limit, "cache_limit": self._memory.occupants.cache_limit}
        log.info("started", device=str(self._device), **self._addresses, **limits)
        if self._config.exposes_tokens:
            log.warning("tokens_without_tls", advice="anyone on the network path can read them; set --tls-cert")
        tidied = time.monotonic()
        while self._exit_status is None:
            time.sleep(_TICK_SECONDS)
            self._watch_streams()
            if time.monotonic() - tidied > _TIDY_SECONDS:
                self._memory.tidy()
                tidied = time.monotonic()
            if self._is_orphaned():
                private.remove_folder(self._config)
                return 0
        self._drain()
        return self._exit_status

    def _watch_streams(self) -> None:
        if stalled := self._streams.drop_stalled():
            self._metrics.stalled.inc(stalled)
            log.warning("stalled_calls_dropped", count=stalled)

    def _drain(self) -> None:
        log.info("stopping", cause="device failed" if self._exit_status else "signal")
        self._health.enter_graceful_shutdown()
        deadline = time.monotonic() + self._config.drain_timeout
        # Clients that have live values here are told, and go on being served until they have downloaded them.
        self._calls.is_draining = True
        while not self._exit_status and self._memory.occupants.holds_live_values() and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            self._watch_streams()
        self._streams.is_draining = True
        stopped = self._main.stop(_FATAL_GRACE_SECONDS if self._exit_status else max(deadline - time.monotonic(), 0))
        # A health watch never ends by itself, so this waits for our own streams and not for all RPCs.
        while not stopped.wait(_TICK_SECONDS) and len(self._streams):
            self._watch_streams()
        # The last replies may still be in gRPC's buffers.
        stopped.wait(_FATAL_GRACE_SECONDS)
        log.info("stopped")
