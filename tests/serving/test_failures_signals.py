"""Ctrl-C on the client, timeouts, and SIGTERM on the server."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gradwire
from tests.serving import raw
from tests.serving.helpers import HEALTH, assert_serves, finish_upload, health_of, holding_memory, script
from tests.support.servers import wait_until

INTERRUPTED = """
    import signal, sys, numpy as np, gradwire
    signal.signal(signal.SIGINT, signal.default_int_handler)
    remote = gradwire.connect(sys.argv[1])
    try:
        remote.relu(np.ones(1))
    except KeyboardInterrupt:
        print("interrupted, then", remote.abs(np.array(-3)))
    signal.pause()
"""


def is_computing(server):
    return server.metric("gradwire_memory_reserved_bytes") > 0


def test_ctrl_c_cancels_the_call_and_leaves_the_client_usable(faulty):
    with script(INTERRUPTED, faulty.address) as client:
        wait_until(lambda: is_computing(faulty))
        client.send_signal(signal.SIGINT)
        assert client.stdout.readline() == "interrupted, then 3\n"
        wait_until(lambda: not is_computing(faulty))


def test_a_killed_client_frees_its_call(faulty):
    with script(INTERRUPTED, faulty.address):
        wait_until(lambda: is_computing(faulty))
    wait_until(lambda: not is_computing(faulty))


def test_the_timeout_ends_the_work_on_both_sides(faulty):
    with faulty.connect(timeout=1.5) as remote:
        with pytest.raises(gradwire.DeadlineExceeded):
            remote.relu(np.ones(1))
        wait_until(lambda: not is_computing(faulty))
        assert_serves(remote)


def test_close_fails_the_calls_of_other_threads(faulty):
    with ThreadPoolExecutor() as pool, faulty.connect() as remote:
        call = pool.submit(remote.relu, np.ones(1))
        wait_until(lambda: is_computing(faulty))
    with pytest.raises(gradwire.Unavailable, match="has been closed"):
        call.result()


def test_sigterm_fails_readiness_finishes_the_calls_under_way_and_exits_0(start_server):
    server = start_server(*HEALTH)
    with server.connect() as idle, holding_memory(server, 16) as call:
        assert_serves(idle)
        server.process.terminate()
        wait_until(lambda: health_of(server.health_address) == "NOT_SERVING")
        assert health_of(server.health_address, "gradwire.v1.OpsService") == "NOT_SERVING"
        assert finish_upload(call, 16) == 16 << 20
        assert server.process.wait(20) == 0


def test_a_draining_server_does_not_cancel_a_reply_that_is_still_on_its_way(start_server):
    server = start_server()
    with holding_memory(server, 8) as call:
        server.process.terminate()
        call.send(*[raw.chunk(1 << 20)] * 8)
        received = 0
        while received < 8 << 20:
            received += len(next(call.replies).chunk)
        # The server cannot tell this from a link that takes so long to deliver the last chunk.
        time.sleep(0.5)
        assert call.finish() == []
        assert server.process.wait(20) == 0


def test_the_drain_timeout_bounds_the_wait(start_server):
    server = start_server("--drain-timeout", 0.5, "--stall-timeout", 100)
    with holding_memory(server, 1):
        server.process.terminate()
        assert server.process.wait(20) == 0
