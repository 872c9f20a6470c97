"""The ports that the server opens."""

import socket

import grpc
import prometheus_client

from gradwire_protos import limits
from gradwire_protos.wire import framing
from gradwire_protos.wire.addresses import split_host_port
from gradwire_server.config import ConfigError
from gradwire_server.engine.workers import StreamThreads

_OPTIONS = (
    # Without this, a second server would silently share a live port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # gRPC takes a window of data from every stream, admitted or not, so admission must know its size.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_frame_size", 2 * framing.CHUNK_BYTES),
    # Clients ping to notice a silent server, and the server pings to notice a silent client.
    ("grpc.http2.min_ping_interval_without_data_ms", 2_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.keepalive_time_ms", 60_000),
    # A ping queues behind a reply on a slow link. The stall timeout is what frees a silent client's memory.
    ("grpc.keepalive_timeout_ms", 30 * 60_000),
    ("grpc.http2.ping_timeout_ms", 30 * 60_000),
    # Clients resolve DNS again only when a connection ends, and must do so to find new replicas.
    ("grpc.max_connection_age_ms", 30 * 60_000),
)


def _is_in_use(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0


def bind(
    flag: str, address: str, threads: int, window: int, credentials: grpc.ServerCredentials | None = None
) -> tuple[grpc.Server, str]:
    """A server that has yet to start, and the address that it got."""
    # gRPC would take a live socket over.
    if address.startswith("unix:") and _is_in_use(address.removeprefix("unix:")):
        raise ConfigError(f"{flag} {address!r}: another server listens there")
    options = [*_OPTIONS, ("grpc.http2.lookahead_bytes", window)]
    # gRPC's own refusal gives no reason, so a burst may queue for a thread and get ours.
    server = grpc.server(StreamThreads(threads), options=options, maximum_concurrent_rpcs=2 * threads)
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError:
        causes = "it is in use, or not on this machine" + (", or --tls-key is damaged" if credentials else "")
        raise ConfigError(f"{flag} {address!r}: cannot listen there; {causes}") from None
    return server, address if address.startswith("unix:") else _with_port(address, port)


def _with_port(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"


def serve_metrics(address: str, registry: prometheus_client.CollectorRegistry) -> str:
    host, port = split_host_port(address)
    try:
        server, _ = prometheus_client.start_http_server(port, host, registry)
    except OSError as error:
        raise ConfigError(f"--metrics-listen {address!r}: {error.strerror}") from None
    return _with_port(address, server.server_port)
