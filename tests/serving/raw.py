"""A gRPC caller that skips our client, and so all of its checks."""

import queue

import grpc
import numpy as np

from gradwire_protos.errors import REASON_TRAILER
from gradwire_protos.ir import dtypes
from gradwire_protos.v1.service_pb2 import Reply
from gradwire_protos.wire.rpcs import SERVICE


def buffer(values, dtype):
    return {"data": np.asarray(values, dtype).tobytes()}


def dense(values, dtype="float32", **changes):
    tensor = {
        "dtype": dtypes.by_name(dtype).code,
        "shape": np.shape(values),
        "dense": {"values": buffer(values, dtype)},
    }
    return tensor | changes


def announced(*shape):
    """A float32 tensor whose data is to follow as chunks."""
    values = {"streamed_bytes": 4 * int(np.prod(shape))}
    return {"dtype": dtypes.FLOAT32.code, "shape": shape, "dense": {"values": values}}


def coo(indices, shape, **changes):
    nnz = len(indices[0])
    form = {"sparse_dim": len(indices), "nnz": nnz, "index_type": dtypes.INT64.code}
    form |= {"indices": buffer(indices, "int64"), "values": buffer(np.ones(nnz), "float32")}
    return {"dtype": dtypes.FLOAT32.code, "shape": shape, "coo": form | changes}


def csr(crow, col, shape):
    form = {"nnz": len(col), "index_type": dtypes.INT32.code, "crow": buffer(crow, "int32")}
    form |= {"col": buffer(col, "int32"), "values": buffer(np.ones(len(col)), "float32")}
    return {"dtype": dtypes.FLOAT32.code, "shape": shape, "csr": form}


def chunk(nbytes):
    return Reply(chunk=bytes(nbytes))


class Call:
    """One stream, on a connection of its own. It stays open until `finish`."""

    def __init__(self, address, rpc, *messages, token=None):
        # A fixed window, so that a caller who does not read soon stops the server's writes.
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
        self._channel = grpc.insecure_channel(address, options)
        self._outbox = queue.SimpleQueue()
        self.send(*messages)
        method = self._channel.stream_stream(f"/{SERVICE.full_name}/{rpc}", response_deserializer=Reply.FromString)
        metadata = [("authorization", f"Bearer {token}")] if token else []
        self.replies = method(iter(self._outbox.get, None), metadata=metadata, timeout=120)

    def send(self, *messages):
        for message in messages:
            self._outbox.put(message if isinstance(message, bytes) else message.SerializeToString())

    def finish(self):
        """The replies, or the error that ended them."""
        self._outbox.put(None)
        try:
            return list(self.replies)
        except grpc.RpcError as error:
            return error

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._outbox.put(None)
        self._channel.close()


def call(address, rpc, *messages, **options):
    with Call(address, rpc, *messages, **options) as running:
        return running.finish()


def reason(error):
    assert isinstance(error, grpc.RpcError), f"the call succeeded: {error}"
    return dict(error.trailing_metadata()).get(REASON_TRAILER)
