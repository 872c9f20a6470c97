"""Logs: one JSON object on each line of standard error, so no text can forge a line."""

import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TextIO, cast

import structlog

_STANDARD_ERROR = 2
_PATIENCE_SECONDS = 0.5
_WAITING_LINES = 1000


class _Output:
    """Standard error, written by a thread of its own, so that a closed pipe, a full one or a full disk stops nothing.

    A caller waits for its line while lines are getting through. When they are not, some queue and the rest are lost.
    """

    def __init__(self) -> None:
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="log")
        self._room = threading.Semaphore(_WAITING_LINES)
        self._is_stuck = False

    def write(self, text: str) -> None:
        if self._room.acquire(blocking=False):
            writing = self._writer.submit(self._write_all, text.encode(errors="replace"))
            if not self._is_stuck and not wait([writing], _PATIENCE_SECONDS).done:
                self._is_stuck = True

    def _write_all(self, data: bytes) -> None:
        """An error ends up in a future that nobody reads."""
        try:
            while data:
                data = data[os.write(_STANDARD_ERROR, data) :]
        finally:
            self._is_stuck = False
            self._room.release()

    def flush(self) -> None:
        """Nothing is buffered."""


def configure_logs() -> None:
    output = cast(TextIO, _Output())
    shared: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure([*shared, render], logger_factory=structlog.WriteLoggerFactory(output))
    # grpc and torch write through the standard library.
    handler = logging.StreamHandler(output)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=[strip, render]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
