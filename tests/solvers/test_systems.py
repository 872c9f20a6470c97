import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import spsolve

from gradwire import InvalidArgument, NotConverged
from tests.solvers.problems import (
    Leaf,
    assert_near,
    blur,
    chain,
    convection,
    derivatives,
    normal,
    poisson,
    relative_residual,
    saddle_point,
    scattered,
)
from tests.support.needs import real_matrix

METHODS = ["auto", "lu", "cg", "gmres", "bicgstab"]
REAL_SYSTEMS = {
    "young1c": lambda: (real_matrix("young1c"), np.ones(841)),
    "cryg2500": lambda: ((a := real_matrix("cryg2500")), a @ np.ones(2500)),
    "bcsstk13": lambda: (real_matrix("bcsstk13"), np.ones(2003)),
    "saddle point": lambda: ((a := saddle_point(20)), np.cos(np.arange(a.shape[0]))),
}


def test_the_acoustics_problem_has_its_known_solution(remote):
    assert np.linalg.norm(remote.sparse.solve(*REAL_SYSTEMS["young1c"]())) == pytest.approx(1.7740036738, abs=1e-10)


@pytest.mark.parametrize("name", REAL_SYSTEMS)
def test_real_systems_and_their_gradients_with_default_arguments(remote, name):
    a, b = REAL_SYSTEMS[name]()
    assert relative_residual(a, remote.sparse.solve(a, b), b) <= 1e-6
    leaf, right = Leaf(a), torch.tensor(b.astype(a.dtype), requires_grad=True)
    found, expected = (
        derivatives(x.abs().square().sum(), [leaf.values, right])
        for x in (remote.sparse.solve(leaf.sparse(), right), torch.linalg.solve(leaf.dense(), right))
    )
    # The crystal's condition number is 4e16, so the dense reference has few digits itself.
    assert_near(found, expected, 1e-3 if name == "cryg2500" else 1e-6)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_to_the_second_derivative(remote, method, dtype):
    a = scattered(30, 30, dtype=dtype)
    leaf = Leaf((a @ a.conj().T if method == "cg" else a) + 4 * sp.eye_array(30))
    b = torch.tensor(normal(np.random.default_rng(0), 30, 2, dtype=dtype), requires_grad=True)
    found, expected = (
        derivatives(x.abs().pow(3).sum(), [leaf.values, b], order=2)
        for x in (remote.sparse.solve(leaf.sparse(), b, method=method, rtol=1e-12), torch.linalg.solve(leaf.dense(), b))
    )
    assert_near(found, expected, 1e-9)


def with_identity_rows(a):
    """Boundary values as finite difference codes set them, which ends the symmetry."""
    is_fixed = (np.arange(a.shape[0]) % 97 == 0).astype(float)
    return sp.csr_array(sp.diags_array(1 - is_fixed) @ a + sp.diags_array(is_fixed))


