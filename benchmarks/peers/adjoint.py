"""The rfft and its gradient on NumPy arrays, for peers that leave both to their user."""

from typing import Any

import numpy as np
import torch


def forward(x: Any, device: str) -> Any:
    return torch.fft.rfft(torch.from_numpy(x).to(device)).cpu().numpy()


def backward(cotangent: Any, device: str) -> Any:
    """For an even length. It needs neither the input nor a second forward."""
    weights = np.full(cotangent.shape[-1], 0.5, np.float32)
    weights[[0, -1]] = 1
    return torch.fft.irfft(torch.from_numpy(cotangent * weights).to(device), norm="forward").cpu().numpy()
