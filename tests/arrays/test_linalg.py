"""`np.linalg` and `xp.linalg` on Arrays, against NumPy."""

from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse
import torch
from numpy import linalg as la

import gradwire
from tests.arrays.compare import assert_same, check, locally, sample

pytestmark = pytest.mark.usefixtures("no_checkpoints")

# `a` is a batch of square matrices, `h` one of positive definite ones, `m` a tall matrix, and `v` a vector.
CALLS = """
la.solve(a, v), la.solve(a, m.T), la.solve(a[0], a), la.solve(a[:, None], h), la.solve(np.eye(3), v), la.inv(a)
la.det(a), la.det(a[0]), *la.slogdet(a), la.det(a[:0]), la.det(a[:, :0, :0]), la.inv(a[:, :0, :0]), la.inv(a[:0])
la.cholesky(h), la.cholesky(np.tril(h)), la.cholesky(np.triu(h), upper=True), la.eigvalsh(a), la.eigvalsh(a, "u")
*la.qr(m), *la.qr(m.T), *la.qr(m, "complete"), la.qr(a, mode="r"), *la.qr(m, "raw"), *la.qr(m[:, :0], "complete")
la.eigh(a).eigenvalues, abs(la.eigh(a, "U").eigenvectors), np.sort(abs(la.eigvals(a))), np.sort(la.eigvals(h).real)
la.svd(m).S, abs(la.svd(m, False).U), abs(la.svd(m.T, full_matrices=False).Vh), la.svdvals(a), la.svd(m[:0]).Vh
la.svd(a, hermitian=True).S, abs(la.svd(a, hermitian=True).Vh), la.svd(a, compute_uv=False, hermitian=True)
la.pinv(m), la.pinv(a, 0.5), la.pinv(a, rtol=[0.1, 0.6]), la.pinv(h, hermitian=True), la.pinv(m.T / 2, rtol=None)
*la.lstsq(m, m[:, 0] ** 2), *la.lstsq(m.T, a[0]), *la.lstsq(m[:, [0, 0, 1]], m), *la.lstsq(m, m * m, rcond=0.6)
*la.lstsq(m[:0], m[:0]), *la.lstsq(m[:, :0], m), *la.lstsq(m, m[:, :0]), *la.lstsq(a[0], v, -1)
la.matrix_rank(a), la.matrix_rank(m[:, [0, 0, 1]]), la.matrix_rank(a, [1, 2]), la.matrix_rank(a, None, True, rtol=0.4)
la.matrix_power(a, 0), la.matrix_power(a, 1), la.matrix_power(a, 5), la.matrix_power(h, -2)
la.cond(m), la.cond(a, -2), la.cond(a, 1), la.cond(a, "fro"), la.cond(a[0], -np.inf), la.cond(a * 0), la.cond(a * 0, 1)
la.norm(m, 2), la.norm(m, -2), la.norm(a, "nuc", (2, 0), True), la.norm(a, -1, (0, 2)), la.norm(m, "f"), la.norm(v, 0)
la.matrix_norm(a), la.matrix_norm(a, ord=2, keepdims=True), la.matrix_norm(a, ord=np.inf), la.vector_norm(a, ord=1)
la.multi_dot([v, m.T, m, a[0], v]), la.multi_dot([m, a[0], a[1]]), la.multi_dot((m, v)), la.multi_dot([m, a[0], v])
la.tensorinv(h[0].reshape(3, 1, 3), 1), la.tensorsolve(a[0].reshape(3, 3, 1), v, axes=(1,))
la.trace(a, offset=1), la.diagonal(a), la.cross(m, v), la.cross(m.T, m.T[::-1], axis=0), la.outer(v, m[:, 0])
la.matmul(a, v), la.matrix_transpose(a), la.tensordot(a, h, axes=3), la.vecdot(m, v)
"""


def operands(dtype):
    def drawn(shape, seed):
        is_integer = np.dtype(dtype).kind == "i"
        return (4 * sample(shape, float, seed)).astype(dtype) if is_integer else sample(shape, dtype, seed)

    a = drawn((2, 3, 3), 4)
    return a, a @ a.conj().swapaxes(1, 2) + np.eye(3, dtype=dtype), drawn((5, 3), 2), drawn(3, 3)


@pytest.mark.skipif(np.__version__ < "2", reason="the reference is NumPy 2")
@pytest.mark.parametrize("line", CALLS.strip().splitlines(), ids=lambda line: line[:24])
def test_values_and_types(remote, line):
    function = eval(f"lambda a, h, m, v: [{line}]")
    for dtype in ("f8", "c16", "f4", "c8", "i4"):
        arrays = operands(dtype)
        found, expected = function(*remote.put(arrays)), locally(function, *arrays)
        assert all(isinstance(x, gradwire.Array) for x in found)
        for position, (ours, theirs) in enumerate(zip(remote.get(found), expected, strict=True)):
            label, tolerance = f"result {position} in {dtype}", 1e-4 if dtype in ("f4", "c8") else 1e-9
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label)


