"""The one place that chooses between the CPU's kernels and the GPU's."""

import os

import torch

from gradwire_server.backend import Backend
from gradwire_server.config import ConfigError
from gradwire_server.kernels import cpu, cuda

VARIABLE = "GRADWIRE_SERVER_KERNELS"


def choose(device: torch.device) -> Backend:
    """The device's own backend, unless the environment names one. That for CUDA also runs on CPU tensors, for tests."""
    name = os.environ.get(VARIABLE) or "auto"
    name = device.type if name == "auto" else name
    if name == "cuda":
        return cuda.with_triton(device)
    if name == "plain":
        return cuda.without_triton(device)
    if name == device.type:
        return cpu.CPU
    raise ConfigError(f"{VARIABLE} is {name!r}; expected auto, cuda, plain, or on a CPU cpu")
