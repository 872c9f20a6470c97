"""An open RPC, which carries one call after another."""

import math
import queue
import time
from collections.abc import Iterator
from typing import Any

from gradwire_protos.errors import Unavailable
from gradwire_protos.ir.indices import Array
from gradwire_protos.wire import framing

Metadata = tuple[tuple[str, str], ...]


def _messages(
    outbox: "queue.SimpleQueue[tuple[bytes, list[Array]] | None]", failures: list[Exception]
) -> Iterator[bytes]:
    """Runs on a thread of gRPC's, which would swallow an exception."""
    try:
        while call := outbox.get():
            yield from framing.messages(*call)
            del call
    except Exception as failure:
        failures.append(failure)


class Stream:
    def __init__(self, method: Any, metadata: Metadata) -> None:
        self.opened = self.last_used = time.monotonic()
        self.deadline = math.inf
        self._received = 0
        # Why the request could not be written, if it could not.
        self.failures: list[Exception] = []
        self._outbox: queue.SimpleQueue[tuple[bytes, list[Array]] | None] = queue.SimpleQueue()
        self._replies = method(_messages(self._outbox, self.failures), metadata=metadata)

    def send(self, header: bytes, arrays: list[Array]) -> None:
        """An empty header stands for one that has been sent already."""
        self._outbox.put((header, arrays))

    def finish_sending(self) -> None:
        self._outbox.put(None)

    def next_message(self) -> bytes:
        message: bytes | None = next(self._replies, None)
        if message is None:
            raise Unavailable("the server ended the stream before its reply was complete")
        self._received += len(message)
        return message

    def take_received(self) -> int:
        """The bytes that have arrived since this was last asked."""
        received, self._received = self._received, 0
        return received

    def cancel(self) -> None:
        self._replies.cancel()
        self.finish_sending()
