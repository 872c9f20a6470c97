"""One process's channel to a server, with the streams that it keeps open."""

import secrets
import threading
import time
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from typing import Any

import grpc
import numpy as np

from gradwire.transport.failures import translate
from gradwire.transport.forking import POLL_SECONDS, gate
from gradwire.transport.grpc_call import DuplexCall, GrpcCall, Metadata
from gradwire.transport.handles import Handles
from gradwire.transport.headers import Template
from gradwire.transport.interrupts import beyond_signals
from gradwire.transport.progress import Progress
from gradwire.transport.stream import Stream
from gradwire.transport.targets import Replica, Target
from gradwire_protos.errors import Unavailable
from gradwire_protos.v1 import service_pb2
from gradwire_protos.wire.rpcs import CLIENT_KEY_METADATA, FLUSH, SERVICE

_TICK_SECONDS = 0.1
# An idle stream holds a server thread, and an old one keeps its connection from being renewed.
_IDLE_STREAMS = 16
_IDLE_SECONDS = 2.0
_STREAM_SECONDS = 60.0
# Releases ride on the next call, and get an RPC of their own only if none comes for this long.
_RELEASE_SECONDS = 1.0
_RELEASES_AT_ONCE = 10_000
_RELEASE_TIMEOUT = 2.0
# A client that has anything stored shows this often that it is still there, and so hears if the server is draining.
_HEARTBEAT_SECONDS = 2.0
# A thread that has just been given a link gets this long to start its call, before a retired one closes.
_RETIRED_SECONDS = 2.0
# How long a replica with live values may be out of reach, before the client gives them up for another replica.
_OUTAGE_SECONDS = 2.0
_IRREPLACEABLE_OUTAGE_SECONDS = 30.0


@cache
def _encourage_memory_reuse() -> None:
    """glibc reuses freed blocks only up to the size of the largest that it has seen freed, at most 32 MiB.

    Until then, each chunk and result would be fresh pages, whose faults cost more than the copy into them.
    """
    np.empty(31 << 20, np.uint8)


