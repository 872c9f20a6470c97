"""What the fuzzer drives: the server's path from a stream's request bytes to its replies', without the network.

An input is one byte that picks the RPC, and then the stream's messages, each after a 2-byte length. It meets an empty
store and no remembered program, so that it does the same when it is run again by itself.
"""

from collections import Counter

from gradwire_protos.errors import (
    CacheMiss,
    DeadlineExceeded,
    InvalidArgument,
    LimitExceeded,
    NotConverged,
    ProgramMiss,
)
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import GO_AHEAD, read_reply
from gradwire_protos.wire.rpcs import RPCS
from gradwire_server import devices
from gradwire_server.config import read_config
from gradwire_server.engine.plans import Plans
from gradwire_server.engine.workers import Workers
from gradwire_server.memory.ledger import Memory
from gradwire_server.serving.calls import Calls
from gradwire_server.serving.headers import Headers
from gradwire_server.serving.metrics import Metrics
from gradwire_server.serving.streams import CallerGone, Stream, Streams
from tests.support.servers import DEVICE

METHODS = list(RPCS.values())
# Stands in for a deadline, which is what ends a solver that was allowed 2^63 iterations.
_CHECKS = 300
_REFUSALS = (InvalidArgument, LimitExceeded, NotConverged, CacheMiss, ProgramMiss, DeadlineExceeded, CallerGone)

outcomes = Counter()
_device = devices.open_device(DEVICE)
_memory = Memory(read_config(["--memory-limit", "16MiB"]), _device, owners=1)
_workers = Workers(1, owners=1)
_metrics = Metrics(_memory, Streams(1, 1, 1, 1), _workers, Plans())


class _Caller:
    def __init__(self):
        self._checks = 0

    def is_active(self):
        self._checks += 1
        return self._checks <= _CHECKS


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
    plans = Plans()
    headers = Headers(plans, 0)
    stream = Stream(iter(messages), _Caller(), 1)
    calls, outcome = Calls(_device, _memory, _workers, plans, _metrics), "answered"
    try:
        while (message := stream.next_message()) is not None:
            planned = None
            planned, _ = headers.read(rpc, framing.split(message)[1], b"")
            _check_reply(planned, list(calls.serve(rpc, message, stream, b"", last=False)))
            stream.end_call()
            outcome = "answered from the store" if planned.stored else outcome
    except _REFUSALS as error:
        outcome = _refusal(error) if planned else "refused at the header"
    finally:
        _memory.store.shrink_to(0, b"")
    assert (_memory.device.reserved, _memory.store.usage()) == (0, (0, 0))
    outcomes[outcome] += 1


def _refusal(error):
    if isinstance(error, CallerGone) or error.node_path:
        return "refused by a kernel"
    return {LimitExceeded: "refused by admission", CacheMiss: "missed the store"}.get(
        type(error), "refused for its data"
    )


def _check_reply(planned, replies):
    messages = (message for message in replies if message != GO_AHEAD)
    send = planned.flush.send if planned.flush else None
    try:
        chunk, header = framing.split(next(messages))
        answer = read_reply(header, planned.plan.outputs, send)
        codec.Incoming(answer.results).receive(lambda: next(messages, None), chunk)
    except InvalidArgument as error:
        raise AssertionError("the reply would not pass the client's gate") from error
