"""Training by torch.distributed.rpc: the model and data live in the worker, under a distributed optimizer.

TensorPipe tells its peer where to connect, so no relay can stand between them. The link is played by waiting for
one round trip at each of a step's three blocking calls, which is the least that a real link would cost.
"""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import autograd, rpc
from torch.distributed.optim import DistributedOptimizer
from torch.utils._pytree import tree_map

from benchmarks.peers.kept_transpose import KeptTranspose
from tests.torch_device.models import Job


def on(device: str, tree: Any) -> Any:
    """As a competent user would move a job, with each sparse matrix beside its transpose."""

    def moved(x: Any) -> Any:
        x = x.to(device) if isinstance(x, Tensor | torch.nn.Module) else x
        return KeptTranspose(x) if isinstance(x, Tensor) and x.layout != torch.strided else x

    return tree_map(moved, tree)


def _build(make_job: Callable[[], Job], device: str) -> Job:
    torch.manual_seed(0)
    job = make_job()
    return job._replace(model=on(device, job.model), data=on(device, job.data))


def _parameters(held: Any) -> list[Any]:
    return [rpc.RRef(parameter) for parameter in held.local_value().model.parameters()]


def _loss(held: Any, batch: Any) -> Tensor:
    job = held.local_value()
    return job.loss(job.model, job.data, batch).cpu()


def start(make_job: Callable[[], Job], device: str, round_trip: float) -> Callable[[], float]:
    job, held = _build(make_job, "cpu"), rpc.remote("worker", _build, (make_job, device))
    draw_batch = job.batch
    optimizer = DistributedOptimizer(job.optimizer, rpc.rpc_sync("worker", _parameters, (held,)), lr=job.rate)

    def step() -> float:
        with autograd.context() as context:
            loss = rpc.rpc_sync("worker", _loss, (held, draw_batch()))
            autograd.backward(context, [loss])
            optimizer.step(context)
        time.sleep(3 * round_trip)
        return loss.item()

    return step
