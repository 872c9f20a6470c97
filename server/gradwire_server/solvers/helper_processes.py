"""The processes that run set-ups. One is killed when its caller goes, or when its memory cannot be granted.

SuperLU's fill is not known beforehand, so the helper's resident memory is watched, and reserved ahead of its growth.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor

from gradwire_protos.errors import LimitExceeded
from gradwire_server.kernels.host_arrays import array_of
from gradwire_server.kernels.registry import KernelCall

T = TypeVar("T")

_POLL_SECONDS = 0.004
# More than a process can touch between two polls.
_LEAD_BYTES = 12 << 20
# A helper that holds more than this beyond its libraries, after a job, is not kept for the next.
_MOST_LEFT_BYTES = 48 << 20
# With glibc's own settings, freed blocks of up to 32 MiB stay resident. One thread gives the same bits on any machine.
_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(1 << 20), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class _Helper:
    def __init__(self) -> None:
        # On Linux it dies with the thread that starts it, so that must be one that lasts. In a group of its own, it
        # outlives the Ctrl-C that starts a server's drain.
        self._pipes = ThreadPoolExecutor(1, "set-up")
        python, environment = sys.executable, os.environ | _SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)}
        if os.name == "nt":
            # A virtual environment's python.exe only launches the real one, whose memory is the one to watch.
            python, environment["__PYVENV_LAUNCHER__"] = getattr(sys, "_base_executable", python), python
        start = partial(
            subprocess.Popen,
            [python, "-P", "-m", "gradwire_server.solvers.host"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            process_group=0 if os.name == "posix" else None,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._child: subprocess.Popen[Any] = self._pipes.submit(start).result()
        self._requests: Any = self._child.stdin
        self._replies: Any = self._child.stdout
        self._process = psutil.Process(self._child.pid)
        self._idle_bytes = 0

    @property
    def is_reusable(self) -> bool:
        return self._child.poll() is None and self._resident() < self._idle_bytes + _MOST_LEFT_BYTES

    def _resident(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return self._process.memory_info().rss
        return 0

    def end(self) -> None:
        self._child.kill()
        self._pipes.shutdown()
        # On Windows, a pipe without a reader gives EINVAL.
        with suppress(OSError):
            self._requests.close()
        self._replies.close()
        self._child.wait()

    def _read_into(self, block: Any) -> None:
        if self._replies.readinto(block) < len(block):
            raise BrokenPipeError

    def _read_length(self) -> int:
        self._read_into(length := bytearray(8))
        return int.from_bytes(length, signed=True)

    def _ask(self, job: tuple[Any, ...]) -> int:
        pickle.dump(job, self._requests, protocol=5)
        self._requests.flush()
        return self._read_length()

    def _watched(self, poll: Callable[[], None], work: Callable[..., T], *arguments: Any) -> T:
        future = self._pipes.submit(work, *arguments)
        while wait([future], _POLL_SECONDS).not_done:
            poll()
        try:
            return future.result()
        except BrokenPipeError:
            if (status := self._child.wait()) == -getattr(signal, "SIGKILL", 9):
                raise LimitExceeded(
                    "the solver's set-up was killed, as the host does when its memory runs out"
                ) from None
            raise RuntimeError(f"the process that sets solvers up ended with status {status}") from None

    def run(self, call: KernelCall, job: tuple[Any, ...], grow_to: Callable[[int], None], is_spare: bool) -> Tensor:
        """The libraries of the first helper count as part of the idle server, and those of a spare one do not."""
        granted = reply_bytes = 0

        def poll() -> None:
            nonlocal granted
            call.check()
            if self._idle_bytes or is_spare:
                needed = max(self._resident() - self._idle_bytes * (not is_spare), 0) + reply_bytes + _LEAD_BYTES
                if needed > granted:
                    granted = needed + needed // 16
                    # The grant may have to wait for other calls.
                    with suppress(psutil.NoSuchProcess):
                        self._process.suspend()
                        grow_to(granted)
                        self._process.resume()

        if not self._idle_bytes:
            self._watched(poll, self._read_length)
            self._idle_bytes = self._resident()
        poll()
        length = self._watched(poll, self._ask, job)
        if length < 0:
            text = self._replies.read(-length).decode().strip()
            raise LimitExceeded("the solver's set-up ran out of memory") if "Memory" in text else RuntimeError(text)
        reply_bytes = length
        poll()
        block = torch.empty(length, dtype=torch.uint8, device="cpu")
        self._watched(call.check, self._read_into, array_of(block))
        return block


_idle: list[_Helper] = []
_busy: set[_Helper] = set()


def _take() -> _Helper:
    with suppress(IndexError):
        while not (helper := _idle.pop()).is_reusable:
            helper.end()
        return helper
    return _Helper()


def run(call: KernelCall, job: tuple[Any, ...], grow_to: Callable[[int], None]) -> Tensor:
    """The packed result of `host.jobs.run`, in the host's memory. `grow_to` reserves a total of that memory."""
    _busy.add(helper := _take())
    try:
        block = helper.run(call, job, grow_to, is_spare=len(_busy) > 1)
    except BaseException:
        helper.end()
        raise
    finally:
        _busy.discard(helper)
    if _idle:
        helper.end()
    else:
        _idle.append(helper)
    return block
