"""The runtimes of this process, and what its exit and its forks do to them."""

import os
import weakref
from typing import Any

# Importing the transport registers its fork hooks, which must come ahead of those below.
import gradwire.transport.connection  # noqa: F401

# By their client's id, and their own.
runtimes: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
_held_over_fork: list[Any] = []


def halt_all() -> None:
    """At exit, no flush may store a value after the last releases have gone."""
    for runtime in list(runtimes.values()):
        runtime.scheduler.halt()


def _before_fork() -> None:
    """The child must not inherit a write that another thread is in the middle of."""
    held = [runtime for _, runtime in sorted(runtimes.items())]
    for runtime in held:
        runtime.lock.acquire()
    _held_over_fork.extend(held)


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()


# Hooks run before a fork in reverse order, so this one runs ahead of the transport's, which would stop a flush.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
