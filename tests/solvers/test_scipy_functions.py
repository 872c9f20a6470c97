"""`gradwire.scipy.sparse.linalg` beside SciPy's module."""

import inspect

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as theirs

import gradwire
import gradwire.scipy.sparse.linalg as ours
from tests.solvers.problems import blur, chain, convection, normal, poisson, scattered

NAMES = ["spsolve", "factorized", "cg", "gmres", "bicgstab", "lsqr", "lsmr", "eigsh", "svds", "norm"]
TALL = scattered(90, 40, 0.2)
SYMMETRIC = sp.csr_array(sp.diags_array(np.linspace(-9.5, 10, 60) ** 3 / 100) + 0.01 * chain(60))


def assert_same(remote, found, expected, rtol=1e-8):
    if expected is None:
        assert found is None
        return
    assert isinstance(found, gradwire.Array)
    found = remote.get(found)
    if sp.issparse(expected):
        assert type(found) is type(expected)
        found, expected = found.toarray(), expected.toarray()
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol / 100, strict=isinstance(expected, np.ndarray))


@pytest.mark.parametrize("name", NAMES)
def test_the_signatures_are_scipys(name):
    found, expected = (inspect.signature(getattr(module, name)).parameters.values() for module in (ours, theirs))
    assert [(x.name, x.kind, x.default) for x in found] == [(x.name, x.kind, x.default) for x in expected]


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("shape", [(36,), (36, 1), (36, 3)])
def test_spsolve(remote, shape, dtype):
    a, b = sp.csc_matrix(convection(6, 6, speed=1).astype(dtype)), normal(np.random.default_rng(0), *shape, dtype=dtype)
    rtol = 1e-4 if dtype in (np.float32, np.complex64) else 1e-10
    assert_same(remote, ours.spsolve(remote.put(a), b), theirs.spsolve(a, b), rtol)
    assert_same(remote, ours.spsolve(a, remote.put(b)), theirs.spsolve(a, b), rtol)


def test_spsolve_of_a_sparse_right_side_and_factorized(remote):
    a, b = sp.csc_array(convection(5, 5)), sp.csc_array(scattered(25, 3))
    assert_same(remote, ours.spsolve(remote.put(a), b), theirs.spsolve(a, b))
    assert_same(remote, ours.spsolve(remote.put(a), b[:, [1]]), theirs.spsolve(a, b[:, [1]]))
    assert_same(remote, ours.factorized(remote.put(a))(np.ones(25)), theirs.factorized(a)(np.ones(25)))


def test_without_a_value_on_the_server_it_is_scipy():
    assert type(ours.spsolve(sp.csc_array(chain(3)), np.ones(3))) is np.ndarray


@pytest.mark.parametrize("x0", [None, np.ones(100)])
@pytest.mark.parametrize("name", ["cg", "gmres", "bicgstab"])
def test_iterative_solvers(remote, name, x0):
    a, b = poisson(10, 10), np.cos(np.arange(100))[:, None]
    (x, info), (expected, _) = (getattr(m, name)(a, b, x0, rtol=1e-12) for m, a in ((ours, remote.put(a)), (theirs, a)))
    assert info == 0
    assert_same(remote, x, expected)
    with pytest.raises(gradwire.NotConverged, match="residual is"):
        remote.get(getattr(ours, name)(remote.put(chain(100)), b, maxiter=1)[0])


@pytest.mark.parametrize("options", [{}, {"damp": 0.5}, {"damp": 0.5, "x0": np.ones(40)}], ids=len)
@pytest.mark.parametrize("name", ["lsqr", "lsmr"])
def test_least_squares(remote, name, options):
    b, options = np.cos(np.arange(90)), options | {"atol": 1e-12, "btol": 1e-12}
    limit = {"iter_lim" if name == "lsqr" else "maxiter": 1000}
    found = getattr(ours, name)(remote.put(TALL), b, **options)
    expected = getattr(theirs, name)(TALL, b, **options, **limit)
    assert len(found) == len(expected)
    # The others depend on the rounding of the last steps.
    for position in (0, 1, 4, 9) if name == "lsqr" else (0, 1, 3):
        assert_same(remote, found[position], expected[position])
    assert float(found[8 if name == "lsqr" else 7]) == pytest.approx(expected[8 if name == "lsqr" else 7])


@pytest.mark.parametrize("damp", [0, 0.5])
@pytest.mark.parametrize(("name", "limit"), [("lsqr", "iter_lim"), ("lsmr", "maxiter")])
def test_stopping_early_gives_scipys_iterate_and_says_so(remote, name, limit, damp):
    b, options = np.cos(np.arange(90)), {limit: 6, "damp": damp}
    found, expected = getattr(ours, name)(remote.put(TALL), b, **options), getattr(theirs, name)(TALL, b, **options)
    for part, reference in zip(found, expected, strict=True):
        assert_same(remote, part, reference)
    with pytest.raises(gradwire.InvalidArgument, match="has no gradient"):
        remote.get(remote.value_and_grad(lambda b: getattr(ours, name)(TALL, b, **options)[0].sum())(b))


@pytest.mark.parametrize("name", ["lsqr", "lsmr"])
def test_the_default_tolerances_regularise_an_ill_posed_problem_as_at_home(remote, name):
    a, signal = blur(200, 3), np.sin(np.arange(200) / 20)
    b = a @ signal + 1e-6 * np.random.default_rng(0).normal(size=200)
    np.testing.assert_allclose(remote.get(getattr(ours, name)(remote.put(a), b)[0]), signal, atol=0.02)


