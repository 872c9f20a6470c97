"""A client's way to a server. Calls are pure, so it makes them again when the server is lost or busy."""

import dataclasses
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

import grpc

from gradwire.transport import credentials, headers
from gradwire.transport.attempts import Call, Reply, Traffic
from gradwire.transport.backoff import Backoff
from gradwire.transport.flushes import Arguments, Executable, FlushCall
from gradwire.transport.forking import at_exit, gate
from gradwire.transport.handles import Handle, Handles
from gradwire.transport.link import Link
from gradwire.transport.private_server import PrivateServer, is_serving
from gradwire.transport.progress import WATCHED_FROM_BYTES, Progress
from gradwire.transport.targets import Target, make_target
from gradwire_protos.errors import (
    DeadlineExceeded,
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
        self._private: PrivateServer | None = None
        self.is_closed = False
        self._processes: dict[int, _Process] = {}
        self.traffic = Traffic()

    def settings(self) -> tuple[Target, float, int, bool | None]:
        """The arguments for another connection to the same server."""
        target = self.target
        if not (target.addresses or self.is_closed or (target.is_copy and self._private is None)):
            target = dataclasses.replace(target, borrowed=self.link().target.addresses[0])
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
                    here.link = Link(self._resolve(), here.handles.released)
                    weakref.finalize(self, here.link.abandon).atexit = False
                    _linked.add(self)
                    at_exit(_free_entries, 0)
        if self.is_closed or here.link is None:
            raise Unavailable(CLOSED)
        return here.link

    def _resolve(self) -> Target:
        if self.target.addresses:
            return credentials.with_secrets(self.target)
        borrowed = self.target.borrowed
        if borrowed and is_serving(borrowed):
            return dataclasses.replace(self.target, addresses=(borrowed,))
        if self.target.is_copy and (named := make_target(None, None, None, self.target.balance)).addresses:
            return named
        if self._private is None:
            self._private = _successors.get(self.target.client_id) or PrivateServer()
            if self.target.is_copy:
                _successors[self.target.client_id] = self._private
        self._private.ensure_running()
        return dataclasses.replace(self.target, addresses=(self._private.address,))

    def close(self) -> None:
        here = self._here()
        with here.lock:
            if self.is_closed:
                return
            self.is_closed = True
        here.handles.release_all()
        if here.link:
            here.link.close()
        if self._private and not self.target.is_copy:
            self._private.stop()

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

    def send_releases(self) -> None:
        if not self.is_closed and (link := self._here().link):
            with gate:
                link.send_releases(wait=True)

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

    def new_flush(self, executable: Executable, arguments: Arguments, allocate: codec.Allocate) -> Call:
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
    ) -> Reply:
        """`within` is for a tile: the deadline and the progress of the call that it is part of."""
        call = self.new_call(program, operands, allocate)
        if within:
            call.timeout, call.progress = within[0] - time.monotonic(), within[1]
        nbytes = call.upload_bytes + call.template.download_bytes(None)
        if within or nbytes < WATCHED_FROM_BYTES:
            return self._retry(call.attempt, call.timeout)
        with Progress(self.progress, nbytes) as call.progress:
            reply = self._retry(call.attempt, call.timeout)
        self.note_transfer(nbytes, reply.seconds)
        return reply

    def _retry(self, attempt: Callable[[Link, float], T], timeout: float, *, is_first_contact: bool = False) -> T:
        link = self.link()
        began, backoff = time.monotonic(), None
        while True:
            try:
                with gate:
                    return attempt(link, began + timeout)
            except ProgramMiss:
                continue
            except Unavailable as error:
                outage = type(error)(str(error))
            except BaseException as error:
                if isinstance(error.__context__, grpc.RpcError):
                    # Dask pickles an error's whole chain, and gRPC's errors cannot be pickled.
                    error.__context__ = None
                # gRPC raises ValueError on a channel that another thread has just closed.
                if self.is_closed and isinstance(error, Exception):
                    raise Unavailable(CLOSED) from None
                raise
            backoff = backoff or Backoff(began, timeout, is_first_contact=is_first_contact)
            link = self.sit_out(outage, backoff, link)

    def sit_out(self, outage: Unavailable, backoff: Backoff, link: Link) -> Link:
        """Gives the link for the next attempt after a pause, or raises if there is to be none."""
        if self.is_closed:
            raise Unavailable(CLOSED)
        pause = backoff.pause_after(outage)
        with gate:
            link.close_idle()
        time.sleep(pause)
        # A private server is started again. One that belonged to another program gets a successor.
        if self._private:
            self._private.ensure_running()
        elif self.target.borrowed and not is_serving(self.target.borrowed):
            here = self._here()
            with here.lock:
                if here.link is link:
                    here.link = None
                    link.abandon()
        return self.link()


# The private servers that copies of a client share in place of the original's. Each ends with the last of them.
_successors: weakref.WeakValueDictionary[str, PrivateServer] = weakref.WeakValueDictionary()
_linked: weakref.WeakSet[Connection] = weakref.WeakSet()


def _free_entries() -> None:
    """A script that ends without `close` leaves nothing in the server's cache."""
    for connection in list(_linked):
        connection.handles().release_all()
        connection.send_releases()
