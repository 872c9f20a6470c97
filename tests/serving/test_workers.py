"""The fixed set of threads that compute."""

import time
from contextlib import ExitStack

import numpy as np
import pytest

import gradwire
from gradwire_protos.v1.ops_pb2 import ShiftRequest
from gradwire_protos.v1.program_pb2 import ProgramRequest
from tests.serving import raw
from tests.serving.helpers import METRICS, assert_serves
from tests.support.relay import Relay
from tests.support.servers import Server, wait_until

LONG = 1 << 22


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("workers") / "tokens"
    tokens.write_text("greedy\nmodest\n")
    with Server("--workers", 2, "--token-file", tokens, *METRICS, launcher=("-m", "tests.serving.faulty")) as running:
        yield running


def endless_call(server, token):
    nodes = [{"pad": {"x": {"ref": 0}, "pad": [0, LONG]}}, {"relu": {"x": {"ref": 1}}}]
    header = ProgramRequest(inputs=[raw.dense([1])], program={"nodes": nodes, "outputs": [2]})
    return raw.Call(server.address, "ProgramForward", header, token=token)


def integers(name, *values):
    return {"name": name, "integers": {"values": values}}


def wait_for_queue(server, length):
    wait_until(lambda: server.metric("gradwire_queued_calls") == length)


def test_a_short_call_passes_long_ones_and_a_long_one_waits_within_its_timeout(server):
    with ExitStack() as stack:
        for token in ("greedy", "modest") * 6:
            stack.enter_context(endless_call(server, token))
        wait_for_queue(server, 10)
        with server.connect(token="modest") as remote:
            assert_serves(remote)
        with server.connect(token="modest", timeout=1) as remote, pytest.raises(gradwire.DeadlineExceeded):
            remote.neg(np.ones(LONG, np.int8))
    wait_until(lambda: server.metric("gradwire_memory_reserved_bytes") == 0)


def test_few_elements_under_a_wide_window_count_as_long(server):
    pooling = {"name": "max_pool", "operands": [2], "attributes": [integers("size", 350, 350), integers("stride", 1)]}
    # The first node never ends, which spares the machine the pooling itself.
    nodes = [{"relu": {"x": {"ref": 0}}}, {"pad": {"x": {"ref": 1}, "pad": [0, 699] * 2}}, {"named": pooling}]
    header = ProgramRequest(inputs=[raw.dense([[1]])], program={"nodes": nodes, "outputs": [0]})
    with ExitStack() as stack, server.connect(token="modest") as remote:
        for _ in range(14):
            stack.enter_context(raw.Call(server.address, "ProgramForward", header, token="greedy"))
        wait_for_queue(server, 13)
        assert_serves(remote)
    wait_for_queue(server, 0)


def test_the_next_upload_arrives_while_a_call_computes(server):
    upload = [ProgramRequest(inputs=[raw.announced(3 << 18)], program={"outputs": [0]}), *[raw.chunk(1 << 20)] * 3]
    with Relay(server.address) as relay, endless_call(relay, "greedy") as call:
        call.send(*upload)
        wait_until(lambda: relay.traffic.sent > 3 << 20)
        assert not call.replies.done()


def test_one_token_cannot_take_every_worker(server):
    with ExitStack() as stack, server.connect(token="modest") as remote:
        for _ in range(3):
            stack.enter_context(endless_call(server, "greedy"))
        wait_for_queue(server, 2)
        assert (remote.neg(np.ones(LONG, np.int8)) == -1).all()
    wait_for_queue(server, 0)


def test_busy_time_rises_during_a_call_and_counts_overlapping_calls_once(server):
    def clocks():
        return np.array([time.monotonic(), server.metric("gradwire_busy_seconds_total"), time.monotonic()])

    with endless_call(server, "greedy"), endless_call(server, "modest"):
        before = clocks()
        wait_until(lambda: clocks()[1] > before[1] + 0.5)
        after = clocks()
    assert after[1] - before[1] <= after[2] - before[0]


def test_kernels_run_on_few_threads_and_keep_their_backward_pass_there(server):
    with ExitStack() as stack:
        header = ShiftRequest(x=raw.dense([0.0]))
        calls = [
            stack.enter_context(raw.Call(server.address, "FftFftshiftForward", header, token="modest"))
            for _ in range(40)
        ]
        answers = [np.frombuffer(next(call.replies).results[0].dense.values.data, "float32")[0] for call in calls]
    assert 0 not in answers
    assert len(set(answers)) <= 8 + 4


def test_a_timeout_stops_a_backward_pass_at_its_next_step(server):
    # Forward takes no time, and backward a minute.
    nodes = [
        {"pad": {"x": {"ref": 0}, "pad": [0, 1 << 14]}},
        *({"fft_ifftshift": {"x": {"ref": i}}} for i in range(1, 301)),
    ]
    nodes.append({"sum": {"x": {"ref": 301}}})
    call = {"timeout_seconds": 1, "backward": {"cotangents": [raw.dense(1)]}}
    header = ProgramRequest(inputs=[raw.dense([1])], program={"nodes": nodes, "outputs": [302]}, call=call)
    began = time.monotonic()
    assert raw.reason(raw.call(server.address, "ProgramBackward", header, token="modest")) == "deadline-exceeded"
    assert time.monotonic() - began < 20