class Link:
    def __init__(self, target: Target, replica: Replica | None, handles: Handles) -> None:
        self.target, self.replica = target, replica
        # An open stream stays on one replica, which would defeat any other policy.
        self.keeps_streams = target.balance == "sticky"
        self.released, self._held = handles.released, handles.held
        self._channel = target.open_channel(replica)
        self._metadata: Metadata = ((CLIENT_KEY_METADATA, secrets.token_hex(8)), *target.authorization)
        # Whether the server may have live values of this client, and whether it has said that it is draining.
        self.has_flushed = self.is_draining = False
        # Whether those values could not be rebuilt, and since when the server has not been reached.
        self.is_irreplaceable = False
        self.down_since: float | None = None
        self._closing = threading.RLock()
        # The hashes under which the server has said that it remembers programs.
        self.hashes: weakref.WeakKeyDictionary[Template, bytes] = weakref.WeakKeyDictionary()
        # For each flush's executable, the earlier calls that the server has been asked to remember.
        self.wirings: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
        # By the name of their RPC. A signal's handler may come here too, so each change is one step, and takes no lock.
        self._idle: defaultdict[str, list[Stream]] = defaultdict(list)
        self._busy: set[Stream] = set()
        self._last_call = self._last_heartbeat = time.monotonic()
        self._releasing: list[Any] = []
        self._is_abandoned = self._is_retired = self._has_left = False
        _links.add(self)
        _encourage_memory_reuse()
        threading.Thread(target=self._keep_house, name="gradwire-link", daemon=True).start()

    def take_stream(self, name: str, deadline: float, progress: Progress | None) -> Stream:
        stream = None
        while stream is None:
            try:
                stream = self._idle[name].pop()
            except IndexError:
                # As it starts an RPC, grpcio runs Python code under the channel's lock.
                beyond_signals(partial(self._open_stream, name))
        stream.begin_call(deadline, progress)
        self._busy.add(stream)
        return stream

    def _open_stream(self, name: str) -> None:
        """It starts out idle, so that it gets closed if whoever asked for it has been interrupted."""
        kind = DuplexCall if name == FLUSH.name else GrpcCall
        try:
            call = kind(self._channel, f"/{SERVICE.full_name}/{name}", self._metadata)
        except ValueError:
            raise Unavailable("another thread has closed the channel") from None
        self._idle[name].append(Stream(name, call))

    def _start_unary(self, name: str, request: bytes, timeout: float) -> Any:
        """Dropping the future cancels the RPC."""
        method: Any = self._channel.unary_unary(f"/{SERVICE.full_name}/{name}")
        return beyond_signals(partial(method.future, request, timeout=timeout, metadata=self._metadata))

    def give_back(self, stream: Stream, *, reusable: bool) -> None:
        stream.last_used = self._last_call = time.monotonic()
        is_kept = reusable and self.keeps_streams and stream.last_used - stream.opened < _STREAM_SECONDS
        self._busy.discard(stream)
        if is_kept and sum(map(len, list(self._idle.values()))) < _IDLE_STREAMS:
            self._idle[stream.name].append(stream)
        else:
            stream.close()

    def close_idle(self, unused_for: float = 0.0) -> None:
        cutoff = time.monotonic() - unused_for
        for idle in list(self._idle.values()):
            for stream in [stream for stream in idle.copy() if stream.last_used <= cutoff]:
                # ValueError says that another thread has just taken it.
                with suppress(ValueError):
                    idle.remove(stream)
                    stream.close()

    def take_released(self) -> tuple[bytes, ...]:
        ids: list[bytes] = []
        while self.released and len(ids) < _RELEASES_AT_ONCE and not self._is_retired:
            with suppress(IndexError):
                ids.append(self.released.popleft())
        return tuple(ids)

    def info(self, deadline: float) -> service_pb2.InfoReply:
        reply = self._start_unary("Info", b"", deadline - time.monotonic())
        try:
            return service_pb2.InfoReply.FromString(reply.result())
        except grpc.RpcError as failure:
            raise translate(failure, self.target) from None
        finally:
            reply.cancel()

    def _post_release(self, ids: tuple[bytes, ...] = (), *, leaving: bool = False) -> list[Any]:
        """Failure is harmless, because the server lets go of what a silent client has left."""
        request, started = service_pb2.ReleaseRequest(ids=ids, leaving=leaving).SerializeToString(), []
        # ValueError is gRPC's word for a channel that another thread has closed.
        with suppress(ValueError):
            copies = 1 if self.keeps_streams else len(self.target.addresses)
            started = [self._start_unary("Release", request, _RELEASE_TIMEOUT) for _ in range(copies)]
            self._releasing = [future for future in self._releasing if not future.done()] + started
        return started

    def _hear(self, reply: Any) -> None:
        if reply.code() is grpc.StatusCode.OK:
            self.is_draining, self.down_since = service_pb2.ReleaseReply.FromString(reply.result()).draining, None

    def send_releases(self, *, wait: bool, leaving: bool = False) -> None:
        """With `leaving`, the server is told that this client wants nothing more kept, and no room."""
        while ids := self.take_released():
            self._post_release(ids)
        if leaving and self.has_flushed and not self._has_left:
            self._has_left = True
            self._post_release(leaving=True)
        for future in self._releasing if wait else ():
            with suppress(grpc.FutureCancelledError, grpc.FutureTimeoutError):
                future.exception(2 * _RELEASE_TIMEOUT)

    def _keep_house(self) -> None:
        while not self._is_abandoned:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            # A gRPC deadline covers a whole stream, so each call's own is enforced here.
            for stream in self._busy.copy():
                if stream.deadline < now:
                    stream.cancel()
            # It must not wait at the gate, where a fork may be waiting for a call that only this thread can end.
            if gate.try_enter():
                try:
                    self.close_idle(_IDLE_SECONDS)
                    if now - self._last_call > _RELEASE_SECONDS:
                        self.send_releases(wait=False)
                    if self._is_retired:
                        self._is_abandoned |= not self._busy and now - self._last_call > _RETIRED_SECONDS
                    elif self._held and self.keeps_streams and now - self._last_heartbeat > _HEARTBEAT_SECONDS:
                        self._last_heartbeat = now
                        for reply in self._post_release() if now - self._last_call > _HEARTBEAT_SECONDS else ():
                            reply.add_done_callback(self._hear)
                finally:
                    gate.leave()
        self.close()

    def wait_until_quiet(self) -> None:
        """gRPC polls on a thread of its own until it has seen the end of every unary RPC."""
        # grpcio has no public way to ask whether that thread is done.
        state = getattr(self._channel, "_call_state", None)
        deadline = time.monotonic() + 2 * _RELEASE_TIMEOUT
        while getattr(state, "managed_calls", 0) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def is_worth_waiting_for(self) -> bool:
        """During an outage. It may be only the way to the server that is down, while the values are still there."""
        self.down_since = self.down_since or time.monotonic()
        patience = _IRREPLACEABLE_OUTAGE_SECONDS if self.is_irreplaceable else _OUTAGE_SECONDS
        has_values = self.has_flushed and bool(self._held) and not self.is_draining
        return has_values and time.monotonic() - self.down_since < patience

    def retire(self) -> None:
        """The client has moved to another link. This one closes once the calls under way have ended."""
        self._is_retired, self._last_call = True, time.monotonic()
        self.send_releases(wait=False, leaving=True)

    def abandon(self) -> None:
        """Has the link's own thread close it. The garbage collector calls this, perhaps under any lock."""
        self._is_abandoned = True

    def close(self) -> None:
        self.abandon()
        for stream in self._busy.copy():
            stream.cancel()
        # The link's own thread comes here too, and must not close the channel under the last releases.
        with gate, self._closing:
            self.send_releases(wait=True, leaving=True)
            self.close_idle()
            self._channel.close()


_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


def _before_fork() -> None:
    for link in list(_links):
        link.close_idle()
        link.wait_until_quiet()


gate.guard_forks(_before_fork, _links.clear)
