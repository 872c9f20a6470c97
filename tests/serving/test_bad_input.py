"""Requests that our client would never send."""

import math
import random
import re
import socket

import grpc
import pytest

from gradwire_protos import limits
from gradwire_protos.ir import dtypes
from gradwire_protos.v1.ops_pb2 import C2cRequest, ProductRequest, UnaryRequest
from gradwire_protos.v1.program_pb2 import ProgramRequest
from tests.serving import raw
from tests.serving.helpers import assert_serves
from tests.serving.raw import announced, chunk, coo, csr, dense

X = dense([1, 2])
HUGE_COUNT = {"name": "count", "number": {"integer": 2**40}}


def unary(x, *chunks, **call):
    return "AbsForward", UnaryRequest(x=x, call=call), *chunks


def backward(x=X, **fields):
    return "AbsBackward", UnaryRequest(x=x, call={"backward": fields})


def program(*nodes, inputs=(X,), outputs=(1,)):
    return "ProgramForward", ProgramRequest(inputs=inputs, program={"nodes": nodes, "outputs": outputs})


def nested(depth):
    node = {"neg": {"x": {"ref": 0}}}
    for _ in range(depth):
        node = differentiated(node)
    return node


def scan(*nodes, outputs=(0,), operands=(0,), **fields):
    body = {"nodes": nodes, "outputs": outputs}
    return {"scan": {"operands": operands, "body": body, "turns": 5, "carries": 1, **fields}}


def with_history(**fields):
    return scan(operands=(0, 0), history=scan(**{"operands": (1,), **fields})["scan"])


def differentiated(node):
    inner = {"nodes": [node], "outputs": [1]}
    return {"vjp": {"operands": [{"ref": 0}] * 2, "program": inner, "wanted": [0], "seeded": [0]}}


# What the message must say, and the call.
INVALID = {
    "1 operands, but 2 carries, sequences and seeds": program(scan(seeds=1)),
    "expected a first dim of 5": program(scan(carries=0, sequences=1)),
    "a seed is dense": program(scan(carries=0, seeds=1)),
    "the body has 0 outputs": program(scan(outputs=())),
    "carry 0 is dense float32": program(scan({"isnan": {"x": {"ref": 0}}}, outputs=(1,))),
    "a carry or a sequence is COO": program(scan(), inputs=[coo([[0]], (2,))]),
    "its history must have 5 turns": program(with_history(turns=4)),
    "must be among its constants": program(with_history(operands=(0,))),
    "an operand of the history refers to value 2": program(with_history(operands=(2,))),
    "has a history cannot be differentiated": program(differentiated(with_history())),
    r"indices\[1\] holds 3 at entry 1, out of range": unary(coo([[0, 1], [0, 3]], (2, 3))),
    r"indices\[0\] holds -1 at entry 0": unary(coo([[-1]], (2,))),
    "col holds 2 at entry 0": unary(csr([0, 1], [2], (1, 2))),
    "crow starts at 1": unary(csr([1, 1], [0], (1, 2))),
    "crow falls from 2 to 1": unary(csr([0, 2, 1], [0], (2, 2))),
    "crow counts 2 entries, but col has 1": unary(csr([0, 2], [0], (1, 2))),
    "crow has 8 bytes; expected 12": unary(csr([0, 1], [0], (2, 2))),
    "CSR is 2-D": unary(csr([0, 1], [0], (2,))),
    "values has 8 bytes; expected 12": unary(dense([1, 2], shape=[3])),
    "values has 8 bytes; expected 4": unary(dense([1, 2], shape=[1])),
    "indices has 8 bytes; expected 16": unary(coo([[0]], (2,), nnz=2)),
    "nnz is -1": unary(coo([[0]], (2,), nnz=-1)),
    "cannot have 2 sparse dims": unary(coo([[0], [0]], (2,))),
    "index_type is float32": unary(coo([[0]], (2,), index_type=dtypes.FLOAT32.code)),
    "unknown type code 99": unary(X | {"dtype": 99}),
    "unknown type code 0": unary(X | {"dtype": 0}),
    "negative length": unary(dense([1, 2], shape=[-1, -2])),
    r"more than 2\^63 - 1 elements": unary(coo([[0], [0]], (2**32, 2**32))),
    "its form is unset": unary({}),
    "its form is ref": unary({"ref": 0}),
    "values is unset": unary(X | {"dense": {}}),
    "keep_as has 3 bytes": unary(X | {"keep_as": b"abc"}),
    "both kept_as and data": unary(X | {"kept_as": bytes(16)}),
    "pattern_of is for replies": unary(coo([[0]], (2,)) | {"pattern_of": 0}),
    "timeout_seconds is nan": unary(X, timeout_seconds=math.nan),
    "the stream ended after 0 of 400 bytes": unary(announced(100)),
    "the stream ended after 100 of 400 bytes": unary(announced(100), chunk(100)),
    "the chunks hold 401 bytes; expected 400": unary(announced(100), chunk(401)),
    "expected a chunk of data": unary(announced(100), UnaryRequest(x=X)),
    "expected the header of a call": ("AbsForward", chunk(8)),
    "not valid protobuf": ("AbsForward", b"\xff" * 40),
    r"sparse.mm: .*\(2, 3\).*\(2, 1\)": (
        "SparseMmForward",
        ProductRequest(a=coo([[0], [0]], (2, 3)), b=dense([[1], [2]])),
    ),
    "norm is 'sideways'": ("FftC2cForward", C2cRequest(x=X, dim=[0], norm="sideways")),
    "needs call.backward": ("AbsBackward", UnaryRequest(x=X)),
    "does not take call.backward": unary(X, backward={"cotangents": [X]}),
    r"the cotangent is dense float32 of shape \(1,\)": backward(cotangents=[dense([1])]),
    "wanted refers to value 5": backward(cotangents=[X], wanted=[5]),
    "has no gradient": backward(dense([1, 2], "int32"), cotangents=[X], wanted=[0]),
    "a node has no op": program({}),
    "count is 1099511627776": (
        "ProgramBackward",
        ProgramRequest(
            program={"nodes": [{"named": {"name": "foreach_norm", "attributes": [HUGE_COUNT]}}]}, call={"backward": {}}
        ),
    ),
    "an operand refers to value 1": program({"neg": {"x": {"ref": 1}}}),
    "an output refers to value 7": program(outputs=[7]),
    "every operand must be a ref": program({"neg": {"x": X}}),
    "index_select: .*9": program(
        {"index_select": {"x": {"ref": 0}, "index": {"ref": 1}}}, inputs=[X, dense([9], "int64")], outputs=[2]
    ),
}
TOO_LARGE = {
    "25 dims; the limit is 24": unary(dense([1], shape=[1] * 25)),
    "length is 10001; the limit is 10000": program(*[{"neg": {"x": {"ref": 0}}}] * 10_001),
    "inputs is 10001; the limit is 10000": program(inputs=[X] * 10_001),
    "derivative order is 11; the limit is 10": program(nested(11)),
    "needs .* TiB of memory, but the server's limit is": unary(announced(2**38)),
}


