"""A process that has imported torch and the kernels, and forks a server on request, in a twentieth of a start's time.

`multiprocessing`'s fork server would do the same, but its children outlive a test run that is killed.
"""

import gc
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle

_PRELOADED = (
    "gradwire_server.devices",
    "gradwire_protos.wire.rpcs",
    "prometheus_client",
    "psutil",
    "structlog",
    # Autograd imports this, and with it SymPy, on first use.
    "torch.fx.experimental.symbolic_shapes",
)


class Zygote:
    """It ends with the process that made it, and so do servers that are given its `pid` as their `--parent`."""

    def __init__(self, environment, folder, launcher=("-m", __name__)):
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, *launcher, str(theirs.fileno())]
            self._process = subprocess.Popen(command, env=environment, cwd=folder, pass_fds=[theirs.fileno()])
        self.pid = self._process.pid
        self._requests = Connection(ours.detach())
        self._lock = threading.Lock()
        assert self._requests.recv() == "loaded"

    def ask(self, request, *files):
        with self._lock:
            self._requests.send(request)
            for descriptor in files:
                send_handle(self._requests, descriptor, self.pid)
            return self._requests.recv()


class Forked:
    """`python *arguments`, with as much of `subprocess.Popen` as tests use."""

    def __init__(self, zygote, arguments, environment, stderr):
        self._zygote, self.returncode = zygote, None
        reader, writer = os.pipe()
        self.pid = zygote.ask((arguments, environment), writer, stderr.fileno())
        os.close(writer)
        self.stdout = os.fdopen(reader)

    def poll(self):
        if self.returncode is None:
            self.returncode = self._zygote.ask(self.pid)
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become(arguments, environment, outputs, prepare):
    status = 1
    try:
        for standard, descriptor in enumerate(outputs, 1):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        os.environ.update(environment)
        prepare()
        option, program, *flags = arguments
        sys.argv = [option, *flags]
        if option == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, {"__name__": "__main__"})
        sys.stdout.flush()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _answer(requests, prepare):
    """A request is a program to start, or the pid of one whose exit status is wanted."""
    statuses = {}
    requests.send("loaded")
    while True:
        request = requests.recv()
        if isinstance(request, int):
            if request not in statuses and (found := os.waitpid(request, os.WNOHANG))[0]:
                statuses[request] = os.waitstatus_to_exitcode(found[1])
            requests.send(statuses.get(request))
            continue
        outputs = [recv_handle(requests), recv_handle(requests)]
        if not (pid := os.fork()):
            requests.close()
            _become(*request, outputs, prepare)
        for descriptor in outputs:
            os.close(descriptor)
        statuses.pop(pid, None)
        requests.send(pid)


def preload_server():
    from gradwire_server import cli

    os.environ.update({**cli.ENVIRONMENT, **os.environ})
    for module in _PRELOADED:
        import_module(module)


def serve(prepare=lambda: None):
    """Each child calls `prepare` in its own environment, ahead of its program."""
    # A collection in a child would write to every object that it walks, and so copy the page.
    gc.freeze()
    gc.enable()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _answer(Connection(int(sys.argv[-1])), prepare)
    os._exit(0)


if __name__ == "__main__":
    gc.disable()
    preload_server()
    serve()
