"""A server that is a child of this process, for callers who give no address."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from gradwire.transport import private_names
from gradwire.transport.targets import Target
from gradwire_protos.errors import Unavailable
from gradwire_protos.wire.addresses import MAX_SOCKET_PATH, has_unix_sockets
from gradwire_protos.wire.private_folder import HOST

_START_SECONDS = 120
_SOCKET = "server.sock"
# The other variables are meant for a shared server, and would lock this client out or take that server's ports.
_INHERITED = tuple(f"GRADWIRE_SERVER_{name}" for name in ("DEVICE", "MEMORY_LIMIT", "CACHE_LIMIT", "CACHE_IDLE"))


def _private_folder() -> Path:
    """Only its owner can enter it, which is what keeps other users from the socket or the key."""
    longest = os.path.join(tempfile.gettempdir(), "gradwire-12345678", _SOCKET)
    is_too_long = has_unix_sockets() and len(os.fsencode(longest)) > MAX_SOCKET_PATH
    return Path(tempfile.mkdtemp(prefix="gradwire-", dir="/tmp" if is_too_long else None))


def _clean_up(owner: int, folder: Path, processes: list[subprocess.Popen[bytes]]) -> None:
    if os.getpid() == owner:
        for process in processes:
            # It holds nothing worth a graceful end.
            process.kill()
            process.wait()
        shutil.rmtree(folder, ignore_errors=True)


class PrivateServer:
    def __init__(self) -> None:
        if importlib.util.find_spec("torch") is None:
            raise Unavailable(
                "no address was given, and a private server needs torch: "
                "pass an address, set GRADWIRE_ADDRESS, or install gradwire with its server extra"
            )
        self._folder = folder = _private_folder()
        # See `private_names`. Without a socket, it is known once the server has made its certificate.
        self.name = f"unix:{folder / _SOCKET}" if has_unix_sockets() else None
        self._flags = (
            ["--listen", self.name] if self.name else ["--listen", f"{HOST}:0", "--private-folder", str(folder)]
        )
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self.stop = weakref.finalize(self, _clean_up, self._owner, folder, self._processes)

    def reach(self, target: Target) -> Target | None:
        """The way to the server, which is started if it does not run. A forked child leaves that to its parent."""
        if os.getpid() == self._owner:
            with self._lock:
                if self.stop.alive and not (self._processes and self._processes[0].poll() is None):
                    self._start()
                    self.name = self.name or private_names.tls_name(self._folder)
        return private_names.located(self.name, target) if self.name else None

    def _start(self) -> None:
        environment = {k: v for k, v in os.environ.items() if k in _INHERITED or not k.startswith("GRADWIRE_SERVER_")}
        # -P keeps the working directory's modules from shadowing the server's.
        command = [sys.executable, "-P", "-m", "gradwire_server", *self._flags, "--parent", str(self._owner)]
        with tempfile.TemporaryFile() as log:
            # In a session of its own, or on Windows a group, the terminal's Ctrl-C does not reach it.
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self._processes[:] = [process]
            assert process.stdout is not None
            is_ready = False
            # Windows cannot wait on a pipe with a timeout, but the server's end closes the pipe.
            timeout = threading.Timer(_START_SECONDS, process.kill)
            try:
                timeout.start()
                is_ready = process.stdout.readline().startswith(b"listening on ")
            finally:
                timeout.cancel()
                process.stdout.close()
                if not is_ready:
                    process.kill()
                    process.wait()
            if not is_ready:
                log.seek(0)
                reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"the private server did not start: {reason or 'it gave no reason'}")
