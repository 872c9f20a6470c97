"""A flush that the server remembers, and runs again with other ids, numbers and uploads."""

import os

import numpy as np
import pytest

from gradwire_protos.errors import MISSING_TRAILER
from gradwire_protos.v1.program_pb2 import ProgramRequest
from gradwire_protos.v1.service_pb2 import Reply
from tests.serving import raw
from tests.serving.flushing import flush, kept, node, request, upload, values

# Names are padded with spaces to make ids, so short ones differ in their frames alone.
FRAME = 12


def frames(*names):
    return b"".join(name.encode().ljust(FRAME) for name in names)


def chunk(*numbers):
    return Reply(chunk=np.array(numbers, "float32").tobytes())


def step(key, **changes):
    """w1 = w0 * 2.0 + batch + 1, where the batch is kept as b1, and b0 is released."""
    batch = raw.announced(1) | {"keep_as": b"b1".ljust(16)}
    inputs = [kept("w0", 1), {"scalar": {"real": 2}}, batch, {"scalar": {"integer": 1}}]
    nodes = [node("mul", x=0, y=1), node("add", x=4, y=2), node("add", x=5, y=3)]
    options = {"donated": [0], "remember_as": key, "release": [b"b0".ljust(16)]} | changes
    return request(inputs, nodes, [4, 6], ["", "w1"], [1], **options)


def repeat(key, number=1, **changes):
    named = frames(f"w{number}", f"b{number + 1}", f"w{number + 1}", f"b{number}")
    return ProgramRequest(repeat={"of": key, "frames": named} | changes)


def start():
    return request([upload("w0", [1]), upload("b0", [0])], [], [])


def missing(server, *names):
    error = flush(server, [kept(name, 1) for name in names], [], [])
    return [names[int(position)] for position in dict(error.trailing_metadata())[MISSING_TRAILER].split(",")]


@pytest.fixture
def key(server):
    key = os.urandom(16)
    assert values(raw.call(server.address, "Flush", start(), step(key), chunk(10))[1]) == [[13]]
    return key


def test_repeats_follow_without_waiting_with_their_own_ids_numbers_and_uploads(server):
    key = os.urandom(16)
    changed = repeat(key, 1, changed=[1, 3], numbers=[{"real": 0.5}, {"integer": 7}])
    calls = [start(), step(key), chunk(10), changed, chunk(100), repeat(key, 2), chunk(1000)]
    replies = raw.call(server.address, "Flush", *calls)
    assert [values(reply) for reply in replies[1:]] == [[[13]], [[113.5]], [[1228]]]
    assert list(replies[-1].entry_counts) == [0, 0]
    assert missing(server, "w0", "w1", "w2", "w3", "b0", "b1", "b2", "b3") == ["w0", "w1", "w2", "b0", "b1", "b2"]
    assert values(flush(server, [kept("w3", 1), kept("b3", 1)], [], [0, 1], send=[0, 1])) == [[1228], [1000]]


def test_a_call_that_missed_its_operand_is_remembered_all_the_same(server):
    key = os.urandom(16)
    flush(server, [upload("w1", [3])], [], [], release=[b"w0".ljust(16)])
    assert raw.reason(raw.call(server.address, "Flush", step(key), chunk(0))) == "cache-miss"
    assert values(raw.call(server.address, "Flush", repeat(key), chunk(0))[0]) == [[7]]


def test_a_repeat_misses_an_operand_as_any_call_does(server, key):
    miss = raw.call(server.address, "Flush", repeat(key, 50), chunk(0))
    assert (raw.reason(miss), dict(miss.trailing_metadata())[MISSING_TRAILER]) == ("cache-miss", "0")


def test_a_repeat_counts_its_own_live_bytes(server, key):
    refusal = raw.call(server.address, "Flush", repeat(key, other_live_bytes=1 << 60), chunk(0))
    assert raw.reason(refusal) == "limit-exceeded"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frames": bytes(47)}, "has 47 bytes; expected 48"),
        ({"frames": bytes(60)}, "has 60 bytes; expected 48"),
        ({"changed": [1]}, "1 positions for 0 numbers"),
        ({"changed": [0], "numbers": [{"real": 1}]}, "has 0, which is not the position of a number"),
        ({"changed": [4], "numbers": [{"real": 1}]}, "has 4, which is not the position of a number"),
        ({"changed": [1], "numbers": [{"integer": 1}]}, "of kind int; expected float"),
        ({"changed": [3], "numbers": [{"boolean": True}]}, "of kind bool; expected int"),
        ({"changed": [1], "numbers": [{}]}, "has no value"),
    ],
)
def test_a_repeat_that_does_not_fit_its_call_is_refused(server, key, changes, message):
    error = raw.call(server.address, "Flush", repeat(key, **changes), chunk(0))
    assert raw.reason(error) == "invalid-argument" and message in error.details()


@pytest.mark.parametrize(
    ("rpc", "fields", "message"),
    [
        ("Flush", {"flush": {}}, "not both"),
        ("Flush", {"inputs": [raw.dense([1])]}, "no inputs and no program"),
        ("Flush", {"program": {}}, "no inputs and no program"),
        ("Flush", {"call": {"timeout_seconds": -1}}, "timeout_seconds"),
        ("ProgramForward", {}, "does not take flush or repeat"),
    ],
)
def test_a_repeat_in_the_wrong_company_is_refused(server, key, rpc, fields, message):
    error = raw.call(server.address, rpc, ProgramRequest(repeat=repeat(key).repeat, **fields))
    assert raw.reason(error) == "invalid-argument" and message in error.details()


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (ProgramRequest(program={}), "needs flush or repeat"),
        (step(b"short"), "remember_as has 5 bytes"),
        (step(bytes(16), release=[b"short"]), "flush.release must have 16 bytes"),
        (request([raw.dense([1])], [], [], remember_as=bytes(16)), "inputs[0] has inline data"),
    ],
)
def test_a_flush_that_cannot_be_remembered_is_refused(server, header, message):
    error = raw.call(server.address, "Flush", header)
    assert raw.reason(error) == "invalid-argument" and message in error.details()
    assert raw.reason(raw.call(server.address, "Flush", repeat(header.flush.remember_as))) == "program-miss"


def test_a_key_counts_only_for_its_token(start_server, tmp_path):
    first, second = "a" * 32, "b" * 32
    (tokens := tmp_path / "tokens").write_text(f"{first}\n{second}\n")
    tokens.chmod(0o600)
    server, key = start_server("--token-file", str(tokens)), os.urandom(16)
    again = ProgramRequest(repeat={"of": key})
    assert len(raw.call(server.address, "Flush", request([], [], [], remember_as=key), again, token=first)) == 2
    assert raw.reason(raw.call(server.address, "Flush", again, token=second)) == "program-miss"


def test_the_least_recently_used_calls_are_forgotten(server):
    def remember(key, outputs=0):
        return request([raw.dense([])], [], [0] * outputs, remember_as=key)

    used, unused = os.urandom(16), os.urandom(16)
    calls = [remember(unused), remember(used)]
    for _ in range(8):
        calls += [remember(os.urandom(16), 10_000), ProgramRequest(repeat={"of": used})]
    assert len(raw.call(server.address, "Flush", *calls)) == len(calls)
    assert raw.reason(raw.call(server.address, "Flush", ProgramRequest(repeat={"of": unused}))) == "program-miss"
