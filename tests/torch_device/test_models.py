"""Models train with only `put` added, as they do locally, in one round trip for each step."""

from functools import partial

import torch

from tests.support.needs import shared_data
from tests.torch_device import models
from tests.torch_device.following import assert_follows


def test_a_graph_network_on_cora(server):
    assert_follows(server, partial(models.graph_network_on_cora, shared_data("cora.npz"), dropout=0), steps=20)


def test_a_fourier_operator_on_darcy_flow(server):
    assert_follows(server, partial(models.neural_operator, shared_data("darcy.npz")))


def test_a_spectral_loss_at_several_resolutions(server):
    assert_follows(server, models.denoiser, rel=5e-3)


def test_the_inverse_of_a_short_time_transform(alike):
    def filtered(x):
        window = torch.hann_window(16, device=x.device)
        spectrum = torch.stft(x, 16, 4, window=window, return_complex=True)
        y = torch.istft(spectrum * spectrum.abs().sigmoid(), 16, 4, window=window)
        return y, torch.autograd.grad(y.square().sum(), x)

    alike(filtered, torch.randn(2, 64, requires_grad=True))
