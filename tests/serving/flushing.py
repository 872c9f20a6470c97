"""Flush calls written by hand, as any client could."""

import numpy as np

from gradwire_protos.ir import dtypes
from gradwire_protos.v1.program_pb2 import ProgramRequest
from tests.serving import raw


def entry_id(name):
    return name.encode().ljust(16) if name else b""


def upload(name, values, dtype="float32"):
    return raw.dense(values, dtype, keep_as=entry_id(name))


def kept(name, *shape, dtype="float32"):
    return {"dtype": dtypes.by_name(dtype).code, "shape": shape, "dense": {}, "kept_as": entry_id(name)}


def node(op, *, x=None, y=None, index=None, **attributes):
    refs = {name: {"ref": ref} for name, ref in (("x", x), ("y", y), ("index", index)) if ref is not None}
    return {op: refs | attributes}


def request(inputs, nodes, outputs, keep=None, send=(), call=None, **flush):
    keep_as = [entry_id(name) for name in keep or [""] * len(outputs)]
    flush = {"keep_as": keep_as, "send": send, **flush}
    return ProgramRequest(inputs=inputs, program={"nodes": nodes, "outputs": outputs}, flush=flush, call=call)


def flush(server, *arguments, token=None, **options):
    """The reply, or the error."""
    replies = raw.call(server.address, "Flush", request(*arguments, **options), token=token)
    return replies[0] if isinstance(replies, list) else replies


def values(reply):
    return [np.frombuffer(result.dense.values.data, "float32").tolist() for result in reply.results]


def filled(server, name, mebibytes, **options):
    """Keeps a value of this size, made on the server."""
    nodes = [node("pad", x=0, pad=[0, (mebibytes << 18) - 1], value={"real": 1})]
    return flush(server, [raw.dense([1])], nodes, [1], keep=[name], **options)


def holds(server, name, mebibytes, **options):
    return not isinstance(flush(server, [kept(name, mebibytes << 18)], [], [], **options), Exception)
