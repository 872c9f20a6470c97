"""What the fuzzer attacks: the server's path from a request's bytes to its reply's, without the network.

An input is one byte that picks the RPC, and then the stream's messages, each after a 2-byte length.
"""

from collections import Counter

import torch

from gradwire_protos import codec, framing
from gradwire_protos.errors import InvalidArgument, LimitExceeded, NotConverged
from gradwire_protos.requests import RPCS, read_request
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_server import cost, executor, tensors
from tests.support.servers import DEVICE

METHODS = list(RPCS.values())
MEMORY_LIMIT = 16 << 20
# Stands in for a deadline, which is what ends a solver that was allowed 2^63 iterations.
_CHECKS = 300

outcomes = Counter()


class _OutOfTime(Exception):
    pass


class _Budget:
    def __init__(self):
        self._held = self._checks = 0

    def reserve(self, nbytes):
        assert nbytes >= 0
        self._held += nbytes
        if self._held > MEMORY_LIMIT:
            raise LimitExceeded("too large")

    def check(self):
        self._checks += 1
        if self._checks > _CHECKS:
            raise _OutOfTime


def pack(rpc, messages):
    return bytes([METHODS.index(rpc)]) + b"".join(len(m[:0xFFFF]).to_bytes(2) + m[:0xFFFF] for m in messages)


def unpack(data):
    messages, at = [], 1
    while at < len(data):
        end = at + 2 + int.from_bytes(data[at : at + 2])
        messages.append(data[at + 2 : end])
        at = end
    return METHODS[int.from_bytes(data[:1]) % len(METHODS)], messages or [b""]


def serve(data):
    """Raises only for a bug."""
    rpc, messages = unpack(data)
    stage = "refused at the header"
    try:
        request, budget = read_request(rpc, messages[0]), _Budget()
        stage = "refused by admission"
        budget.reserve(cost.of_call(request.plan))
        if any(operand.tensor.kept_as for operand in request.operands):
            raise LimitExceeded("there is no cache")
        stage, chunks = "refused for its data", iter(messages[1:])
        operands = codec.receive(request.operands, codec.allocate(request.operands), lambda: next(chunks, None))
        stage = "refused by a kernel"
        _answer(request.plan, operands, budget)
        stage = "answered"
    except (InvalidArgument, LimitExceeded, NotConverged, _OutOfTime):
        pass
    outcomes[stage] += 1


def _answer(plan, operands, budget):
    inputs = [tensors.load(operand, torch.device(DEVICE)) for operand in operands]
    reply, writer = Reply(), codec.Writer()
    for value, spec in zip(executor.run(plan, inputs, budget), plan.outputs, strict=True):
        writer.write(reply.results.add(), tensors.unload(value, spec, inputs, plan.inputs))
    chunks = framing.chunks(writer.streamed)
    try:
        results = [codec.Announced("a result", result) for result in reply.results]
        found = codec.receive(results, codec.allocate(results), lambda: next(chunks, None))
    except InvalidArgument as error:
        raise AssertionError("the reply would not pass the client's gate") from error
    assert [result.spec[:4] for result in found] == [spec[:4] for spec in plan.outputs]
