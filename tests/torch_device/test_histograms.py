"""Histograms put each value into the bin that the CPU does, and `mode` picks what it picks."""

import pytest
import torch

import gradwire

FLOATS = [torch.float32, torch.float64]
EXACT = {"rtol": 0, "atol": 0}


def on_and_beside(edges):
    return torch.cat([edges, edges.nextafter(edges + 1), edges.nextafter(edges - 1)])


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("bins", [1, 7, 10, 33])
def test_values_on_and_beside_edges(alike, dtype, bins):
    low, high = sorted((3 * torch.randn(2)).tolist())
    edges = torch.linspace(low, high, bins + 1, dtype=dtype)
    x = on_and_beside(edges)
    holed = torch.cat([x, x.new_tensor([torch.nan, torch.inf, -torch.inf])])
    alike(lambda x, holed: (x.histc(bins), holed.histc(bins, low, high)), x, holed, **EXACT)
    if dtype in FLOATS:
        alike(lambda x: x.histogram(bins), on_and_beside(edges[1:-1]).clamp(low, high), **EXACT)
        alike(lambda x, edges: (x.histogram(bins, range=(low, high)), x.histogram(edges)), holed, edges, **EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ranges_without_width(alike, dtype):
    for x in (torch.ones(0), torch.full((3,), 2.5), torch.tensor(-4.0)):
        alike(lambda x: (x.histc(5), x.histc(4, 2, 2), x.histogram(4), x.histogram(3, range=(2.5, 2.5))), x.to(dtype))
    for point in (2.0**24, -(2.0**25), 2.0**53, 1e30):
        alike(lambda x: x.histc(12), torch.tensor([point], dtype=dtype))


def test_edges_that_are_equal(alike):
    x = torch.arange(5.0) + 1e7
    alike(lambda x: (x.histogram(50), x.histogram(x[[0, 1, 1, 3, 3]])), x, **EXACT)


@pytest.mark.parametrize("density", [False, True])
def test_several_dims_with_weights(alike, density):
    def histograms(x, weight, edges):
        options = {"weight": weight, "density": density}
        return (
            torch.histogramdd(x, 3, **options),
            torch.histogramdd(x, [2, 5, 1], range=[-1, 1, 0, 2, -3, 3], **options),
            torch.histogramdd(x, (edges, edges[1:], edges[:2]), **options),
            torch.histogram(x[..., 0], edges, **options),
        )

    alike(histograms, torch.randn(20, 30, 3), torch.rand(20, 30), torch.tensor([-2, -0.5, 0, 1.5]))


def test_counts_are_exact_and_need_no_round_trip(remote, round_trips):
    x = torch.randint(8, (9000,))
    found = remote.put(x).histc(8, 0, 7), remote.put(x).half().histc(1), remote.put(x).float().histogram(8).hist
    assert round_trips() == 0
    torch.testing.assert_close(remote.get(found), (x.bincount(), torch.tensor([9000]).half(), x.bincount().float()))


def test_a_range_must_be_finite_and_in_order(remote):
    x = remote.put(torch.tensor([1, torch.nan]))
    for histogram in (x.histc, lambda: x.histogram().hist):
        with pytest.raises(gradwire.InvalidArgument, match="finite"):
            histogram().cpu()
    for histogram in (lambda: x.histc(3, 2, 1), lambda: x.histogram(3, range=(0, torch.inf))):
        with pytest.raises(RuntimeError, match="the range is"):
            histogram()
    with pytest.raises(RuntimeError, match="bins is 0"):
        x.histc(0)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32], ids=str)
def test_the_mode_is_the_least_of_the_most_frequent_values(alike, remote, dtype):
    x = torch.randint(4, (9, 12, 40)).to(dtype)
    # The CPU's sort is stable only for short slices.
    alike(lambda x: (x.mode(0), x.mode(1, True), x[0, 0, 0].mode(), x[:0].mode(1)), x)
    values, positions = remote.get(remote.put(x).mode(keepdim=True))
    assert torch.equal(values, x.mode(keepdim=True).values) and torch.equal(x.gather(-1, positions), values)


def test_no_nan_equals_another_in_a_mode(remote):
    x = remote.put(torch.tensor([[torch.nan, 2, torch.nan, 1, torch.nan, 2], [torch.nan] * 6]))
    values, positions = remote.get(x.mode())
    assert values[0] == 2 and positions[0] == 5 and values[1].isnan()
