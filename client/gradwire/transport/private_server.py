"""A server that is a child of this process, for callers who give no address."""

import importlib.util
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from gradwire_protos.errors import Unavailable
from gradwire_protos.wire.addresses import MAX_SOCKET_PATH

_START_SECONDS = 120
_SOCKET = "server.sock"
# The other variables are meant for a shared server, and would lock this client out or take that server's ports.
_INHERITED = tuple(f"GRADWIRE_SERVER_{name}" for name in ("DEVICE", "MEMORY_LIMIT", "CACHE_LIMIT", "CACHE_IDLE"))


def _private_folder() -> Path:
    """Only its owner can enter it, which is what keeps other users from the socket."""
    longest = os.path.join(tempfile.gettempdir(), "gradwire-12345678", _SOCKET)
    return Path(
        tempfile.mkdtemp(prefix="gradwire-", dir=None if len(os.fsencode(longest)) <= MAX_SOCKET_PATH else "/tmp")
    )


def _clean_up(owner: int, folder: Path, processes: list[subprocess.Popen[bytes]]) -> None:
    if os.getpid() == owner:
        for process in processes:
            # It holds nothing worth a graceful end.
            process.kill()
            process.wait()
        shutil.rmtree(folder, ignore_errors=True)


def is_serving(address: str) -> bool:
    """Whether a private server of this user's still listens there. Once it has ended, anyone can take its path."""
    path = Path(address.removeprefix("unix:"))
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        return path.parent.lstat().st_uid == os.getuid() and not probe.connect_ex(str(path))
    return False


class PrivateServer:
    def __init__(self) -> None:
        if importlib.util.find_spec("torch") is None:
            raise Unavailable(
                "no address was given, and a private server needs torch: "
                "pass an address, set GRADWIRE_ADDRESS, or install gradwire with its server extra"
            )
        folder = _private_folder()
        self.address = f"unix:{folder / _SOCKET}"
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(self, _clean_up, self._owner, folder, self._processes)

    def ensure_running(self) -> None:
        """Starts the server, or starts it again. A forked child leaves that to its parent."""
        if os.getpid() != self._owner:
            return
        with self._lock:
            if self.stop.alive and not (self._processes and self._processes[0].poll() is None):
                self._start()

    def _start(self) -> None:
        environment = {k: v for k, v in os.environ.items() if k in _INHERITED or not k.startswith("GRADWIRE_SERVER_")}
        # -P keeps the working directory's modules from shadowing the server's.
        command = [
            sys.executable,
            "-P",
            "-m",
            "gradwire_server",
            "--listen",
            self.address,
            "--parent",
            str(self._owner),
        ]
        with tempfile.TemporaryFile() as log:
            # In a session of its own, the terminal's Ctrl-C does not reach it.
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
            self._processes[:] = [process]
            assert process.stdout is not None
            is_ready = False
            try:
                if select.select([process.stdout], [], [], _START_SECONDS)[0]:
                    is_ready = process.stdout.readline().startswith(b"listening on ")
            finally:
                process.stdout.close()
                if not is_ready:
                    process.kill()
                    process.wait()
            if not is_ready:
                log.seek(0)
                reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"the private server did not start: {reason or 'it gave no reason'}")
