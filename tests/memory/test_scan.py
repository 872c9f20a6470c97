"""Long loops: what a server admits them with, beside what they take there."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import gradwire
from gradwire_protos.sizes import parse_size
from tests.offload.test_scan import torch_looped
from tests.support.measured import MeasuredServer
from tests.support.servers import Server


def kuramoto_sivashinsky(scan, fft, u, viscosity, steps):
    """u_t = -u u_x - u_xx - viscosity u_xxxx. On a ring this short, waves grow and settle, and there is no chaos."""
    k, dt = torch.arange(u.shape[-1] // 2 + 1).double() * (2 * np.pi / 10), 0.002
    advection, damping = -0.5j * dt * k, 1 / (1 - dt * (k**2 - viscosity * k**4))

    def step(spectrum, _):
        u = fft.irfft(spectrum)
        return (spectrum + advection * fft.rfft(u * u)) * damping, None

    u = fft.irfft(scan(step, fft.rfft(u), length=steps)[0])
    return (u * u * torch.linspace(0, 1, u.shape[-1]).double()).mean()


def test_the_gradient_of_10_000_time_steps_matches_torchs_in_less_memory_than_the_states_take():
    steps, limit, x = 10_000, 40 << 20, torch.arange(128).double() * (2 * np.pi / 128)
    u = 0.01 * torch.sin(x + torch.rand(8, 1)) + 0.3 * torch.rand(8, 1) * torch.cos(2 * x)
    given = u.requires_grad_(), torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    assert steps * u.nbytes > 1.9 * limit
    with MeasuredServer("--memory-limit", limit) as server, server.connect() as remote:
        torch.autograd.grad(kuramoto_sivashinsky(remote.scan, remote.fft, *given, 50), given)
        idle = server.held_bytes()
        found = torch.autograd.grad(kuramoto_sivashinsky(remote.scan, remote.fft, *given, steps), given)
        assert server.peak_bytes() - idle < limit
    expected = torch.autograd.grad(kuramoto_sivashinsky(torch_looped, torch.fft, *given, steps), given)
    for one, other in zip(found, expected, strict=True):
        assert 1e-3 < other.abs().max() < 1e3
        torch.testing.assert_close(one, other, rtol=0, atol=1e-9 * other.abs().max().item())


def stencil(remote, side):
    def relax(u, _):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u, u[: side // 16].copy()

    remote.value_and_grad(lambda u: remote.scan(relax, u, length=40)[1].sum())(np.ones((side, side)))


def stacking(remote, side):
    remote.scan(lambda c, x: (np.tanh(c * x), np.cumsum(c, 0)[::4]), np.ones((2 * side, side)), np.ones((60, side)))


def recurrent(remote, side):
    def loss(w, xs):
        return remote.scan(lambda h, x: (np.tanh(h @ w) * x, h[0]), np.ones((16 * side, 16)), xs)[1].sum()

    remote.value_and_grad(loss, (0, 1))(np.ones((16, 16)), np.ones((150, 16)))


def second_derivative(remote, side):
    def slope(u):
        loss = remote.value_and_grad(lambda u: remote.scan(lambda u, _: (np.sin(u) * u, None), u, length=30)[0].sum())
        return (loss(u)[1] ** 2).sum()

    remote.value_and_grad(slope)(np.ones((side // 2, side // 2)))


def cell_on_the_device(remote, side):
    cell, h = remote.put((nn.RNNCell(2, 8), torch.ones(side * 64, 8)))
    remote.scan(lambda h, _: (cell(h[:, :2], h), None), h, length=200)[0].sum().backward()
    cell.weight_hh.grad.cpu()


@pytest.fixture(scope="module")
def small():
    with Server("--memory-limit", "24MiB") as server:
        yield server


@pytest.mark.parametrize("work", [stencil, stacking, recurrent, second_derivative, cell_on_the_device])
def test_a_loop_takes_between_half_the_prediction_and_all_of_it(small, work):
    with small.connect() as remote, pytest.raises(gradwire.LimitExceeded) as refusal:
        work(remote, 512)
    limit = int(1.04 * parse_size(re.search(r"needs ([\d.]+ \w+)", str(refusal.value))[1]))
    with MeasuredServer("--memory-limit", limit) as server, server.connect() as remote:
        work(remote, 64)
        idle = server.held_bytes()
        work(remote, 512)
        used = server.peak_bytes() - idle
    assert used <= limit <= 2 * used
