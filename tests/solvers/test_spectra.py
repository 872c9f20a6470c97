import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg
import torch

from gradwire import InvalidArgument, NotConverged
from tests.solvers.problems import Leaf, assert_near, chain, derivatives, poisson, scattered, tree
from tests.support.needs import real_matrix

LOWEST = {"494_bus": [0.01242238, 0.07914879, 0.15626063], "bcsstk13": [284.33281, 406.10085, 419.44605]}


def hermitian(n, dtype=float, seed=0):
    a = scattered(n, n, 4 / n, dtype, seed)
    return sp.csr_array(a + a.conj().T + sp.diags_array(np.linspace(-3, 2, n)))


def mass(n):
    return sp.csr_array(sp.diags_array(np.linspace(5, 8, n)) - chain(n))


def chosen(values, k, which, sigma=None):
    ranks = abs(values - sigma) if sigma is not None else {"SA": values, "LA": -values, "LM": -abs(values)}[which]
    return np.sort(np.argsort(ranks, kind="stable")[:k])


def dense_eigsh(a, k, m=None, which="LA", sigma=None):
    a = (a + a.mH) / 2
    if m is None:
        values, vectors = torch.linalg.eigh(a)
    else:
        inverse = torch.linalg.cholesky((m + m.mH) / 2).inverse()
        values, vectors = torch.linalg.eigh(inverse @ a @ inverse.mH)
        vectors = inverse.mH @ vectors
    index = chosen(values.detach().numpy(), k, which, sigma)
    return values[index], vectors[:, index]


def of_pairs(values, vectors):
    """It depends on each vector, but not on its sign."""
    weights = torch.arange(vectors.numel()).reshape(vectors.shape).cos()
    return values.sin().sum() + (vectors * weights).sum(0).abs().square().sum() + vectors.abs().pow(4).sum()


def assert_pairs(a, values, vectors, expected, m=None, atol=1e-10):
    weighted = vectors if m is None else m @ vectors
    np.testing.assert_allclose(values, expected, rtol=1e-9, atol=atol)
    np.testing.assert_allclose(vectors.conj().T @ weighted, np.eye(len(values)), atol=1e-9)
    np.testing.assert_allclose(a @ vectors, weighted * values, atol=1e-8)


@pytest.mark.parametrize("name", LOWEST)
def test_the_lowest_modes_of_real_matrices_and_their_gradient(remote, name):
    leaf = Leaf(real_matrix(name))
    values, vectors = remote.sparse.eigsh(leaf.sparse(), 3, which="SA")
    np.testing.assert_allclose(values.detach(), LOWEST[name], rtol=5e-7)
    # torch's gradient is NaN if any two values are equal, as some high ones are.
    dense = leaf.dense() + torch.linspace(0, 1e-9, leaf.shape[0], dtype=torch.float64).diag()
    found, expected = (
        derivatives(x.log().sum() + of_pairs(0 * x, v), [leaf.values])
        for x, v in ((values, vectors), dense_eigsh(dense, 3, which="SA"))
    )
    assert_near(found, expected, 1e-4)


@pytest.mark.parametrize("options", [{"which": "LA"}, {"which": "SA"}, {"which": "LM"}, {"sigma": 0.3}], ids=str)
@pytest.mark.parametrize(
    ("n", "dtype", "has_mass"), [(20, complex, True), (20, float, False), (150, float, True), (150, complex, False)]
)
def test_pairs_to_the_second_derivative(remote, n, dtype, has_mass, options):
    a, m = Leaf(hermitian(n, dtype)), Leaf(mass(n))
    leaves = [a.values, m.values][: 1 + has_mass]
    ours = remote.sparse.eigsh(a.sparse(), 3, m=m.sparse() if has_mass else None, **options)
    theirs = dense_eigsh(a.dense(), 3, m.dense().to(a.values.dtype) if has_mass else None, **options)
    assert_near(derivatives(of_pairs(*ours), leaves, 2), derivatives(of_pairs(*theirs), leaves, 2), 1e-6)


def test_the_choice_of_sign_and_phase_is_differentiated_too(remote):
    leaf = Leaf(hermitian(6, complex))
    mirror = {(i, j): at for at, (i, j) in enumerate(leaf.indices.T.tolist())}
    order = [mirror[j, i] for i, j in mirror]

    def vectors(values):
        a = type(leaf.sparse())(leaf.indices, values + values[order].conj(), leaf.shape)
        return remote.sparse.eigsh(a, 2)[1]

    assert torch.autograd.gradcheck(vectors, leaf.values, fast_mode=True)


def grid_values(*sides):
    lines = [2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) for n in sides]
    return np.sort(sum(np.ix_(*lines)).ravel())


@pytest.mark.parametrize("which", ["SA", "LA", "LM"])
@pytest.mark.parametrize("sides", [(8, 8), (40, 40), (12, 12, 12), (24, 24, 24)], ids=str)
def test_repeated_values_are_all_found(remote, sides, which):
    a, exact = poisson(*sides), grid_values(*sides)
    assert_pairs(a, *remote.sparse.eigsh(a, 7, which=which), exact[chosen(exact, 7, which)])


