"""A background thread that a program's own threads can hand work to at any moment, from a signal handler too."""

import _thread
import os
import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue

Job = Callable[[], object]

_TICK_SECONDS = 0.25
_IDLE_SECONDS = 5.0


def latch() -> threading.Lock:
    """One thread waits by acquiring it, until another releases it. Unlike an `Event`, no interrupt can jam it."""
    lock = threading.Lock()
    lock.acquire()
    return lock


class Worker:
    """Runs jobs in order. Its thread starts on demand, also in a forked child.

    With `on_idle`, the thread calls that method now and then, and ends with the method's object. Otherwise it ends
    when it has had nothing to do for a while.
    """

    def __init__(self, on_idle: Job | None = None) -> None:
        self._on_idle = on_idle and weakref.WeakMethod(on_idle)
        self._of_process: dict[int, tuple[SimpleQueue[Job], threading.Lock]] = {}
        self._thread = (0, 0)

    @property
    def is_started(self) -> bool:
        return os.getpid() in self._of_process

    def post(self, job: Job) -> None:
        pid = os.getpid()
        jobs, running = self._of_process.get(pid) or self._of_process.setdefault(pid, (SimpleQueue(), threading.Lock()))
        jobs.put(job)
        if not running.locked():
            # `Thread.start` takes locks in Python code, which an interrupt could leave held.
            _thread.start_new_thread(self._work, (jobs, running))

    def wait(self, timeout: float = -1) -> None:
        """Until the jobs posted so far have run."""
        if self.is_started and self._thread != (os.getpid(), threading.get_ident()):
            done = latch()
            self.post(done.release)
            done.acquire(timeout=timeout)

    def _work(self, jobs: SimpleQueue[Job], running: threading.Lock) -> None:
        while not jobs.empty() and running.acquire(blocking=False):
            try:
                self._thread = os.getpid(), threading.get_ident()
                while self._run_next(jobs):
                    pass
            finally:
                self._thread = (0, 0)
                running.release()

    def _run_next(self, jobs: SimpleQueue[Job]) -> bool:
        try:
            job: Job | None = jobs.get(timeout=_TICK_SECONDS if self._on_idle else _IDLE_SECONDS)
        except Empty:
            job = self._on_idle and self._on_idle()
        if job:
            job()
        return bool(job)
