"""An open RPC, which carries one call after another."""

import math
import time

import grpc

from gradwire.transport.grpc_call import Ended, GrpcCall
from gradwire.transport.progress import Progress
from gradwire_protos.errors import Unavailable
from gradwire_protos.ir.indices import Array
from gradwire_protos.wire import framing
from gradwire_protos.wire.replies import GO_AHEAD


class Stream:
    def __init__(self, call: GrpcCall) -> None:
        self.opened = self.last_used = time.monotonic()
        self.deadline = math.inf
        # `cancel` is for any thread, and `close` for the one that has the stream.
        self.cancel, self.close = call.cancel, call.close
        self._call = call
        self.begin_call(None)
        # The end of a request goes out together with the first read of its reply.
        self._unsent: bytes | None = None
        self._ends_sending = False

    def begin_call(self, progress: Progress | None) -> None:
        self.sent = self.received = 0
        self._progress = progress

    def ask(self, header: bytes) -> None:
        """Sends a header that has `ask_first`, and waits until the call is admitted."""
        self._unsent = header
        self._count(sent=len(header))
        self._receive()

    def send(self, header: bytes, arrays: list[Array], *, short_chunks: bool = False) -> None:
        """An empty header stands for one that has been sent already. If the RPC has ended, the next read says why."""
        left = sum([array.nbytes for array in arrays])
        for message in framing.messages(header, arrays, short_chunks):
            left -= len(framing.split(message)[0])
            if not left:
                self._unsent = message
            elif not self._call.send(message):
                return
            self._count(sent=len(message))

    def finish_sending(self) -> None:
        self._ends_sending = True

    def next_message(self) -> bytes:
        # During a slow upload the server repeats its go-ahead, as a sign of life.
        while (message := self._receive()) == GO_AHEAD:
            pass
        self._count(received=len(message))
        return message

    def _receive(self) -> bytes:
        unsent, ends_sending, self._unsent, self._ends_sending = self._unsent, self._ends_sending, None, False
        try:
            return self._call.receive(unsent, ends_sending=ends_sending)
        except Ended as ended:
            if ended.code() is grpc.StatusCode.OK:
                raise Unavailable("the server ended the stream before its reply was complete") from None
            raise

    def _count(self, sent: int = 0, received: int = 0) -> None:
        self.sent += sent
        self.received += received
        if self._progress:
            self._progress.advance(sent + received)
