"""The torch device: real torch tensors whose values are those of the client's graph.

torch hands each op on them to dispatch.py, which finds its lowering to our own ops. Importing this registers the
device with torch, so that happens only once a program uses it.
"""

import os

import torch  # noqa: F401

from gradwire.local import torch_version

torch_version.require(torch_version.FOR_THE_DEVICE, "tensors on the server")

from gradwire.frontends.torch import generators
from gradwire.frontends.torch.device import (
    adam,
    autocast,
    data_loader,
    dispatch,
    encoder,
    linear,
    moving,
    optimizers,
    shells,
    sparse,
    torch_load,
    uninitialized,
)
from gradwire.frontends.torch.device.capturing import TorchWatcher
from gradwire.frontends.torch.device.moving import held_by, local_form, map_tensors, put
from gradwire.frontends.torch.device.names import device_of

dispatch.install()
sparse.install()
moving.install()
optimizers.install()
encoder.install()
linear.install()
adam.install()
autocast.install()
generators.install()
torch_load.install()
uninitialized.install()
data_loader.install()
# transformers would download compiled kernels for a model's device, and fails if it has none for that type.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

__all__ = ["TorchWatcher", "device_of", "held_by", "local_form", "map_tensors", "put", "shells"]
