"""Results to and from the header of a reply."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Spec
from gradwire_protos.v1.service_pb2 import Failure, Reply
from gradwire_protos.wire import codec, framing

GO_AHEAD = Reply(go_ahead=True).SerializeToString()
# A training loop gets the same few headers again and again.
_REMEMBERED_HEADERS = 64


@lru_cache(_REMEMBERED_HEADERS)
def _packed_header(outlines: tuple[codec.Outline, ...], declined: tuple[int, ...], last: bool) -> bytes:
    reply = Reply(declined=declined, last=last)
    for outline in outlines:
        codec.write_outline(reply.results.add(), outline)
    return reply.SerializeToString()


def dense_header(outputs: Sequence[Spec]) -> bytes:
    """What `write_reply` packs for dense results, when it has nothing else to say."""
    return _packed_header(tuple(map(codec.Outline, outputs)), (), False)


def write_reply(
    results: Sequence[codec.HostTensor],
    declined: tuple[int, ...],
    *,
    last: bool,
    packed: bool,
    others: bytes = b"",
    short_chunks: bool = False,
) -> Iterator[bytes]:
    """`others` is a Reply with any further fields. A `packed` header shares a message with the first chunk."""
    if packed:
        outlines, streamed, nbytes = codec.take_apart(results)
        header = _packed_header(outlines, declined, last)
    else:
        reply = Reply(declined=declined, last=last)
        streamed = codec.write_inline([reply.results.add() for _ in results], results)
        header, nbytes = reply.SerializeToString(), sum([array.nbytes for array in streamed])
    # Protobuf merges two messages that are written one after the other.
    header += others
    if not packed or not header:
        yield header
        header = b""
    for message, _ in framing.messages(header, streamed, nbytes, short_chunks):
        yield message


class Answer(NamedTuple):
    """A reply's header that fits its call."""

    results: list[codec.Announced]
    declined: tuple[int, ...]
    last: bool
    # A first chunk that was not at the front of the message, where `framing.split` would have taken it.
    chunk: bytes
    program_hash: bytes
    failures: tuple[Failure, ...]
    entry_counts: tuple[int, ...]
    crowded: bool
    draining: bool


@lru_cache(_REMEMBERED_HEADERS)
def read_reply(header: bytes, outputs: tuple[Spec, ...], send: tuple[int, ...] | None = None) -> Answer:
    """`send` is that of a Flush. Any other call gets all its outputs."""
    reply = framing.parse(Reply, header)
    expected: Sequence[Spec] = outputs
    if send is not None:
        failed = {output for failure in reply.failures for output in failure.outputs}
        if len(reply.entry_counts) != len(outputs) or max(failed, default=-1) >= len(outputs):
            raise InvalidArgument(f"its entry counts or failures do not fit {len(outputs)} outputs")
        expected = [outputs[position] for position in send if position not in failed]
    if len(reply.results) != len(expected):
        raise InvalidArgument(f"it has {len(reply.results)} results; expected {len(expected)}")
    results = [codec.Announced("a result", result) for result in reply.results]
    for result, spec in zip(results, expected, strict=True):
        found = result.outline.spec
        is_alike = (found.dtype, found.shape, found.layout) == (spec.dtype, spec.shape, spec.layout)
        if not is_alike or found.sparse_dim != spec.sparse_dim or not result.outline.has_values:
            raise InvalidArgument(f"a result is {found}; expected {spec}")
    return Answer(
        results,
        tuple(reply.declined),
        reply.last,
        reply.chunk,
        reply.program_hash,
        tuple(reply.failures),
        tuple(reply.entry_counts),
        reply.crowded,
        reply.draining,
    )
