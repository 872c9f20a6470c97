"""The torch.fft family. The table has the three primitives."""

import inspect
import itertools

import numpy as np
import pytest
import scipy.fft
import torch

import gradwire
from gradwire import InvalidArgument
from tests.ops.results import assert_close
from tests.support.relay import Relay

STEMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
ARGUMENTS = {
    "": [{}, {"n": 7, "dim": 0}, {"n": 2, "dim": -2}, {"n": 1}, {"n": 12}, {"dim": 1}],
    "2": [{}, {"s": (2, 7)}, {"dim": (2, 0)}, {"s": (6, 2), "dim": (-1, 1)}, {"s": (-1, 3)}, {"s": (5, -1)}],
    "n": [{}, {"s": (6, 3)}, {"dim": (1,)}, {"s": (2, 5, 4), "dim": (2, 0, 1)}, {"dim": (1, 2, 0)}, {"s": (3, 4, 5)}],
}
NORMS = (None, "backward", "forward", "ortho")


def signals(stem):
    real = torch.randn(3, 4, 5, dtype=torch.float64, requires_grad=True)
    # Not Hermitian, which is where FFT libraries differ.
    full = torch.randn(3, 4, 5, dtype=torch.complex128, requires_grad=True)
    return [real] if stem in ("rfft", "ihfft") else [real, full]


def derivatives(function, x):
    torch.manual_seed(1)
    result = function(x * x)
    (first,) = torch.autograd.grad(result, x, torch.randn_like(result.contiguous()), create_graph=True)
    return result, first, torch.autograd.grad(first, x, torch.randn(x.shape, dtype=x.dtype))[0]


@pytest.mark.parametrize("suffix", ARGUMENTS)
@pytest.mark.parametrize("stem", STEMS)
def test_against_torch(remote, stem, suffix):
    ours, theirs = getattr(remote.fft, stem + suffix), getattr(torch.fft, stem + suffix)
    for turn, x in enumerate(signals(stem)):
        for number, arguments in enumerate(ARGUMENTS[suffix], turn):
            options = {**arguments, "norm": NORMS[number % 4]}
            found, expected = (derivatives(lambda x, f=f, o=options: f(x, **o), x) for f in (ours, theirs))
            for pair in zip(found, expected, strict=True):
                assert pair[0].dtype == pair[1].dtype
                assert_close(*pair)


@pytest.mark.parametrize("stem", STEMS)
def test_against_scipy_in_five_dims(remote, stem):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 3, 2, 2))
    x = x[..., 0] if stem in ("rfft", "ihfft") else x.view(complex)[..., 0]
    for dims, norm in itertools.product([(0, 1, 2, 3, 4), (4, 0, 3, 1, 2), (2, 0, 4, 1)], NORMS[1:]):
        found = getattr(remote.fft, stem + "n")(x, dim=dims, norm=norm)
        assert_close(found, getattr(scipy.fft, stem + "n")(x, axes=dims, norm=norm))


def test_the_signatures_are_torchs(remote):
    for stem, suffix in itertools.product(STEMS, ARGUMENTS):
        documented = getattr(torch.fft, stem + suffix).__doc__.strip().partition("(")[2].partition(", *")[0]
        parameters = inspect.signature(getattr(remote.fft, stem + suffix)).parameters.values()
        positional = [p for p in parameters if p.kind is not p.KEYWORD_ONLY]
        ours = ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in positional)
        assert ours == documented


@pytest.mark.parametrize("stem", STEMS)
def test_an_empty_batch_has_an_empty_gradient(remote, stem):
    x = torch.ones(0, 4, 6, requires_grad=True)
    result = getattr(remote.fft, stem + "2")(x)
    assert result.shape == (0, *getattr(torch.fft, stem + "2")(torch.ones(4, 6)).shape)
    assert torch.autograd.grad(result, x, result.detach())[0].shape == x.shape


def test_an_empty_signal_may_be_padded(remote):
    assert remote.fft.rfft(torch.ones(2, 0), 4).tolist() == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fft", {"n": 0}),
        ("irfft", {"n": 0}),
        ("rfft", {"n": -1}),
        ("fft", {"n": 2.5}),
        ("fft2", {"s": (2,)}),
        ("fftn", {"s": (2, 2, 2)}),
        ("fftn", {"s": "ab"}),
        ("fft2", {"dim": (0, 0)}),
        ("ifft", {"norm": "none"}),
    ],
)
def test_refusals(remote, name, options):
    with pytest.raises(InvalidArgument, match=r"^fft.*shape \(3, 4\)"):
        getattr(remote.fft, name)(torch.ones(3, 4), **options)


def test_backward_sends_no_input(server):
    with Relay(server.address) as relay, gradwire.connect(relay.address, balance="round_robin") as remote:
        x = torch.randn(64, 4096, requires_grad=True)
        for result in (remote.fft.rfft(x, 4), remote.fft.irfft(x, 4), remote.nanmedian(x, 1)):
            traffic = relay.count()
            result.abs().sum().backward()
            assert 0 < traffic.sent < x.nbytes / 50
