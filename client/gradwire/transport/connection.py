"""A client's way to a server. Calls are pure, so it makes them again when the server is lost or busy."""

import copy
import dataclasses
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import grpc

from gradwire.transport import credentials, headers, replicas
from gradwire.transport.attempts import Call, Reply, Traffic
from gradwire.transport.backoff import Backoff
from gradwire.transport.destination import Destination
from gradwire.transport.flushes import Arguments, Executable, FlushCall
from gradwire.transport.forking import at_exit, gate
from gradwire.transport.handles import Handle, Handles
from gradwire.transport.interrupts import beyond_signals
from gradwire.transport.link import Link
from gradwire.transport.progress import WATCHED_FROM_BYTES, Progress
from gradwire.transport.targets import Replica, Target
from gradwire_protos.errors import (
    DeadlineExceeded,
    LimitExceeded,
    ProgramMiss,
    ServerError,
    Unavailable,
)
from gradwire_protos.ir.program import Program
from gradwire_protos.v1.service_pb2 import InfoReply
from gradwire_protos.wire import codec

T = TypeVar("T")

# The first two numbers of its version. Each release adds ops and fields that the one before would refuse.
OLDEST_SERVER = (0, 2)
# How long a first contact waits for a server that does not answer.
_SILENT_SECONDS = 8.0
# An upload above one part in this many of the server's memory waits here, not there, until it is admitted.
_EAGER_SHARE = 256
_EAGER_BYTES = 64 << 20
# Above what 1 Gbit/s carries in both directions together.
_LOOPBACK_BYTES_PER_SECOND = 280e6
CLOSED = "this client has been closed"


