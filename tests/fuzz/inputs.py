"""A fuzzer's input: one byte that picks the RPC, and then a stream's messages, each after a 2-byte length."""

from gradwire_protos.wire.rpcs import RPCS

METHODS = list(RPCS.values())


def pack(rpc, messages):
    return bytes([METHODS.index(rpc)]) + b"".join(len(m[:0xFFFF]).to_bytes(2) + m[:0xFFFF] for m in messages)


def unpack(data):
    messages, at = [], 1
    while at < len(data):
        end = at + 2 + int.from_bytes(data[at : at + 2])
        messages.append(data[at + 2 : end])
        at = end
    return METHODS[int.from_bytes(data[:1]) % len(METHODS)], messages or [b""]
