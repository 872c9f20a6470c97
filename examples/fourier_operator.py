"""Trains a Fourier neural operator on Darcy flow. It is plain torch, but for the line with `remote.put`.

    python examples/fourier_operator.py darcy.npz [--epochs 10] [--address HOST:PORT]

The file holds permeabilities `train_x` and `test_x`, and pressures `train_y` and `test_y`, on a square grid.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import gradwire

BATCH = 20


class SpectralConvolution(nn.Module):
    """Mixes the channels of each low frequency, and drops the high ones."""

    def __init__(self, channels: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        # The first set serves the positive row frequencies, and the second the negative.
        self.weights = nn.Parameter(torch.rand(2, channels, channels, modes, modes, dtype=torch.cfloat) / channels**2)

    def forward(self, fields: Tensor) -> Tensor:
        spectrum, modes = torch.fft.rfft2(fields), self.modes
        mixed = torch.zeros(spectrum.shape, dtype=torch.cfloat, device=fields.device)
        for rows, weights in zip((slice(modes), slice(-modes, None)), self.weights, strict=True):
            mixed[:, :, rows, :modes] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, rows, :modes], weights)
        return torch.fft.irfft2(mixed, s=fields.shape[-2:])


class FourierOperator(nn.Module):
    def __init__(self, channels: int = 16, modes: int = 6, layers: int = 3) -> None:
        super().__init__()
        self.lift = nn.Conv2d(3, channels, 1)
        self.spectral = nn.ModuleList(SpectralConvolution(channels, modes) for _ in range(layers))
        self.local = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(layers))
        self.project = nn.Sequential(nn.Conv2d(channels, 32, 1), nn.GELU(), nn.Conv2d(32, 1, 1))

    def forward(self, permeability: Tensor) -> Tensor:
        axis = torch.linspace(0, 1, permeability.shape[-1], device=permeability.device)
        fields = self.lift(torch.stack(torch.broadcast_tensors(permeability, axis, axis[:, None]), dim=1))
        for spectral, local in zip(self.spectral, self.local, strict=True):
            fields = functional.gelu(spectral(fields) + local(fields))
        return self.project(fields).squeeze(1)


def load(path: Path) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).float() for name, array in np.load(path).items()}


def relative_error(found: Tensor, target: Tensor) -> Tensor:
    return ((found - target).flatten(1).norm(dim=1) / target.flatten(1).norm(dim=1)).mean()


def step(model: FourierOperator, optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor) -> float:
    optimizer.zero_grad()
    loss = relative_error(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()  # The step's one round trip.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--address")
    options = parser.parse_args()
    torch.manual_seed(0)
    model, data = FourierOperator(), load(options.data)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    with gradwire.connect(options.address) as remote:
        model, data = remote.put((model, data))
        for epoch in range(options.epochs):
            batches = torch.randperm(len(data["train_x"])).split(BATCH)
            losses = [step(model, optimizer, data["train_x"][batch], data["train_y"][batch]) for batch in batches]
            with torch.no_grad():
                error = relative_error(model(data["test_x"]), data["test_y"])
            print(f"epoch {epoch:2}  training error {np.mean(losses):.3f}  test error {error:.3f}")


if __name__ == "__main__":
    main()
