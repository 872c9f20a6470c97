"""Frees the locks that a signal catches the main thread with.

grpcio and `Future` guard their state with a `Condition`, whose methods are Python code. A signal's handler can run,
and raise, while one of them holds the lock, and every other thread that needs it would then wait for ever.
Locks that no frame shows cannot be freed, so the code that takes them is kept off the main thread.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import TypeVar

from gradwire.transport.worker import Worker, latch

T = TypeVar("T")

_ENTER_AND_EXIT = (threading.Condition.__enter__.__code__, threading.Condition.__exit__.__code__)
_NOTIFY = threading.Condition.notify_all.__code__
_OURS = ("grpc.", "gradwire.", "concurrent.futures.")
# A wait that lasts this long may be for a thread that needs such a lock.
_SUSPICIOUS_SECONDS = 0.2
_deputy = Worker()


def _release(frames: Iterable[FrameType]) -> list[threading.Condition]:
    released = []
    for frame in frames:
        if frame.f_back and frame.f_back.f_globals.get("__name__", "").startswith(_OURS):
            # RuntimeError says that the frame had not got the lock yet, or had let it go.
            with suppress(RuntimeError):
                frame.f_locals["self"].release()
                released.append(frame.f_locals["self"])
    return released


def release_stranded_locks(error: BaseException) -> None:
    """For an exception that a signal's handler may have raised, such as `KeyboardInterrupt`."""
    _release(frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code in _ENTER_AND_EXIT)


def wait_for(awaited: threading.Lock) -> None:
    """Within a signal's handler, lends out the locks of the code that it has interrupted. That state is whole."""
    if not awaited.acquire(timeout=_SUSPICIOUS_SECONDS):
        stack = traceback.walk_stack(sys._getframe())
        lent = _release(frame for frame, _ in stack if frame.f_code in (*_ENTER_AND_EXIT, _NOTIFY))
        try:
            awaited.acquire()
        finally:
            for condition in lent:
                condition.acquire()


def beyond_signals(job: Callable[[], T]) -> T:
    """Runs a brief job where no signal's handler can cut into it. It is finished even if the wait is interrupted."""
    # No other thread runs any more while the interpreter shuts down.
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return job()
    done = latch()
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(job())
        except Exception as error:
            errors.append(error)
        done.release()

    _deputy.post(run)
    wait_for(done)
    if errors:
        raise errors.pop()
    return results.pop()
