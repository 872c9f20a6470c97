"""Trains one Fourier neural operator layer to advance the heat equation. The layer is one autograd node.

python examples/fourier_layer.py [--address HOST:PORT]
"""

import argparse
from typing import Any

import torch
from torch import Tensor

import gradwire

SIZE, MODES, CHANNELS = 32, 8, 2


def spectral_layer(remote: gradwire.Client, fields: Any, weights: Any) -> Any:
    """Mixes the channels of each low frequency. `weights[0]` serves the positive rows, `weights[1]` the negative."""
    spectrum = remote.fft.rfft2(fields)
    spare_rows, spare_columns = spectrum.shape[-2] - MODES, spectrum.shape[-1] - MODES
    top = remote.einsum("bixy,ioxy->boxy", spectrum[..., :MODES, :MODES], weights[0])
    bottom = remote.einsum("bixy,ioxy->boxy", spectrum[..., -MODES:, :MODES], weights[1])
    mixed = remote.pad(top, (0, spare_columns, 0, spare_rows)) + remote.pad(bottom, (0, spare_columns, spare_rows, 0))
    return remote.fft.irfft2(mixed, s=fields.shape[-2:])


def diffuse(fields: Tensor) -> Tensor:
    frequencies = torch.fft.fftfreq(SIZE, 1 / SIZE)
    decay = torch.exp(-0.05 * (frequencies[:, None] ** 2 + frequencies**2))
    return torch.fft.ifft2(torch.fft.fft2(fields) * decay).real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--address")
    torch.manual_seed(0)
    weights = torch.zeros(2, CHANNELS, CHANNELS, MODES, MODES, dtype=torch.complex64, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=300)
    with gradwire.connect(parser.parse_args().address) as remote:
        layer = remote.fuse(lambda fields: spectral_layer(remote, fields, weights))
        for step in range(41):
            fields = torch.randn(8, CHANNELS, SIZE, SIZE)
            target = diffuse(fields)
            loss = torch.nn.functional.mse_loss(layer(fields), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 10 == 0:
                print(f"step {step:2}  relative error {(loss.detach() / target.square().mean()).sqrt():.3f}")


if __name__ == "__main__":
    main()
