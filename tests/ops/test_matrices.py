"""Real matrices, against SciPy."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg

from gradwire import Coo, InvalidArgument, NotConverged
from tests.ops.results import entries
from tests.support import needs


def load(name):
    return scipy.sparse.csr_array(scipy.io.mmread(needs.shared_data(f"{name}.mtx"), spmatrix=False))


def assert_same(found, expected):
    if scipy.sparse.issparse(found):
        entries(found)
    assert found.shape == expected.shape
    assert abs(found - expected).max() <= 1e-12 * abs(expected).max()


@pytest.fixture(params=["494_bus", "cryg2500", "young1c"])
def a(request):
    return load(request.param)


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_elementwise(remote, a, layout):
    x, b = a.asformat(layout), a[::-1] + a.T
    scales = np.random.default_rng(0).random(a.shape[1]) + 1
    assert_same(remote.abs(x), abs(a))
    assert_same(remote.pow(x, 3), a.power(3))
    assert_same(remote.sqrt(remote.abs(x)), abs(a).sqrt())
    assert_same(remote.conj(remote.t(x)), a.conj().T)
    assert_same(remote.add(x, b, alpha=2), a + 2 * b)
    assert_same(remote.sub(x, b), a - b)
    assert_same(remote.mul(x, b), a * b)
    assert_same(remote.div(x, scales), a * (1 / scales))
    assert_same(remote.sum(x, 0), a.sum(0))
    assert_same(remote.norm(x), scipy.sparse.linalg.norm(a))


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_products_and_their_gradients(remote, a, layout):
    x, stored = a.asformat(layout), a.copy()
    stored.data[:] = 1
    b, cotangent = np.random.default_rng(0).normal(size=(2, a.shape[0], 5)).astype(a.dtype)
    assert_same(remote.sparse.mm(b.T, x), b.T @ a)
    assert_same(remote.smm(x, b), a @ b)
    assert_same(remote.sparse.sampled_addmm(x, b, cotangent.T), a + stored * (b @ cotangent.T))
    product, pullback = remote.vjp(remote.sparse.mm, x, b)
    for_a, for_b = pullback(cotangent)
    assert_same(product, a @ b)
    assert_same(for_a, stored * (cotangent @ b.conj().T))
    assert_same(for_b, a.conj().T @ cotangent)
    square, pullback = remote.vjp(remote.sparse.mm, x, x)
    left, right = pullback(square)
    assert_same(square, a @ a)
    assert square.nnz == (stored @ stored).nnz
    assert_same(left, stored * (a @ a @ a.conj().T))
    assert_same(right, stored * (a.conj().T @ a @ a))


def test_a_product_with_more_terms_than_one_block(remote):
    rng = np.random.default_rng(0)
    a, b, cotangent = (rng.random((150, 150)) * (rng.random((150, 150)) < 0.9) for _ in range(3))
    product, pullback = remote.vjp(remote.sparse.mm, scipy.sparse.csr_array(a), scipy.sparse.csr_array(b))
    assert_same(product, a @ b)
    assert_same(pullback(cotangent)[0], (a != 0) * (cotangent @ b.T))
    counts, wide = scipy.sparse.csr_array((a * 9).astype(int)), (b * 9).astype(int)
    assert np.array_equal(remote.sparse.mm(counts, wide), counts @ wide)
    sampled = remote.sparse.sampled_addmm(counts, wide, wide, beta=0)
    assert np.array_equal(sampled.toarray(), (counts != 0).toarray() * (wide @ wide))


def test_cg_judges_the_true_residual(remote):
    a = load("494_bus")
    b = np.stack([np.ones(494), np.zeros(494), np.arange(494) * 1e-200], 1)
    x = remote.sparse.cg(a, b, rtol=1e-8)
    assert np.linalg.norm(a @ x[:, 0] - 1) <= 1e-8 * np.linalg.norm(b[:, 0])
    assert not x[:, 1].any()
    assert np.allclose(a @ x[:, 2] * 1e200, np.arange(494), atol=1e-3)
    single = a.astype(np.float32)
    exact = scipy.sparse.linalg.spsolve(single.astype(np.float64), b[:, 0])
    assert np.allclose(remote.sparse.cg(single, b[:, 0].astype(np.float32)), exact, rtol=1e-5)
    with pytest.raises(NotConverged, match=r"residual is \S+ after 20 iterations"):
        remote.sparse.cg(a, b, maxiter=20)


def test_cg_refuses_what_it_cannot_solve(remote):
    for values, words in [
        ([1, 2, 2, 1], "positive definite"),
        ([1, 0, 0, 0], "positive definite"),
        ([2, 1j, 1j, 2], "Hermitian"),
        ([1, 0, 0, np.nan], "NaN"),
    ]:
        with pytest.raises(InvalidArgument, match=words):
            remote.sparse.cg(Coo([[0, 0, 1, 1], [0, 1, 0, 1]], values), np.array([1.0, -1]))
