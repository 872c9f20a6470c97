"""One process's channel to a server, with the streams that it keeps open."""

import secrets
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import grpc
import numpy as np

from gradwire.transport.forking import POLL_SECONDS, gate
from gradwire.transport.grpc_call import GrpcCall, Metadata
from gradwire.transport.stream import Stream
from gradwire.transport.targets import Target
from gradwire_protos.v1 import service_pb2
from gradwire_protos.wire.rpcs import CLIENT_KEY_METADATA, SERVICE

_TICK_SECONDS = 0.1
# An idle stream holds a server thread, and an old one keeps its connection from being renewed.
_IDLE_STREAMS = 16
_IDLE_SECONDS = 2.0
_STREAM_SECONDS = 60.0
# Releases ride on the next call, and get an RPC of their own only if none comes for this long.
_RELEASE_SECONDS = 1.0
_RELEASES_AT_ONCE = 10_000
_RELEASE_TIMEOUT = 2.0


@cache
def _encourage_memory_reuse() -> None:
    """glibc reuses freed blocks only up to the size of the largest that it has seen freed, at most 32 MiB.

    Until then, each chunk and result would be fresh pages, whose faults cost more than the copy into them.
    """
    np.empty(31 << 20, np.uint8)


class Link:
    def __init__(self, target: Target, released: deque[bytes]) -> None:
        self.target = target
        # An open stream stays on one replica, which would defeat any other policy.
        self.keeps_streams = target.balance == "sticky"
        self._released = released
        self._channel = target.open_channel()
        self._metadata: Metadata = ((CLIENT_KEY_METADATA, secrets.token_hex(8)),)
        if target.token:
            self._metadata += (("authorization", f"Bearer {target.token}"),)
        self._lock = threading.Lock()
        self._idle: list[tuple[str, Stream]] = []
        self._busy: set[Stream] = set()
        self._last_call = time.monotonic()
        self._releasing: list[Any] = []
        self._is_abandoned = False
        _links.add(self)
        _encourage_memory_reuse()
        threading.Thread(target=self._keep_house, name="gradwire-link", daemon=True).start()

    def take_stream(self, name: str, deadline: float) -> Stream:
        stream = self._take_idle(name)
        if stream is None:
            stream = Stream(GrpcCall(self._channel, f"/{SERVICE.full_name}/{name}", self._metadata))
        stream.deadline = deadline
        with self._lock:
            self._busy.add(stream)
        return stream

    def _take_idle(self, name: str) -> Stream | None:
        with self._lock:
            for position in reversed(range(len(self._idle))):
                if self._idle[position][0] == name:
                    return self._idle.pop(position)[1]
        return None

    def give_back(self, name: str, stream: Stream, *, reusable: bool) -> None:
        stream.last_used = self._last_call = time.monotonic()
        with self._lock:
            self._busy.discard(stream)
            if reusable and len(self._idle) < _IDLE_STREAMS and stream.last_used - stream.opened < _STREAM_SECONDS:
                self._idle.append((name, stream))
                return
        stream.close()

    def close_idle(self, unused_for: float = 0.0) -> None:
        cutoff = time.monotonic() - unused_for
        with self._lock:
            stale = [stream for _, stream in self._idle if stream.last_used <= cutoff]
            self._idle = [(name, stream) for name, stream in self._idle if stream.last_used > cutoff]
        for stream in stale:
            stream.close()

    def take_released(self) -> tuple[bytes, ...]:
        ids: list[bytes] = []
        while self._released and len(ids) < _RELEASES_AT_ONCE:
            with suppress(IndexError):
                ids.append(self._released.popleft())
        return tuple(ids)

    def info(self, timeout: float) -> service_pb2.InfoReply:
        method: Any = self._channel.unary_unary(f"/{SERVICE.full_name}/Info")
        return service_pb2.InfoReply.FromString(method(b"", timeout=timeout, metadata=self._metadata))

    def send_releases(self, *, wait: bool) -> None:
        """Failure is harmless, because the server lets idle entries expire."""
        # ValueError is gRPC's word for a channel that another thread has closed.
        with suppress(ValueError):
            while ids := self.take_released():
                method: Any = self._channel.unary_unary(f"/{SERVICE.full_name}/Release")
                request = service_pb2.ReleaseRequest(ids=ids).SerializeToString()
                copies = 1 if self.keeps_streams else len(self.target.addresses)
                # Dropping a future would cancel it.
                self._releasing = [future for future in self._releasing if not future.done()] + [
                    method.future(request, timeout=_RELEASE_TIMEOUT, metadata=self._metadata) for _ in range(copies)
                ]
        for future in self._releasing if wait else ():
            with suppress(grpc.FutureCancelledError):
                future.exception()

    def _keep_house(self) -> None:
        while not self._is_abandoned:
            time.sleep(_TICK_SECONDS)
            now = time.monotonic()
            with self._lock:
                # A gRPC deadline covers a whole stream, so each call's own is enforced here.
                late = [stream for stream in self._busy if stream.deadline < now]
            for stream in late:
                stream.cancel()
            # It must not wait at the gate, where a fork may be waiting for a call that only this thread can end.
            if gate.try_enter():
                try:
                    self.close_idle(_IDLE_SECONDS)
                    if now - self._last_call > _RELEASE_SECONDS:
                        self.send_releases(wait=False)
                finally:
                    gate.leave()
        self.close()

    def wait_until_quiet(self) -> None:
        """gRPC polls on a thread of its own until it has seen the end of every release."""
        # It has no public way to ask.
        state = getattr(self._channel, "_call_state", None)
        deadline = time.monotonic() + 2 * _RELEASE_TIMEOUT
        while getattr(state, "managed_calls", 0) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def abandon(self) -> None:
        """Has the link's own thread close it. The garbage collector calls this, perhaps under any lock."""
        self._is_abandoned = True

    def close(self) -> None:
        self.abandon()
        with self._lock:
            busy = list(self._busy)
        for stream in busy:
            stream.cancel()
        with gate:
            self.send_releases(wait=True)
            self.close_idle()
            self._channel.close()


_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


def _before_fork() -> None:
    for link in list(_links):
        link.close_idle()
        link.wait_until_quiet()


gate.guard_forks(_before_fork, _links.clear)
