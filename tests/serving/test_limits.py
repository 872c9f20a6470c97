"""Admission, the queue, and clients that stall."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import gradwire
from gradwire import Coo
from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.v1.program_pb2 import ProgramRequest
from tests.serving import raw
from tests.serving.helpers import METRICS, assert_serves, finish_upload, holding_memory
from tests.support.servers import Server, wait_until

pytestmark = pytest.mark.usefixtures("whole_calls")

# A call on this many MiB needs more than half of the limit, so two cannot run together.
HALF = 30


@pytest.fixture(scope="module")
def small():
    with Server("--memory-limit", "128MiB", "--queue-limit", 2, "--stall-timeout", 120, *METRICS) as server:
        yield server


@pytest.fixture
def remote(small):
    with small.connect() as client:
        yield client
        wait_until(lambda: client.info().memory_reserved == 0)


@pytest.fixture(scope="module")
def impatient():
    with Server("--stall-timeout", 1, "--cache-idle", 1, *METRICS) as server:
        yield server


def queued(server):
    return server.metric("gradwire_queued_calls")


def ones(mebibytes):
    return np.ones(mebibytes << 18, np.float32)


def fills_in(remote, n=20_000):
    line = np.stack([np.arange(n), np.zeros(n, int)])
    return remote.sparse.mm(Coo(line, np.ones(n), (n, 1)), Coo(line[::-1], np.ones(n), (1, n)))


NEVER_FITS = {
    "to_dense": lambda remote: remote.to_dense(Coo(np.zeros((2, 1), int), np.ones(1), (10**6, 10**6))),
    "padded FFT": lambda remote: remote.fft.fft(np.ones(4), n=2**40),
    "fill-in": fills_in,
    "large upload": lambda remote: remote.neg(np.broadcast_to(np.float32(1), (2**38,))),
    "intermediate": lambda remote: remote.fuse(lambda x: remote.sum(x[:, None] * x))(np.ones(10**5)),
}


@pytest.mark.parametrize("name", NEVER_FITS)
def test_a_call_that_can_never_fit_is_refused_with_both_numbers(remote, name):
    with pytest.raises(gradwire.LimitExceeded, match=r"needs [\d.]+ [GT]iB of memory, but .* limit is 128 MiB"):
        NEVER_FITS[name](remote)
    assert_serves(remote)


def test_a_call_that_fits_later_waits_while_small_ones_pass(small, remote):
    with ThreadPoolExecutor() as pool, holding_memory(small, HALF) as slow:
        waiting = pool.submit(remote.neg, ones(HALF))
        wait_until(lambda: queued(small) == 1)
        assert_serves(remote)
        assert not waiting.done()
        assert finish_upload(slow, HALF) == HALF << 20
        assert (waiting.result() == -1).all()


def test_a_wait_ends_at_the_deadline(small):
    with holding_memory(small, HALF), small.connect(timeout=1.5) as remote:
        with pytest.raises(gradwire.DeadlineExceeded):
            remote.neg(ones(HALF))
        wait_until(lambda: queued(small) == 0)


def test_a_full_queue_says_busy_and_the_client_tries_again(small, remote):
    def refusals():
        return small.metric("gradwire_errors_total", reason="busy")

    before = refusals()
    with ThreadPoolExecutor(3) as pool:
        with holding_memory(small, HALF):
            calls = [pool.submit(remote.neg, ones(HALF)) for _ in range(3)]
            wait_until(lambda: refusals() > before + 1)
            assert queued(small) == 2
        assert all((call.result() == -1).all() for call in calls)


def test_a_call_that_is_cancelled_leaves_the_queue(small):
    with holding_memory(small, HALF):
        with raw.Call(small.address, "NegForward", UnaryRequest(x=raw.announced(HALF << 18))):
            wait_until(lambda: queued(small) == 1)
        wait_until(lambda: queued(small) == 0)


def test_the_cache_gives_way_to_a_call_and_its_pins_still_work(remote):
    pins = [remote.pin(ones(10)) for _ in range(6)]
    assert remote.info().cache_bytes > 60 << 20
    remote.neg(ones(HALF))
    assert remote.info().cache_bytes < 60 << 20
    assert [remote.sum(pin) for pin in pins] == [10 << 18] * 6


def assert_dropped(server, call):
    before = server.metric("gradwire_stalled_calls_total")
    with call:
        wait_until(lambda: server.metric("gradwire_stalled_calls_total") > before)
        wait_until(lambda: server.metric("gradwire_memory_reserved_bytes") == 0)
        assert call.finish().code() is grpc.StatusCode.CANCELLED


def test_a_stalled_upload_is_dropped_and_its_memory_freed(impatient):
    header = UnaryRequest(x=raw.announced(1 << 22))
    assert_dropped(impatient, raw.Call(impatient.address, "NegForward", header, raw.chunk(1000)))


def test_a_stream_that_never_sends_a_header_is_dropped(impatient):
    assert_dropped(impatient, raw.Call(impatient.address, "NegForward"))


def test_a_reader_that_never_reads_is_dropped_and_its_memory_freed(impatient):
    nodes = [{"pad": {"x": {"ref": 0}, "pad": [0, 1 << 24]}}]
    header = ProgramRequest(inputs=[raw.dense([1])], program={"nodes": nodes, "outputs": [1]})
    assert_dropped(impatient, raw.Call(impatient.address, "ProgramForward", header))


def test_a_trickle_counts_as_a_stall(impatient):
    with raw.Call(impatient.address, "NegForward", UnaryRequest(x=raw.announced(1 << 22))) as call:
        wait_until(lambda: call.send(raw.chunk(1)) or call.replies.done())
        assert call.replies.code() is grpc.StatusCode.CANCELLED


def test_a_client_outlives_its_idle_stream_and_its_expired_pin(impatient):
    with impatient.connect() as remote:
        pin = remote.pin(np.ones(3))
        assert remote.sum(pin) == 3
        time.sleep(1.4)
        assert remote.info().cache_entries == 0
        assert remote.sum(pin) == 3


FEW_THREADS = """
from gradwire_server import cli
from gradwire_server.serving import server
server._KEPT_STREAMS, server._RUNNING_CALLS = 1, 2
cli.main()
"""


def test_a_stream_beyond_the_last_thread_is_busy_and_the_threads_come_back(start_server):
    server = start_server("--queue-limit", 1, *METRICS, launcher=("-c", FEW_THREADS))
    with server.connect() as remote, ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(raw.Call(server.address, "NegForward"))
        wait_until(lambda: server.metric("gradwire_open_streams") == 4)
        assert raw.reason(raw.call(server.address, "NegForward")) == "busy"
        assert remote.info().memory_reserved == 0
        stack.close()
        assert_serves(remote)