def test_a_graph_has_a_zero_for_each_of_its_parts(remote):
    parts = [poisson(9, 5 + i, free_ends=True) for i in range(9)]
    a = sp.block_diag([*parts, sp.csr_array((2, 2))], format="csr")
    assert_pairs(a, *remote.sparse.eigsh(a, 14, which="SA"), np.linalg.eigvalsh(a.toarray())[:14])
    assert_pairs(a, *remote.sparse.eigsh(a, 14, sigma=0), np.linalg.eigvalsh(a.toarray())[:14])


@pytest.mark.parametrize("which", ["SA", "LA", "LM"])
@pytest.mark.parametrize("diagonal", [np.zeros(300), np.ones(300), np.arange(300) % 3 - 1.0], ids=["0", "1", "3"])
def test_matrices_with_few_distinct_values(remote, diagonal, which):
    a = sp.diags_array(diagonal, format="csr")
    values, vectors = remote.sparse.eigsh(a, 5, which=which)
    assert_pairs(a, values, vectors, values)
    np.testing.assert_allclose(abs(values), abs(diagonal).max(), atol=1e-12)


@pytest.mark.parametrize("n", [40, 400])
def test_penalties_do_not_swamp_the_low_modes(remote, n):
    a = chain(n) + sp.diags_array(np.r_[1e30, np.zeros(n - 2), 1e30])
    np.testing.assert_allclose(remote.sparse.eigsh(a, 3, which="SA")[0], grid_values(n - 2)[:3], rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale(remote, scale):
    a = hermitian(200)
    exact = np.linalg.eigvalsh(a.toarray())
    np.testing.assert_allclose(remote.sparse.eigsh(a * scale, 2, which="SA")[0] / scale, exact[:2])
    np.testing.assert_allclose(remote.sparse.svds(a * scale, 1)[1] / scale, abs(exact).max())


@pytest.mark.parametrize("seed", range(24))
def test_random_pencils_match_lapack(remote, seed):
    rng = np.random.default_rng(seed)
    n, which = int(rng.integers(4, 400)), ["SA", "LA", "LM"][seed % 3]
    k = int(rng.integers(1, n + 1 if seed % 5 == 0 else min(n, 12)))
    a, m = hermitian(n, [float, complex][seed % 2], seed), mass(n) if seed % 4 > 1 else None
    exact = scipy.linalg.eigvalsh(a.toarray(), None if m is None else m.toarray())
    assert_pairs(a, *remote.sparse.eigsh(a, k, m=m, which=which), exact[chosen(exact, k, which)], m)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [6, 14])
def test_gradients_where_values_repeat(remote, side, dtype):
    """A square grid's second and third values are equal, so the reference is a difference quotient."""
    leaf, rng = Leaf(poisson(side, side).astype(dtype)), np.random.default_rng(0)
    weights, change = (
        torch.tensor(rng.normal(size=leaf.shape)),
        leaf.dense().detach() * torch.tensor(rng.normal(size=leaf.shape)),
    )

    def of_the_space(values, vectors):
        return values.sum() + (vectors @ vectors.T * weights.to(values.dtype)).sum()

    (found,) = torch.autograd.grad(of_the_space(*remote.sparse.eigsh(leaf.sparse(), 3, which="SA")), leaf.values)
    ahead, behind = (
        of_the_space(*dense_eigsh(leaf.dense().detach() + h * change, 3, which="SA")) for h in (1e-6, -1e-6)
    )
    slope = float(found.double() @ change[tuple(leaf.indices)])
    assert slope == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-6 if dtype is np.float64 else 1e-3)


@pytest.mark.parametrize("side", [6, 14])
def test_a_gradient_that_does_not_exist_is_an_error(remote, side):
    leaf = Leaf(poisson(side, side))
    values, vectors = remote.sparse.eigsh(leaf.sparse(), 3, which="SA")
    for loss in (vectors[3, 1].square(), (vectors * values @ vectors.T)[3, 9]):
        with pytest.raises(InvalidArgument, match="two of the values are equal"):
            loss.backward(retain_graph=True)
    values, vectors = remote.sparse.eigsh(leaf.sparse(), 2, which="SA")
    (values[0] + vectors[3, 0].square()).backward(retain_graph=True)
    with pytest.raises(NotConverged, match="raise k"):
        vectors[3, 1].square().backward()


def test_refusals(remote):
    with pytest.raises(InvalidArgument, match=r"a is not Hermitian: a\[0, 1\]"):
        remote.sparse.eigsh(sp.csr_array([[0.0, 1], [2, 0]]), 1)
    with pytest.raises(InvalidArgument, match="a holds NaN"):
        remote.sparse.svds(chain(4) * np.nan, 1)
    for n in (10, 300):
        for which in ("SA", "LA", "LM"):
            with pytest.raises(InvalidArgument, match="m is not positive definite"):
                remote.sparse.eigsh(chain(n), 2, m=chain(n) - 0.5 * sp.eye_array(n), which=which)


