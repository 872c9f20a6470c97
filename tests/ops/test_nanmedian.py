"""nanmedian beyond the table: ties, extremes, and each way of finding the middles."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from gradwire import InvalidArgument
from gradwire_server.kernels.cpu import middles as by_selecting
from gradwire_server.kernels.plain import middles as by_sorting
from tests.ops import references
from tests.ops.operands import FLOATS, INTEGERS
from tests.ops.results import assert_close
from tests.support.servers import DEVICE

AWKWARD = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 1, -1, 2.5])


def awkward(*shape):
    return np.random.default_rng(0).choice(AWKWARD, shape)


def stable_middles(rows):
    order, count = np.argsort(rows, axis=1, kind="stable"), (rows == rows).sum(1, keepdims=True)
    return np.where(count > 0, np.take_along_axis(order, np.hstack([(count - 1) // 2, count // 2]), 1), -1)


@pytest.mark.parametrize("mode", ["avg", "min"])
def test_indices_and_gradients_over_every_list_of_dims(remote, mode):
    x = torch.tensor(awkward(3, 2, 4), requires_grad=True)
    lists = [None, [], *(list(dims) for count in (1, 2, 3) for dims in itertools.permutations((0, -2, 2), count))]
    for dim, keepdim in itertools.product(lists, (False, True)):
        found, indices = remote.nanmedian(x, dim, keepdim, mode=mode, return_indices=True)
        expected, positions = references.nanmedian(x, dim, keepdim, mode, return_indices=True)
        assert_close(found, expected)
        assert torch.equal(indices, positions) and not indices.requires_grad
        cotangent = torch.randn_like(expected)
        assert_close(*(torch.autograd.grad(y, x, cotangent)[0] for y in (found, expected)))


def test_the_modes_are_numpys_and_torchs(remote):
    x = torch.randn(20, 9, dtype=torch.float64)
    x[:, 1:][torch.rand(20, 8) < 0.4] = torch.nan
    assert np.array_equal(remote.nanmedian(x.numpy(), 1), np.nanmedian(x.numpy(), 1))
    assert torch.equal(remote.nanmedian(x, 1, mode="min"), x.nanmedian(1).values)


SHAPES = [(200, 1), (200, 2), (50, 7), (40_000, 15), (70, 8191), (70, 8192), (2, 300_001)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_short_rows_long_rows_and_many_blocks(remote, shape):
    rows = awkward(*shape).astype(np.float32)
    rows[::2] += np.random.default_rng(1).integers(-99, 99, rows[::2].shape)
    if len(rows) > 2:
        rows[-2] = np.nan
    positions = stable_middles(rows)
    middles = np.take_along_axis(rows, positions, 1)
    with np.errstate(invalid="ignore"):
        expected = middles.mean(1)
    found, indices = remote.nanmedian(np.ascontiguousarray(rows.T), 0, return_indices=True)
    assert np.array_equal(indices, positions)
    assert np.array_equal(found, expected, equal_nan=True)
    assert np.array_equal(remote.nanmedian(rows, 1), expected, equal_nan=True)
    # The first is what a GPU falls back to.
    on_device = torch.tensor(rows, device="cpu" if DEVICE == "auto" else DEVICE)
    for selected in (
        by_sorting.find_middles(on_device[..., None], True),
        by_selecting.find_middles(torch.tensor(rows)[..., None], True),
    ):
        assert np.array_equal(selected.positions.cpu(), positions)
        assert np.array_equal(selected.values.cpu(), middles, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_sorting_selects_integers(dtype):
    rows = np.random.default_rng(0).integers(-3, 3, (30, 6)).astype(dtype)
    assert np.array_equal(by_sorting.find_middles(torch.tensor(rows)[..., None], True).positions, stable_middles(rows))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_mean_of_integers_is_exact_then_truncated(remote, dtype):
    low, high = torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1)
    pairs = list(itertools.product([low, low + 1, max(low, -3), 0, 2, high - 1, high], repeat=2))
    means, x = [Fraction(a + b, 2) for a, b in pairs], torch.tensor(pairs, dtype=dtype)
    assert remote.nanmedian(x, 1).tolist() == list(map(int, means))
    assert remote.nanmedian(x, 1, dtype=torch.float64).tolist() == list(map(float, means))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_mean_of_floats_neither_overflows_nor_underflows(remote, dtype):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    x = torch.tensor([[info.max] * 2, [info.min] * 2, [info.min, info.max], [least] * 2], dtype=dtype)
    assert remote.nanmedian(x, 1).tolist() == [info.max, info.min, 0, least]


def test_empty_slices(remote):
    x = torch.ones(2, 0, requires_grad=True)
    found, indices = remote.nanmedian(x, 1, return_indices=True)
    assert found.isnan().tolist() == [True, True] and indices.tolist() == [[-1, -1]] * 2
    assert remote.nanmedian(torch.ones(0, 2, dtype=torch.int8), 1).shape == (0,)
    with pytest.raises(InvalidArgument, match="empty slice"):
        remote.nanmedian(torch.ones(2, 0, dtype=torch.int8), 1)


def test_a_nan_cotangent_stays_with_its_middles(remote):
    x = torch.tensor([[torch.nan] * 3, [1, 2, 3]], requires_grad=True)
    (found,) = torch.autograd.grad(remote.nanmedian(x, 1), x, torch.full((2,), torch.nan))
    assert_close(found, np.array([[0, 0, 0], [0, np.nan, 0]]))


def test_more_elements_than_torchs_quantile_takes(remote):
    x = np.zeros(2**24 + 2, np.uint8)
    x[::2] = 7
    assert remote.nanmedian(x, dtype=np.float32) == 3.5
