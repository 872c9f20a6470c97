"""Whole calls of the kinds that users make: what a server admits them with, beside what they take there."""

import re

import numpy as np
import pytest
import torch

import gradwire
from gradwire import Coo, Csr
from gradwire_protos.sizes import parse_size
from tests.support.measured import MeasuredServer
from tests.support.servers import Server

pytestmark = pytest.mark.usefixtures("whole_calls")


def richardson_lucy(remote, scale):
    side = int(512 * scale**0.5)

    def loss(blur, image):
        spectrum, estimate = remote.fft.rfft2(blur), image
        for _ in range(10):
            blurred = remote.fft.irfft2(remote.fft.rfft2(estimate) * spectrum)
            estimate = estimate * remote.fft.irfft2(remote.fft.rfft2(image / blurred) * remote.conj(spectrum))
        return remote.sum(estimate * estimate)

    remote.value_and_grad(loss)(torch.rand(side, side).double() / side**2, torch.rand(side, side).double())


def graph_sage(remote, scale):
    nodes, degree = int(50_000 * scale), 10
    columns = (torch.arange(degree) * (nodes // degree) + torch.randint(nodes // degree, (nodes, degree))).flatten()
    mean = Csr(torch.arange(nodes + 1) * degree, columns, torch.full((nodes * degree,), 1 / degree), (nodes, nodes))
    features, labels = torch.rand(nodes, 128), torch.randint(16, (nodes, 1))

    def loss(weights):
        hidden = features
        for own, neighbours in weights:
            hidden = remote.relu(remote.matmul(hidden, own) + remote.sparse.mm(mean, hidden) @ neighbours)
        return -remote.mean(remote.gather(remote.log_softmax(hidden, 1), 1, labels))

    remote.value_and_grad(loss)([(torch.rand(128, width), torch.rand(128, width)) for width in (128, 16)])


def median_of_frames(remote, scale):
    remote.nanmedian(np.ones((83, int(512 * scale), 512), np.float32), 0)


@pytest.fixture(scope="module")
def tiny():
    with Server("--memory-limit", "1MiB") as server, server.connect() as remote:
        yield remote


@pytest.mark.parametrize("work", [richardson_lucy, graph_sage, median_of_frames])
def test_a_server_with_just_the_predicted_memory_runs_it_in_more_than_half_of_that(tiny, work):
    with pytest.raises(gradwire.LimitExceeded) as refusal:
        work(tiny, 1)
    # The upload window grows a little with the limit.
    limit = int(1.04 * parse_size(re.search(r"needs ([\d.]+ \w+)", str(refusal.value))[1]))
    with MeasuredServer("--memory-limit", limit) as server, server.connect() as remote:
        work(remote, 1 / 64)
        idle = server.held_bytes()
        work(remote, 1)
        used = server.peak_bytes() - idle
    assert used <= limit <= 2 * used


@pytest.fixture(scope="module")
def small():
    with MeasuredServer("--memory-limit", "256MiB") as server:
        yield server


def test_small_views_do_not_keep_their_bases(small):
    def probe(u):
        probes = []
        for _ in range(100):
            u = remote.tanh(u)
            probes.append(u[0])
        return probes

    with small.connect() as remote:
        remote.fuse(probe)(torch.ones(4, 4))
        idle = small.held_bytes()
        probes, expected = remote.fuse(probe)(torch.ones(2048, 2048)), torch.ones(2048)
    assert small.peak_bytes() - idle <= 256 << 20
    for found in probes:
        torch.testing.assert_close(found, expected.tanh_())


def test_steps_on_a_product_of_unknown_size_give_their_memory_back(small):
    def chain(a):
        product = remote.sparse.mm(a, a)
        for _ in range(100):
            product = remote.tanh(product)
        return remote.sum(product)

    rows = np.arange(40_000)
    with small.connect() as remote:
        total = remote.fuse(chain)(Coo(np.stack([rows, rows[::-1]]), np.ones(40_000), (40_000, 40_000)))
    expected = 1.0
    for _ in range(100):
        expected = np.tanh(expected)
    assert total == pytest.approx(40_000 * expected)
