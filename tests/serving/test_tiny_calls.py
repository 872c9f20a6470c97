"""Tiny calls on dense tensors, which the server answers without admission."""

import numpy as np
import pytest
import torch

import gradwire
from tests.serving.helpers import METRICS
from tests.support.servers import Server

_RANDOM = torch.Generator().manual_seed(0)
CALLS = {
    "a transform": lambda remote, x: remote.fft.rfft(x),
    "two operands, one of them strided": lambda remote, x: remote.matmul(x.T, x),
    "a number": lambda remote, x: remote.mul(x, -0.0),
    "a narrow type": lambda remote, x: remote.neg(x.bfloat16()),
    "a fused function": lambda remote, x: remote.fuse(lambda x: remote.sum(remote.abs(remote.fft.fft(x))))(x),
}


@pytest.fixture(scope="module")
def measured():
    with Server(*METRICS) as server:
        yield server


def queued_seconds(server):
    """Admission always takes some time."""
    return server.metric("gradwire_queue_seconds_sum")


@pytest.mark.parametrize("name", CALLS)
def test_it_has_the_bits_of_an_admitted_call(measured, monkeypatch, name):
    x = torch.randn(6, 10, generator=_RANDOM, requires_grad=True)

    def with_gradient(remote):
        y = CALLS[name](remote, x)
        cotangent = torch.linspace(-1, 2, y.numel()).reshape(y.shape).to(y.dtype)
        return [each.detach().reshape(-1).view(torch.uint8) for each in (y, *torch.autograd.grad(y, x, cotangent))]

    with measured.connect() as remote:
        with_gradient(remote)
        before = queued_seconds(measured)
        tiny = with_gradient(remote)
        assert queued_seconds(measured) == before
        # A call that asks before it uploads is always admitted.
        monkeypatch.setattr(remote._dispatcher.connection, "_eager_bytes", 0)
        admitted = with_gradient(remote)
        assert queued_seconds(measured) > before
    assert all(map(torch.equal, tiny, admitted))


def test_an_error_in_its_data_is_reported_once(measured):
    before = measured.metric("gradwire_errors_total")
    with measured.connect() as remote, pytest.raises(gradwire.InvalidArgument, match="7"):
        remote.index_select(np.ones(3), 0, np.array([7]))
    assert measured.metric("gradwire_errors_total") == before + 1