def test_eigenvalues_are_real_where_numpys_are(remote):
    for a in (np.float32([[2, 1], [0, 3]]), np.array([[0, -1], [1, 0]]), np.eye(2, dtype=complex), np.ones((0, 0))):
        (values, vectors), expected = remote.get(la.eig(remote.put(a))), la.eig(a)
        assert (values.dtype, vectors.dtype) == (expected[0].dtype, expected[1].dtype)
        np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-6)
        check(remote, la.eigvals, a)
    assert remote.xp.linalg.eigvals(remote.xp.eye(2)).dtype == np.complex128


def test_the_factors_of_a_hermitian_svd_give_the_matrix(remote):
    a = sample((2, 4, 4), complex)
    a = a + a.conj().swapaxes(1, 2)
    u, s, vh = la.svd(remote.put(a), hermitian=True)
    assert_same(u * s[:, None] @ vh, a)


def test_least_squares_keeps_the_residual_of_an_ill_conditioned_fit_small(remote):
    a = np.vander(np.linspace(0, 1, 100), 17)
    x = remote.get(la.lstsq(remote.put(a), a.sum(1))[0])
    assert la.cond(a) > 1e11 and la.norm(a @ x - a.sum(1)) < 1e-12


def test_the_norms_of_a_sparse_array_that_need_no_decomposition(remote):
    a = np.triu(sample((4, 3), float))
    for order in (1, np.inf, "fro"):
        assert_same(la.norm(remote.put(scipy.sparse.csr_array(a)), order), la.norm(a, order))


def test_a_replay_gives_the_same_bits(own_server):
    with own_server.connect() as remote:
        results = []
        for a in remote.put((sample((2, 140, 140), float), sample((9, 12, 12), complex))):
            results += [la.inv(a), *la.slogdet(a), la.cholesky(a @ a.conj().swapaxes(1, 2)), la.pinv(a), *la.qr(a)]
            results += [*la.svd(a), *la.eig(a), *la.eigh(a), *la.lstsq(a[0, :, :9], a[1])]
            results += remote.value_and_grad(lambda a: la.svdvals(a).sum() + la.eigvalsh(a).max())(a)
        first = remote.get([x + 0 for x in results])
        own_server.restart()
        assert all(map(np.array_equal, remote.get([x * 1 for x in results]), first))


def test_results_are_row_major_and_share_no_memory(remote):
    def written(a):
        for result in (la.inv(a.T), la.cholesky(a, upper=True), la.qr(a.T).R, la.matrix_power(a, 0)):
            result.reshape(-1)[1] = 7
            yield result
        yield a

    check(remote, lambda a: list(written(a)), operands("f8")[1][0])


LOSSES = """
la.solve(a, v) * m[0], la.inv(a) * h, la.det(a), la.slogdet(a)[1], la.cholesky(h) * a, la.qr(m)[0] * m, la.qr(m, "r")
la.eigvalsh(a) * v, abs(la.eigh(a, "U")[1]) * h, abs(la.eigvals(a)) ** 3, abs(la.eig(a)[1]) ** 4, la.cond(a, 1)
la.svdvals(m) * v, abs(la.svd(m, False)[0]) * m, la.pinv(m) * m.T, la.pinv(a, hermitian=True) * h, la.norm(m, "nuc")
*la.lstsq(m, m[:, 0] ** 2)[:2], la.lstsq(m.T, v)[0], la.lstsq(m.T, v)[3], la.matrix_power(h, -2), la.cond(m)
abs(la.svd(m[:2]).Vh[-1]) * v, abs(la.svd(a[..., :2]).U) * h, abs(la.svd(m).U[0, 3:]) ** 2
"""


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("line", LOSSES.strip().splitlines(), ids=lambda line: line[:24])
def test_two_derivatives_against_differences_of_numpy(remote, line, dtype):
    terms, start = eval(f"lambda a, h, m, v: [{line}]"), operands(dtype)
    directions = [sample(x.shape, dtype, 9) for x in start]

    def loss(t):
        return sum(np.real(x).sum() for x in terms(*[x + t * d for x, d in zip(start, directions, strict=True)]))

    def slope(t):
        return remote.value_and_grad(loss)(t)[1]

    first, second = remote.get(remote.value_and_grad(slope)(remote.put(np.zeros(()))))
    before, here, after = (loss(t) for t in (-1e-4, 0, 1e-4))
    np.testing.assert_allclose(first, (after - before) / 2e-4, rtol=1e-4)
    np.testing.assert_allclose(second, (after - 2 * here + before) / 1e-8, rtol=1e-3)


