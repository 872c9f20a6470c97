"""The Triton kernel for sums by index, beside NumPy in extended precision."""

import numpy as np
import pytest
import torch

# Runs that are empty, short, and on either side of one and two of the kernel's pieces of 256 terms.
LENGTHS = [0, 1, 255, 256, 257, 0, 3, 511, 512, 513, 2000, 2]
# With few slots used, the kernel has a row for each term, and the interpreter's time grows with their number.
FEWER_LENGTHS = [0, 1, 257, 0, 3, 513, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.complex64], ids=str)
@pytest.mark.parametrize(
    ("spacing", "lengths"), [(1, LENGTHS), (1000, FEWER_LENGTHS)], ids=["most slots used", "few slots used"]
)
@pytest.mark.parametrize(("before", "after"), [((), ()), ((), (70,)), ((3,), ()), ((2,), (2, 3))], ids=str)
def test_runs_of_every_length_along_any_dim(remote, dtype, spacing, lengths, before, after):
    index = np.random.default_rng(0).permutation(spacing * np.repeat(np.arange(len(lengths)), lengths))
    terms = torch.rand(*before, len(index), *after, dtype=dtype)
    totals, dim = terms.new_zeros(*before, spacing * len(lengths), *after), len(before)
    expected = np.zeros(totals.shape, np.clongdouble if dtype.is_complex else np.longdouble)
    np.add.at(np.moveaxis(expected, dim, 0), index, terms.movedim(dim, 0).numpy())
    found = remote.index_add(totals, dim, torch.from_numpy(index), terms)
    np.testing.assert_allclose(found.numpy().astype(expected.dtype), expected, rtol=torch.finfo(dtype).eps)


def test_terms_are_read_by_their_strides(remote):
    index, row = torch.arange(900) % 2, torch.randn(5)
    found = torch.zeros(2, 5, device=remote.device).index_add(0, remote.put(index), remote.put(row).expand(900, 5))
    torch.testing.assert_close(found.cpu(), 450 * row.expand(2, 5))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex64], ids=str)
def test_a_few_rows_of_a_large_tensor(remote, dtype):
    x, index, terms = torch.ones(20_000, 8, dtype=dtype), torch.tensor([9, 5] * 20), torch.ones(40, 8, dtype=dtype)
    assert torch.equal(remote.index_add(x, 0, index, terms), x.index_add(0, index, terms))
    assert torch.equal(remote.index_put(x, [index], terms, accumulate=True), x.index_add(0, index, terms))
