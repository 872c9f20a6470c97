"""An open RPC, which carries one call after another."""

import time

import grpc

from gradwire.transport.grpc_call import Ended, GrpcCall
from gradwire.transport.progress import Progress
from gradwire_protos.errors import Unavailable
from gradwire_protos.ir.indices import Array
from gradwire_protos.wire import framing
from gradwire_protos.wire.replies import GO_AHEAD


class Stream:
    def __init__(self, name: str, call: GrpcCall) -> None:
        self.name = name
        self.opened = self.last_used = time.monotonic()
        # `cancel` is for any thread, and `close` for the one that has the stream.
        self.cancel, self.close = call.cancel, call.close
        self.call = call

    def begin_call(self, deadline: float, progress: Progress | None) -> None:
        self.deadline = deadline
        self.sent = self.received = 0
        self._progress = progress

    def ask(self, header: bytes) -> None:
        """Sends a header that has `ask_first`, and waits until the call is admitted."""
        self.call.start_receiving(header)
        self._count_sent(header)
        self.receive()

    def send(self, header: bytes, arrays: list[Array], nbytes: int, short_chunks: bool, *, is_last: bool) -> None:
        """An empty header stands for one that has been sent already. If the RPC has ended, the next read says why."""
        for message, is_complete in framing.messages(header, arrays, nbytes, short_chunks):
            if is_complete:
                self.call.start_receiving(message, ends_sending=is_last)
            elif not self.call.send(message):
                return
            self._count_sent(message)

    def next_message(self) -> bytes:
        # During a slow upload the server repeats its go-ahead, as a sign of life.
        while (message := self.receive()) == GO_AHEAD:
            pass
        self.received += len(message)
        if self._progress:
            self._progress.advance(len(message))
        return message

    def receive(self) -> bytes:
        try:
            return self.call.receive()
        except Ended as ended:
            if ended.code() is grpc.StatusCode.OK:
                raise Unavailable("the server ended the stream before its reply was complete") from None
            raise

    def _count_sent(self, message: bytes) -> None:
        self.sent += len(message)
        if self._progress:
            self._progress.advance(len(message))
