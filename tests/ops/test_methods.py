"""The methods that are composed on the client, against torch's of the same name."""

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
import torch
from torch.nn import functional

import gradwire
from gradwire import InvalidArgument

X = torch.tensor(
    [[[3.0, -1, 0, 7], [2, 2.5, -4, 0], [9, 8, 0.5, -6]], [[1, 4, 5, -2], [6, -3, 0, 10], [3, 11, 12, 13]]]
)
X = X.double()
WHOLE = torch.tensor([[4, 1, 4], [0, 1, 4]])
ALONG = torch.tensor([[[3, 0]]])
CALLS = {
    "flatten": lambda t, x: (t.flatten(x), t.flatten(x, 1), t.flatten(x[0, 0, 0])),
    "squeeze": lambda t, x: (t.squeeze(x[:1, :, :1]), t.squeeze(x[:1, :, :1], (1, -1))),
    "unsqueeze": lambda t, x: (t.unsqueeze(x, -1), t.unsqueeze(x, 1)),
    "movedim": lambda t, x: (t.movedim(x, 0, -1), t.movedim(x, (2, 0), (0, 1))),
    "tile": lambda t, x: (t.tile(x, (2,)), t.tile(x, (2, 1, 0, 3))),
    "flip": lambda t, x: (t.flip(x, (0, -1)), t.flip(x[:0], (0,))),
    "stack": lambda t, x: (t.stack([x, 2 * x], -2), t.stack([x[0, 0, 0]])),
    "diff": lambda t, x: (t.diff(x), t.diff(x, 2, 1), t.diff(x, 9), t.diff(x > 0)),
    "sign": lambda t, x: (t.sign(x), t.square(x)),
    "clamp": lambda t, x: (t.clamp(x, 0, 7), t.clamp(x, max=x[0]), t.clamp(x, 5, 1), t.clamp(WHOLE, 0.5)),
    "div": lambda t, x: (t.div(x, -2, rounding_mode="floor"), t.div(-WHOLE, 3, rounding_mode="trunc")),
    "softmax": lambda t, x: (t.softmax(x.float(), 1, torch.float64), t.log_softmax(WHOLE, 0, dtype=torch.float64)),
    "norm": lambda t, x: (t.norm(x, dim=1), t.norm(x, "fro", (1, 2), True), t.norm(x, 0.5), t.norm(x, keepdim=True)),
    "count_nonzero": lambda t, x: (t.count_nonzero(x), t.count_nonzero(x, (0, 2))),
    "take": lambda t, x: (t.take(x, WHOLE - 2), t.take_along_dim(x, ALONG, 2), t.take_along_dim(x, WHOLE)),
    "gather": lambda t, x: (t.gather(x[0, 0, 0], 0, torch.tensor(0)), t.index_select(x[0, 0, 0], 0, torch.tensor([0]))),
    "scatter_add": lambda t, x: (t.scatter_add(x, 2, ALONG, x[:1, :1, :2]),),
    "masked": lambda t, x: (t.masked_fill(x, x[0] > 2, -1), t.masked_select(x, x[0] > 2), t.masked_select(x, x > 99)),
    "argsort": lambda t, x: (t.argsort(x, dim=1, descending=True, stable=True),),
    "topk": lambda t, x: (*t.topk(x, 2), *t.topk(x, 1, 1, False)),
    "max": lambda t, x: (t.max(x), *t.max(x, 1), *t.min(x, -1, True), t.min(x, x[0, 0]), *t.max(x[0, 0, 0], 0)),
    "nonzero": lambda t, x: (t.nonzero(x), *t.nonzero(x, as_tuple=True), *t.nonzero(x[0, 0, 0], as_tuple=True)),
    "unique": lambda t, x: (t.unique(WHOLE[:0]), *t.unique(WHOLE, return_inverse=True, return_counts=True)),
    "repeat": lambda t, x: (t.repeat_interleave(x, 2), t.repeat_interleave(x, torch.tensor([2, 0, 3]), 1)),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_are_torchs(remote, name):
    x = X.clone().requires_grad_()
    for found, expected in zip(CALLS[name](remote, x), CALLS[name](torch, x), strict=True):
        torch.testing.assert_close(found, expected)
        if expected.requires_grad and expected.numel():
            cotangent = torch.randn_like(expected)
            slopes = (torch.autograd.grad(each, x, cotangent, retain_graph=True) for each in (found, expected))
            torch.testing.assert_close(*slopes)


def test_a_composed_method_is_one_call(server, remote):
    before = server.metric("gradwire_calls_total")
    remote.stack([X, X, X])
    assert server.metric("gradwire_calls_total") - before == 1


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pad_modes_are_torchs(remote, mode):
    torch.testing.assert_close(remote.pad(X, (2, 1, 1, 2), mode), functional.pad(X, (2, 1, 1, 2), mode))


@pytest.mark.parametrize("value", [2.5, np.float32(2), np.float64(2), torch.tensor(2.0)], ids=repr)
def test_masked_fill_with_a_float_keeps_the_other_integers_exact(remote, value):
    x, mask = torch.tensor([2**60 + 1, 2**24 + 1, 5]), torch.tensor([False, False, True])
    assert remote.masked_fill(x, mask, value).tolist() == [2**60 + 1, 2**24 + 1, 2]
    with pytest.raises(InvalidArgument, match="cannot hold"):
        remote.masked_fill(x, mask, np.nan)


@pytest.mark.parametrize(
    ("dtype", "held", "too_large"),
    [
        (torch.uint8, -1, 300),
        (torch.int8, -128, -129),
        (torch.float16, -torch.inf, -1e9),
        (torch.bfloat16, 1e38, 3.4e38),
    ],
)
def test_a_fill_value_is_refused_where_torch_refuses_it(remote, dtype, held, too_large):
    x, mask = torch.ones(2, dtype=dtype), torch.tensor([True, False])
    assert torch.equal(remote.masked_fill(x, mask, held), x.masked_fill(mask, held))
    for tensor, where in ((x, mask), remote.put((x, mask))):
        with pytest.raises(RuntimeError, match="overflow"):
            tensor.masked_fill(where, too_large)
    with pytest.raises(InvalidArgument, match="cannot hold"):
        remote.masked_fill(x, mask, too_large)
    if not dtype.is_floating_point:
        with pytest.raises(InvalidArgument, match="cannot hold"):
            remote.where(mask, too_large, x)


def test_pad_takes_a_whole_float_for_integers_and_says_how_to_write_pairs(remote):
    assert remote.pad(np.array([1]), (1, 0), value=2.0).tolist() == [2, 1]
    with pytest.raises(InvalidArgument, match=r"write \(2, 3, 0, 1\)"):
        remote.pad(np.ones((2, 2)), ((0, 1), (2, 3)))


@pytest.mark.parametrize(
    "name", ["sum", "mean", "nansum", "nanmean", "nanmedian", "amax", "prod", "any", "count_nonzero"]
)
def test_reductions_take_numpys_names(remote, name):
    x = X.numpy()
    for options in ({"axis": 1}, {"axis": (0, 2), "keepdims": True}, {"axis": None}):
        np.testing.assert_allclose(getattr(remote, name)(x, **options), getattr(np, name)(x, **options), strict=True)
    for options in ({"dim": 0, "axis": 1}, {"axis": ()}):
        with pytest.raises(InvalidArgument, match="axis"):
            getattr(remote, name)(x, **options)


def test_transforms_take_numpys_names(remote):
    x = X.numpy()
    for name, options in [("rfft", {"axis": 1}), ("ifft2", {"axes": (0, 1)}), ("fftshift", {"axes": 2})]:
        np.testing.assert_allclose(
            getattr(remote.fft, name)(x, **options), getattr(np.fft, name)(x, **options), atol=1e-12
        )
    with pytest.raises(InvalidArgument, match="both"):
        remote.fft.fft(x, dim=0, axis=1)


def test_as_a_backend_of_scipy(server, remote):
    x, before = X.numpy(), server.metric("gradwire_calls_total")

    def transforms():
        fourier = scipy.fft.rfft(x, 6, 1, workers=2), scipy.fft.irfftn(x, s=(3, 5), norm="ortho")
        real = scipy.fft.dct(x, 4, overwrite_x=False), scipy.fft.idstn(x, 3, 5, 0, "ortho", orthogonalize=False)
        return *fourier, *real, scipy.fft.fht(x, 0.1, 0)

    with scipy.fft.set_backend(remote.fft):
        found = transforms()
    # SciPy's own Hankel transform makes two Fourier transforms.
    assert server.metric("gradwire_calls_total") - before == 6
    for ours, theirs in zip(found, transforms(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12, strict=True)


def test_norms_of_sparse_rows(remote):
    x = torch.tensor([[3.0, -4], [0, 0]]).to_sparse().requires_grad_()
    norms = remote.norm(x, dim=1)
    norms.sum().backward()
    assert norms.tolist() == [5, 0] and x.grad.values().tolist() == pytest.approx([0.6, -0.8])


def test_unsigned_sums_and_indices(remote):
    c = scipy.sparse.csr_array(np.array([[1, 3], [0, 2]], np.uint8))
    assert remote.div(c, c.sum(1)[:, None]).toarray().tolist() == [[0.25, 0.75], [0, 1]]
    coo = gradwire.Coo(np.array([[2, 0]], np.uint32), [1.0, 2], (3,))
    assert remote.to_dense(coo).tolist() == [2, 0, 1]
    assert remote.add(np.uint32([2**32 - 1]), np.uint32([1])).tolist() == [2**32]


def test_a_uint64_beyond_int64_is_moved_or_refused(remote):
    x = np.array([2**64 - 1, 2**63, 5], np.uint64)
    assert remote.flip(x, 0).tolist() == remote.index_select(x, 0, [2, 1, 0]).tolist() == x[::-1].tolist()
    assert remote.where([True, False, True], x, remote.cat([x[1:], x[:1]])).tolist() == [2**64 - 1, 5, 5]
    assert remote.to(x, np.float64).tolist() == remote.div(x, 1).tolist() == x.astype(float).tolist()
    assert remote.to(x, np.int64).tolist() == x.astype(np.int64).tolist()
    calls = [remote.sum, remote.amax, remote.argmin, remote.sort, remote.neg, remote.nanmedian]
    calls += [lambda x: remote.lt(x, 1), lambda x: remote.add(x, 1), lambda x: remote.floor_divide(x, 2)]
    for call in calls:
        with pytest.raises(InvalidArgument, match=r"uint64 value is above 2\^63 - 1"):
            call(x)


def test_integer_arithmetic_neither_traps_nor_wraps_a_number(remote):
    least = np.array([-(2**63), 7])
    assert remote.floor_divide(least, -1).tolist() == [-(2**63), -7] and remote.fmod(least, -1).tolist() == [0, 0]
    for call, words in [
        (lambda: remote.remainder(least, np.array([1, 0])), "divided by zero"),
        (lambda: remote.pow(least, np.array([1, -1])), "negative powers"),
        (lambda: remote.clamp(np.int8([100]), max=300), "int8 cannot hold 300"),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            call()


def test_infinities_and_nan(remote):
    x = np.array([-np.inf, -0.0, 1, np.inf, np.inf, np.nan])
    probes = np.array([np.nan, 0.0, np.inf, -np.inf])
    for side in ("left", "right"):
        assert remote.searchsorted(x, probes, side=side).tolist() == np.searchsorted(x, probes, side).tolist()
    assert remote.nanquantile(x, [0, 0.1, 0.375, 0.6, 1]).tolist() == [-np.inf, -np.inf, 0.5, np.inf, np.inf]
    assert np.isnan(remote.quantile(x, 0.5)) and np.isnan(remote.nanquantile(x[-1:], 0.5))
    assert remote.isinf(x).tolist() == np.isinf(x).tolist()
    assert remote.logsumexp(np.ones((1, 0)), 1).tolist() == [-np.inf]
    assert remote.norm(np.float32([[3e30, 4e30]]), dim=1).tolist() == pytest.approx([5e30])
    assert remote.nextafter(np.float16([1]), 2).tolist() == [1 + 2**-10]


def test_sums_by_index_are_as_accurate_as_dense_ones(remote):
    terms = np.full(1 << 20, 0.1, np.float32)
    assert remote.index_add(np.float32([0]), 0, np.zeros(len(terms), np.int32), terms) == pytest.approx(104857.6)


def test_a_good_start_spares_the_solver_its_iterations(remote):
    a, x = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(200, 200)), np.linspace(1, 2, 200)
    np.testing.assert_allclose(remote.sparse.cg(a, a @ x, x0=x + 1e-12, maxiter=0), x)
    with pytest.raises(gradwire.NotConverged):
        remote.sparse.cg(a, a @ x, x0=-x, maxiter=5)
