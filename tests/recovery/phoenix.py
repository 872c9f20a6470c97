"""A real server that is back within a fraction of a second of being killed, and a relay that kills it on cue.

Run as a module, this is the supervisor: it imports torch once, and forks a new server whenever the last has died.
"""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests.support.relay import Relay, Traffic
from tests.support.servers import Server, free_port


class Phoenix(Server):
    def __init__(self, *flags):
        super().__init__(
            *flags, listen=f"127.0.0.1:{free_port()}", launcher=("-m", "tests.recovery.phoenix"), fresh=True
        )
        self.deaths = 0

    def serving(self):
        return psutil.Process(self.process.pid).children()

    def strike(self):
        """Kills the server that is running, if one is."""
        for child in self.serving():
            with suppress(psutil.NoSuchProcess):
                child.kill()
                self.deaths += 1
                while child.is_running():
                    time.sleep(0.001)

    @contextmanager
    def struck_every(self, seconds):
        stop = threading.Event()

        def strike_until_stopped():
            while not stop.wait(seconds):
                self.strike()

        thread = threading.Thread(target=strike_until_stopped)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


class _Tripwire(Traffic):
    """Counts the blocks that cross a relay. Each of the `fatal` ones is lost, and the server is killed."""

    def __init__(self, server, fatal):
        vars(self).update(server=server, fatal=set(fatal), blocks=0)

    def __setattr__(self, name, total):
        is_data = name in ("sent", "received") and total - getattr(self, name) > _LONGEST_CONTROL_BLOCK
        super().__setattr__(name, total)
        if is_data:
            vars(self)["blocks"] += 1
            if self.blocks in self.fatal:
                self.server.strike()
                raise OSError


# Pings, window updates and settings are shorter than this.
_LONGEST_CONTROL_BLOCK = 60


@contextmanager
def cut_at(server, blocks):
    """A client whose server dies as each of these blocks of data passes, counted in both directions."""
    import gradwire

    with Relay(server.address) as relay, gradwire.connect(relay.address, timeout=60) as client:
        relay.traffic = wire = _Tripwire(server, blocks)
        yield client, wire
        wire.fatal.clear()


def _supervise():
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import scipy.sparse  # noqa: F401
    import torch

    # Autograd imports half of torch on first use.
    torch.ones(1, requires_grad=True).backward(torch.ones(1))
    parent = int(sys.argv[-1])
    sys.argv[-1] = str(os.getpid())
    while os.getppid() == parent:
        if not (child := os.fork()):
            from gradwire_server import cli

            cli.main()
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            return
        # Nobody reads the later servers' addresses.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


if __name__ == "__main__":
    _supervise()
