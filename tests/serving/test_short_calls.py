"""No token can take every place for short calls, and no crowd of them keeps a long call from a worker."""

from contextlib import ExitStack

import pytest

from gradwire_protos.v1.ops_pb2 import UnaryRequest
from gradwire_protos.v1.program_pb2 import ProgramRequest
from tests.serving import raw
from tests.serving.helpers import METRICS, assert_serves
from tests.serving.test_workers import LONG, endless_call, wait_for_queue
from tests.support.servers import Server, wait_until

# Beside the 8 streams' threads that may compute.
THREADS = 5
TINY = UnaryRequest(x=raw.dense([1]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("short") / "tokens"
    tokens.write_text("greedy\nmodest\nthird\n")
    flags = ("--workers", THREADS - 2, "--token-file", tokens, *METRICS)
    with Server(*flags, launcher=("-m", "tests.serving.faulty")) as running:
        yield running


@pytest.fixture
def start(server):
    """Opens streams that stay open until the test ends. A short `Relu` never ends either."""

    def opened(count, token, rpc, *messages):
        return [stack.enter_context(raw.Call(server.address, rpc, *messages, token=token)) for _ in range(count)]

    with ExitStack() as stack:
        yield opened
    wait_until(lambda: server.metric("gradwire_open_streams") == 0)


@pytest.fixture
def idle(server, start):
    """One token asks for every stream's thread that may compute. This is a later stream of another."""
    start(10, "greedy", "NegForward")
    wait_until(lambda: server.metric("gradwire_open_streams") == 10)
    (stream,) = start(1, "modest", "NegForward")
    wait_until(lambda: server.metric("gradwire_open_streams") == 11)
    return stream


def test_a_token_leaves_another_a_worker(server, start, idle):
    start(14, "greedy", "ReluForward", TINY)
    wait_for_queue(server, 14 - (THREADS - 1))
    with server.connect(token="modest") as remote:
        assert_serves(remote)


def test_a_token_leaves_another_a_stream_that_needs_no_worker(server, start, idle):
    start(THREADS, "greedy", "ReluForward", TINY)
    wait_for_queue(server, 1)
    start(2, "third", "ReluForward", TINY)
    wait_for_queue(server, 2)
    idle.send(TINY)
    assert next(idle.replies).results


def test_a_long_call_goes_before_the_short_ones_of_a_token_that_has_fewer_workers(server, start, idle):
    before = server.metric("gradwire_busy_seconds_total")
    with endless_call(server, "modest"):
        wait_until(lambda: server.metric("gradwire_busy_seconds_total") > before)
        start(THREADS - 1, "greedy", "ReluForward", TINY)
        wait_for_queue(server, 1)
        leaving = start(2, "third", "ReluForward", TINY)
        wait_for_queue(server, 2)
        nodes = [{"pad": {"x": {"ref": 0}, "pad": [0, LONG]}}, {"sum": {"x": {"ref": 1}}}]
        header = ProgramRequest(inputs=[raw.dense([1])], program={"nodes": nodes, "outputs": [2]})
        (long,) = start(1, "modest", "ProgramForward", header)
        start(1, "third", "ReluForward", TINY)
        wait_for_queue(server, 4)
        for call in leaving:
            call.replies.cancel()
        assert next(long.replies).results
