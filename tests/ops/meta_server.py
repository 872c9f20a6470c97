"""A server on which a tensor made without `device=` has no data, so that it fails as it would beside CUDA tensors."""

import torch

from gradwire_server import cli
from gradwire_server.engine import executor, transfer
from gradwire_server.kernels import KERNELS


def on_meta(function):
    # The default device is thread-local, so each call sets it.
    def wrapped(*args, **kwargs):
        with torch.device("meta"):
            return function(*args, **kwargs)

    return wrapped


if __name__ == "__main__":
    executor.execute, transfer.load, transfer.unload = map(on_meta, (executor.execute, transfer.load, transfer.unload))
    # torch lifts the default device while its autograd engine runs.
    for function in torch.autograd.Function.__subclasses__():
        if function.__module__.startswith("gradwire_server"):
            function.backward = staticmethod(on_meta(function.backward))
    # A deliberate fault, for the test that shows that such faults are caught.
    power = KERNELS["pow"].forward
    KERNELS["pow"].forward = lambda context, x, p: x + torch.ones(x.shape) if p == 99 else power(context, x, p=p)
    cli.main()
