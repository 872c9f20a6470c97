from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch

import gradwire
from gradwire import Coo, InvalidArgument, NotConverged
from tests.solvers.problems import chain, relative_residual
from tests.support.needs import real_matrix
from tests.support.servers import wait_until


@pytest.fixture
def bus():
    return real_matrix("494_bus")


def test_the_power_network_takes_about_scipys_iterations(remote, bus):
    b, steps = np.ones(494), []
    scipy.sparse.linalg.cg(bus, b, rtol=1e-8, M=scipy.sparse.diags_array(1 / bus.diagonal()), callback=steps.append)
    x = remote.sparse.cg(bus, b, rtol=1e-8, maxiter=int(1.05 * len(steps)))
    assert np.linalg.norm(bus @ x - b) <= 1e-8 * np.linalg.norm(b)
    with pytest.raises(NotConverged, match=r"residual is [0-9.e-]+ after 300 iterations"):
        remote.sparse.cg(bus, b, rtol=1e-8, maxiter=300)


def test_single_precision_is_solved_in_double(remote, bus):
    single = bus.astype(np.float32)
    x = remote.sparse.cg(single, np.ones(494, np.float32))
    assert x.dtype == np.float32
    np.testing.assert_allclose(x, np.linalg.solve(single.toarray().astype(float), np.ones(494)), rtol=1e-6)


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_match_a_dense_solve(remote, bus, fused):
    dense = torch.tensor(bus.toarray(), requires_grad=True)
    a, b = dense.detach().to_sparse_csr().requires_grad_(), torch.randn(494, 2, dtype=torch.float64, requires_grad=True)
    cotangent = torch.randn_like(b)
    solve = remote.fuse(lambda a, b, rtol: remote.sparse.cg(a, b, rtol=rtol) * 1) if fused else remote.sparse.cg
    for_a, for_b = torch.autograd.grad(solve(a, b, rtol=1e-10), (a, b), cotangent)
    expected_a, expected_b = torch.autograd.grad(torch.linalg.solve(dense, b), (dense, b), cotangent)
    torch.testing.assert_close((for_a.to_dense(), for_b), (expected_a * (dense != 0), expected_b), rtol=1e-6, atol=1e-6)


def test_second_derivatives_match_a_dense_solve_for_complex_matrices(remote):
    root = torch.randn(4, 4, dtype=torch.complex128)
    dense = (root @ root.mH + torch.eye(4)).requires_grad_()
    b, weights = torch.randn(4, dtype=torch.complex128, requires_grad=True), torch.randn_like(root)
    indices = torch.ones(4, 4).nonzero().T

    def derivatives(x):
        first = torch.autograd.grad(x.abs().pow(3).sum(), (dense, b), create_graph=True)
        return first, torch.autograd.grad((first[0] * weights).real.sum() + first[1].abs().sum(), (dense, b))

    found = remote.sparse.cg(Coo(indices, dense.flatten()), b, rtol=1e-13)
    torch.testing.assert_close(derivatives(found), derivatives(torch.linalg.solve(dense, b)))


def test_columns_of_any_scale_converge_and_zero_gives_zero(remote):
    b = np.ones((50, 1)) * [0, 1e-200, 1, 1e200]
    np.testing.assert_allclose(remote.sparse.cg(chain(50), b, rtol=1e-10), np.linalg.solve(chain(50).toarray(), b))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ([[2, 1], [0, 2]], [1, 1], r"not Hermitian: a\[0, 1\] is 1.0 but a\[1, 0\] is 0.0"),
        ([[2, 1j], [1j, 2]], [1, 1], "not Hermitian"),
        ([[1, 0], [0, 0]], [1, 1], "not positive definite"),
        ([[1, 3], [3, 1]], [1, -1], "not positive definite"),
        ([[1, 0], [0, np.nan]], [1, 1], "a holds NaN"),
        ([[1, 0], [0, 1]], [1, np.inf], "NaN or infinity"),
    ],
)
def test_refusals(remote, a, b, message):
    with pytest.raises(InvalidArgument, match=message):
        remote.sparse.cg(scipy.sparse.csr_array(np.array(a)), np.array(b))


