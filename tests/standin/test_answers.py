"""Where CUDA's own ways would give another answer than a CPU's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.arrays import test_convolution, test_ndimage
from tests.ops import test_median_filter, test_sums
from tests.torch_device import test_attention, test_optimizers, test_whole_ops
from tests.torch_device.conftest import alike

__all__ = ["alike"]

test_long_sums = test_sums.test_a_long_sum_is_as_accurate_as_a_dense_one
test_gaps_in_a_convolution = test_convolution.test_a_gap_in_either_vector_reaches_only_its_own_outputs
test_integer_filters = test_ndimage.test_integers_are_truncated_after_each_pass_as_scipy_does_to_the_last_bit
test_attention_as_at_home = test_attention.test_attention_and_three_derivatives_are_those_at_home
test_attention_with_dropout = test_attention.test_every_derivative_drops_the_weights_that_forward_dropped
test_layers_as_at_home = test_whole_ops.test_a_layer_and_two_derivatives_are_those_at_home
test_layers_in_half_types = test_whole_ops.test_a_layer_in_a_half_type_follows_single_precision
test_dropout = test_whole_ops.test_dropout_keeps_its_share_and_its_mask
test_optimizers_as_at_home = test_optimizers.test_an_optimizer_follows_its_run_at_home


def with_nans_of_both_signs(dtype):
    """Long enough for a sort by radix. On x86, 0 / 0 gives the NaN whose sign bit is set."""
    values = np.random.default_rng(0).permutation(400).astype(dtype).reshape(2, 200) - 100
    values[:, ::9], values[:, 4::9] = np.nan, np.copysign(np.nan, -1)
    return values


SORTING = {
    "sort": np.sort,
    "argsort": lambda x: np.argsort(x, stable=True),
    "nanmedian": lambda x: np.nanmedian(x, 1),
    "median": lambda x: np.median(x, 1),
    "nanpercentile": lambda x: np.nanpercentile(x, [0, 50, 100], 1),
    "quantile": lambda x: np.quantile(x, 0.5, 1),
    "unique": np.unique,
    "searchsorted": lambda x: np.searchsorted(np.sort(x[0]), x[1]),
}
SORTING_IN_TORCH = {
    "sort": lambda x: tuple(x.sort(stable=True)),
    "descending": lambda x: tuple(x.sort(descending=True, stable=True)),
    "topk": lambda x: x.topk(150).values,
    "smallest": lambda x: x.topk(190, largest=False).values,
    "kthvalue": lambda x: x.kthvalue(30).values,
    "nanmedian": lambda x: x.nanmedian(1).values,
    "median": lambda x: x.median(1).values,
    "nanquantile": lambda x: x.float().nanquantile(0.25, 1),
    "unique": lambda x: x.float().unique(),
}


@pytest.mark.parametrize("name", SORTING)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_nan_sorts_last_in_an_array(remote, name, dtype):
    x = with_nans_of_both_signs(dtype)
    np.testing.assert_allclose(remote.get(SORTING[name](remote.put(x))), SORTING[name](x))


@pytest.mark.parametrize("name", SORTING_IN_TORCH)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_every_nan_sorts_last_in_torch(alike, name, dtype):
    alike(SORTING_IN_TORCH[name], torch.from_numpy(with_nans_of_both_signs(dtype)), equal_nan=True)


@pytest.mark.parametrize(("shape", "size"), [((2, 200), (2, 5)), ((400,), (300,))], ids=str)
def test_every_nan_is_left_out_of_a_running_median(remote, shape, size):
    test_median_filter.check(remote, with_nans_of_both_signs(np.float32).reshape(shape), size)


def test_zeros_of_both_signs_keep_their_order(alike):
    alike(lambda x: x.argsort(stable=True), torch.tensor([0.0, -0.0] * 100))


# TF32 keeps 11 bits, and so takes this for 1.
FINE = 1 + 2**-15
PRODUCTS = {
    "linear": (lambda x: functional.linear(x, x, 0 * x[0]), torch.backends.cuda.matmul),
    "bmm": (lambda x: x[None] @ x[None], torch.backends.cuda.matmul),
    "convolution": (lambda x: functional.conv1d(x[..., None], x[..., None]), torch.backends.cudnn.conv),
}


@pytest.fixture(autouse=True)
def restore_flags():
    before = [(flags, flags.fp32_precision) for _, flags in PRODUCTS.values()]
    yield
    for flags, precision in before:
        flags.fp32_precision = precision


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_torch_code_follows_its_own_flags_forward_and_backward(remote, name, precision):
    product, flags = PRODUCTS[name]
    flags.fp32_precision = precision
    x = remote.put(FINE * torch.eye(2)).requires_grad_()
    result = product(x)
    result.sum().backward()
    found = result.max().item(), x.grad.max().item()
    assert found == ((1, 2) if precision == "tf32" else pytest.approx((FINE**2, 2 * FINE), rel=1e-6))


def test_direct_calls_and_arrays_never_use_tf32_while_another_caller_does(server):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    x = FINE * np.eye(2, dtype=np.float32)

    def repeated(product):
        with server.connect() as own:
            return {float(product(own).max()) for _ in range(60)}

    products = [
        lambda own: (on_device := own.put(torch.from_numpy(x))) @ on_device,
        lambda own: own.matmul(torch.from_numpy(x), torch.from_numpy(x)),
        lambda own: own.put(x) @ own.put(x),
        lambda own: own.value_and_grad(lambda y: own.einsum("ij,jk->", own.matmul(y, x), x))(x)[1],
    ]
    with ThreadPoolExecutor(len(products)) as pool:
        assert list(pool.map(repeated, products)) == [{1}, *[{float((x @ x).max())}] * 3]


def test_an_exponent_beyond_the_type_is_infinite(remote):
    assert remote.pow(torch.tensor([0.5, 1, 2]), 1e300).tolist() == [0, 1, np.inf]


def test_the_largest_of_bool_terms(remote):
    a, b = torch.tensor([[True, True], [False, True]]), torch.tensor([[True], [False]])
    assert remote.sparse.mm(a.to_sparse_csr(), b, reduce="amax").tolist() == [[True], [False]]
