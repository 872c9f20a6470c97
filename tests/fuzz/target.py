"""What the fuzzer attacks: the server's path from a request's bytes to its reply's, without the network.

An input is one byte that picks the RPC, and then the stream's messages, each after a 2-byte length.
"""

from collections import Counter

import torch

from gradwire_protos.errors import InvalidArgument, LimitExceeded, NotConverged
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import read_reply, write_reply
from gradwire_protos.wire.requests import read_request
from gradwire_protos.wire.rpcs import RPCS
from gradwire_server.engine import executor, transfer
from gradwire_server.memory import prediction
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
        chunk, header = framing.split(messages[0])
        request, budget = read_request(rpc, header), _Budget()
        stage = "refused by admission"
        budget.reserve(prediction.of_call(request.plan))
        if any(operand.outline.kept_as for operand in request.operands):
            raise LimitExceeded("there is no cache")
        stage, chunks = "refused for its data", iter(messages[1:])
        operands = codec.Incoming(request.operands).receive(
            lambda: next(chunks, None), memoryview(request.chunk) or chunk
        )
        stage = "refused by a kernel"
        _answer(request.plan, operands, budget)
        stage = "answered"
    except (InvalidArgument, LimitExceeded, NotConverged, _OutOfTime):
        pass
    outcomes[stage] += 1


def _answer(plan, operands, budget):
    inputs = [transfer.load(operand, torch.device(DEVICE)) for operand in operands]
    outputs = zip(executor.run(plan, inputs, budget), plan.outputs, strict=True)
    results = [transfer.unload(value, spec, inputs, plan.inputs) for value, spec in outputs]
    messages = write_reply(results, (), last=False, packed=True)
    try:
        chunk, header = framing.split(next(messages))
        codec.Incoming(read_reply(header, plan.outputs).results).receive(lambda: next(messages, None), chunk)
    except InvalidArgument as error:
        raise AssertionError("the reply would not pass the client's gate") from error
