"""Ops that the device makes of others, on the ties, borders and extremes that torch's own table leaves out."""

from itertools import product

import pytest
import torch
from torch.nn import functional


def with_gradients(function):
    def call(*operands):
        leaves = [x.requires_grad_() for x in operands if x.is_floating_point()]
        result = function(*operands)
        cotangent = torch.arange(result.numel(), dtype=result.dtype, device=result.device).cos().view(result.shape)
        return result, torch.autograd.grad(result, leaves, cotangent)

    return call


def whole(*shape):
    return torch.randint(-2, 3, shape).double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_frexp_beside_every_power_of_two(alike, dtype):
    powers = torch.ldexp(torch.ones(2100, dtype=torch.float64), torch.arange(-1075, 1025)).to(dtype).unique()
    x = torch.cat([powers, -powers.nextafter(2 * powers), powers.nextafter(powers / 4), 0 * powers[-1:]])
    alike(torch.frexp, x, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_margins_that_are_just_met(alike, reduction):
    x, weight = whole(30, 5), torch.rand(5).double()
    for p in (1, 2):

        def loss(x, labels, p=p):
            return functional.multi_margin_loss(x, labels, p, 1, weight.to(x.device), reduction=reduction)

        alike(with_gradients(loss), x, torch.randint(5, (30,)))
    with_repeats = torch.randint(-1, 5, (30, 5))
    alike(with_gradients(lambda *both: functional.multilabel_margin_loss(*both, reduction=reduction)), x, with_repeats)


@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5, 2, 3, torch.inf])
def test_distances_between_points_that_tie(alike, p):
    alike(with_gradients(lambda x: functional.pdist(x, p)), whole(12, 2))
    alike(with_gradients(lambda a, b: torch.cdist(a, b, p)), whole(12, 2), whole(7, 2))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_a_volume_sampled_on_and_beyond_its_borders(alike, mode):
    x, grid = torch.randn(2, 2, 1, 4, 5).double(), torch.randint(-24, 25, (2, 6, 6, 6, 3)).double() / 8
    for options in product(["zeros", "border", "reflection"], [False, True]):
        alike(with_gradients(lambda x, grid, options=options: functional.grid_sample(x, grid, mode, *options)), x, grid)


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pools_with_ties_and_nan(alike, rank):
    def pool(x, samples):
        function = getattr(functional, f"fractional_max_pool{rank}d")
        return function(x, (2, 3, 2)[:rank], (5, 1, 3)[:rank], return_indices=True, _random_samples=samples)

    x = whole(2, 3, *(13, 7, 9)[:rank])
    alike(pool, x.masked_fill(torch.rand(x.shape) < 0.1, torch.nan), torch.rand(2, 3, rank).double(), equal_nan=True)


@pytest.mark.parametrize(("mode", "align_corners"), list(product(["bilinear", "bicubic"], [False, True])))
def test_antialiased_resizing(alike, mode, align_corners):
    x = torch.randn(2, 3, 17, 11).double()
    for target in ({"size": (4, 25)}, {"size": (1, 3)}, {"size": (17, 5)}, {"scale_factor": (0.3, 1.7)}):

        def resize(x, target=target):
            return functional.interpolate(x, **target, mode=mode, align_corners=align_corners, antialias=True)

        alike(with_gradients(resize), x)


def test_nonzero_static_needs_no_round_trip(remote, round_trips):
    x = whole(3, 4, 2)
    found = [remote.put(x).nonzero_static(size=size, fill_value=-7) for size in (0, 5, 40)]
    assert round_trips() == 0
    torch.testing.assert_close(remote.get(found), [x.nonzero_static(size=size, fill_value=-7) for size in (0, 5, 40)])