@pytest.mark.parametrize("message", [*INVALID, *TOO_LARGE])
def test_it_is_refused_with_the_cause_and_the_server_goes_on(server, remote, message):
    error = raw.call(server.address, *(INVALID | TOO_LARGE)[message])
    if message in INVALID:
        assert (raw.reason(error), error.code()) == ("invalid-argument", grpc.StatusCode.INVALID_ARGUMENT)
    else:
        assert (raw.reason(error), error.code()) == ("limit-exceeded", grpc.StatusCode.RESOURCE_EXHAUSTED)
    assert re.search(message, error.details()), error.details()
    assert_serves(remote)


def test_a_message_above_the_limit_is_refused(server, remote):
    error = raw.call(server.address, "AbsForward", chunk(limits.MAX_MESSAGE_BYTES))
    assert error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert_serves(remote)


def test_a_long_error_is_cut_and_keeps_its_code(server):
    error = raw.call(server.address, "FftC2cForward", C2cRequest(x=X, dim=[0], norm="é" * 50_000))
    assert raw.reason(error) == "invalid-argument"
    assert len(error.details().encode()) <= 1000


def test_an_unknown_id_is_a_cache_miss_that_names_the_operand(server):
    error = raw.call(server.address, *unary(X | {"dense": {}, "kept_as": bytes(16)}))
    assert raw.reason(error) == "cache-miss"
    assert dict(error.trailing_metadata())["gradwire-missing"] == "0"


def test_bytes_that_are_not_http2_leave_the_server_serving(server, remote):
    host, _, port = server.address.rpartition(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(random.Random(0).randbytes(4096))
    assert_serves(remote)


def test_a_stream_carries_calls_in_turn_with_chunks_cut_anywhere(server):
    _, header = unary(announced(3))
    replies = raw.call(server.address, "AbsForward", header, chunk(5), chunk(7), UnaryRequest(x=dense([-2])))
    assert [reply.results[0].dense.values.data for reply in replies] == [bytes(12), raw.buffer([2], "f4")["data"]]