@pytest.mark.parametrize("penalty", [1e12, 1e30, 1e200])
@pytest.mark.parametrize("columns", [1, 2])
def test_penalties_on_the_boundary_do_not_hide_the_interior(remote, penalty, columns):
    a, b = chain(8).tolil(), np.zeros((8, columns))
    a[0, 0] = a[7, 7] = b[0] = penalty
    b[7] = 8 * penalty
    np.testing.assert_allclose(remote.sparse.cg(a.tocsr(), b).T, [np.arange(1, 9)] * columns, rtol=1e-6)


def test_a_small_residual_is_an_answer_when_the_steps_run_out(remote):
    a, b = scipy.sparse.csr_array([[1e30, -1], [-1, 2]]), np.array([1e30, 0])
    assert relative_residual(a, remote.sparse.cg(a, b, maxiter=1), b) <= 1e-6


@pytest.mark.parametrize("columns", [1, 3])
def test_a_singular_system_that_has_a_solution_is_solved(remote, columns):
    a = chain(9).tolil()
    a[0, 0] = a[8, 8] = 1
    b = a @ np.random.default_rng(0).normal(size=(9, columns))
    assert relative_residual(a, remote.sparse.cg(a.tocsr(), b, rtol=1e-10), b) <= 1e-10


def test_rounding_does_not_make_a_matrix_unsymmetric(remote):
    nearly = scipy.sparse.csr_array([[2, -1 + 1e-13], [-1, 2]])
    np.testing.assert_allclose(remote.sparse.cg(nearly, np.ones(2)), [1, 1])
    single = scipy.sparse.csr_array(np.array([[2, -1 + 3e-7], [-1, 2]], np.float32))
    for a in (single, single.astype(np.float64)):
        np.testing.assert_allclose(remote.sparse.cg(a, np.ones(2)), [1, 1], rtol=1e-5)
    with pytest.raises(InvalidArgument, match=r"not Hermitian.*pass \(a \+ a.conj\(\).T\) / 2"):
        remote.sparse.cg(scipy.sparse.csr_array([[2, -1.001], [-1, 2]]), np.ones(2))


def test_a_stall_ends_early_and_names_a_residual_that_can_be_reached(remote):
    a, b = real_matrix("bcsstk13"), np.ones(2003)
    with pytest.raises(NotConverged, match="raise rtol") as caught:
        remote.sparse.cg(a, b, rtol=1e-12)
    # The limit is 20,030 iterations. The residual stalls after about 2,900 and then wanders with the processor's
    # rounding. Each chance low earns more restarts, so the solver gives up after 4,000 to 8,000.
    assert caught.value.iterations < 15_000 and 1e-12 < caught.value.residual < 1e-8
    rtol = 1.5 * caught.value.residual
    assert relative_residual(a, remote.sparse.cg(a, b, rtol=rtol), b) <= 1.5 * rtol


def test_a_pin_is_checked_once_and_serves_real_and_complex_columns(remote, bus):
    pin, b = remote.pin(bus), np.ones(494)
    for each in (b, b * (1 + 2j), b):
        assert np.array_equal(remote.sparse.cg(pin, each), remote.sparse.cg(bus, each))
        assert relative_residual(bus, remote.sparse.cg(pin, each), each) <= 1e-6


def test_an_overflowed_cotangent_gives_nan_gradients(remote):
    b = torch.ones(5, requires_grad=True)
    remote.sparse.cg(chain(5), b).backward(torch.full((5,), torch.inf, dtype=torch.float64))
    assert b.grad.isnan().all()


def test_the_loop_stops_when_its_caller_times_out_or_goes_away(own_server, client):
    endless = {"a": chain(200_000), "b": np.random.default_rng(0).random(200_000), "rtol": 1e-300, "maxiter": 2**62}
    with own_server.connect(timeout=1) as impatient, pytest.raises(gradwire.DeadlineExceeded):
        impatient.sparse.cg(**endless)
    wait_until(lambda: client.info().memory_reserved == 0)
    with ThreadPoolExecutor(1) as pool, own_server.connect() as leaving:
        solving = pool.submit(leaving.sparse.cg, **endless)
        wait_until(lambda: client.info().memory_reserved > 0)
        leaving.close()
        with pytest.raises(gradwire.Unavailable, match="closed"):
            solving.result()
    wait_until(lambda: client.info().memory_reserved == 0)
