"""torch.distributed.rpc with distributed autograd, over TCP alone."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed import autograd, rpc

from benchmarks.peers.loss import GivenCotangent
from tests.support.servers import free_port


def _join(rank: int, port: int) -> None:
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"tcp://127.0.0.1:{port}", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(("client", "worker")[rank], rank=rank, world_size=2, rpc_backend_options=options)


def _work(port: int) -> None:
    _join(1, port)
    rpc.shutdown()


@contextmanager
def worker_process() -> Iterator[None]:
    """While this lasts, a process named "worker" takes calls."""
    port = free_port()
    worker = multiprocessing.get_context("spawn").Process(target=_work, args=(port,), daemon=True)
    worker.start()
    _join(0, port)
    try:
        yield
    finally:
        rpc.shutdown()
        worker.join()


def _rfft_on(device: str, x: Tensor) -> Tensor:
    return torch.fft.rfft(x.to(device)).cpu()


@contextmanager
def start(device: str) -> Iterator[Callable[..., Any]]:
    # A builtin op skips Python and pickling on the worker.
    function, leading = (torch.fft.rfft, ()) if device == "cpu" else (_rfft_on, (device,))

    def step(x: Tensor, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        with autograd.context() as context:
            result = rpc.rpc_sync("worker", function, (*leading, x))
            autograd.backward(context, [GivenCotangent.apply(result, cotangent)])
            return result, autograd.get_gradients(context)[x]

    with worker_process():
        yield step
