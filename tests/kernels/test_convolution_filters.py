"""A convolution with one channel as matrix products, beside plain sums."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from gradwire_protos.ops.windows import Window
from gradwire_server.kernels.cpu.convolution_tiles import Geometry, Role, Tile
from gradwire_server.kernels.nn import convolution_filters
from gradwire_server.kernels.nn.convolution_filters import filtered, suits


def geometry_of(samples, places, size):
    ones = (1,) * len(size)
    lengths = tuple(count + reach - 1 for count, reach in zip(places, size, strict=True))
    return Geometry(Tile(samples, 1, places, 1, 1), lengths, Window(size, ones, (0,) * len(size), ones), torch.float64)


@pytest.mark.parametrize("seed", range(30))
def test_any_tiles_give_torchs_values_and_gradients(monkeypatch, seed):
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    monkeypatch.setattr(convolution_filters, "_CPU_TILE", int(random.choice((200, 2000))))
    monkeypatch.setattr(convolution_filters, "_MOST_ROWS", int(random.choice((7, 128))))
    places, size = map(tuple, random.integers(1, (90, 13, 6)[rank - 1], (2, rank)).tolist())
    geometry = geometry_of(int(random.integers(1, 4)), places, size)
    given = {role: torch.from_numpy(random.normal(size=geometry.shape(role))[:, 0]) for role in Role}
    x, weight = (given[role].clone().requires_grad_() for role in (Role.WIDE, Role.WEIGHT))
    result = getattr(torch, f"conv{rank}d")(x, weight)
    expected = (result, *torch.autograd.grad(result, (x, weight), given[Role.NARROW]))
    for role, each in zip((Role.NARROW, Role.WIDE, Role.WEIGHT), expected, strict=True):
        torch.testing.assert_close(filtered(geometry, role, given), each)


def test_a_gradient_that_would_be_mostly_padding_is_left_to_torch():
    geometry = geometry_of(1000, (1,), (1000,))
    assert [suits(geometry, role) for role in (Role.NARROW, Role.WEIGHT, Role.WIDE)] == [True, True, False]
    assert suits(geometry_of(1, (1,), (1000,)), Role.WIDE)


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("other", [0, 1])
@pytest.mark.parametrize("role", [Role.WIDE, Role.WEIGHT])
def test_an_infinity_reaches_its_own_outputs_even_beside_zeros(role, other, count):
    geometry = geometry_of(1, (count,), (37,))
    given = {each: torch.full(geometry.shape(each)[1:], other, dtype=torch.float64) for each in Role}
    given[role][..., 20] = -torch.inf
    with np.errstate(invalid="ignore"):
        products = sliding_window_view(given[Role.WIDE].numpy(), 37, -1) * given[Role.WEIGHT].numpy()
    np.testing.assert_array_equal(filtered(geometry, Role.NARROW, given), products.sum(-1))
