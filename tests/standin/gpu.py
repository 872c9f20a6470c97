"""A stand-in GPU, as the tests see it: the environment that puts a process on it, and its registers.

The process runs torch's real CUDA build, linked to stubs of NVIDIA's libraries. torch's host code and allocator run,
and so do Triton's compiler and launcher. That shows launches, waits, memory, illegal grids and missing kernels.
It shows nothing of a GPU's speed or arithmetic, of cuDNN, or of the workspaces of cuFFT and cuSPARSE.
"""

import ctypes
import mmap
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

from tests.standin.build import HOME, LIBRARIES, PACKAGES
from tests.support.servers import ROOT, Server, clean_environment
from tests.support.zygote import Forked, Zygote

_COUNTERS = ("launches", "waits", "uploads", "illegal_launches")


class Registers(ctypes.Structure):
    """The stand-in writes the counters and the bytes that the process holds. A test writes the last three:

    the bytes that other programs hold, whether the default stream is stuck in a kernel, and whether one has crashed.
    """

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (*_COUNTERS, "held_bytes", "peak_bytes", "foreign_bytes", "is_stalled", "has_faulted")
    )

    @classmethod
    def at(cls, path):
        with open(path, "r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    @classmethod
    def of_this_process(cls):
        return cls.at(os.environ["STANDIN_REGISTERS"])

    @contextmanager
    def counting(self):
        """Gives what each counter gained within the block."""
        before, gained = {name: getattr(self, name) for name in _COUNTERS}, SimpleNamespace()
        yield gained
        vars(gained).update({name: getattr(self, name) - count for name, count in before.items()})


class StandIn:
    """For one process. A `dry` one holds no data, so any size is free, and whatever is read from it is zero."""

    def __init__(self, *, dry):
        self._file = tempfile.NamedTemporaryFile(prefix="gradwire-standin-")  # noqa: SIM115
        self._file.truncate(ctypes.sizeof(Registers))
        self.registers = Registers.at(self._file.name)
        self.environment = {
            "STANDIN_REGISTERS": self._file.name,
            **({"STANDIN_DRY": "1"} if dry else {}),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGES), os.environ.get("PYTHONPATH")])),
            "PYTHONPYCACHEPREFIX": str(HOME / "bytecode"),
            "LD_LIBRARY_PATH": str(LIBRARIES),
            "TRITON_LIBCUDA_PATH": str(LIBRARIES),
            "TRITON_CACHE_DIR": str(HOME / "triton"),
            # What a CPU computes here is small, and a second thread would only wait for a core.
            "OMP_NUM_THREADS": "1",
            # torch would save the stubs' empty binaries where a real GPU later finds them.
            "USE_PYTORCH_KERNEL_CACHE": "0",
        }

    def serve(self, *flags, env=None, fresh=False):
        """A `fresh` one starts as a user's does, and any other is forked."""
        launcher, zygote = ("-m", "tests.standin.server"), None if fresh else _zygote("server")
        return Server("--device", "cuda", *flags, launcher=launcher, env=self.environment | (env or {}), zygote=zygote)

    def run(self, module, *arguments, **variables):
        """Runs a module as a program, and gives what it prints."""
        command = [sys.executable, "-m", module, *map(str, arguments)]
        environment = clean_environment(**self.environment, **variables)
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def fork(self, settings, module, *arguments):
        """As `run`, without the imports' time. torch has the `settings` of a "server", or its "defaults"."""
        with tempfile.TemporaryFile("w+") as log:
            process = Forked(_zygote(settings), ["-m", module, *map(str, arguments)], self.environment, log)
            try:
                printed = process.stdout.read()
                status = process.wait()
            finally:
                process.kill()
                process.stdout.close()
            log.seek(0)
            assert status == 0, printed + log.read()
        return printed


@cache
def _zygote(settings):
    # The zygote needs registers too, for as long as it takes to load.
    gpu = StandIn(dry=False)
    environment = clean_environment(**gpu.environment, GRADWIRE_TEST_DEVICE="cuda")
    return Zygote(environment, ROOT, ("-m", "tests.standin.zygote", settings))
