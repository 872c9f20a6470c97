"""Counts the launches and the memory of a warm step of each job: through a server, and on torch's own `cuda`.

python -m tests.standin.counts [WORDS]    # prints the table in docs/gpu.md, or its rows that have one of these words
"""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import torch

from tests.standin.gpu import Registers, StandIn
from tests.standin.jobs import JOBS

# The first steps make the optimizer's state, and try the kernels.
_WARM_UP = 3


def _count(step, registers, release_memory):
    """The peak is what torch's allocator takes from the device, from a start with nothing cached."""
    for _ in range(_WARM_UP):
        step()
    release_memory()
    registers.peak_bytes = registers.held_bytes
    step()
    with registers.counting() as counted:
        step()
    assert not registers.illegal_launches
    return {"launches": counted.launches, "peak": registers.peak_bytes}


def _of_torch(name):
    torch.backends.cudnn.enabled = False
    return _count(JOBS[name]("cuda"), Registers.of_this_process(), torch.cuda.empty_cache)


def _release_memory(server):
    server.process.send_signal(signal.SIGRTMIN)
    assert server.process.stdout.readline() == "released\n"


def _of_server(name):
    gpu = StandIn(dry=True)
    # A checkpoint launches nothing, and would download gigabytes of zeros.
    never_due = patch("gradwire.runtime.checkpoints.Schedule.is_due", return_value=False)
    with gpu.serve() as server, server.connect() as remote, never_due:
        step = JOBS[name](remote.device)
        # A loss comes back before its step has ended, or is known from the last one.
        counted = _count(lambda: (step(), remote.sync()), gpu.registers, partial(_release_memory, server))
        assert not [state for state in remote.info().kernels.values() if state.startswith("plain")]
    return counted


def theirs_and_ours(name):
    """Each in a new process, whose allocator has no past."""
    with ThreadPoolExecutor() as pool:
        theirs = pool.submit(StandIn(dry=True).fork, "defaults", __spec__.name, "--local", name)
        ours = _of_server(name)
    return json.loads(theirs.result()), ours


def _print_table(words):
    print("| Work | Launches: torch | ours | Peak MiB: torch | ours |\n|---|---|---|---|---|")
    for name in (name for name in JOBS if any(word in name for word in words)):
        pair = theirs_and_ours(name)
        figures = [*(each["launches"] for each in pair), *(each["peak"] >> 20 for each in pair)]
        print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--local"]:
        print(json.dumps(_of_torch(sys.argv[2])))
    else:
        _print_table(sys.argv[1:] or [""])
