"""The one place that chooses between the CPU's kernels and the GPU's."""

import os

import torch

from gradwire_server.backend import Backend
from gradwire_server.config import ConfigError
from gradwire_server.kernels import cpu, cuda

VARIABLE = "GRADWIRE_SERVER_KERNELS"


def choose(device: torch.device) -> Backend:
    """The device's own side, unless the environment names one. The CUDA side also runs on CPU tensors, for tests."""
    side = os.environ.get(VARIABLE) or "auto"
    side = device.type if side == "auto" else side
    if side == "cuda":
        return cuda.with_triton(device)
    if side == "plain":
        return cuda.without_triton(device)
    if side == device.type:
        return cpu.CPU
    raise ConfigError(f"{VARIABLE} is {side!r}; expected auto, cuda, plain, or on a CPU cpu")
