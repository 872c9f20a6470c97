"""The floor for gRPC in Python: one open stream of raw bytes, with no header, check, limit or retry."""

import multiprocessing
import queue
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import grpc
import torch
from torch import Tensor

from benchmarks.peers.loss import with_gradient

_LENGTH = 1024
_BINS = _LENGTH // 2 + 1
_READ_ONLY = "The given buffer is not writable"
# gRPC's own windows and frames are too small for a mebibyte to pass without waiting.
_OPTIONS = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 32 << 20),
    ("grpc.http2.max_frame_size", 2 << 20),
]


def _serve(parent: Connection) -> None:
    warnings.filterwarnings("ignore", _READ_ONLY)
    weights = torch.full((_BINS,), 0.5, dtype=torch.complex64)
    weights[[0, -1]] = 1

    def answer(messages: Iterator[bytes], context: Any) -> Iterator[bytes]:
        for signal in messages:
            yield torch.fft.rfft(torch.frombuffer(signal, dtype=torch.float32).view(-1, _LENGTH)).numpy().tobytes()
            cotangent = torch.frombuffer(next(messages), dtype=torch.complex64).view(-1, _BINS)
            yield torch.fft.irfft(cotangent * weights, norm="forward").numpy().tobytes()

    server = grpc.server(ThreadPoolExecutor(1), options=_OPTIONS)
    handlers = {"Step": grpc.stream_stream_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(port)
    parent.recv()
    server.stop(None)


@contextmanager
def start() -> Iterator[Callable[..., Any]]:
    """Its step takes signals of 1024 samples, up to gRPC's 4 MiB for a message."""
    warnings.filterwarnings("ignore", _READ_ONLY)
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,), daemon=True)
    worker.start()
    outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with grpc.insecure_channel(f"127.0.0.1:{ours.recv()}", [*_OPTIONS, ("grpc.enable_http_proxy", 0)]) as channel:
        replies = channel.stream_stream("/Bare/Step")(iter(outbox.get, None))

        def call(x: Tensor, dtype: torch.dtype) -> Tensor:
            outbox.put(x.detach().numpy().tobytes())
            return torch.frombuffer(next(replies), dtype=dtype).view(len(x), -1)

        class Remote(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                return call(x, torch.complex64)

            @staticmethod
            def backward(ctx: Any, cotangent: Tensor) -> Tensor:
                return call(cotangent, torch.float32)

        yield lambda x, cotangent: with_gradient(x, Remote.apply(x), cotangent)
        outbox.put(None)
    ours.send(None)
    worker.join()
