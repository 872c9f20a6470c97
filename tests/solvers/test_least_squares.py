import numpy as np
import pytest
import scipy.sparse as sp
import torch

from gradwire import InvalidArgument, NotConverged
from tests.solvers.problems import Leaf, assert_near, blur, derivatives, normal, scattered
from tests.support.needs import real_matrix


def dense_lstsq(a, b, damp=0):
    if damp:
        return torch.linalg.solve(a.mH @ a + damp**2 * torch.eye(a.shape[1], dtype=a.dtype), a.mH @ b)
    return torch.linalg.pinv(a, rtol=1e-12) @ b


@pytest.mark.parametrize("maxiter", [None, 500])
@pytest.mark.parametrize("damp", [0, 0.7])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_any_shape_to_the_second_derivative(remote, shape, dtype, damp, maxiter):
    leaf = Leaf(scattered(*shape, 0.4, dtype))
    b = torch.tensor(normal(np.random.default_rng(0), shape[0], 2, dtype=dtype), requires_grad=True)
    ours = remote.sparse.lstsq(leaf.sparse(), b, damp=damp, rtol=1e-12, maxiter=maxiter)
    found, expected = (
        derivatives(x.abs().pow(3).sum(), [leaf.values, b], order=2) for x in (ours, dense_lstsq(leaf.dense(), b, damp))
    )
    assert_near(found, expected, 1e-8)


@pytest.mark.parametrize("rows", [40, 700])
def test_without_full_rank_the_solution_is_the_shortest(remote, rows):
    a = scattered(rows, 10, 0.3)
    leaf = Leaf(sp.hstack([a, 2 * a[:, :3], sp.csr_array((rows, 1))]))
    b = torch.tensor(np.cos(np.arange(rows)), requires_grad=True)
    found, expected = (
        derivatives(x.sin().sum(), [leaf.values, b])
        for x in (remote.sparse.lstsq(leaf.sparse(), b, rtol=1e-11), dense_lstsq(leaf.dense(), b))
    )
    assert_near(found, expected, 1e-8)


@pytest.mark.parametrize("name", ["494_bus", "young1c"])
def test_badly_conditioned_problems_are_solved_with_default_arguments(remote, name):
    a = real_matrix(name)
    a = sp.vstack([a, a[::5]], format="csr")
    b = np.cos(np.arange(a.shape[0]))
    expected = np.linalg.lstsq(a.toarray(), b)[0]
    assert_near([torch.tensor(remote.sparse.lstsq(a, b))], [torch.tensor(expected)], 1e-5)


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_small_columns_are_not_hidden_by_large_ones(remote, scale):
    a, sizes, b = scattered(2000, 60), scale * np.logspace(-4, 4, 60), np.cos(np.arange(2000))
    expected = np.linalg.lstsq(a.toarray(), b)[0]
    assert_near([torch.tensor(remote.sparse.lstsq(a * sizes, b) * sizes)], [torch.tensor(expected)], 1e-4)


def test_a_large_problem_costs_what_its_entries_do(remote):
    a, exact = scattered(200_000, 50_000, 1e-4), np.sin(np.arange(50_000))
    np.testing.assert_allclose(remote.sparse.lstsq(a, a @ exact, rtol=1e-10), exact, atol=1e-6)


def test_nothing_to_fit_gives_zeros(remote):
    assert not remote.sparse.lstsq(sp.csr_array((4, 3)), np.ones(4)).any()
    assert not remote.sparse.lstsq(scattered(900, 3), np.zeros(900)).any()
    assert remote.sparse.lstsq(sp.csr_array((0, 3)), np.ones(0)).tolist() == [0, 0, 0]


def test_failures_name_their_cause(remote):
    a = scattered(60, 40, 0.3)
    with pytest.raises(NotConverged, match="residual is .* after 2 iterations") as caught:
        remote.sparse.lstsq(a, np.ones(60), maxiter=2)
    assert caught.value.residual > 1e-6
    with pytest.raises(InvalidArgument, match="b holds NaN"):
        remote.sparse.lstsq(a, np.full(60, np.nan))


@pytest.mark.parametrize("seed", range(25))
def test_a_rank_that_only_rounding_fills_is_seen(remote, seed):
    rng = np.random.default_rng(seed)
    a = sp.csr_array(rng.normal(size=(60, 19)) @ rng.normal(size=(19, 20)))
    # With the identity beside it, it is too wide for the dense reduction.
    a = sp.block_diag([a, sp.eye_array(1500)], format="csr") if seed % 2 else a
    b = rng.normal(size=a.shape[0])
    expected = np.linalg.lstsq(a[:60, :20].toarray(), b[:60])[0]
    np.testing.assert_allclose(remote.sparse.lstsq(a, b, rtol=1e-10)[:20], expected, atol=1e-7)


ILL_CONDITIONED = {
    "a polynomial": lambda: sp.csr_array(np.vander(np.linspace(0, 1, 3000), 11)),
    "a heavy constraint": lambda: sp.vstack([scattered(900, 100, 0.05), 1e6 * np.ones((1, 100))]),
    "a blur": lambda: blur(600, 1.5),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_an_iterate_is_not_taken_for_the_minimiser_of_a_small_ill_conditioned_problem(remote, name):
    a = ILL_CONDITIONED[name]()
    for each in (a, a.T):
        b = np.cos(np.arange(each.shape[0]) / 100)
        expected = np.linalg.lstsq(each.toarray(), b)[0]
        assert_near([torch.tensor(remote.sparse.lstsq(each, b))], [torch.tensor(expected)], 1e-6)
