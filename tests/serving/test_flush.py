"""Results that stay on the server, programs named by their hash, and plans that are made once."""

import grpc
import numpy as np
import pytest

from gradwire_protos.errors import FAILURE_TRAILER, MISSING_TRAILER
from gradwire_protos.v1.program_pb2 import ProgramRequest
from gradwire_protos.v1.service_pb2 import Failure
from tests.serving import raw
from tests.serving.flushing import entry_id, filled, flush, holds, kept, node, request, upload, values
from tests.serving.helpers import METRICS
from tests.support.servers import Server


@pytest.fixture(scope="module", params=["auto", "plain"])
def either(request):
    """The plain kernels defer their checks of data, as those for a GPU do."""
    with Server(*METRICS, env={"GRADWIRE_SERVER_KERNELS": request.param}) as server:
        yield server


@pytest.fixture
def small(start_server):
    return start_server("--memory-limit", "64MiB", "--cache-limit", "48MiB", *METRICS)


def test_outputs_are_kept_and_read_later_and_a_donated_input_is_forgotten(server):
    first = flush(server, [upload("a", [1, 2])], [node("neg", x=0), node("mul", x=1, y=1)], [1, 2], ["b", "c"])
    assert (values(first), list(first.entry_counts)) == ([], [0, 0])
    inputs = [kept(name, 2) for name in "abc"]
    second = flush(server, inputs, [node("add", x=1, y=2)], [0, 3], send=[0, 1], donated=[2])
    assert values(second) == [[1, 2], [0, 2]]
    miss = flush(server, inputs, [], [])
    assert (raw.reason(miss), dict(miss.trailing_metadata())[MISSING_TRAILER]) == ("cache-miss", "2")


def test_calls_sent_without_waiting_run_in_order_and_a_status_follows_their_replies(server):
    def doubling(step):
        return request([kept(f"step{step}", 1)], [node("add", x=0, y=0)], [1], [f"step{step + 1}"], [0], donated=[0])

    start = request([upload("step0", [1])], [], [])
    bad_index = request([raw.dense([1]), raw.dense([7], "int64")], [node("index_select", x=0, index=1)], [2], ["bad"])
    needs_it = request([kept("step20", 1), kept("bad", 1)], [], [])
    # More than any window, so the client is still sending when the stream fails.
    later = [request([raw.announced(64 << 18)], [], []), *[raw.chunk(1 << 20)] * 64]
    calls = [start, *map(doubling, range(20)), bad_index, needs_it, doubling(20), *later]
    with raw.Call(server.address, "Flush", *calls) as call:
        _, *doubled, failed = [next(call.replies) for _ in range(22)]
        with pytest.raises(grpc.RpcError) as miss:
            next(call.replies)
    assert [values(reply) for reply in doubled] == [[[2**step]] for step in range(1, 21)]
    assert [list(failure.outputs) for failure in failed.failures] == [[0]]
    assert (raw.reason(miss.value), dict(miss.value.trailing_metadata())[MISSING_TRAILER]) == ("cache-miss", "1")
    # The call after the miss would have taken this value.
    assert values(flush(server, [kept("step20", 1)], [], [0], send=[0])) == [[2**20]]


def test_a_sparse_output_is_kept_coalesced_under_its_entry_count(server):
    reply = flush(server, [raw.coo([[2, 0, 2]], (3,))], [], [0], ["sparse"])
    assert list(reply.entry_counts) == [2]
    form = {"sparse_dim": 1, "nnz": 2}
    again = {"dtype": raw.dense([])["dtype"], "shape": [3], "coo": form, "kept_as": entry_id("sparse")}
    assert values(flush(server, [again], [node("to_dense", x=0)], [1], send=[0])) == [[1, 0, 2]]


def test_a_bad_index_fails_only_the_outputs_that_depend_on_it(either):
    inputs = [raw.dense([5, 6]), raw.dense([7], "int64"), raw.dense([1], "int64")]
    nodes = [
        node("index_select", x=0, index=2),
        node("index_select", x=0, index=1),
        node("add", x=3, y=4),
        node("index_select", x=5, index=1),
        node("neg", x=3),
        node("index_select", x=7, index=2),
    ]
    reply = flush(either, inputs, nodes, [6, 7, 5, 8], ["w", "x", "y", "z"], send=[0, 1])
    found = [(list(each.node_path), list(each.outputs), each.reason) for each in reply.failures]
    assert found == [([1], [0, 2], "invalid-argument"), ([5], [3], "invalid-argument")]
    assert reply.failures[0].message.startswith("index_select: index holds 7, out of range")
    assert values(reply) == values(flush(either, [kept("x", 1)], [], [0], send=[0])) == [[-6]]
    assert raw.reason(flush(either, [kept("y", 1)], [], [])) == "cache-miss"


