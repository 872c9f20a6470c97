"""A Ray actor behind an autograd Function. On one machine, its large arrays go through shared memory."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.peers import adjoint
from benchmarks.peers.loss import with_gradient

_READ_ONLY = "The given NumPy array is not writable"


class _Transformer:
    def __init__(self, device: str) -> None:
        warnings.filterwarnings("ignore", _READ_ONLY)
        self.device = device

    def forward(self, x: Any) -> Any:
        return adjoint.forward(x, self.device)

    def backward(self, cotangent: Any) -> Any:
        return adjoint.backward(cotangent, self.device)


@contextmanager
def start(device: str) -> Iterator[Callable[..., Any]]:
    # The second keeps Ray on loopback.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    warnings.filterwarnings("ignore", _READ_ONLY)
    # Unless it finds this file at home, Ray asks the clouds' metadata services where it runs, even with statistics off.
    home = tempfile.TemporaryDirectory()
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=home.name):
        ray.init(include_dashboard=False, log_to_driver=False, logging_level="ERROR", _node_ip_address="127.0.0.1")
    actor = ray.remote(num_cpus=os.cpu_count(), num_gpus=int(device != "cpu"))(_Transformer).remote(device)

    class Remote(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return torch.from_numpy(ray.get(actor.forward.remote(x.detach().numpy())))

        @staticmethod
        def backward(ctx: Any, cotangent: Tensor) -> Tensor:
            return torch.from_numpy(ray.get(actor.backward.remote(cotangent.numpy())))

    try:
        yield lambda x, cotangent: with_gradient(x, Remote.apply(x), cotangent)
    finally:
        ray.shutdown()
        home.cleanup()
