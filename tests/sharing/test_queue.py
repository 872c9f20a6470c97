"""A large call among many small ones."""

import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.serving.helpers import METRICS, assert_serves, finish_upload, holding_memory
from tests.support.servers import wait_until


@pytest.fixture
def server(start_server):
    return start_server("--memory-limit", "160MiB", *METRICS)


@pytest.mark.usefixtures("whole_calls")
def test_a_lasting_crowd_of_small_calls_gives_a_large_one_its_turn(server):
    """Each small call is admitted before the one ahead of it ends, so without a rule one would always be under way."""
    stop = threading.Event()

    def crowd():
        calls = 0
        with ThreadPoolExecutor() as pool, ExitStack() as stack:
            current = stack.enter_context(holding_memory(server, 1))
            while not stop.wait(0.05):
                following = pool.submit(stack.enter_context, holding_memory(server, 1))
                # If the server holds the next one back, it is because the large call's turn has come.
                futures.wait([following], 1)
                finish_upload(current, 1)
                current, calls = following.result(), calls + 1
        return calls

    with ThreadPoolExecutor() as pool, server.connect(timeout=30) as remote:
        crowded = pool.submit(crowd)
        try:
            wait_until(lambda: server.metric("gradwire_compute_seconds_count") > 2)
            assert (remote.neg(np.ones(73 << 18, np.float32)) == -1).all()
        finally:
            stop.set()
        assert crowded.result() > 2


@pytest.mark.usefixtures("whole_calls")
def test_small_calls_go_on_while_the_large_one_has_to_wait_for_an_earlier_call_anyway(server):
    with ThreadPoolExecutor() as pool, server.connect(timeout=30) as remote, holding_memory(server, 50) as earlier:
        large = pool.submit(remote.neg, np.ones(40 << 18, np.float32))
        wait_until(lambda: server.metric("gradwire_queued_calls"))
        # By then it is overdue.
        assert not futures.wait([large], 2.5).done
        assert_serves(remote)
        assert not large.done()
        finish_upload(earlier, 50)
        assert (large.result() == -1).all()
