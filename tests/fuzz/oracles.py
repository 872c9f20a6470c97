"""Runs an input, holds the server to what the protocol promises, and counts what the input reached."""

from collections import Counter

from google.protobuf.message import DecodeError

from gradwire_protos.errors import CacheMiss, DeadlineExceeded, InvalidArgument, LimitExceeded
from gradwire_protos.ir.program import Apply, Scan
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.frames import FRAME_BYTES
from gradwire_protos.wire.replies import GO_AHEAD, read_reply
from gradwire_protos.wire.rpcs import FLUSH
from tests.fuzz.inputs import unpack
from tests.fuzz.target import OWNERS, CallerGone, Server

_LONG_STREAM = 8

# One for each input.
outcomes = Counter()
# Of answered calls, and of the streams that they make up.
reached = Counter()


def check(data):
    """Raises only for a bug."""
    rpc, messages = unpack(data)
    server = Server()
    exchanges = server.serve(rpc, messages, OWNERS[0])
    remembered, written_out, end, answers, before = {}, messages.copy(), 0, [], {}
    for exchange in exchanges:
        request = whole = _parsed(messages[exchange.start]) if rpc is FLUSH else None
        if request is not None and request.HasField("repeat"):
            whole = _written_out(request, remembered.get(request.repeat.of)) if exchange.plan else None
            if whole is not None:
                written_out[exchange.start] = whole.SerializeToString()
                end = exchange.start + 1 + exchange.chunks
        elif request is not None and (key := request.flush.remember_as):
            # Whether a refused call is remembered is left to the server.
            remembered[key] = None if exchange.error else request
        is_known = rpc is not FLUSH or whole is not None
        answer = _read_answer(exchange, whole) if is_known and not exchange.error else None
        if whole is not None:
            _check_store(whole, answer, before, exchange.stored)
        if answer is not None:
            _count(exchange, request, whole, answer)
        answers.append((whole, answer))
        before = exchange.stored
    if end:
        # As another owner, for whom the server remembers nothing.
        _check_alike(exchanges, answers, server.serve(rpc, written_out[:end], OWNERS[1]))
    reached["long streams"] += sum(not exchange.error for exchange in exchanges) >= _LONG_STREAM
    outcomes[_outcome(exchanges)] += 1


def _parsed(message):
    try:
        return FLUSH.request.FromString(message)
    except DecodeError:
        return None


def _written_out(request, earlier):
    """The Flush that a Repeat stands for. It follows program.proto, and shares no code with the server's reading."""
    if earlier is None:
        return None
    repeat, whole, order = request.repeat, FLUSH.request(), {}

    def moved(old):
        at = FRAME_BYTES * order.setdefault(old[:FRAME_BYTES], len(order))
        return repeat.frames[at : at + FRAME_BYTES] + old[FRAME_BYTES:]

    whole.CopyFrom(earlier)
    whole.chunk = request.chunk
    whole.call.CopyFrom(request.call)
    whole.call.remember_program = False
    whole.flush.remember_as, whole.flush.other_live_bytes = b"", repeat.other_live_bytes
    for tensor in whole.inputs:
        if (field := tensor.WhichOneof("cache")) and not tensor.HasField("scalar"):
            setattr(tensor, field, moved(getattr(tensor, field)))
    for ids in (whole.flush.keep_as, whole.flush.release):
        ids[:] = [each and moved(each) for each in ids]
    for position, number in zip(repeat.changed, repeat.numbers, strict=True):
        whole.inputs[position].scalar.CopyFrom(number)
    return whole


def _read_answer(exchange, flush):
    """The results, the failures and the entry counts."""
    messages = (message for message in exchange.replies if message != GO_AHEAD)
    try:
        chunk, header = framing.split(next(messages))
        answer = read_reply(header, exchange.plan.outputs, None if flush is None else tuple(flush.flush.send))
        results = codec.Incoming(answer.results).receive(lambda: next(messages, None), chunk)
    except InvalidArgument as error:
        raise AssertionError("the reply would not pass the client's gate") from error
    contents = [(x.spec, [array.tobytes() for array in x.buffers()]) for x in results]
    return contents, answer.failures, answer.entry_counts


def _check_store(request, answer, before, after):
    flush = request.flush
    failed = {position for failure in answer[1] for position in failure.outputs} if answer else ()
    written = {each for position, each in enumerate(flush.keep_as) if position not in failed}
    written |= {tensor.keep_as for tensor in request.inputs}
    for key in after.keys() - written:
        assert key in before, "the store holds a failed output, or a value that nobody asked it to keep"
        assert after[key] == before[key], "a stored value has changed"
    if answer:
        freed = {*request.call.release, *flush.release, *(request.inputs[i].kept_as for i in flush.donated)}
        assert not (freed - written) & after.keys(), "the store holds a value that was released or donated"


def _check_alike(exchanges, answers, others):
    for exchange, (whole, answer), other in zip(exchanges, answers, others, strict=False):
        # The clock may have caught only one of the two.
        if DeadlineExceeded in (type(exchange.error), type(other.error)):
            return
        assert type(exchange.error) is type(other.error), f"as a repeat: {exchange.error!r}; whole: {other.error!r}"
        assert answer is None or answer == _read_answer(other, whole), "a repeat's reply is not that of the whole call"
        assert exchange.stored == other.stored, "a repeat has stored other values than the whole call"


def _has_scan(program):
    return any(
        isinstance(node, Scan) or _has_scan(node.program) for node in program.nodes if not isinstance(node, Apply)
    )


def _count(exchange, request, whole, answer):
    facts = {"calls": True, "uploads in chunks": exchange.chunks, "scans": _has_scan(exchange.plan.program)}
    if whole is not None:
        facts |= {
            "repeats": request is not whole,
            "repeats with other numbers": request.repeat.changed,
            "repeats with uploads": request is not whole and (exchange.chunks or request.chunk),
            "programs by hash": any(node.HasField("remembered") for node in request.program.nodes),
            "calls that asked first": request.call.ask_first,
            "calls that donated": whole.flush.donated,
            "calls that released": whole.flush.release or whole.call.release,
            "calls with failed outputs": answer[1],
        }
    reached.update(name for name, holds in facts.items() if holds)


def _outcome(exchanges):
    """That of the first refusal, since those after it may be its consequences."""
    refused = next((exchange for exchange in exchanges if exchange.error), None)
    if refused is None:
        return "answered from the store" if any(exchange.reads_store for exchange in exchanges) else "answered"
    if refused.plan is None:
        return "refused at the header"
    if isinstance(refused.error, CallerGone) or refused.error.node_path:
        return "refused by a kernel"
    kinds = {LimitExceeded: "refused by admission", CacheMiss: "missed the store"}
    return kinds.get(type(refused.error), "refused for its data")