LARGE = {
    "poisson": lambda: poisson(30, 30, 30),
    "negative": lambda: -poisson(30, 30, 30),
    "identity rows": lambda: with_identity_rows(-poisson(30, 30, 30)),
    "convection": lambda: convection(30, 30, 30),
    "damped waves": lambda: poisson(30, 30, 30) - (0.02 + 0.05j) * sp.eye_array(27_000),
    "indefinite": lambda: poisson(200, 200) - 0.3 * sp.eye_array(40_000),
    "random graph": lambda: scattered(20_000, 20_000, 3e-4) + 6 * sp.eye_array(20_000),
    "saddle point": lambda: saddle_point(100),
    "banded constraints": lambda: sp.block_array([[sp.eye_array(1000), blur(1000, 1)], [blur(1000, 1), None]]),
    "penalties": lambda: poisson(30, 30, 30) + sp.diags_array(1e25 * (np.arange(27_000) % 900 == 0)),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_systems_and_their_adjoints(remote, name):
    a, rng = sp.csr_array(LARGE[name]()), np.random.default_rng(0)
    exact, for_b = normal(rng, a.shape[0], 2, dtype=a.dtype), normal(rng, a.shape[0], 2, dtype=a.dtype)
    b = torch.tensor(a @ exact, requires_grad=True)
    x = remote.sparse.solve(a, b, rtol=1e-10)
    x.backward(torch.tensor(a.conj().T @ for_b))
    assert_near([x, b.grad], [torch.tensor(exact), torch.tensor(for_b)], 1e-6)


@pytest.mark.parametrize("method", ["auto", "cg", "gmres", "bicgstab"])
def test_multigrid_needs_far_fewer_steps_than_the_grid_is_wide(remote, method):
    a, b = poisson(300, 300), np.ones(90_000)
    assert relative_residual(a, remote.sparse.solve(a, b, method=method, rtol=1e-8, maxiter=70), b) <= 1e-8


@pytest.mark.parametrize("method", ["gmres", "bicgstab"])
@pytest.mark.parametrize("name", REAL_SYSTEMS)
def test_the_iterative_methods_find_a_preconditioner_for_hard_systems(remote, name, method):
    a, b = REAL_SYSTEMS[name]()
    assert relative_residual(a, remote.sparse.solve(a, b, method=method), b) <= 1e-6


@pytest.mark.parametrize("a", [poisson(12, 12), poisson(30, 30, 30), convection(30, 30, 30)], ids=lambda a: a.nnz)
def test_a_tolerance_of_zero_is_as_exact_as_a_direct_solver(remote, a):
    exact = np.random.default_rng(0).normal(size=a.shape[0])
    np.testing.assert_allclose(remote.sparse.solve(a, a @ exact, rtol=0), exact, atol=1e-12)


def test_a_beam_is_solved_although_its_residual_is_large(remote):
    a, b = sp.csc_array(chain(5000) @ chain(5000)), np.ones(5000)
    np.testing.assert_allclose(remote.sparse.solve(a, b, rtol=0), spsolve(a, b), rtol=1e-3)


SINGULAR = {
    "an empty row": sp.csr_array(np.diag([1.0, 0, 2])),
    "a constraint that repeats others": sp.block_array(
        [[chain(30), (rows := scattered(6, 5, 1) @ scattered(5, 30, 1, seed=1)).T], [rows, None]], format="csr"
    ),
    "no entries": sp.csr_array((3, 3)),
    "equal rows": sp.csr_array([[1.0, 2, 0], [1, 2, 0], [0, 1, 1]]),
    "a floating plate": 0.37 * poisson(20, 20, free_ends=True),
    "a floating block": 0.37 * poisson(60, 60, 60, free_ends=True),
    "a floating plate in other units": (units := sp.diags_array(np.linspace(1, 3, 3600)))
    @ poisson(60, 60, free_ends=True)
    @ units,
    "a floating block beside a fixed one": sp.block_diag([poisson(16, 16, 16, free_ends=True), poisson(9, 9)]),
}


@pytest.mark.parametrize("rtol", [1e-6, 0])
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_system_is_an_error_with_its_residual(remote, name, rtol):
    a = SINGULAR[name]
    with pytest.raises(NotConverged, match="singular.*residual found is") as caught:
        remote.sparse.solve(a, np.arange(1.0, a.shape[0] + 1), rtol=rtol)
    assert 0.01 < caught.value.residual <= 1


@pytest.mark.parametrize("method", METHODS)
def test_no_method_answers_a_system_without_a_solution(remote, method):
    with pytest.raises((NotConverged, InvalidArgument), match="residual|not positive definite"):
        remote.sparse.solve(SINGULAR["a floating plate"], np.ones(400), method=method)


@pytest.mark.parametrize("method", ["cg", "gmres", "bicgstab"])
def test_running_out_of_steps_is_an_error_with_the_residual(remote, method):
    with pytest.raises(NotConverged, match=r"sparse.solve: the relative residual is .* after 3 iterations") as caught:
        remote.sparse.solve(chain(200), np.ones(200), method=method, maxiter=3)
    assert caught.value.iterations == 3 and caught.value.residual > 1e-6


def test_a_tolerance_below_rounding_is_an_error(remote):
    with pytest.raises(NotConverged, match="raise rtol"):
        remote.sparse.solve(real_matrix("bcsstk13"), np.ones(2003), rtol=1e-15)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_named(remote, bad):
    good, column = sp.csr_array(np.eye(2)), np.array([1, bad])
    for name, a, b, x0 in [
        ("a", good * column, np.ones(2), None),
        ("b", good, column, None),
        ("x0", good, np.ones(2), column),
    ]:
        with pytest.raises(InvalidArgument, match=f"{name} holds NaN or infinity"):
            remote.sparse.solve(a, b, x0=x0)


def test_a_solution_that_overflows_is_an_error(remote):
    with pytest.raises(InvalidArgument, match="overflows float64"):
        remote.sparse.solve(1e-200 * chain(5), np.full(5, 1e200))
    with pytest.raises(InvalidArgument, match="overflows float32"):
        remote.sparse.solve((1e-30 * chain(5)).astype(np.float32), np.full(5, 1e30, np.float32))


def test_a_first_guess_is_used(remote):
    a, x = convection(40, 40), np.linspace(1, 2, 1600)
    np.testing.assert_allclose(remote.sparse.solve(a, a @ x, method="gmres", x0=x + 1e-12, maxiter=0), x)


@pytest.mark.parametrize("seed", range(30))
def test_random_systems_of_any_scale_match_scipy(remote, seed):
    rng = np.random.default_rng(seed)
    n, dtype = int(rng.integers(1, 200)), [float, complex][seed % 2]
    a = scattered(n, n, rng.uniform(0.01, 0.2), dtype, seed) + sp.eye_array(n, format="csr")[rng.permutation(n)]
    rows, columns = 10.0 ** rng.uniform(-seed, seed, (2, n)) if seed % 3 else np.ones((2, n))
    b = normal(rng, n, dtype=dtype)
    x = remote.sparse.solve(sp.diags_array(rows) @ a @ sp.diags_array(columns), rows * b, rtol=0)
    assert_near([torch.tensor(x * columns)], [torch.tensor(spsolve(sp.csc_array(a), b))], 1e-7)
