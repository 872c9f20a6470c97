"""Properties of the tensor codec and its framing, which both sides share."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.spec import Layout, Spec
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire import codec, framing
from gradwire_protos.wire.replies import write_reply

seeds = st.integers(0, 2**32).map(np.random.default_rng)
VIEWS = [
    lambda x: x,
    lambda x: x.copy(order="F"),
    lambda x: x.astype(x.dtype.newbyteorder(">")),
    lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
    lambda x: np.stack([x, x], -1)[..., 0],
]


@st.composite
def tensors(draw):
    random, dtype = draw(seeds), draw(st.sampled_from(list(dtypes.BY_NAME.values())))
    layout = draw(st.sampled_from([Layout.DENSE, Layout.COO, Layout.CSR]))
    low, high = (2, 3) if layout is Layout.CSR else (0, 4)
    shape = tuple(draw(st.lists(st.integers(0, 4), min_size=low, max_size=high)))
    spec, index = Spec(dtype, shape), ()
    if layout is not Layout.DENSE:
        sparse_dim = len(shape) if layout is Layout.CSR else draw(st.integers(0, len(shape)))
        nnz = 0 if 0 in shape[:sparse_dim] else draw(st.sampled_from([0, 1, 7, 3000]))
        spec, kind = Spec(dtype, shape, layout, sparse_dim, nnz, listed=True), draw(st.sampled_from(["i4", "i8"]))
        indices = np.array([random.integers(max(n, 1), size=nnz) for n in spec.sparse_shape], kind)
        index = (indices.reshape(sparse_dim, nnz),)
        if layout is Layout.CSR:
            counts = np.zeros((*shape[:-2], shape[-2] + 1), kind)
            np.add.at(counts, (*indices[:-2], indices[-2] + 1), 1)
            index = (counts.cumsum(-1, dtype=kind).ravel(), indices[-1])
    elif draw(st.booleans()):
        spec = Spec(dtype, (*shape[:2], 40_000))
    bits = random.integers(2 if dtype is dtypes.BOOL else 256, size=math.prod(spec.values_shape) * dtype.itemsize)
    values = bits.astype(np.uint8).view(dtype.storage).reshape(spec.values_shape)
    view = draw(st.sampled_from(VIEWS))
    return codec.HostTensor(spec, view(values), tuple(map(view, index)))


def write(sent, packed=False):
    header, *chunks = write_reply(sent, (), last=False, packed=packed)
    return header, chunks


def read(first, chunks):
    (chunk, header), rest = framing.split(first), iter(chunks)
    announced = [codec.Announced("x", x) for x in framing.parse(Reply, header).results]
    received = codec.Incoming(announced).receive(lambda: next(rest, None), chunk)
    assert next(rest, None) is None
    return received


def bits_of(tensor):
    return [(x.shape, x.astype(x.dtype.newbyteorder("<")).tobytes()) for x in (tensor.values, *tensor.index)]


@given(st.lists(tensors(), max_size=3), st.booleans())
def test_any_tensors_come_back_bit_for_bit_and_writable(sent, packed):
    for before, after in zip(sent, read(*write(sent, packed)), strict=True):
        assert after.spec == before.spec
        assert bits_of(after) == bits_of(before)
        assert after.values.flags.writeable


@given(st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.complex_numbers())
def test_a_number_keeps_its_kind_and_value(number):
    (found,) = read(*write([codec.HostTensor(Spec(dtypes.of_number(number), (), Layout.SCALAR), np.array(number))]))
    assert repr(found.values.item()) == repr(number)


@given(tensors(), st.sampled_from([-1, 1, 8]))
def test_a_buffer_of_any_other_length_is_refused(tensor, extra):
    header = Reply.FromString(write([tensor])[0])
    values = getattr(header.results[0], header.results[0].WhichOneof("form")).values
    values.streamed_bytes = tensor.values.nbytes + extra if tensor.values.nbytes > 1 else 99
    with pytest.raises(InvalidArgument, match=r"values has \d+ bytes; expected"):
        read(header.SerializeToString(), [])


@given(st.sampled_from([1, 127, 128, 16_383, 16_384, 2**20 - 1, 2**20, 2**20 + 1, 9 * 2**20]), st.sampled_from(VIEWS))
def test_chunks_are_what_protobuf_itself_would_write(size, view):
    array = np.arange(size).astype(np.uint8)
    chunks, ends = map(
        list, zip(*framing.messages(Reply(last=True).SerializeToString(), [view(array)], size), strict=True)
    )
    assert ends == [False] * (len(chunks) - 1) + [True]
    payloads = [Reply.FromString(chunk).chunk for chunk in chunks]
    assert chunks == [Reply(chunk=payload, last=i == 0).SerializeToString() for i, payload in enumerate(payloads)]
    assert b"".join(payloads) == array.tobytes()
    assert max(map(len, payloads)) <= framing.CHUNK_BYTES + framing.SLACK_BYTES


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4), st.sets(st.integers(1, 1200)), seeds, st.integers(-1, 1))
def test_chunks_cut_anywhere_fill_the_arrays_only_if_the_total_is_exact(sizes, cuts, random, extra):
    data = random.bytes(sum(sizes) + extra)
    edges = [0, *sorted(cut for cut in cuts if cut < min(len(data), sum(sizes))), len(data)]
    messages = (Reply(chunk=data[a:b]).SerializeToString() for a, b in pairwise(edges) if b > a)
    arrays = [np.empty(size, np.uint8) for size in sizes]
    if extra:
        with pytest.raises(InvalidArgument, match=f"{len(data)}.* {sum(sizes)}"):
            framing.Filler(arrays).fill(lambda: next(messages, None))
    else:
        framing.Filler(arrays).fill(lambda: next(messages, None))
        assert np.concatenate(arrays).tobytes() == data


def test_a_chunk_whose_length_is_padded_is_still_a_chunk():
    array = np.empty(2, np.uint8)
    framing.Filler([array]).fill(lambda: b"\x0a\x82\x00\x07\x09")
    assert array.tolist() == [7, 9]


def test_any_byte_but_zero_becomes_a_plain_true():
    values = np.array([0, 1, 2, 255], np.uint8).view(bool)
    (found,) = read(*write([codec.HostTensor(Spec(dtypes.BOOL, (4,)), values)]))
    assert found.values.view(np.uint8).tolist() == [0, 1, 1, 1]
