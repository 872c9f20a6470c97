"""Training by Monarch's tensor engine: the script's ops run in one worker process, which holds the model and data.

Its processes tell each other where to connect, so no relay can stand between them. The link is played by waiting for
one round trip when the loss is read, which is the least that a real link would cost.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tests.torch_device.models import Job


@contextmanager
def training(make_job: Callable[[], Job], device: str, round_trip: float) -> Iterator[Callable[[], float]]:
    import monarch
    from monarch.actor import enable_transport, this_host

    enable_transport("tcp://127.0.0.1:0")
    mesh = this_host().spawn_procs(per_host={"gpus": 1})

    def put(x: Tensor) -> Any:
        # Monarch takes an uploaded tensor to be row-major.
        values = x.detach().contiguous().numpy()
        with mesh.activate():
            return torch.tensor(values).to(device)

    torch.manual_seed(0)
    job = make_job()
    model, data = job.model, tree_map_only(Tensor, put, job.data)
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(put(parameter)))
    optimizer = torch.optim.Adam(model.parameters(), lr=job.rate)

    def step() -> float:
        optimizer.zero_grad()
        batch = put(job.batch())
        with mesh.activate():
            loss = job.loss(model, data, batch)
            loss.backward()
        # Adam reads its count of steps, so that tensor must be made outside the mesh.
        optimizer.step()
        with mesh.activate():
            found = monarch.inspect(loss.detach())
        time.sleep(round_trip)
        return found.item()

    try:
        yield step
    finally:
        mesh.stop().get()
