"""Code that only a GPU would run, called on the CPU beside the code that the CPU runs."""

import numpy as np
import pytest
import torch

from gradwire_server.kernels import fft
from gradwire_server.kernels.cpu import CPU
from gradwire_server.kernels.cuda import PLAIN


@pytest.mark.parametrize("sizes", [(0, 0), (0, 5), (7, 9), (100_000, 3), (70_000, 150_000)])
def test_both_ways_of_merging_patterns_match_numpy(sizes):
    random = np.random.default_rng(0)
    keys = [np.unique(random.integers(2 * max(sizes) + 1, size=size)) for size in sizes]
    united = np.union1d(*keys)
    for side in (CPU, PLAIN):
        for merge, expected in (
            (side.union, (united, *map(united.searchsorted, keys))),
            (side.intersection, np.intersect1d(*keys, return_indices=True)),
        ):
            assert [x.tolist() for x in merge(*map(torch.from_numpy, keys))] == [x.tolist() for x in expected]


@pytest.mark.parametrize("length", [1, 2, 7, 8])
def test_the_spectrum_for_cufft_is_hermitian_and_means_the_same(length):
    half = torch.randn(2, length // 2 + 1, 3, dtype=torch.complex128)
    cleared = fft._without_unpaired_imaginary_parts(half, 1, length)
    np.testing.assert_allclose(cleared, np.fft.rfft(np.fft.irfft(half.numpy(), length, 1), axis=1), atol=1e-12)
