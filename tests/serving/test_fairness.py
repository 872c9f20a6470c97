"""One token cannot keep another from its share of the cache, the queue or the streams."""

import time
from contextlib import ExitStack

import pytest

from gradwire_protos.v1.ops_pb2 import UnaryRequest
from tests.serving import raw
from tests.serving.flushing import filled, holds
from tests.serving.helpers import METRICS, assert_serves, finish_upload
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("fairness") / "tokens"
    tokens.write_text("greedy\nmodest\n")
    with Server("--memory-limit", "128MiB", "--queue-limit", 4, "--token-file", tokens, *METRICS) as running:
        yield running


def large_call(server, token):
    """It needs more than half of the limit."""
    header = UnaryRequest(x=raw.announced(30 << 18), call={"ask_first": True})
    return raw.Call(server.address, "NegForward", header, token=token)


def test_a_token_that_fills_the_queue_leaves_room_in_it_and_the_tokens_take_turns(server):
    with ExitStack() as stack:
        running = stack.enter_context(large_call(server, "greedy"))
        assert next(running.replies).go_ahead
        waiting = []
        for length in range(1, 5):
            waiting.append(stack.enter_context(large_call(server, "greedy")))
            wait_until(lambda length=length: server.metric("gradwire_queued_calls") == length)
        assert raw.reason(stack.enter_context(large_call(server, "greedy")).finish()) == "busy"
        modest = stack.enter_context(large_call(server, "modest"))
        wait_until(lambda: server.metric("gradwire_queued_calls") == 5)
        # For two seconds, any call that fits may pass the first in line.
        time.sleep(2.1)
        finish_upload(running, 30)
        assert next(waiting[0].replies).go_ahead
        finish_upload(waiting[0], 30)
        assert next(modest.replies).go_ahead
        assert server.metric("gradwire_queued_calls") == 3
    wait_until(lambda: server.metric("gradwire_memory_reserved_bytes") == 0)


def test_a_token_that_takes_every_stream_leaves_another_its_share(server):
    with ExitStack() as stack, server.connect(token="modest") as remote:
        for _ in range(400):
            stack.enter_context(raw.Call(server.address, "NegForward", token="greedy"))
        wait_until(lambda: server.metric("gradwire_errors_total", reason="busy") >= 12)
        assert_serves(remote)


def test_neither_entries_nor_calls_push_out_what_lies_within_anothers_share(server):
    # The cache has 64 MiB, so a share is 32.
    for name in "abcd":
        filled(server, name, 10, token="modest")
    for turn in range(8):
        assert not isinstance(filled(server, f"{turn}", 10, token="greedy"), Exception)
    assert not isinstance(filled(server, "", 90, token="greedy"), Exception)
    refusal = filled(server, "", 110, token="greedy")
    assert "limit is 128 MiB, of which other tokens' values take 30" in refusal.details()
    assert [holds(server, name, 10, token="modest") for name in "abcd"] == [False, True, True, True]
