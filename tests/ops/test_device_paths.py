"""Code that only a GPU would run, called on the CPU beside the code that the CPU runs."""

import gc
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradwire import LimitExceeded
from gradwire_server import backend, derived, out_of_memory
from gradwire_server.kernels.cpu import CPU
from gradwire_server.kernels.cuda import PLAIN, cusparse
from gradwire_server.kernels.plain import products
from gradwire_server.kernels.signal import fourier
from gradwire_server.sparse import sums


@pytest.mark.parametrize("sizes", [(0, 0), (0, 5), (7, 9), (100_000, 3), (170_000, 350_000)])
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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(0, 5), (40, 50), (200_000, 150_000)])
def test_sums_in_one_pass_keep_zeros_and_special_values(sizes, dtype):
    random = np.random.default_rng(0)
    keys = [np.unique(random.integers(2 * max(sizes), size=size)) for size in sizes]
    values = [random.choice(np.array([0, -0.0, 1, -1, 0.1, np.inf, np.nan], dtype), len(each)) for each in keys]
    united, dense = np.union1d(*keys), torch.zeros(2, 2 * max(sizes), dtype=getattr(torch, dtype.__name__))
    operands = [tuple(map(torch.from_numpy, pair)) for pair in zip(keys, values, strict=True)]
    for row, (positions, stored) in zip(dense, operands, strict=True):
        row[positions] = stored
    for subtracts, expected in ((False, dense[0] + dense[1]), (True, dense[0] - dense[1])):
        found_keys, found = CPU.add_sparse(*operands, subtracts)
        np.testing.assert_array_equal(found_keys, united)
        np.testing.assert_array_equal(found.numpy(), expected.numpy()[united], strict=True)
        assert torch.equal(found.signbit()[found == 0], expected[united].signbit()[found == 0])


@pytest.mark.parametrize(("count", "is_quicksort"), [(0, False), (1 << 17, False), (300_001, False), (300_001, True)])
@pytest.mark.parametrize(
    ("used", "bound", "dtype"),
    [(1, 1, "i8"), (1000, 1000, "i4"), (2**31, 2**31, "i4"), (3, 2**40, "i8"), (2**44, 2**44, "i8"), (9, 2**62, "i8")],
)
def test_a_sort_on_all_cores_is_stable(count, is_quicksort, used, bound, dtype, monkeypatch):
    monkeypatch.setattr("gradwire_server.kernels.cpu.sorting._is_quicksort_faster", lambda: is_quicksort)
    keys = (bound - 1 - np.random.default_rng(0).integers(used, size=count)).astype(dtype)
    ordered, order = CPU.sort_keys(torch.from_numpy(keys), bound)
    np.testing.assert_array_equal(order, keys.argsort(kind="stable"))
    np.testing.assert_array_equal(ordered, np.sort(keys))


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
@pytest.mark.parametrize("width", [15, 16, 67, 2048])
def test_products_of_every_width_match_scipy(width, index_type):
    """The rows are: empty, one with a stored zero that meets infinity, a full one, and empty again."""
    crow, col, values = [0, 0, 1, 4, 4], [1, 0, 1, 2], np.array([0, 2, -3, 0.5], np.float32)
    dense = torch.randn(3, width)
    dense[1, -1] = torch.inf
    a = backend.Csr(*(torch.tensor(part, dtype=index_type) for part in (crow, col)), torch.from_numpy(values), (4, 3))
    expected = scipy.sparse.csr_array((values, col, crow)) @ dense.numpy()
    np.testing.assert_allclose(CPU.multiply(a, dense), expected, atol=1e-5)


@pytest.mark.parametrize("length", [1, 2, 7, 8])
def test_the_spectrum_for_cufft_is_hermitian_and_means_the_same(length):
    half = torch.randn(2, length // 2 + 1, 3, dtype=torch.complex128)
    cleared = fourier._without_unpaired_imaginary_parts(half, 1, length)
    np.testing.assert_allclose(cleared, np.fft.rfft(np.fft.irfft(half.numpy(), length, 1), axis=1), atol=1e-12)


def test_every_transform_of_a_gradient_holds_the_lock_of_the_plan_cache(monkeypatch):
    lock, held = threading.RLock(), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "_fft_" in str(function):
                held.append(lock._is_owned())
            return function(*args, **(kwargs or {}))

    monkeypatch.setattr(backend, "_active", replace(PLAIN, fft_lock=lock))
    x, signal = torch.randn(4, 6, requires_grad=True), {0: 4, 1: 6}
    with Watch():
        y = fourier.from_half(fourier.to_half(x, signal, "", True).square(), signal, "", False)
        forward = len(held)
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        slope.sum().backward()
    assert all(held) and len(held) >= 3 * forward > 0


def test_cuffts_internal_error_counts_as_out_of_memory():
    assert out_of_memory.is_out_of_memory(RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR"))
    assert not out_of_memory.is_out_of_memory(RuntimeError("cuFFT error: CUFFT_INVALID_SIZE"))


def test_cusparse_never_sees_a_million_columns(monkeypatch):
    widths = []

    def watched(function):
        return lambda a, *dense: widths.append(dense[0].shape[1]) or function(a, *dense)

    for name in ("multiply", "sample"):
        monkeypatch.setattr(products, name, watched(getattr(products, name)))
    matrix, wide = torch.tensor([[2.0, 0], [3, 4]]).double(), torch.randint(9, (2, 1_048_600)).double()
    sparse = matrix.to_sparse_csr()
    a = backend.Csr(sparse.crow_indices(), sparse.col_indices(), sparse.values(), (2, 2))
    assert torch.equal(cusparse.multiply(a, wide), matrix @ wide)
    assert torch.equal(cusparse.sample(a._replace(values=0 * a.values), wide, wide), (wide @ wide.T)[matrix != 0])
    assert max(widths) < 1_048_560


def test_a_sort_that_is_too_long_for_cuda_is_refused():
    endless = torch.zeros(1, dtype=torch.int64).expand(2**31)
    with pytest.raises(LimitExceeded, match="sort of 2147483648 values"):
        PLAIN.sort_keys(endless, 1)
    with pytest.raises(LimitExceeded, match="sort of 2147483648 values"):
        PLAIN.find_middles(endless[None, :, None], True)


@pytest.mark.parametrize("count", [7, 100_000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128, torch.int16])
def test_both_ways_of_adding_up_match_numpy(monkeypatch, dtype, count):
    values, slots = (
        (100 * torch.randn(5000, 3, dtype=torch.promote_types(dtype, torch.float32))).to(dtype),
        torch.randint(7, (5000,)),
    )
    expected = np.zeros((count, 3), np.clongdouble if dtype.is_complex else np.longdouble)
    np.add.at(expected, slots.numpy(), values.numpy())
    for side in (CPU, PLAIN):
        monkeypatch.setattr(backend, "_active", side)
        np.testing.assert_allclose(sums.add_up(values, slots, count), expected.astype(values.numpy().dtype), rtol=1e-15)


def test_derived_forms_are_counted_and_go_with_a_write_or_with_their_tensor():
    tensor = torch.ones(10)
    derived.keep(tensor)
    form = weakref.ref(derived.of_tensor(tensor, "twice", lambda: torch.ones(20)))
    assert derived.of_tensor(tensor, "twice", list) is form() and derived.held_bytes(tensor) == 120
    tensor.add_(1)
    assert derived.memo_of(tensor) is None
    del tensor
    gc.collect()
    assert form() is None
