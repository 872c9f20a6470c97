"""Sums over stored entries: their accuracy, their zeros, and rows long enough to be cut into pieces."""

import math

import numpy as np
import pytest
import scipy.sparse

from gradwire import Coo, Csr, InvalidArgument

N = 1 << 20


def gradient_of_repeats(remote, select, terms):
    return remote.vjp(lambda x: select(x, 0, np.zeros(len(terms), int)), terms[:3])[1](terms)[0][0]


def row_of(terms):
    return Csr(np.array([0, len(terms)]), np.arange(len(terms)), terms, (1, len(terms)))


def ones_in_a_column(terms):
    return Csr(np.arange(len(terms) + 1), np.zeros(len(terms), int), np.ones_like(terms), (len(terms), 1))


def repeats_of(terms, length):
    return Coo(np.zeros((1, len(terms)), int), terms, (length,))


SUMS = {
    "row": lambda r, x: r.sum(row_of(x), 1)[0],
    "duplicates": lambda r, x: r.to_dense(repeats_of(x, 1))[0],
    "times dense": lambda r, x: r.sparse.mm(row_of(x), np.ones_like(x))[0],
    "times sparse": lambda r, x: r.to_dense(r.sparse.mm(row_of(x), ones_in_a_column(x)))[0, 0],
    "transposed": lambda r, x: r.sparse.mm(x, ones_in_a_column(x))[0],
    "index_select": lambda r, x: gradient_of_repeats(r, r.index_select, x),
    "gather": lambda r, x: gradient_of_repeats(r, r.gather, x),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_is_as_accurate_as_a_dense_one(remote, name, dtype):
    terms = np.full(N, 0.1, dtype)
    # Products add a few hundred terms in turn, as dense products do. Adding all in turn would be off by 80,000 eps.
    allowed = 64 if name in ("times dense", "times sparse", "transposed") else 1
    assert abs(SUMS[name](remote, terms) / (terms[0] * N) - 1) <= allowed * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("odd", [[np.inf], [-np.inf, np.inf], [np.nan], [1e-40]], ids=str)
def test_long_sums_keep_infinity_and_nan(remote, odd, dtype):
    terms = np.array([*[0] * 300, *odd], dtype)
    for name, total in SUMS.items():
        assert np.array_equal(total(remote, terms), dtype(sum(odd)), equal_nan=True), name


def test_many_terms_for_a_few_rows_of_a_large_table(remote):
    random = np.random.default_rng(0)
    index, cotangent = random.choice([3, 4, 9000], 500), random.normal(size=(2, 500))
    (found,) = remote.vjp(lambda x: remote.index_select(x, 1, index), np.ones((2, 10_000)))[1](cotangent)
    expected = np.zeros((2, 10_000))
    for row in (3, 4, 9000):
        expected[:, row] = [math.fsum(each) for each in cotangent[:, index == row]]
    np.testing.assert_allclose(found, expected, rtol=4e-16)


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_long_rows_among_short_and_empty_ones(remote, factor):
    random = np.random.default_rng(0)
    lengths = np.array([0, 256, 257, 0, 1, 512, 700, 0])
    a = factor * random.normal(size=(8, 700)) * (np.arange(700) < lengths[:, None])
    b, cotangent = factor * random.normal(size=(700, 3)), factor * random.normal(size=(700, 8))
    np.testing.assert_allclose(remote.sparse.mm(scipy.sparse.csr_array(a), b), a @ b, atol=1e-11)
    pin = remote.pin(scipy.sparse.csr_array(a.T))
    for _ in range(2):
        (found,) = remote.vjp(lambda x: remote.sparse.mm(pin, x), factor * np.eye(8))[1](cotangent)
        np.testing.assert_allclose(found, a.conj() @ cotangent, atol=1e-11)


def test_zeros_stay_stored(remote):
    a = Csr([0, 2, 3], [0, 1, 0], np.array([1.0, -1, 0]), (2, 2))
    b = Csr([0, 1, 2], [1, 1], np.array([1.0, 1]), (2, 2))
    for found, expected in (
        (remote.sparse.mm(a, b), ([0, 1, 2], [1, 1], [0, 0])),
        (remote.add(a, b), ([0, 2, 4], [0, 1, 0, 1], [1, 0, 0, 1])),
    ):
        assert (found.crow.tolist(), found.col.tolist(), found.values.tolist()) == expected


# A few columns make compressed rows pay, and very many rule them out.
@pytest.mark.parametrize("columns", [300, 10**9])
def test_a_product_in_several_blocks(remote, columns):
    a, b = (scipy.sparse.random_array((300, 300), density=0.25, format="csr", rng=seed) for seed in (0, 1))
    a = scipy.sparse.csr_array(a.multiply((np.arange(300) % 7 > 0)[:, None]).toarray())
    wide = scipy.sparse.csr_array((b.data, b.indices, b.indptr), shape=(300, columns))
    found, pullback = remote.vjp(remote.sparse.mm, a, wide)
    expected = (a @ b).sorted_indices()
    assert np.array_equal(found.indptr, expected.indptr) and np.array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data)
    np.testing.assert_allclose(pullback(found)[0].toarray(), (expected @ b.T).toarray() * (a != 0).toarray())


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_a_bad_index_is_named_with_its_op(remote, bad, pinned):
    index = (remote.pin if pinned else np.asarray)(np.array([0, bad, 1]))
    for op in ("index_select", "gather"):
        with pytest.raises(InvalidArgument, match=f"{op}: index holds {bad}, out of range"):
            remote.value_and_grad(lambda x, op=op: getattr(remote, op)(x * 2, 0, index).sum())(np.ones(3))
    if bad == 3:
        assert remote.gather(np.arange(4.0), 0, index).tolist() == [0, 3, 1]


def test_a_pinned_col_can_meet_another_crow(remote):
    col, values = remote.pin(np.array([0, 1])), np.array([1.0, 2])
    for crow, expected in (([0, 1, 2], [[1, 0], [0, 2]]), ([0, 2, 2], [[1, 2], [0, 0]])):
        for place in (remote.pin, np.asarray):
            assert remote.to_dense(Csr(place(np.array(crow)), col, values, (2, 2))).tolist() == expected
    with pytest.raises(InvalidArgument, match="crow falls"):
        remote.to_dense(Csr(remote.pin(np.array([0, 3, 2])), col, values, (2, 2)))
