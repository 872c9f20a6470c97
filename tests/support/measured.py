"""A real server that reports the most memory it has held on its device, be that the CPU or a GPU."""

import os
import signal

from gradwire_server import cli
from tests.support import needs
from tests.support.servers import DEVICE, Server, peak_resident_bytes, reset_peak_resident_bytes


class MeasuredServer(Server):
    def __init__(self, *flags, **options):
        needs.linux()
        super().__init__(*flags, launcher=("-m", __name__), fresh=True, **options)

    def peak_bytes(self):
        """The peak since this was last asked."""
        self.process.send_signal(signal.SIGUSR1)
        return int(self.process.stdout.readline())

    def held_bytes(self):
        self.peak_bytes()
        return self.peak_bytes()


def _report_peak(number, frame):
    if DEVICE == "cpu":
        peak = peak_resident_bytes(os.getpid())
        reset_peak_resident_bytes(os.getpid())
    else:
        # Not at the top: the server prepares the environment and the heap before torch loads.
        import torch

        peak = torch.cuda.max_memory_allocated(DEVICE)
        torch.cuda.reset_peak_memory_stats(DEVICE)
    print(peak, flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _report_peak)
    cli.main()
