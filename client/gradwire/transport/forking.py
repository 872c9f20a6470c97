"""Makes `fork` wait until no thread is inside gRPC. A child that inherits gRPC in mid-call aborts when it uses it."""

import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable
from functools import cache

from gradwire.transport.interrupts import release_stranded_locks

POLL_SECONDS = 0.001


class _Gate:
    """Threads hold this while they use gRPC. It costs no lock unless a fork is under way."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._inside: list[int] = []
        self._forking: list[int] = []

    @property
    def is_closing(self) -> bool:
        """Whether a fork is waiting for those inside to leave."""
        return bool(self._forking)

    def try_enter(self) -> bool:
        thread = threading.get_ident()
        is_nested = thread in self._inside
        # A thread announces itself before it looks, and so does a fork, so one always sees the other.
        self._inside.append(thread)
        if self._forking and not is_nested:
            self._inside.remove(thread)
            return False
        return True

    def leave(self) -> None:
        self._inside.remove(threading.get_ident())

    def __enter__(self) -> None:
        while not self.try_enter():
            time.sleep(POLL_SECONDS)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            release_stranded_locks(error)
        self.leave()

    def guard_forks(self, quiesce: Callable[[], None], forget: Callable[[], None]) -> None:
        """`quiesce` runs before each fork, once the calls under way have ended. `forget` runs in the child."""

        def before() -> None:
            thread = threading.get_ident()
            self._forking.append(thread)
            while set(self._inside) - {thread}:
                time.sleep(POLL_SECONDS)
            quiesce()

        def in_child() -> None:
            self.reset()
            forget()

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=before,
                after_in_parent=lambda: self._forking.remove(threading.get_ident()),
                after_in_child=in_child,
            )


gate = _Gate()


def at_exit(function: Callable[[], None], priority: int) -> None:
    """The higher priority runs first. Unlike `atexit`, it serves the children of `multiprocessing` too."""
    _register(function, priority, os.getpid())


@cache
def _register(function: Callable[[], None], priority: int, pid: int) -> None:
    # Below zero, it runs after the process has waited for its own children, which may be using its values.
    multiprocessing.util.Finalize(None, function, exitpriority=priority - 100)
