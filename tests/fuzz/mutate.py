"""Mutations that know the protocol, so that most inputs get past the parser and many reach a kernel."""

from contextlib import suppress
from random import Random

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.v1.tensor_pb2 import Buffer, Tensor
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.frames import FRAME_BYTES
from gradwire_protos.wire.rpcs import FLUSH
from tests.fuzz import generate, pipelines
from tests.fuzz.inputs import METHODS, pack, unpack

# The more calls a stream has, the less often it is mutated, and from this many on seldom.
_MANY_CALLS = 12


def _within(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _within(child)


def _scalar(random, field, old):
    if field.type == FieldDescriptor.TYPE_BYTES:
        at = random.randint(0, len(old))
        return old[:at] + random.choice((b"\xff", b"\x00", b"\x03", b"\x7f", b"", bytes(16))) + old[at + 1 :]
    if field.type == FieldDescriptor.TYPE_STRING:
        at = random.randint(0, len(old))
        edited = old[:at] + random.choice("ijkI,.-> \0é") + old[at + random.randrange(2) :]
        return random.choice((edited, random.choice(generate.WORDS.get(field.name, [""]))))
    if field.type in (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT):
        return random.choice(generate.REALS)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return not old
    if field.type == FieldDescriptor.TYPE_ENUM:
        return random.randrange(15)
    return random.choice((generate.integer(random), random.choice(generate.EXTREME_INTEGERS), old + 1, old - 1))


def _change_field(random, message):
    field = random.choice(message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    if random.random() < 0.1:
        message.ClearField(field.name)
    elif isinstance(value, Message):
        value.SetInParent()
    elif not hasattr(value, "append"):
        setattr(message, field.name, _scalar(random, field, value))
    elif value and random.random() < 0.2:
        del value[random.randrange(len(value))]
    elif field.message_type:
        value.add().MergeFrom(random.choice(value))
    elif value and random.random() < 0.7:
        at = random.randrange(len(value))
        value[at] = _scalar(random, field, value[at])
    else:
        value.append(_scalar(random, field, b"" if field.type == FieldDescriptor.TYPE_BYTES else 0))


def _rewrite_tensors(random, tensors):
    """Changes one type or one length wherever it occurs, and makes the buffers agree."""
    chosen = random.choice(tensors)
    old_type, old_length = chosen.dtype, random.choice(chosen.shape or [1])
    retypes = random.random() < 0.5
    dtype, length = random.choice(generate.TYPES), abs(generate.integer(random))
    for message in tensors if random.random() < 0.7 else [chosen]:
        spec = codec.Announced("", message).outline.spec
        if retypes and message.dtype == old_type:
            spec = spec.with_dtype(dtype)
        elif not retypes:
            spec = spec._replace(shape=tuple(length if n == old_length else n for n in spec.shape))
        contents = generate.tensor(random, spec)
        message.Clear()
        codec.write_inline([message], [contents])


def _stream(random, buffer):
    data, cut = buffer.data, random.randint(0, len(buffer.data))
    buffer.streamed_bytes = len(data)
    return [Reply(chunk=part).SerializeToString() for part in (data[:cut], data[cut:]) if part]


def _borrow_bytes(random, messages, parts):
    """Gives an id, a key, a hash or one frame the value of another in the stream, which chance would never hit."""
    message, field, at, old = random.choice([slot for part in parts for slot in _byte_strings(part)])
    others = [_parsed(FLUSH, other) for other in random.choices(messages, k=3)]
    parts = [*parts, *(part for other in others if other is not None for part in _within(other))]
    new = random.choice([slot[-1] for part in parts for slot in _byte_strings(part)])
    if len(new) != len(old) or random.random() < 0.3:
        start, source = (FRAME_BYTES * random.randrange(len(each) // FRAME_BYTES) for each in (old, new))
        new = old[:start] + new[source : source + FRAME_BYTES] + old[start + FRAME_BYTES :]
    if at is None:
        setattr(message, field.name, new)
    else:
        getattr(message, field.name)[at] = new


def _byte_strings(message):
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_BYTES and field.name not in ("data", "chunk"):
            items = [(None, value)] if isinstance(value, bytes) else enumerate(value)
            yield from ((message, field, at, item) for at, item in items if item)


def _is_chunk(message):
    chunk, others = framing.split(message)
    return bool(chunk) and not others


def _rearranged(random, messages):
    """Drops, doubles, swaps or moves single messages, or whole calls with their chunks."""
    units, keeps_calls = [], random.random() < 0.7
    for message in messages:
        if units and keeps_calls and _is_chunk(message):
            units[-1].append(message)
        else:
            units.append([message])
    one, other, kind = random.randrange(len(units)), random.randrange(len(units)), random.randrange(5)
    if kind == 0:
        del units[one]
    elif kind == 1:
        del units[one + 1 :]
    elif kind == 2:
        units.insert(random.choice((one, other)), units[one])
    elif kind == 3:
        units[one], units[other] = units[other], units[one]
    else:
        units.insert(other, units.pop(one))
    return [message for unit in units for message in unit]


def _parsed(rpc, message):
    try:
        return rpc.request.FromString(message)
    except DecodeError:
        return None


def _choose_part(random, parts):
    """Often by kind first, or the many tensors and nodes of a header would get nearly all the changes."""
    if random.random() < 0.5:
        kind = random.choice(list(dict.fromkeys(map(type, parts))))
        parts = [part for part in parts if type(part) is kind]
    return random.choice(parts)


def mutate(data, max_size, seed, mutate_bytes):
    random = Random(seed)
    choice = random.random()
    if choice < 0.007:
        return pipelines.stream(random)[:max_size]
    rpc, messages = unpack(data)
    headers = [at for at, message in enumerate(messages) if not _is_chunk(message)] or [0]
    # Long streams find most of the new coverage, and left alone they would take nearly all of the time.
    is_dear = random.random() < min((len(headers) - 1) / _MANY_CALLS, 0.9)
    if (choice < 0.2 or is_dear) and (fresh := generate.request(random)):
        return fresh[:max_size]
    if random.random() < 0.2:
        return mutate_bytes(data, max_size)
    if random.random() < (0.25 if len(messages) > 1 else 0.02):
        return pack(rpc, _rearranged(random, messages))[:max_size]
    at = random.choice(headers)
    request, chunks = _parsed(rpc, messages[at]), messages[at + 1 :]
    if request is None:
        return mutate_bytes(data, max_size)
    parts = list(_within(request))
    # A value that its field cannot hold, or nothing to choose from, leaves the input as it is so far.
    with suppress(ValueError, IndexError, InvalidArgument, LimitExceeded):
        if rpc is FLUSH and random.random() < 0.3:
            _borrow_bytes(random, [messages[each] for each in headers], parts)
        elif choice < 0.4 and (tensors := [x for x in parts if isinstance(x, Tensor) and x.dtype]):
            _rewrite_tensors(random, tensors)
        elif 0.4 <= choice < 0.45 and rpc is not FLUSH:
            chunks += _stream(random, random.choice([x for x in parts if isinstance(x, Buffer)]))
        elif 0.45 <= choice < 0.5 and rpc is not FLUSH:
            rpc = random.choice([x for x in METHODS if (x.request, x.is_backward) == (rpc.request, rpc.is_backward)])
        else:
            _change_field(random, _choose_part(random, parts))
    return pack(rpc, [*messages[:at], request.SerializeToString(), *chunks])[:max_size]