def test_an_error_in_any_other_call_carries_the_path_of_its_node(either):
    program = {"nodes": [node("neg", x=0), node("index_select", x=2, index=1)], "outputs": [3]}
    call = {"backward": {"cotangents": [raw.dense([1])]}}
    header = ProgramRequest(inputs=[raw.dense([5]), raw.dense([7], "int64")], program=program, call=call)
    error = raw.call(either.address, "ProgramBackward", header)
    assert error.details().startswith("index_select: index holds 7")
    assert Failure.FromString(dict(error.trailing_metadata())[FAILURE_TRAILER]).node_path == [0, 1]


def test_a_loop_plans_once_whatever_its_ids_and_numbers_and_can_send_a_hash(server):
    nodes, misses = [node("mul", x=0, y=1), node("abs", x=2)], server.metric("gradwire_plan_misses_total")
    inputs = [upload("step0", [-1] * 7), {"scalar": {"real": 1}}]
    program_hash = flush(server, inputs, nodes, [3], ["step1"], call={"remember_program": True}).program_hash
    for step in range(1, 5):
        inputs = [kept(f"step{step}", 7), {"scalar": {"real": step}}]
        reply = flush(server, inputs, [{"remembered": program_hash}], [], [f"step{step + 1}"], send=[0], donated=[0])
    assert values(reply) == [[24] * 7]
    assert server.metric("gradwire_plan_misses_total") == misses + 1
    unknown = [{"remembered": bytes(32)}]
    assert raw.reason(flush(server, [kept("step5", 7)], unknown, [])) == "program-miss"
    assert raw.reason(flush(server, [kept("step4", 7)], unknown, [])) == "cache-miss"


def test_a_hash_counts_only_for_its_token(start_server, tmp_path):
    (tmp_path / "tokens").write_text("one\ntwo\n")
    server, inputs = start_server("--token-file", tmp_path / "tokens"), [raw.dense([1])]
    first = flush(server, inputs, [node("neg", x=0)], [1], call={"remember_program": True}, token="one")
    again = (server, inputs, [{"remembered": first.program_hash}], [], [""], [0])
    assert values(flush(*again, token="one")) == [[-1]]
    assert raw.reason(flush(*again, token="two")) == "program-miss"


def test_stored_inputs_count_once_and_live_values_that_cannot_fit_are_refused(small):
    filled(small, "large", 40)
    # 40 MiB twice would be above the limit, and the cache would have to give way.
    nodes = [node("sum", x=0)]
    assert values(flush(small, [kept("large", 40 << 18)], nodes, [1], send=[0])) == [[40 << 18]]
    refusal = filled(small, "more", 10, other_live_bytes=40 << 20)
    assert raw.reason(refusal) == "limit-exceeded"
    assert "would take 50 MiB, but its limit for them is 48 MiB" in refusal.details()
    refusal = filled(small, "", 30, other_live_bytes=40 << 20)
    assert "other values need 70" in refusal.details() and "limit is 64 MiB" in refusal.details()
    assert holds(small, "large", 40)


def test_a_view_is_kept_as_a_copy_that_does_not_hold_its_base(small):
    for turn in range(12):
        nodes = [node("pad", x=0, pad=[0, 4 << 20]), node("slice", x=1, starts=[0], counts=[2], steps=[1])]
        flush(small, [raw.dense([turn])], nodes, [2], [f"view{turn}"])
    before = small.resident_bytes()
    for turn in range(12, 24):
        flush(small, [raw.dense([turn])], nodes, [2], [f"view{turn}"])
    assert small.resident_bytes() - before < 64 << 20
    assert values(flush(small, [kept("view3", 2)], [], [0], send=[0])) == [[3, 0]]


def test_a_kept_result_gives_the_same_bits_as_its_upload(server):
    x = np.random.default_rng(0).standard_normal((67, 131), np.float32)
    nodes = [node("t", x=0), node("slice", x=1, starts=[1, 0], counts=[130, 67], steps=[1, 1])]
    flush(server, [raw.dense(x)], nodes, [2], ["turned"])
    nodes = [node("t", x=0), {"matmul": {"a": {"ref": 0}, "b": {"ref": 1}}}, node("sum", x=0, dim=[1])]
    sources = (kept("turned", 130, 67), raw.dense(x.T[1:]))
    from_store, from_upload = (values(flush(server, [source], nodes, [2, 3], send=[0, 1])) for source in sources)
    assert from_store == from_upload


def test_a_gradient_by_a_sparse_intermediate_needs_its_exact_number_of_entries(server):
    def gradient(positions):
        vjp = {"operands": [{"ref": 2}, {"ref": 1}], "wanted": [0], "seeded": [0]}
        nodes = [node("neg", x=0), {"vjp": vjp | {"program": {"nodes": [node("to_dense", x=0)], "outputs": [1]}}}]
        return flush(server, [raw.coo([positions], (3,)), raw.dense([4, 5, 6])], nodes, [3], send=[0])

    assert values(gradient([2, 0])) == [[4, 6]]
    assert "intermediate of 2 entries, where its gradient has room for 3" in gradient([2, 0, 2]).failures[0].message
