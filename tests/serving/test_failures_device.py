"""A device that runs out of memory or breaks, and a kernel with a bug."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import gradwire
from gradwire import Coo
from tests.serving.helpers import METRICS, assert_serves, health_of, holding_memory
from tests.support import needs
from tests.support.servers import DEVICE, wait_until

ROOM = 512 << 20
# An address-space limit would also count holes in the heap, which hold no memory, so large blocks stay out of it.
WITHOUT_HOLES = """
from gradwire_server.memory import heap
from gradwire_server import cli
allow_growth = heap.allow_growth
heap.allow_growth = lambda is_allowed: allow_growth(False)
cli.main()
"""
# An address-space limit means nothing to a GPU, so there torch's allocator is capped instead.
CAPPED_GPU = f"""
import torch
from gradwire_server import cli
device = torch.device({DEVICE!r}).index or 0
torch.cuda.set_per_process_memory_fraction({ROOM} / torch.cuda.mem_get_info(device)[1], device)
cli.main()
"""


def test_running_out_of_memory_empties_the_cache_tries_again_and_then_refuses(start_server):
    needs.linux()
    launcher = ("-c", WITHOUT_HOLES if DEVICE == "cpu" else CAPPED_GPU)
    # The limit promises more than there is, as when another program has taken the device's memory.
    server = start_server("--memory-limit", "64GiB", *METRICS, launcher=launcher, fresh=True)
    with server.connect() as remote:
        total = remote.fuse(lambda n: remote.sum(remote.to_dense(Coo(np.zeros((1, 1), int), np.ones(1), (n // 8,)))))
        assert total(1 << 20) == 1
        if DEVICE == "cpu":
            process = psutil.Process(server.process.pid)
            process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + ROOM, resource.RLIM_INFINITY))
        pin = remote.pin(np.ones(ROOM * 5 // 8 // 8))
        assert total(ROOM // 2) == 1
        assert (server.metric("gradwire_out_of_memory_total"), remote.info().cache_entries) == (1, 0)
        with pytest.raises(gradwire.LimitExceeded, match="ran out of memory"):
            total(2 * ROOM)
        with pytest.raises(gradwire.LimitExceeded, match="ran out of memory"):
            remote.sum(np.broadcast_to(1.0, (ROOM // 7,)))
        assert remote.sum(pin) == ROOM * 5 // 8 // 8


def test_a_bug_in_a_kernel_fails_that_call_alone(faulty):
    with faulty.connect() as remote:
        with pytest.raises(gradwire.ServerError, match="a bug in a kernel"):
            remote.sqrt(np.ones(1))
        assert_serves(remote)
    assert "Traceback" in faulty.log()
    assert faulty.metric("gradwire_calls_total", rpc="SqrtForward") == 1


def test_a_broken_device_fails_health_and_exits_and_other_calls_carry_over(faulty):
    with faulty.connect() as remote, ThreadPoolExecutor() as pool:
        with holding_memory(faulty, 1):
            with pytest.raises(gradwire.ServerError, match="device-side assert"):
                remote.tanh(np.ones(1))
            wait_until(lambda: health_of(faulty.health_address) == "NOT_SERVING")
        later = pool.submit(assert_serves, remote)
        assert faulty.process.wait(30) == 70
        faulty.restart()
        later.result()
