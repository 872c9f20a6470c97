"""SciPy's optimizers on a local point, and a function of values on the server."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

from gradwire import Array, InvalidArgument

pytestmark = [pytest.mark.usefixtures("no_checkpoints"), pytest.mark.filterwarnings("error::gradwire.DownloadWarning")]
RANDOM = np.random.default_rng(0)
DATA = (
    RANDOM.normal(size=(3_000, 4)),
    scipy.sparse.random_array((3_000, 4), density=0.3, format="csr", rng=RANDOM),
    RANDOM.normal(size=3_000) + 1,
)
START = np.ones(4)


def misses(x, dense, sparse, target):
    return dense @ x + sparse @ x**2 - target


def loss(x, *data):
    return np.mean(np.log1p(misses(x, *data) ** 2))


def slope(x, dense, sparse, target):
    miss = misses(x, dense, sparse, target)
    weights = 2 * miss / (1 + miss**2) / len(target)
    return dense.T @ weights + 2 * x * (sparse.T @ weights)


@pytest.fixture(scope="module")
def data(remote):
    held = remote.put(DATA)
    remote.sync()
    return held


@pytest.mark.parametrize("as_args", [False, True])
@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "TNC", "SLSQP", "trust-constr", "Newton-CG"])
def test_minimize_follows_the_run_at_home_at_one_small_round_trip_for_each_evaluation(remote, data, method, as_args):
    points = []

    def counted(x, *args):
        points.append(x)
        return loss(x, *(args or data))

    expected = scipy.optimize.minimize(loss, START, DATA, method, jac=slope)
    before = remote.stats()
    found = scipy.optimize.minimize(remote.value_and_grad(counted), START, data * as_args, method, jac=True)
    after = remote.stats()
    assert after.round_trips - before.round_trips == len(points)
    moved = after.bytes_sent - before.bytes_sent + after.bytes_received - before.bytes_received
    assert moved < 3_000 + 500 * len(points)
    assert (found.nit, type(found.x), type(found.jac)) == (expected.nit, np.ndarray, type(expected.jac))
    np.testing.assert_allclose(found.x, expected.x, atol=1e-6)


def test_the_users_own_objective_still_gets_arrays(remote, data):
    evaluate, tilt = remote.value_and_grad(lambda x: (loss(x, *data), x * 2), has_aux=True), remote.put(START / 10)

    def objective(x):
        (value, doubled), gradient = evaluate(x)
        assert {type(value), type(doubled), type(gradient)} == {Array}
        gradient += tilt
        return value + tilt @ x, gradient

    found = scipy.optimize.minimize(objective, START, jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(slope(found.x, *DATA), -0.1, atol=1e-4)


def test_gradients_that_the_users_objective_adds_up_stay_on_the_server(remote, data):
    evaluate, (dense, _, target) = remote.value_and_grad(lambda x, a, b: np.mean((a @ x - b) ** 2)), data

    def objective(x):
        values, gradients = zip(*[evaluate(x, dense[at::3], target[at::3]) for at in range(3)], strict=True)
        return remote.get((sum(values), sum(gradients)))

    before = remote.stats().round_trips
    found = scipy.optimize.minimize(objective, START, jac=True, method="L-BFGS-B")
    assert remote.stats().round_trips - before == found.nfev
    np.testing.assert_allclose(found.x, np.linalg.lstsq(DATA[0], DATA[2], rcond=None)[0], atol=1e-4)


def test_newtons_method_keeps_a_local_point(remote, data):
    evaluate, before = remote.value_and_grad(lambda x: np.mean(x**3 - data[2])), remote.stats().round_trips
    found = scipy.optimize.root_scalar(evaluate, x0=2.0, fprime=True)
    assert remote.stats().round_trips - before == found.function_calls
    assert isinstance(found.root, float) and found.root == pytest.approx(np.cbrt(DATA[2].mean()))


def test_outside_an_optimizer_nothing_waits(remote, data):
    before = remote.stats().round_trips
    value, gradient = remote.value_and_grad(loss)(START, *data)
    assert (type(value), type(np.atleast_1d(gradient)), remote.stats().round_trips) == (Array, Array, before)


def test_a_large_gradient_is_no_download_to_warn_of(remote):
    target = remote.xp.linspace(0, 1, 1 << 17)
    evaluate = remote.value_and_grad(lambda x: np.sum((x - target) ** 2))
    found = scipy.optimize.minimize(evaluate, np.zeros(len(target)), jac=True, method="CG")
    np.testing.assert_allclose(found.x, np.linspace(0, 1, len(target)), atol=1e-6)


def test_an_error_in_the_data_reaches_the_caller(remote, data):
    evaluate = remote.value_and_grad(lambda x: x[remote.put(np.array([9]))].sum() * data[2][0])
    with pytest.raises(InvalidArgument, match="holds 9"):
        scipy.optimize.minimize(evaluate, START, jac=True)


def at_most_one(x, dense, *_):
    return 1 - dense[:2] @ x


@pytest.mark.parametrize(
    "solve",
    [
        lambda data: scipy.optimize.minimize(loss, START, data, "L-BFGS-B", jac=slope),
        lambda data: scipy.optimize.minimize(
            loss, START, data, "SLSQP", jac=slope, constraints={"type": "ineq", "fun": at_most_one, "args": data}
        ),
        lambda data: scipy.optimize.least_squares(misses, START, args=data),
        lambda data: scipy.optimize.least_squares(
            lambda x: data[0] @ x - data[2], START, lambda x: data[0], method="lm"
        ),
        lambda data: scipy.optimize.root(slope, START / 2, data),
    ],
)
def test_any_function_may_give_scipy_arrays(data, solve):
    np.testing.assert_allclose(solve(data).x, solve(DATA).x, atol=1e-5)
