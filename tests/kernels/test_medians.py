"""The Triton medians against NumPy's stable sort: values, indices and ties, along every dim."""

import numpy as np
import pytest
import torch

from tests.ops import test_median_filter
from tests.ops import test_nanmedian as on_the_cpu
from tests.ops.operands import FLOATS, INTEGERS
from tests.ops.test_nanmedian import awkward, stable_middles

test_the_mean_of_integers = on_the_cpu.test_the_mean_of_integers_is_exact_then_truncated
test_the_mean_of_floats = on_the_cpu.test_the_mean_of_floats_neither_overflows_nor_underflows


def check(remote, x, dim):
    exact = (x.double() if x.is_floating_point() else x.long()).numpy()
    rows = np.moveaxis(exact, dim, -1).reshape(-1, x.shape[dim])
    positions = stable_middles(rows)
    assert np.array_equal(remote.nanmedian(x, dim, return_indices=True)[1].reshape(-1, 2), positions)
    lower = remote.nanmedian(x, dim, mode="min").reshape(-1).tolist()
    assert np.array_equal(lower, np.take_along_axis(rows, positions, 1)[:, 0], equal_nan=True)


def with_ties_and_gaps(*shape):
    x = awkward(*shape)
    return x + np.random.default_rng(1).integers(-999, 999, shape) * (np.arange(shape[-1]) % 3 == 0)


# On either side of a tile's edge, of the longest short slice, and of a chunk's edge.
@pytest.mark.parametrize(
    "shape", [(1, 1, 2), (3, 16, 129), (2, 17, 33), (70, 33, 1), (5, 4096, 2), (1, 4097, 3), (2, 8193, 1)], ids=str
)
def test_slices_are_read_in_place(remote, shape):
    x = torch.tensor(with_ties_and_gaps(*shape), dtype=torch.float32)
    if x[:, 0].numel() > 2:
        x[-1, :, -1] = torch.nan
    check(remote, x, 1)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_every_dim_of_a_view(remote, dim):
    x = with_ties_and_gaps(40, 6, 70)
    found = remote.fuse(lambda x: remote.nanmedian(x.permute(2, 1, 0)[::2], dim, return_indices=True)[1])(x)
    view = np.moveaxis(x.T[::2], dim, -1)
    assert np.array_equal(found.reshape(-1, 2), stable_middles(view.reshape(-1, view.shape[-1])))


SHORT = [(dtype, 4) for dtype in (*FLOATS, *INTEGERS, torch.bool)]
# One type of each size and of each kind, since the two kernels share the code that tells types apart.
LONG = [(dtype, 4100) for dtype in (torch.int8, torch.uint16, torch.bfloat16, torch.float64)]


@pytest.mark.parametrize(("dtype", "length"), SHORT + LONG, ids=str)
def test_every_type(remote, dtype, length):
    if dtype.is_floating_point:
        x = torch.tensor(with_ties_and_gaps(length, 2)).to(dtype)
    else:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1))
        random = np.random.default_rng(0)
        columns = random.integers(low, high, length, endpoint=True), random.choice([low, high, high], length)
        x = torch.tensor(np.stack(columns, 1)).to(dtype)
    check(remote, x, 0)


def test_the_upper_middle_may_be_another_value_in_another_chunk(remote):
    x = torch.cat([torch.zeros(9000), torch.full((8999,), 7.0), torch.ones(1)])
    found, indices = remote.nanmedian(x, 0, return_indices=True)
    assert (found.item(), indices.tolist()) == (0.5, [8999, 17999])


# Windows in registers, a line that goes through the wavelet matrix, and windows that are gathered.
@pytest.mark.parametrize(
    ("shape", "size", "mode", "middle"),
    [
        ((20, 30), (3, 4), "reflect", "avg"),
        ((3, 5, 6), (1, 25, 25), "constant", "upper"),
        ((3, 400), (1, 300), "mirror", "avg"),
        ((700,), (301,), "nearest", "lower"),
        ((1, 2), (65, 64), "wrap", "avg"),
    ],
    ids=str,
)
def test_running_medians(remote, shape, size, mode, middle):
    test_median_filter.check(remote, with_ties_and_gaps(*shape).astype(np.float32), size, mode, middle=middle)
