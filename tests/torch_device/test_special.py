"""`torch.special` beyond what torch's own table tries."""

from typing import get_args

import numpy as np
import pytest
import scipy.special
import torch

import gradwire
from gradwire_protos.ops.special import MAX_DEGREE, Binary, Polynomial, Unary

POINTS = torch.tensor([-torch.inf, -30, -7.25, -2, -1, -0.5, 0, 1e-3, 0.3, 1, 2.5, 9, 40, torch.inf, torch.nan])
OF_TWO = {*get_args(Binary), *get_args(Polynomial), "xlogy", "xlog1py"}
FURTHER_ARGUMENTS = {"softmax": 0, "log_softmax": 0, "logsumexp": 0, "multigammaln": 2}


@pytest.mark.parametrize("name", torch.special.__all__)
def test_every_function_at_its_edges(alike, name):
    def call(x):
        function = getattr(torch.special, name)
        if name == "polygamma":
            return [function(n, x) for n in (0, 1, 2, 3, 40, 200)]
        if name in FURTHER_ARGUMENTS:
            return function(x[8:13] + 1, FURTHER_ARGUMENTS[name])
        if name.startswith("gammainc"):
            return function(x[:, None], x)
        if name in OF_TWO:
            return function(x[:, None], x[1:-2]), function(x, 3), function(2, x[1:-2])
        return function(x)

    alike(call, POINTS.double(), equal_nan=True)
    alike(call, POINTS, equal_nan=True, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["i0", "i0e", "i1", "i1e", "ndtri", "log_ndtr", "erfcx", "psi", "zeta", "gammainc"])
def test_two_derivatives(alike, name):
    def derivatives(x):
        y = getattr(torch.special, name)(*[x.new_tensor(2.5)] * (name in OF_TWO), x.requires_grad_())
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), x)

    alike(derivatives, torch.linspace(0.1, 0.9, 5, dtype=torch.float64))


def test_integers_give_floats(alike):
    alike(lambda x: [getattr(torch.special, name)(x) for name in get_args(Unary)], torch.arange(3), equal_nan=True)


def test_zeta_far_below_zero(remote):
    """torch's own would take an hour. The sum is all but that over all integers."""
    s = np.array([2.0, 3.0, 4.0])
    expected = scipy.special.zeta(s, 0.75) + (-1) ** s * scipy.special.zeta(s, 0.25)
    assert torch.special.zeta(remote.put(torch.tensor(s)), -(2.0**38) - 0.25).tolist() == pytest.approx(expected)


def test_high_degrees_are_worked_through_in_pieces(alike):
    x, degrees = torch.linspace(-0.9, 0.9, 7, dtype=torch.float64), torch.tensor([3, MAX_DEGREE, 0, 1000, 5, 8])
    alike(torch.special.legendre_polynomial_p, x[:, None], degrees)


@pytest.mark.parametrize("degree", [MAX_DEGREE + 1, torch.inf])
def test_a_degree_beyond_the_limit_is_refused(remote, degree):
    with pytest.raises(gradwire.InvalidArgument, match=f"expected at most {MAX_DEGREE}"):
        torch.special.legendre_polynomial_p(remote.put(POINTS), degree).cpu()


def test_a_long_polynomial_stops_when_its_time_is_up(server):
    """All of it would take an hour."""
    with server.connect(timeout=0.3) as remote, pytest.raises(gradwire.DeadlineExceeded):
        remote._apply("special.polynomial", torch.rand(10**6), MAX_DEGREE, function="legendre_polynomial_p")


@pytest.mark.parametrize("arguments", [(0,), (1,), (2, False), (9,), (8, False, 3.5), (9, True, 0)], ids=str)
def test_kaiser_window(alike, arguments):
    alike(lambda x: torch.kaiser_window(*arguments, device=x.device), POINTS)
