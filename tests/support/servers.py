"""Real server processes on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from functools import cache
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

import gradwire
from tests.support.zygote import Forked, Zygote

ROOT = Path(__file__).resolve().parents[2]
DEVICE = os.environ.get("GRADWIRE_TEST_DEVICE", "cpu")


def clean_environment(**extra):
    return {**{k: v for k, v in os.environ.items() if not k.startswith("GRADWIRE_")}, **extra}


def shell_environment(**extra):
    """With this Python's scripts first on PATH."""
    return clean_environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **extra)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@cache
def _zygote_of(pid):
    """A forked child of the tests must not share its parent's."""
    return Zygote(clean_environment(), ROOT)


class Server:
    """`launcher` is what follows `python` on the command line, ahead of the flags.

    Under pytest, a server is forked from a process that has imported torch. A `fresh` one starts as a user's does,
    which a test of its resident memory needs. One that needs other libraries names a `zygote` that has loaded them.
    """

    may_fork = False
    _forking = threading.Lock()

    def __init__(
        self, *flags, listen="127.0.0.1:0", env=None, launcher=("-m", "gradwire_server"), fresh=False, zygote=None
    ):
        self._arguments = [*launcher, "--device", DEVICE, *map(str, flags)]
        self._variables = env or {}
        # Other variables may be read as a library loads.
        is_ordinary = all(name.startswith("GRADWIRE_SERVER_") for name in self._variables)
        if self.may_fork and is_ordinary and not (fresh or zygote):
            with self._forking:
                zygote = _zygote_of(os.getpid())
        self._zygote = zygote
        self._log = tempfile.NamedTemporaryFile(prefix="gradwire-log-")  # noqa: SIM115
        self.address = listen
        self.start()

    def start(self):
        """Starts the process, on the same address as before if it has run already."""
        command = [*self._arguments, "--listen", self.address, "--parent"]
        if self._zygote:
            self.process = Forked(self._zygote, [*command, str(self._zygote.pid)], self._variables, self._log)
        else:
            self.process = subprocess.Popen(
                [sys.executable, *command, str(os.getpid())],
                env=clean_environment(**self._variables),
                cwd=ROOT,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
            )
        self.address = self._read_address("listening")
        self.health_address = self._read_address("health") if "--health-listen" in command else None
        self.metrics_address = self._read_address("metrics") if "--metrics-listen" in command else None

    def _read_address(self, role):
        line = self.process.stdout.readline()
        assert line.startswith(f"{role} on "), f"the server printed {line!r} and logged {self.log()}"
        return line.removeprefix(f"{role} on ").strip()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def restart(self):
        self.kill()
        self.start()

    def connect(self, **options):
        return gradwire.connect(self.address, **{"timeout": 120, **options})

    def log(self):
        return Path(self._log.name).read_text()

    def resident_bytes(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def metrics_page(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics") as page:
            return page.read().decode()

    def samples(self, name):
        # Parsing the whole page would take a tenth of a second.
        lines = [line for line in self.metrics_page().splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(sample.value for sample in self.samples(name) if labels.items() <= sample.labels.items())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._log.close()


def peak_resident_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)


def reset_peak_resident_bytes(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")
