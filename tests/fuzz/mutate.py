"""Mutations that know the protocol, so that most inputs get past the parser and many reach a kernel."""

from contextlib import suppress
from random import Random

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir.spec import Layout
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.v1.tensor_pb2 import Buffer, Tensor
from gradwire_protos.wire import codec, frames, programs
from gradwire_protos.wire.requests import parse_header, read_request
from gradwire_protos.wire.rpcs import FLUSH
from tests.fuzz import generate
from tests.fuzz.target import METHODS, pack, unpack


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
    if field.type == FieldDescriptor.TYPE_DOUBLE:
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


def _flushes(random, rpc, header):
    """The same program as a stream of Flush calls: on uploads, by hash on what was kept, as a repeat, and reading."""
    request = read_request(rpc, parse_header(rpc, header))
    plan, inputs = request.plan, codec.Incoming(request.operands).receive(lambda: None, memoryview(b""))
    results = [random.randbytes(codec.ID_BYTES) for _ in plan.outputs]
    send = [position for position in range(len(results)) if random.random() < 0.5]
    first, second = (FLUSH.request(flush={"keep_as": results, "send": send}) for _ in range(2))
    first.call.remember_program = True
    programs.write_program(first.program, plan.program)
    second.program.nodes.add(remembered=programs.hash_of(first.program, len(inputs)))
    again = []
    for position, tensor in enumerate(inputs):
        if tensor.values is not None and tensor.spec.layout is not Layout.SCALAR:
            tensor.keep_as = random.randbytes(codec.ID_BYTES)
            second.flush.donated.extend([position] * random.randrange(2))
        again.append(codec.HostTensor(tensor.spec, kept_as=tensor.keep_as) if tensor.keep_as else tensor)
    positions = range(len(results))
    third = FLUSH.request(program={"outputs": positions}, flush={"keep_as": results[::-1], "send": positions})
    kept = [codec.HostTensor(spec, kept_as=name) for spec, name in zip(plan.outputs, results, strict=True)]
    for message, tensors in ((first, inputs), (second, again), (third, kept)):
        codec.write_inline([message.inputs.add() for _ in tensors], tensors)
    second.flush.remember_as = random.randbytes(codec.ID_BYTES)
    ids = [tensor.kept_as for tensor in again if tensor.kept_as] + results
    repeat = FLUSH.request(repeat={"of": second.flush.remember_as, "frames": frames.split(ids)[0]})
    for position, tensor in enumerate(second.inputs):
        if tensor.HasField("scalar"):
            repeat.repeat.changed.append(position)
            repeat.repeat.numbers.append(tensor.scalar)
    # A repeat would miss what the call before it has donated.
    calls = (first, second, third) if second.flush.donated else (first, second, repeat, third)
    return [message.SerializeToString() for message in calls]


def mutate(data, max_size, seed, mutate_bytes):
    random = Random(seed)
    choice = random.random()
    if choice < 0.2:
        return mutate_bytes(data, max_size)
    if choice < 0.35 and (fresh := generate.request(random)):
        with suppress(InvalidArgument, LimitExceeded):
            rpc, (header,) = unpack(fresh)
            fresh = pack(FLUSH, _flushes(random, rpc, header)) if choice < 0.25 else fresh
        return fresh[:max_size]
    rpc, messages = unpack(data)
    # A stream of Flush calls has several headers.
    at = random.randrange(len(messages)) if rpc is FLUSH else 0
    header, chunks = messages[at], messages[at + 1 :]
    try:
        request = rpc.request.FromString(header)
    except DecodeError:
        return mutate_bytes(data, max_size)
    parts = list(_within(request))
    # A value that its field cannot hold, or nothing to choose from, leaves the input as it is so far.
    with suppress(ValueError, IndexError, InvalidArgument, LimitExceeded):
        if choice < 0.5:
            _rewrite_tensors(random, [x for x in parts if isinstance(x, Tensor) and x.dtype])
        elif choice < 0.55:
            chunks += _stream(random, random.choice([x for x in parts if isinstance(x, Buffer)]))
        elif choice < 0.6:
            rpc = random.choice([x for x in METHODS if (x.request, x.is_backward) == (rpc.request, rpc.is_backward)])
        else:
            _change_field(random, random.choice(parts))
    return pack(rpc, [*messages[:at], request.SerializeToString(), *chunks])[:max_size]
