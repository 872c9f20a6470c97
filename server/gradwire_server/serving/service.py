"""The gRPC face of the server: one handler for every op, and errors as statuses."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import grpc
import structlog
import torch

from gradwire_protos import limits
from gradwire_protos.errors import (
    FAILURE_TRAILER,
    MISSING_TRAILER,
    REASON_TRAILER,
    CacheMiss,
    Error,
    InvalidArgument,
    ProgramMiss,
    ServerError,
    Unavailable,
)
from gradwire_protos.v1 import service_pb2
from gradwire_protos.wire import framing
from gradwire_protos.wire.failures import facts_of
from gradwire_protos.wire.rpcs import CLIENT_KEY_METADATA, RPCS, SERVICE, Rpc
from gradwire_server import devices
from gradwire_server.memory.clients import Client
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving.access import Tokens
from gradwire_server.serving.calls import Calls
from gradwire_server.serving.computing import shortened
from gradwire_server.serving.metrics import Metrics
from gradwire_server.serving.streams import CallerGone, Streams

# Longer status text changes the code in gRPC, and makes nginx answer 502. Escaping can triple it.
_STATUS_BYTES = 1000
_MISSING_LISTED = 64
_KEY_CHARACTERS = 64

log = structlog.get_logger()


class Service:
    def __init__(
        self,
        device: torch.device,
        memory: Memory,
        calls: Calls,
        metrics: Metrics,
        streams: Streams,
        tokens: Tokens,
        on_fatal: Callable[[], None],
    ) -> None:
        self._device = device
        self._memory = memory
        self._metrics = metrics
        self._streams = streams
        self._tokens = tokens
        self._on_fatal = on_fatal
        self._first_casualty = threading.Lock()
        self._version = version("gradwire")
        self._calls = calls

    def handler(self) -> grpc.GenericRpcHandler:
        # Handlers take raw bytes, so that a malformed message gets our error and a chunk is never parsed.
        methods: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(partial(self._serve_unary, name, answer))
            for name, answer in (("Info", self._info), ("Release", self._release))
        }
        for rpc in RPCS.values():
            methods[rpc.name] = grpc.stream_stream_rpc_method_handler(partial(self._serve_stream, rpc))
        return grpc.method_handlers_generic_handler(SERVICE.full_name, methods)

    def _caller(self, context: grpc.ServicerContext) -> tuple[bytes, str]:
        """Its token's owner, and its own key."""
        metadata = context.invocation_metadata()
        owner, key = self._tokens.owner_of(metadata), str(dict(metadata).get(CLIENT_KEY_METADATA, ""))
        if len(key) > _KEY_CHARACTERS:
            raise InvalidArgument(f"{CLIENT_KEY_METADATA} has {len(key)} characters; the limit is {_KEY_CHARACTERS}")
        return owner, key

    def _serve_stream(self, rpc: Rpc, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        owner = None
        try:
            owner, key = self._caller(context)
            with self._streams.watch(messages, context, owner) as stream:
                # The first sign of life. On a slow link, the next comes only after the first chunk.
                context.send_initial_metadata(())
                while (header := stream.next_message()) is not None:
                    self._metrics.count_call(rpc.name)
                    last = not self._streams.may_stay_open()
                    yield from self._calls.serve(rpc, header, stream, self._memory.store.client(owner, key), last)
                    if last:
                        break
                    del header
                    stream.end_call()
        except (CallerGone, grpc.RpcError):
            context.set_code(grpc.StatusCode.CANCELLED)
        except Exception as error:
            if owner is not None and isinstance(error, Unavailable) and error.needed_bytes:
                self._metrics.count_refusal(owner)
            self._report(rpc.name, error, context)

    def _serve_unary(
        self, name: str, answer: Callable[[bytes, Client], bytes], request: bytes, context: grpc.ServicerContext
    ) -> bytes:
        try:
            return answer(request, self._memory.store.client(*self._caller(context)))
        except Exception as error:
            self._report(name, error, context)
            return b""

    def _info(self, request: bytes, client: Client) -> bytes:
        self._memory.eviction.expire()
        store, own = self._memory.store, (client.values, client.cached)
        return service_pb2.InfoReply(
            version=self._version,
            device=str(self._device),
            device_name=devices.describe(self._device),
            torch_version=torch.__version__,
            memory_limit=self._memory.device.limit,
            memory_reserved=self._memory.device.reserved,
            cache_limit=self._memory.occupants.cache_limit,
            cache_bytes=store.nbytes,
            cache_entries=len(store),
            offloaded_bytes=store.offloaded_bytes,
            client_bytes=sum([pool.nbytes for pool in own]),
            client_entries=sum([pool.count for pool in own]),
            client_offloaded_bytes=sum([pool.offloaded_bytes for pool in own]),
            room=self._memory.occupants.room_for(client),
            draining=self._calls.is_draining,
            limits=limits.PUBLISHED,
            kernels=devices.kernels_in_use(),
        ).SerializeToString()

    def _release(self, request: bytes, client: Client) -> bytes:
        message = framing.parse(service_pb2.ReleaseRequest, request)
        self._memory.store.release(client.owner, message.ids)
        if message.leaving:
            self._memory.leave(client)
        return service_pb2.ReleaseReply(draining=self._calls.is_draining).SerializeToString()

    def _diagnose(self, name: str, error: Exception) -> Error:
        if devices.is_broken(self._device):
            self._on_fatal()
            # The first to fail may be the cause, and must not go on to break every replica. The others may retry.
            if not self._first_casualty.acquire(blocking=False):
                return Unavailable(f"{self._device} has failed, and the server is stopping")
        return ServerError(f"{name} failed on the server: {type(error).__name__}: {error}")

    def _report(self, name: str, error: Exception, context: grpc.ServicerContext) -> None:
        peer = context.peer()
        if not isinstance(error, Error):
            log.error("call_crashed", rpc=name, peer=peer, exc_info=error)
            error = self._diagnose(name, error)
        trailers: list[tuple[str, Any]] = [(REASON_TRAILER, error.reason)]
        if facts := facts_of(error).SerializeToString():
            trailers.append((FAILURE_TRAILER, facts))
        if isinstance(error, CacheMiss):
            self._metrics.cache_misses.inc(len(error.positions))
            listed = error.positions if len(error.positions) <= _MISSING_LISTED else ()
            trailers.append((MISSING_TRAILER, ",".join(map(str, listed))))
        elif not isinstance(error, ProgramMiss):
            self._metrics.errors.labels(name, error.reason).inc()
            # The message goes to the caller alone, because it may quote the caller's data.
            log.warning("call_failed", rpc=name, peer=peer, reason=error.reason)
        context.set_trailing_metadata(tuple(trailers))
        context.set_code(error.status)
        context.set_details(shortened(error, _STATUS_BYTES))
