"""The few threads that compute.

Each thread that runs a kernel gets a cuBLAS workspace, or an OpenMP team, and keeps it. So the hundreds of threads
that serve streams hand their work to a fixed set, and only the first few of them may run a call themselves.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

import torch

from gradwire_protos.errors import Unavailable
from gradwire_protos.wire.tokens import authorization_in

T = TypeVar("T")
P = ParamSpec("P")

# A lone client holds one stream for each RPC that it uses.
_COMPUTING_STREAM_THREADS = 8
_POLL_SECONDS = 0.05


class _ThreadRole(threading.local):
    may_compute = False
    task: "_ComputeTask | None" = None


_this_thread = _ThreadRole()


def prepare_to_compute() -> None:
    """Lets this thread run calls itself."""
    _this_thread.may_compute = True
    # Otherwise, on CUDA, the backward passes of all callers would queue for one thread of torch's.
    torch.autograd.set_multithreading_enabled(False)


def may_compute() -> bool:
    return _this_thread.may_compute


def _token_among(arguments: Iterable[Any]) -> str:
    """That of the RPC which gRPC is starting with these arguments, or "". It is checked once the RPC has its thread."""
    metadata = next((x.invocation_metadata for x in arguments if hasattr(x, "invocation_metadata")), None)
    return authorization_in(metadata or ())[1]


class StreamThreads(ThreadPoolExecutor):
    """The streams' threads. It prefers those that may compute, so a server with few callers hands no call over.

    A stream keeps its thread, so the last of those that is free goes only to a token that has none.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count, thread_name_prefix="stream")
        self._computing = ThreadPoolExecutor(_COMPUTING_STREAM_THREADS, "computing-stream", prepare_to_compute)
        self._lock = threading.Lock()
        # The token of each stream that has such a thread.
        self._holders: list[str] = []

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        token = _token_among(args)
        with self._lock:
            kept_free = bool(token) and token in self._holders
            computes = len(self._holders) + kept_free < _COMPUTING_STREAM_THREADS
            if computes:
                self._holders.append(token)
        if not computes:
            return super().submit(function, *args, **kwargs)
        future = self._computing.submit(function, *args, **kwargs)
        future.add_done_callback(lambda _: self._give_back(token))
        return future

    def _give_back(self, token: str) -> None:
        with self._lock:
            self._holders.remove(token)


class BusyClock:
    """Counts the seconds in which at least one call was computing, the present one included."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._computing = 0
        self._total = self._since = 0.0

    def __enter__(self) -> None:
        with self._lock:
            if not self._computing:
                self._since = time.monotonic()
            self._computing += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._computing -= 1
            if not self._computing:
                self._total += time.monotonic() - self._since

    def seconds(self) -> float:
        with self._lock:
            return self._total + (time.monotonic() - self._since if self._computing else 0)


@dataclass(eq=False)
class _ComputeTask:
    owner: bytes
    is_short: bool
    is_on_worker: bool = False
    # These two are set only if it is handed to a worker.
    work: Callable[[], Any] = field(init=False)
    future: Future[Any] = field(init=False)
    # When it last found that the memory it asked for was not free.
    starved_at: float = 0.0


class Workers:
    """`count` long calls compute at once. There is one thread more than that, so a short call finds one free.

    Where there are several owners, each leaves one of the `count` places to the others. There is then a second thread
    for short calls, and the last free thread goes only to an owner that has no short call on one.
    """

    def __init__(self, count: int, owners: int) -> None:
        self.busy = BusyClock()
        self._count = count
        self._is_shared = owners > 1
        self._share = max(count - self._is_shared, 1)
        self._threads = count + 1 + self._is_shared
        self._queue: list[_ComputeTask] = []
        self._running: list[_ComputeTask] = []
        self._changed = threading.Condition()
        for number in range(self._threads):
            threading.Thread(target=self._serve, name=f"worker-{number}", daemon=True).start()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def run(self, work: Callable[[], T], owner: bytes, check: Callable[[], None], *, is_short: bool) -> T:
        """Returns what `work` does. `check` raises to end the wait for a worker."""
        if is_short and _this_thread.may_compute:
            with self.busy:
                return work()
        task = _ComputeTask(owner, is_short)
        with self._changed:
            self._queue.append(task)
            is_alone = len(self._queue) == 1 and not self._running
            runs_here = _this_thread.may_compute and (is_alone or self._next() is task)
            if runs_here:
                self._start(task)
            else:
                task.work, task.future = work, Future()
                self._changed.notify()
        if runs_here:
            return self._compute(task, work)
        try:
            while not wait([task.future], _POLL_SECONDS).done:
                with self._changed:
                    if task in self._queue:
                        self._check_or_withdraw(task, check)
            result: T = task.future.result()
            return result
        finally:
            # An error's traceback holds this frame, and through the task it would hold the call's tensors in a cycle.
            del task.work, task.future

    def _check_or_withdraw(self, task: _ComputeTask, check: Callable[[], None]) -> None:
        try:
            check()
        except BaseException:
            self._queue.remove(task)
            raise

    def note_starved(self) -> None:
        """Called again and again by work that waits for more memory.

        Queued calls hold memory too. If only starved work stands between them and a worker, it must give way.
        """
        if task := _this_thread.task:
            with self._changed:
                task.starved_at = time.monotonic()
                moving = [other for other in self._running if other.starved_at < task.starved_at - 4 * _POLL_SECONDS]
                if self._queue and not moving and not self._next():
                    raise Unavailable("the server is busy: its memory is held by calls that wait for a worker")

    def _next(self) -> _ComputeTask | None:
        """Of the tasks that may start, the oldest of the owner that has the fewest workers.

        Long ones go first, or a crowd of short ones could keep them waiting. They cannot take every thread.
        """
        held = Counter(task.owner for task in self._running)
        long = Counter(task.owner for task in self._running if not task.is_short)
        has_room = long.total() < self._count
        ready = [task for task in self._queue if task.is_short or (has_room and long[task.owner] < self._share)]
        if self._is_shared and sum([task.is_on_worker for task in self._running]) >= self._threads - 1:
            ready = [task for task in ready if held[task.owner] == long[task.owner]]
        return min(ready, key=lambda task: (task.is_short, held[task.owner]), default=None)

    def _serve(self) -> None:
        prepare_to_compute()
        while True:
            self._serve_one()

    def _serve_one(self) -> None:
        with self._changed:
            while not (task := self._next()):
                self._changed.wait()
            task.is_on_worker = True
            self._start(task)
        try:
            task.future.set_result(self._compute(task, task.work))
        except BaseException as error:
            task.future.set_exception(error)

    def _start(self, task: _ComputeTask) -> None:
        self._queue.remove(task)
        self._running.append(task)

    def _compute(self, task: _ComputeTask, work: Callable[[], T]) -> T:
        _this_thread.task = task
        try:
            with self.busy:
                return work()
        finally:
            _this_thread.task = None
            with self._changed:
                self._running.remove(task)
                if self._queue:
                    self._changed.notify()
