"""Small cases of the kinds that other libraries have got wrong."""

from math import inf, nan

import numpy as np
import pytest
import scipy.special
import torch

from gradwire import Coo, InvalidArgument
from tests.ops.results import assert_close, densified, entries, layout_of

A = [[0.0, 2], [3, 4]]
B = [[1.0, 0], [5, 6]]
C = [[1.0, 2], [3, 4]]


def dense(values, dtype=None):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def coo(values):
    return torch.tensor(values).to_sparse().requires_grad_()


def listed(indices, values, *shape):
    return torch.sparse_coo_tensor(indices, torch.tensor(values), shape).requires_grad_()


def gradient(result, x, cotangent=None):
    seed = torch.ones(result.shape, dtype=result.dtype) if cotangent is None else torch.tensor(cotangent)
    return torch.autograd.grad(result, x, seed)[0]


def check(found, expected):
    assert_close(found, np.array(expected))


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([8, nan, 1, 3, 20], torch.float32, 5.5),
        ([49152, nan, 57344], torch.float16, 53248),
        ([[nan, 6, inf], [-inf, nan, 6], [inf, inf, nan], [-inf, inf, nan]], torch.float32, [inf, -inf, inf, nan]),
        ([[nan, nan, nan, nan, -7], [10, nan, nan, nan, 4]], torch.float32, [-7, 7]),
        ([100, 120], torch.int8, 110),
        ([2**63 - 1, 2**63 - 3], torch.int64, 2**63 - 2),
    ],
)
def test_nanmedian(remote, values, dtype, expected):
    found = remote.nanmedian(torch.tensor(values, dtype=dtype), -1)
    torch.testing.assert_close(found, torch.tensor(expected, dtype=dtype), rtol=0, atol=0, equal_nan=True)


def test_a_row_of_nan_has_no_gradient(remote):
    x = dense([[nan, nan], [1, 3]])
    median = remote.nanmedian(x, 1)
    check(median, [nan, 2])
    check(gradient(median, x), [[0, 0], [0.5, 0.5]])


def test_ties_follow_a_stable_sort(remote):
    x = dense([5, 5, nan, 9, 9])
    median, indices = remote.nanmedian(x, return_indices=True)
    assert (median.item(), indices.tolist()) == (7, [1, 3])
    check(gradient(median, x), [0, 0.5, 0, 0.5, 0])


def test_a_sparse_factor_does_not_broadcast(remote):
    with pytest.raises(InvalidArgument, match="broadcast"):
        remote.mul(coo([[2.0], [0], [5]]), torch.tensor([[10.0, -1]]))


def test_gradient_of_sparse_times_sparse(remote):
    a = coo(A)
    check(gradient(remote.sparse.mm(a, coo(B)), a), [[0, 11], [1, 11]])


def test_a_product_of_csr_has_sorted_columns(remote):
    a, b = (torch.tensor(x).to_sparse_csr() for x in ([[1.0, 2]], [[0.0, 0, 3], [4, 5, 0]]))
    product = remote.sparse.mm(a, b)
    assert (product.col_indices().tolist(), product.values().tolist()) == ([0, 1, 2], [8, 10, 3])


def test_a_transpose_is_sorted_again(remote):
    transposed = remote.t(coo([[0.0, 7], [2, 0], [0, 1]]))
    check(remote.sparse.mm(transposed, torch.tensor([[1.0], [10], [100]])), [[20], [107]])


def test_duplicates_in_a_mask_count_once(remote):
    x = dense([4.0, 6, 8])
    masked = remote.sparse_mask(x, listed([[1, 1]], [1.0, 1], 3))
    check(masked, [0, 6, 0])
    check(gradient(masked, x), [0, 1, 0])


@pytest.mark.parametrize(
    ("name", "args", "expected", "slope"),
    [("abs", (), [3, 0, 4], [-1, 0, 1]), ("pow", (2,), [9, 0, 16], [-6, 0, 8]), ("norm", (), 5, [-0.6, 0, 0.8])],
)
def test_duplicates_add_up_first(remote, name, args, expected, slope):
    x = listed([[0, 0, 2]], [5.0, -8, 4], 3)
    result = getattr(remote, name)(x, *args)
    check(result, expected)
    check(gradient(result, x), slope)


def test_addmm_scales_its_gradient(remote):
    a = coo(A)
    result = remote.sparse.addmm(torch.tensor(C), a, torch.tensor(B), beta=3, alpha=-1)
    check(result, [[-7, -6], [-14, -12]])
    check(gradient(result, a), [[0, -11], [-1, -11]])


def test_a_shape_past_int64_is_refused():
    with pytest.raises(InvalidArgument, match=r"more than 2\^63 - 1 elements"):
        Coo([[0], [0], [0]], [1.0], (2**22,) * 3)


@pytest.mark.parametrize("position", [(0, 3), (-1, 0), (10**9, 0)])
def test_an_entry_out_of_range_is_refused(remote, position):
    with pytest.raises(InvalidArgument, match="out of range"):
        remote.to_dense(Coo(np.array(position)[:, None], [1.0], (2, 3)))
    check(remote.to_dense(coo(A)), A)


def test_batches_of_unequal_length(remote):
    found = remote.to_sparse_csr(Coo([[0, 1, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]], [1.0, 2, 3, 4], (2, 2, 2)))
    assert [x.tolist() for x in (found.crow, found.col, found.values)] == [
        [0, 1, 1, 0, 2, 3],
        [0, 0, 1, 1],
        [1, 2, 3, 4],
    ]