class _Process:
    """What a connection has in one process. A forked child starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.link: Link | None = None
        self.handles = Handles()
        self.finalizer: weakref.finalize[[], Connection]


class Connection:
    def __init__(
        self, target: Target, timeout: float, eager_bytes: int = _EAGER_BYTES, progress: bool | None = None
    ) -> None:
        self.target = target
        self.progress = progress
        self._limits: InfoReply | None = None
        self._best_rate = 0.0
        self._eager_bytes = eager_bytes
        self.timeout = timeout
        self._destination = Destination(target)
        self.is_closed = False
        self._processes: dict[int, _Process] = {}
        self.traffic = Traffic()
        # The one that it has kept to last, which is where a forked child finds its parent's values.
        self._replica: Replica | None = None
        # Queues the releases of the values that the program has let go of.
        self.release_unused: weakref.WeakMethod[Callable[[], None]] | None = None

    def settings(self) -> tuple[Target, float, int, bool | None]:
        """The arguments for another connection to the same server."""
        target, destination = self.target, self._destination
        if not (target.addresses or self.is_closed or (target.is_copy and destination.private is None)):
            self.link()
            target = dataclasses.replace(target, borrowed=destination.private.name if destination.private else None)
        return target, self.timeout, self._eager_bytes, self.progress

    def _here(self) -> _Process:
        # A parent's entry stays in its child: gRPC's objects must be neither used nor destroyed there.
        pid = os.getpid()
        return self._processes.get(pid) or self._processes.setdefault(pid, _Process())

    def link(self) -> Link:
        here = self._here()
        if here.link is None:
            with gate, here.lock:
                if here.link is None and not self.is_closed:
                    target = self._destination.resolve()
                    self._open_link(target, self._replica or beyond_signals(partial(replicas.first_choice, target)))
                    _linked.add(self)
                    at_exit(_free_entries, 0)
        if self.is_closed or here.link is None:
            raise Unavailable(CLOSED)
        return here.link

    def _open_link(self, target: Target, replica: Replica | None) -> None:
        here = self._here()
        here.link, self._replica = Link(target, replica, here.handles), replica
        here.finalizer = weakref.finalize(self, here.link.abandon)
        here.finalizer.atexit = False

    def _move(self, link: Link, replica: Replica | None, target: Target | None = None) -> None:
        """A new link has a new key, so even at the same address a proxy may send it to another replica."""
        here = self._here()
        with here.lock:
            if here.link is link and not self.is_closed:
                here.finalizer.detach()
                self._open_link(target or link.target, replica)
                link.retire()

    @property
    def is_draining(self) -> bool:
        link = self._here().link
        return bool(link and link.is_draining and not self.is_closed)

    def leave_draining_server(self) -> None:
        link = self.link()
        with gate:
            self._move(link, replicas.successor_of(link))

    def _reconsider(self, outage: Unavailable, link: Link, may_leave_values: bool) -> None:
        if outage.is_draining and link.keeps_streams:
            self._move(link, replicas.successor_of(link))
        elif better := replicas.better_than(link, outage, may_leave_values):
            self._move(link, better)

    def close(self) -> None:
        here = self._here()
        with here.lock:
            if self.is_closed:
                return
            self.is_closed = True
        here.handles.release_all()
        if here.link:
            here.link.close()
        self._destination.close()

    def handles(self) -> Handles:
        return self._here().handles

    def new_handle(self) -> Handle:
        return Handle(self.handles())

    def sticky(self) -> "Connection":
        """This connection, or a twin that keeps to one replica, as values that stay on the server need."""
        if self.target.balance == "sticky" or not self.target.addresses:
            return self
        twin = Connection(
            dataclasses.replace(self.target, balance="sticky"), self.timeout, self._eager_bytes, self.progress
        )
        twin.traffic, twin._limits = self.traffic, self._limits
        return twin

    def send_releases(self, *, leaving: bool = False) -> None:
        if not self.is_closed and (link := self._here().link):
            with gate:
                link.send_releases(wait=True, leaving=leaving)

    def free_unused_values(self) -> bool:
        """For a direct call that lacks memory. Tells whether the server may now have more."""
        if release := self.release_unused and self.release_unused():
            release()
        if has_any := bool(self.handles().released):
            self.send_releases()
        return has_any

    def greet(self) -> None:
        """The first contact, which checks the address and the server's version, and learns its limits."""
        try:
            info = self._retry(Link.info, min(self.timeout, _SILENT_SECONDS), is_first_contact=True)
        except DeadlineExceeded as error:
            raise Unavailable(f"cannot reach {self.target}: it does not answer") from error
        if tuple(map(int, re.findall(r"\d+", info.version)[:2])) < OLDEST_SERVER:
            raise ServerError(
                f"{self.target} runs gradwire {info.version}, and this client needs "
                f"{'.'.join(map(str, OLDEST_SERVER))} or later; upgrade the server"
            )
        self._eager_bytes = max(info.memory_limit // _EAGER_SHARE, codec.INLINE_BYTES)
        self._limits = info
        credentials.remember_server(self.target)
        with gate:
            # Our own look-up of the name may have failed where gRPC's did not.
            if not (link := self.link()).replica and (
                found := beyond_signals(partial(replicas.first_choice, link.target))
            ):
                self._move(link, found)

    def note_transfer(self, nbytes: int, seconds: float) -> None:
        self._best_rate = max(self._best_rate, nbytes / max(seconds, 1e-6))

    @property
    def shares_cores(self) -> bool:
        """Whether the server is on this machine. A local address may be a tunnel, but no tunnel is this fast."""
        return self._best_rate > _LOOPBACK_BYTES_PER_SECOND and self.target.is_local

    def limits(self) -> InfoReply:
        """What the server said of itself at the first contact."""
        self._limits = self._limits or self._retry(Link.info, self.timeout)
        return self._limits

    @property
    def ample_bytes(self) -> int:
        """Within this, values leave the server room to work on them, so a client may keep some only to be faster."""
        limits = self.limits()
        return min(limits.cache_limit, limits.memory_limit // 2)

    def info(self) -> InfoReply:
        self.send_releases()
        return self._retry(Link.info, self.timeout)

    def new_call(self, program: Program, operands: Sequence[codec.HostTensor], allocate: codec.Allocate) -> Call:
        """Raises if the call has no meaning."""
        template = headers.template_of(program, tuple([operand.spec for operand in operands]))
        outlines, arrays, nbytes = codec.take_apart(operands)
        named = [position for position, operand in enumerate(operands) if operand.kept_as]
        fields, ask_first = template.operands(outlines), nbytes > self._eager_bytes
        return Call(template, fields, named, arrays, nbytes, ask_first, allocate, None, self.traffic, self.timeout)

    def new_flush(self, executable: Executable, arguments: Arguments, allocate: codec.Allocate) -> FlushCall:
        arrays = [array for upload in arguments.uploads.values() for array in upload.buffers()]
        named = [at for at in executable.tensors if at not in arguments.uploads]
        nbytes = sum([array.nbytes for array in arrays])
        common = executable.template, b"", named, arrays, nbytes, nbytes > self._eager_bytes, allocate, arguments.send
        return FlushCall(*common, self.traffic, self.timeout, executable=executable, arguments=arguments)

    def call(
        self,
        program: Program,
        operands: Sequence[codec.HostTensor],
        allocate: codec.Allocate,
        within: tuple[float, Progress] | None = None,
        can_shrink: Callable[[], bool] = bool,
    ) -> Reply:
        """`within` is for a tile: the deadline and the progress of the call that it is part of.

        A call that `can_shrink` does not wait for other clients' values to go, and raises as if it were too large.
        """
        call = self.new_call(program, operands, allocate)

        def on_full(refusal: Unavailable) -> None:
            if can_shrink():
                raise LimitExceeded(str(refusal), lacks_memory=True)
            call.hold_back()

        if within:
            call.timeout, call.progress = within[0] - time.monotonic(), within[1]
        nbytes = call.upload_bytes + call.template.download_bytes(None)
        if within or nbytes < WATCHED_FROM_BYTES:
            return self._retry(call.attempt, call.timeout, on_full)
        with Progress(self.progress, nbytes) as call.progress:
            reply = self._retry(call.attempt, call.timeout, on_full)
        self.note_transfer(nbytes, reply.seconds)
        return reply

    def _retry(
        self,
        attempt: Callable[[Link, float], T],
        timeout: float,
        on_full: Callable[[Unavailable], object] = bool,
        *,
        is_first_contact: bool = False,
    ) -> T:
        link = self.link()
        began, backoff = time.monotonic(), None
        while True:
            try:
                with gate:
                    return attempt(link, began + timeout)
            except ProgramMiss:
                continue
            except Unavailable as error:
                outage = copy.copy(error)
            except BaseException as error:
                if isinstance(error.__context__, grpc.RpcError):
                    # Dask pickles an error's whole chain, and gRPC's errors cannot be pickled.
                    error.__context__ = None
                # gRPC raises ValueError on a channel that another thread has just closed.
                if self.is_closed and isinstance(error, Exception):
                    raise Unavailable(CLOSED) from None
                raise
            if outage.needed_bytes:
                on_full(outage)
            backoff = backoff or Backoff(began, timeout, is_first_contact=is_first_contact)
            link = self.sit_out(outage, backoff, link)

    def sit_out(self, outage: Unavailable, backoff: Backoff, link: Link, *, may_leave_values: bool = False) -> Link:
        """Gives the link for the next attempt after a pause, or raises if there is to be none."""
        if self.is_closed:
            raise Unavailable(CLOSED)
        pause = backoff.pause_after(outage)
        with gate:
            link.close_idle()
        time.sleep(pause)
        if private := self._destination.find_private():
            # One without a socket comes back on another port, since anyone may have taken the old one.
            if private.addresses != link.target.addresses:
                with gate:
                    self._move(link, None, private)
        elif self.target.borrowed and not self._destination.private:
            # It belonged to another program, which has ended. The next link starts a successor.
            here = self._here()
            with here.lock:
                if here.link is link:
                    here.link = None
                    link.abandon()
        elif not self._destination.private:
            with gate:
                beyond_signals(partial(self._reconsider, outage, link, may_leave_values))
        if self.link() is link:
            backoff.warn_once(outage)
        return self.link()


_linked: weakref.WeakSet[Connection] = weakref.WeakSet()


def _free_entries() -> None:
    """A script that ends without `close` leaves nothing in the server's cache."""
    for connection in list(_linked):
        connection.handles().release_all()
        connection.send_releases(leaving=True)