def test_gradients_where_values_repeat_or_vanish(remote):
    def gradient(function, a):
        return remote.get(remote.value_and_grad(lambda a: function(a).sum())(remote.put(a))[1])

    assert_same(gradient(la.eigvalsh, np.eye(3)), np.eye(3))
    assert_same(gradient(la.pinv, np.eye(3)), -np.ones((3, 3)))
    assert_same(gradient(lambda a: la.lstsq(a, np.ones(3))[0], np.eye(3)), -np.ones((3, 3)))


def test_a_singular_determinant_has_the_derivatives_of_its_polynomial(remote):
    def derivatives(det, a):
        weights = sample(a.shape, float)
        slope = remote.value_and_grad(lambda a: np.real(det(a)).sum())
        return remote.get((*slope(a), remote.value_and_grad(lambda a: np.real(slope(a)[1] * weights).sum())(a)[1]))

    def by_rows(a):
        return (a[:, 0] * la.cross(a[:, 1], a[:, 2])).sum(-1)

    ranks = np.array(
        [np.eye(3) + 1, [[1, 2, 3], [2, 4, 6], [0, 1, 5]], np.eye(3, k=1), np.ones((3, 3)), np.zeros((3, 3))]
    )
    for a in remote.put((ranks, ranks * 1j)):
        assert_same(derivatives(la.det, a), derivatives(by_rows, a))
    zero = remote.put(np.zeros((1, 1)))
    assert_same(derivatives(la.det, zero), derivatives(np.sum, zero))


def test_the_gradient_of_a_tall_fit_takes_memory_in_proportion(start_server):
    a, b = sample((50_000, 2), float), sample(50_000, float, 1)
    with start_server("--memory-limit", "128MiB").connect() as remote:
        found = remote.get(remote.value_and_grad(lambda a: la.lstsq(a, b)[0].sum())(remote.put(a))[1])
    leaf = torch.tensor(a, requires_grad=True)
    torch.linalg.solve(leaf.T @ leaf, leaf.T @ torch.tensor(b)).sum().backward()
    assert_same(found, leaf.grad.numpy())


SINGULAR, NOT_FINITE = np.array([[1.0, 2], [2, 4]]), np.array([[1, 0], [np.nan, 1]])
FAILURES = [
    (la.inv, np.stack([np.eye(2), SINGULAR]), "matrix 1 of the batch is singular"),
    (lambda a: la.solve(a, np.ones((3, 2, 1))), SINGULAR, "the matrix is singular"),
    (la.cholesky, -np.eye(2), "not positive definite"),
    *[(function, NOT_FINITE, "NaN") for function in (la.eig, la.svd, la.pinv, la.matrix_rank, la.cond)],
    (lambda a: la.lstsq(a, np.ones(2)), NOT_FINITE, "NaN"),
    (la.eigh, np.full((3, 3), np.nan), "NaN"),
    (la.det, np.ones((2, 3)), "square"),
    (la.svd, np.ones(3), "two dims"),
]


@pytest.mark.parametrize(("function", "a", "words"), FAILURES)
def test_a_caller_that_catches_the_error_gets_it_at_once(remote, function, a, words):
    for x in (a, remote.put(a)):
        with pytest.raises(la.LinAlgError, match=None if x is a else words):
            function(x)


def test_other_callers_do_not_wait_and_get_it_at_a_read(remote):
    def is_definite(a):
        try:
            with np.errstate(all="ignore"):
                la.cholesky(a)
        except Exception:
            return False
        return True

    good, bad = remote.put((np.eye(2), -np.eye(2)))
    remote.get(good + bad)
    for _ in range(5):
        before = remote.stats().round_trips
        with np.errstate(all="ignore"):
            failed, fine = la.cholesky(bad), la.cholesky(good)
        assert remote.stats().round_trips == before
        with pytest.raises(gradwire.InvalidArgument, match=r"not positive definite.*test_linalg.py") as caught:
            remote.get(failed)
        assert type(caught.value).__name__ == "LinAlgError"
        assert_same(fine, np.eye(2))
    assert [is_definite(x) for x in (good, bad) * 4] == [True, False] * 4


def test_a_gradient_that_does_not_exist_is_an_error_in_the_data(remote):
    a, _, m, _ = remote.put(operands("c16"))
    for loss, x in ((lambda a: la.eigh(a)[1].imag.sum(), a), (lambda m: abs(la.qr(m, "complete").Q).sum(), m)):
        with pytest.raises(la.LinAlgError, match="ill-defined|not differentiable"):
            remote.get(remote.value_and_grad(loss)(x))