def test_batched_csr(remote):
    full = torch.tensor([[[1.0, 0], [0, 2]], [[0, 3], [4, 0]]])
    z = full.to_sparse_csr()
    assert_close(remote.add(z, z), 2 * full)
    check(remote.sparse.mm(z, torch.ones(2, 2, 1)), [[[1], [2]], [[3], [4]]])


def test_a_matrix_with_no_entries_has_gradients(remote):
    a, b = coo([[0.0, 0], [0, 0]]), dense(B)
    product = remote.sparse.mm(a, b)
    product.sum().backward()
    for found in (product, a.grad, b.grad):
        check(found, [[0, 0], [0, 0]])


def test_two_entries_in_a_huge_matrix(remote):
    a = listed([[3, 999_999], [999_999, 0]], [2.0, 3], 10**6, 10**6)
    remote.sparse.mm(a, torch.ones(10**6, 1)).sum().backward()
    assert entries(a.grad)[1].tolist() == [1, 1]


def test_a_stored_zero_keeps_its_gradient(remote):
    x = listed([[0, 1]], [0.0, 2], 3)
    check(gradient(remote.to_dense(x), x, [7.0, 8, 9]), [7, 8, 0])


def test_dense_plus_sparse_has_a_sparse_gradient(remote):
    a = coo(A)
    found = gradient(remote.add(torch.tensor(B), a), a, C)
    assert layout_of(found) == "sparse_coo"
    assert densified(found)[1].tolist() == [[False, True], [True, True]]
    check(found, [[0, 2], [3, 4]])


def test_second_derivative_through_a_container(remote):
    v = dense([5.0, -8, 4])
    s = Coo([[0, 1, 2]], v)
    f = remote.sum(remote.mul(remote.mul(s, s), s)) + (v * v).sum()
    (slope,) = torch.autograd.grad(f, v, create_graph=True)
    check(gradient(slope, v), [32, -46, 26])


def test_an_odd_length_comes_back(remote):
    x = [4.0, 0, -1, 2, 5]
    check(remote.fft.c2r(remote.fft.r2c(torch.tensor(x), 0), 0, last_dim_size=5), x)


@pytest.mark.parametrize(
    ("cotangent", "expected"), [([0.0, 4, 0, 0], [1, -2j, -1]), ([0.0, 3, 0], [1, -1 - 3**0.5 * 1j])]
)
def test_gradient_of_c2r(remote, cotangent, expected):
    x = dense([1j] * len(expected))
    check(gradient(remote.fft.c2r(x, 0, last_dim_size=len(cotangent)), x, cotangent), expected)


def test_ortho_counts_the_transformed_lengths(remote):
    check(remote.fft.c2c(torch.ones(4, 3, dtype=torch.complex64), 0, norm="ortho"), [[2] * 3] + [[0] * 3] * 3)
    check(remote.fft.c2r(torch.tensor([6, 0, 0j]), 0, norm="ortho", last_dim_size=4), [3, 3, 3, 3])


def test_an_empty_batch(remote):
    assert remote.fft.r2c(torch.ones(0, 6), -1).shape == (0, 4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_r2c_of_half_types(remote, dtype):
    found = remote.fft.r2c(torch.tensor([1, 2, 3], dtype=dtype), 0)
    assert found.dtype == torch.complex64
    check(found, [6, -1.5 + 0.75**0.5 * 1j])


def test_abs_of_bfloat16(remote):
    empty = remote.abs(torch.ones(0, 2, dtype=torch.bfloat16))
    assert (empty.shape, empty.dtype) == ((0, 2), torch.bfloat16)
    assert remote.abs(torch.tensor([1.5, -2], dtype=torch.bfloat16)).tolist() == [1.5, 2]


@pytest.mark.parametrize(("name", "order"), [("digamma", 2), ("digamma", 3), ("lgamma", 3)])
def test_higher_derivatives_of_the_gamma_functions_far_below_zero(remote, name, order):
    """torch's own would take an hour at the first point, where the sum over the poles is that over all integers."""
    points = [-(2.0**38) - 0.25, -7.25, -1.5, -0.3, 0.5, 3.0]
    x = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    found = getattr(remote, name)(x)
    for _ in range(order):
        (found,) = torch.autograd.grad(found.sum(), x, create_graph=True)
    n = order - (name == "lgamma")
    poles = scipy.special.zeta(n + 1, 0.75) + (-1) ** (n + 1) * scipy.special.zeta(n + 1, 0.25)
    expected = [(-1) ** (n + 1) * scipy.special.factorial(n) * poles, *torch.polygamma(n, x.detach()[1:]).tolist()]
    assert found.tolist() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_convolution_with_a_stride_far_beyond_its_operand(remote, transposed):
    """It has one place, as with a stride of 9. At the stride given, oneDNN would take days."""
    convolve = torch.nn.functional.conv_transpose2d if transposed else torch.nn.functional.conv2d
    local = [torch.randn(shape, requires_grad=True) for shape in ((2, 2, *[1 if transposed else 6] * 2), (2, 2, 3, 3))]
    options = {"padding": 1, "output_padding": 2} if transposed else {"padding": 1}
    placed = [x.detach().to(remote.device).requires_grad_() for x in local]
    found, expected = convolve(*placed, stride=1 << 20, **options), convolve(*local, stride=9, **options)
    for result in (found, expected):
        result.square().sum().backward()
    torch.testing.assert_close(remote.get([x.grad for x in placed]), [x.grad for x in local])