def of_triplets(u, s, vh):
    weights = torch.arange(len(u) * vh.shape[1]).reshape(len(u), -1).cos()
    return s.sin().sum() + (u * s.square() @ vh * weights).real.sum() + u.abs().pow(4).sum()


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(25, 9), (9, 25), (160, 140), (140, 160)])
def test_singular_triplets_to_the_second_derivative(remote, shape, dtype):
    leaf = Leaf(scattered(*shape, 0.3 if min(shape) < 100 else 0.05, dtype))
    u, s, vh = torch.linalg.svd(leaf.dense(), full_matrices=False)
    found = derivatives(of_triplets(*remote.sparse.svds(leaf.sparse(), 3)), [leaf.values], 2)
    assert_near(found, derivatives(of_triplets(u[:, :3], s[:3], vh[:3]), [leaf.values], 2), 1e-6)


@pytest.mark.parametrize("rows", [30, 300])
def test_more_singular_values_than_the_rank(remote, rows):
    a = scattered(rows, 2, 0.5) @ scattered(2, rows + 5, 0.5, seed=1)
    u, s, vh = remote.sparse.svds(a, 5)
    np.testing.assert_allclose(s, np.linalg.svd(a.toarray(), compute_uv=False)[:5], atol=1e-10)
    np.testing.assert_allclose([u.T @ u, vh @ vh.T], [np.eye(5)] * 2, atol=1e-12)
    np.testing.assert_allclose(u * s @ vh, a.toarray(), atol=1e-10)


def test_repeated_singular_values_are_all_found(remote):
    a = poisson(30, 30)
    u, s, vh = remote.sparse.svds(a, 6)
    np.testing.assert_allclose(s, grid_values(30, 30)[::-1][:6], rtol=1e-10)
    np.testing.assert_allclose(a @ vh.T, u * s, atol=1e-9)


@pytest.mark.parametrize("shape", [(120, 60), (400, 200)])
def test_one_dominant_singular_value_does_not_swamp_the_others(remote, shape):
    a = scattered(*shape).tolil()
    a[0] = 1e8 * np.cos(np.arange(shape[1]))
    leaf = Leaf(a)
    (u, s, vh), (left, sizes, right) = remote.sparse.svds(leaf.sparse(), 3), torch.linalg.svd(leaf.dense(), False)
    found = derivatives(s[1] + u[:, 2].pow(4).sum() + vh[2].pow(4).sum(), [leaf.values])
    expected = derivatives(sizes[1] + left[:, 2].pow(4).sum() + right[2].pow(4).sum(), [leaf.values])
    assert_near(found, expected, 1e-5)


def test_a_lone_value_does_not_hide_a_larger_one_in_a_crowd(remote):
    largest = remote.sparse.eigsh(sp.diags_array(np.r_[np.linspace(0, 1, 3000), -0.999]), 1, which="LM")[0]
    nearest = remote.sparse.eigsh(sp.diags_array(np.r_[np.linspace(1, 2, 3000), -1.001]), 1, sigma=0)[0]
    np.testing.assert_allclose([largest, nearest], 1)


def test_a_mass_matrix_may_lack_mass_but_not_be_indefinite(remote):
    a, m = Leaf(chain(400)), sp.diags_array(np.arange(400) % 2 * 1.0, format="csr")
    reciprocals, vectors = dense_eigsh(torch.tensor(m.toarray()), 3, a.dense())
    expected = derivatives(of_pairs(1 / reciprocals.flip(0), (vectors / reciprocals.sqrt()).flip(1)), [a.values])
    assert_near(derivatives(of_pairs(*remote.sparse.eigsh(a.sparse(), 3, m=m, sigma=0)), [a.values]), expected, 1e-6)
    with pytest.raises(InvalidArgument, match="infinite"):
        remote.sparse.eigsh(chain(400), 3, m=m)
    with pytest.raises(InvalidArgument, match="m is not positive definite"):
        m = sp.eye_array(400) + sp.coo_array(([1.5, 1.5], ([0, 1], [1, 0])), (400, 400))
        remote.sparse.eigsh(chain(400), 1, m=m, which="SA")


def test_the_null_space_of_a_matrix_of_low_rank(remote):
    root = np.random.default_rng(0).normal(size=(200, 3))
    assert_pairs(a := sp.csr_array(root @ root.T), *remote.sparse.eigsh(a, 40, which="SA"), np.zeros(40))


@pytest.mark.parametrize("sigma", [-1e18, 1e18])
def test_a_distant_sigma(remote, sigma):
    exact = grid_values(5, 4)
    np.testing.assert_allclose(
        remote.sparse.eigsh(poisson(5, 4), 2, sigma=sigma)[0], exact[:2] if sigma < 0 else exact[-2:]
    )


def test_the_low_modes_of_a_tree(remote):
    expected = scipy.sparse.linalg.eigsh(a := tree(30_000), 4, sigma=-1e-6)[0]
    assert_pairs(a, *remote.sparse.eigsh(a, 4, which="SA"), expected)
