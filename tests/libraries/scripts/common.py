"""What the scripts share. None of them knows of gradwire."""

import json
import sys

import torch
from torch.utils.data import TensorDataset


def log(loss, **more):
    """One line for each step. The test answers it, and so can count calls or kill the server between two steps."""
    print("step", json.dumps({"loss": loss.item(), "device": loss.device.type, **more}), flush=True)
    sys.stdin.readline()


def classified_points(count):
    points = torch.randn(count, 8, generator=torch.Generator().manual_seed(1))
    return TensorDataset(points, points[:, :3].argmax(1))


def classifier():
    return torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.LayerNorm(32), torch.nn.GELU(), torch.nn.Linear(32, 3))