def test_cg_takes_boundary_values_as_rows_of_the_identity(remote):
    a, b = chain(50).tolil(), np.r_[0, np.ones(48), 0]
    a[[0, 49]] = sp.eye_array(50).tocsr()[[0, 49]]
    assert_same(remote, ours.cg(remote.put(a.tocsr()), b, rtol=1e-12)[0], theirs.cg(a, b, rtol=1e-12)[0])


@pytest.mark.parametrize("has_mass", [False, True])
@pytest.mark.parametrize("options", [{}, {"which": "LA"}, {"which": "SA"}, {"which": "SM"}, {"sigma": 2.0}], ids=str)
def test_eigsh(remote, options, has_mass):
    a, options = (
        remote.put(SYMMETRIC),
        options | {"M": sp.diags_array(np.linspace(1, 2, 60)).tocsc()} if has_mass else options,
    )
    (values, vectors), (expected, reference) = (
        ours.eigsh(a, 4, **options),
        theirs.eigsh(SYMMETRIC, 4, ncv=60, rng=0, **options),
    )
    assert_same(remote, values, expected)
    assert_same(remote, abs(vectors), abs(reference), 1e-6)
    alone = theirs.eigsh(SYMMETRIC, 4, ncv=60, rng=0, return_eigenvectors=False, **options)
    assert_same(remote, ours.eigsh(a, 4, return_eigenvectors=False, **options), alone)


@pytest.mark.parametrize("vectors", [True, "u", "vh"])
def test_svds(remote, vectors):
    found, expected = (
        m.svds(a, 3, return_singular_vectors=vectors) for m, a in ((ours, remote.put(TALL)), (theirs, TALL))
    )
    for part, reference in zip(found, expected, strict=True):
        assert_same(remote, *[None if x is None else abs(x) for x in (part, reference)])
    assert_same(remote, ours.svds(remote.put(TALL), 3, return_singular_vectors=False), expected[1])


@pytest.mark.parametrize(
    "a", [scattered(7, 5, 0.4), sp.csc_matrix(scattered(4, 6, 0.7, complex)), chain(4).astype(int)]
)
def test_norm(remote, a):
    cases = [(ord, axis) for ord in (None, "fro", 1, -1, 2, np.inf, -np.inf) for axis in (None, (1, 0))]
    for ord, axis in cases + [(ord, axis) for ord in (None, 0, 1, 3, np.inf, -np.inf) for axis in (0, -1)]:
        assert_same(remote, ours.norm(remote.put(a), ord, axis), theirs.norm(a, ord, axis))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda a, b: ours.cg(a, b, M=a), "argument M"),
        (lambda a, b: ours.gmres(a, b, callback=print), "argument callback"),
        (lambda a, b: ours.lsqr(a, b, calc_var=True), "argument calc_var"),
        (lambda a, b: ours.lsmr(a, b, show=True), "argument show"),
        (lambda a, b: ours.eigsh(a, 1, which="BE"), "which='BE'"),
        (lambda a, b: ours.eigsh(a, 1, sigma=1, mode="cayley"), "argument mode"),
        (lambda a, b: ours.svds(a, 1, which="SM"), "argument which"),
        (lambda a, b: ours.cg(theirs.aslinearoperator(chain(4)), b), "LinearOperator"),
    ],
)
def test_an_unsupported_argument_is_named(remote, call, named):
    with pytest.raises(TypeError, match=named):
        call(remote.put(chain(4)), remote.put(np.ones(4)))


LOSSES = {
    "spsolve": lambda m, a: m.spsolve(a, np.arange(30.0)).sum(),
    "cg": lambda m, a: m.cg(a, np.arange(30.0), rtol=1e-13)[0].sum(),
    "lsqr": lambda m, a: m.lsqr(a, np.arange(30.0), damp=1, atol=1e-14, btol=1e-14)[0].sum(),
    "eigsh": lambda m, a: m.eigsh(a, 2, sigma=0)[0].sum(),
    "svds": lambda m, a: m.svds(a, 2)[1].sum(),
    "norm": lambda m, a: m.norm(a) + m.norm(a, axis=0).sum(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_match_scipys_difference_quotients(remote, name):
    def loss(module, sparse, weights):
        return LOSSES[name](module, (chain(30) + sparse.diags_array(weights)).tocsc())

    weights, change = np.linspace(1, 3, 30), np.cos(np.arange(30))
    _, gradient = remote.value_and_grad(lambda x: loss(ours, gradwire.scipy.sparse, x))(weights)
    ahead, behind = (loss(theirs, sp, weights + h * change) for h in (1e-5, -1e-5))
    assert gradient @ change == pytest.approx((ahead - behind) / 2e-5, rel=1e-5)


def test_a_decomposition_takes_one_round_trip_and_downloads_what_is_read(relay, relayed, no_checkpoints):
    a = relayed.put(poisson(40, 40))
    relayed.sync()
    for read in (
        lambda: ours.eigsh(a, 5, sigma=0)[0],
        lambda: ours.svds(a, 5)[1],
        lambda: ours.lsqr(a, np.ones(1600))[3],
    ):
        traffic = relay.count()
        relayed.get(read())
        assert traffic.round_trips == 1 and traffic.received < 2000