def test_solves_and_decompositions_run_in_traced_captured_and_scanned_functions(remote):
    a, _, m, _ = operands("f8")

    def step(a, m):
        return la.solve(a[0], la.lstsq(m, m[:, 0] ** 2)[0]) * abs(la.eigvals(a[1] + 0j)).max()

    moved, captured = remote.put((a, m)), remote.capture(step)
    scanned = remote.scan(lambda carry, _: (step(*moved) + 0 * carry, None), remote.put(np.zeros(3)), length=2)[0]
    for found in (remote.fuse(step)(*moved), scanned, *[captured(*moved) for _ in range(4)]):
        assert_same(found, step(a, m))


def test_the_rank_shapes_the_residuals_of_a_traced_least_squares_or_is_refused(remote):
    def count_residuals(a):
        x, residuals, _, _ = la.lstsq(a, np.arange(4.0))
        return len(residuals) + 0 * x.sum()

    full, deficient = remote.put((np.vander(np.arange(4.0), 2), np.ones((4, 2))))
    assert [float(remote.fuse(count_residuals)(a)) for a in (full, deficient)] == [1, 0]
    assert [float(remote.value_and_grad(count_residuals)(a)[0]) for a in (full, deficient)] == [1, 0]
    captured = remote.capture(count_residuals)
    assert [float(captured(full)) for _ in range(4)] == [1] * 4
    with pytest.raises(gradwire.InvalidArgument, match=r"must be full; pinv\(a\) @ b"):
        float(captured(deficient))


def test_the_sign_of_a_determinant_that_is_nan_does_not_call_the_matrix_singular(remote):
    a = np.stack([np.diag([2, np.nan]), np.diag([2.0, 0]), np.diag([2.0, -1])])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(remote.get(tuple(la.slogdet(remote.put(a)))), la.slogdet(a))


def test_a_traced_function_takes_the_branch_and_the_type_that_the_data_decide(remote):
    def by_definiteness(a):
        try:
            la.cholesky(a)
        except (la.LinAlgError, ValueError, TypeError, RuntimeError):
            return -a.sum()
        return a.sum()

    def by_type(a):
        values = la.eig(a).eigenvalues
        return abs(values).sum() if values.dtype.kind == "c" else 2 * values.max()

    matrices = [np.diag([1.0, 2]), np.diag([1.0, -2]), np.array([[0.0, -1], [2, 0]])]
    for function in (by_definiteness, by_type):
        for a in matrices * 3:
            for x in (a, remote.put(a)):
                assert remote.get(remote.value_and_grad(function)(x)[0]) == pytest.approx(function(a))


def test_captured_and_scanned_functions_refuse_what_the_data_would_decide(remote):
    def handled(a):
        with suppress(la.LinAlgError):
            la.cholesky(a)
        return a

    a = remote.put(np.eye(2))
    refused = [(handled, "never catch"), (la.eigvals, "always give complex")]
    for function, words in refused[: 1 + np.isrealobj(la.eigvals(np.eye(1)))]:
        with pytest.raises(gradwire.Error, match=words):
            remote.capture(function)(a)
        with pytest.raises(gradwire.Error, match=words):
            remote.scan(lambda x, _, function=function: (x, function(x)), a, length=2)
    with suppress(la.LinAlgError):
        found = remote.capture(lambda a: remote.xp.linalg.eigvals(la.inv(a)))(a)
    assert_same(found, np.ones(2, complex))


def test_a_long_batch_is_walked_in_pieces_and_meets_its_deadline(remote, start_server):
    a = sample((300, 64, 64), float) + 20 * np.eye(64)
    value, gradient = remote.get(remote.value_and_grad(lambda a: la.slogdet(a)[1].sum())(remote.put(a)))
    assert_same((value, gradient), (la.slogdet(a)[1].sum(), la.inv(a).swapaxes(1, 2)))
    server = start_server()
    with server.connect(timeout=1) as hurried:
        with pytest.raises(gradwire.DeadlineExceeded):
            hurried.get(la.svd(np.broadcast_to(hurried.put(a[0].astype("f4")), (4000, 64, 64))).S.sum())
        assert float(la.det(hurried.put(np.eye(2)))) == 1


def test_the_extension_has_the_standards_names_and_arguments(remote):
    strict = pytest.importorskip("array_api_strict")
    from tests.arrays.test_standard import assert_takes_the_same

    for name in strict.linalg.__all__:
        assert_takes_the_same(getattr(remote.xp.linalg, name), getattr(strict.linalg, name), name)
