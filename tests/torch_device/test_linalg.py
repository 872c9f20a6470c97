"""`torch.linalg` on the device, against the CPU. torch's own samples are in tests/torch_slow."""

import pytest
import torch
from torch import linalg as la

import gradwire

pytestmark = [pytest.mark.usefixtures("no_checkpoints"), pytest.mark.filterwarnings("ignore:.*deprecated")]

# `a` is a batch of square matrices, `h` one of positive definite ones, and `m` a tall matrix.
SMOOTH = """
la.solve(a, h), la.solve(a.mT, h[0], left=False), la.solve(a, h[..., 0]), la.inv(a), la.solve_ex(a[0], m.mT)[0]
la.det(a), la.det(a.mT), *la.slogdet(a), torch.logdet(h), la.matrix_exp(a), la.matrix_power(a, -2), la.pinv(m)
la.cholesky(h), la.cholesky_ex(h, upper=True)[0], torch.cholesky_solve(a, h.tril()), torch.cholesky_inverse(h.tril())
la.solve_triangular(h, a, upper=True), la.solve_triangular(h, m, upper=False, left=False, unitriangular=True)
*la.lu(m), la.lu_solve(*la.lu_factor(a), h, adjoint=True), la.lu_solve(*la.lu_factor(a), m, left=False), *la.qr(m)
la.eigvalsh(h), la.eigvals(a), la.svdvals(m), *map(abs, [*la.eigh(h, "U"), *la.eig(a), *la.svd(m, False)])
la.lstsq(m, m * m, driver="gels")[0].clone(), la.lstsq(m.mT, h[0])[0].clone(), la.householder_product(m, m[0])
"""
ROUGH = """
*la.lstsq(m, m * m, driver="gelsd")[1:], *la.lstsq(m[:, [0, 0]], m, driver="gelss")[1:], la.matrix_rank(m[:, [1, 1]])
*torch.geqrf(m), torch.ormqr(*torch.geqrf(m), m.mT, False, True), *la.qr(m, "r"), *la.ldl_factor(h, hermitian=True)
la.ldl_solve(*la.ldl_factor(a), h), la.inv_ex(a * 0)[1], la.cholesky_ex(-h)[1], la.lu_factor_ex(m * 0)[2], la.det(a * 0)
"""


def operands(dtype):
    a = torch.randn(2, 3, 3, dtype=dtype)
    return a, a @ a.mH + torch.eye(3), torch.randn(5, 3, dtype=dtype)


def with_derivatives(function, tensors, order):
    leaves = [x.detach().requires_grad_(order > 0) for x in tensors]
    found = outputs = function(*leaves)
    for _ in range(order):
        loss = sum((x + 1).abs().square().sum() for x in outputs)
        outputs = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
        found = [*found, *outputs]
    return found


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize(
    ("line", "order"),
    [(line, order) for lines, order in ((SMOOTH, 2), (ROUGH, 0)) for line in lines.strip().splitlines()],
    ids=lambda value: str(value)[:24],
)
def test_values_strides_and_two_derivatives(remote, line, order, dtype):
    function, tensors = eval(f"lambda a, h, m: [{line}]"), operands(dtype)
    moved = remote.put(tensors)
    torch.testing.assert_close(
        remote.get(with_derivatives(function, moved, order)), with_derivatives(function, tensors, order)
    )
    if "abs" not in line and "lstsq" not in line:
        assert [x.stride() for x in function(*moved)] == [x.stride() for x in function(*tensors)]


def test_a_first_derivative_reuses_the_factors(remote):
    def gradients(a, h):
        a = a.detach().requires_grad_()
        results = [f(x) for x in (a, a.mT) for f in (la.det, lambda x: la.slogdet(x)[1], lambda x: la.solve(x, h))]
        return [torch.autograd.grad(x.square().sum(), a) for x in results]

    tensors = operands(torch.float64)[:2]
    torch.testing.assert_close(remote.get(gradients(*remote.put(tensors))), gradients(*tensors))


def test_transforms_and_inference_mode(remote):
    def results(a, h, m):
        with torch.inference_mode():
            inferred = la.solve(a, h) + la.cholesky(h)
        hessian = torch.func.hessian(lambda x: la.solve(x, m.mT).sum() + la.slogdet(x)[1])(a[0])
        return inferred, hessian, torch.vmap(la.inv)(a), torch.func.jvp(la.cholesky, (h,), (h,))

    tensors = operands(torch.float64)
    torch.testing.assert_close(remote.get(results(*remote.put(tensors))), results(*tensors))


SINGULAR, NOT_FINITE = torch.ones(2, 2), torch.full((3, 3), torch.nan)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        *[(each, SINGULAR) for each in (la.inv, torch.inverse, la.cholesky)],
        *[(torch.cholesky, SINGULAR)] * hasattr(torch.ops.aten, "cholesky"),
        (lambda a: la.solve(a, a), SINGULAR),
        (lambda a: la.inv_ex(a, check_errors=True), SINGULAR),
        (lambda a: la.inv(a, out=a.new_empty(0)), SINGULAR),
        (torch.vmap(la.inv), SINGULAR[None]),
        (lambda a: torch.cholesky_inverse(a.tril(-1)), SINGULAR),
        (lambda a: la.lstsq(a.tril(-1), a, driver="gels"), SINGULAR),
        *[(each, NOT_FINITE) for each in (la.svd, la.eigh, la.pinv)],
    ],
)
def test_a_caller_that_catches_the_error_gets_it_at_once(remote, function, a):
    for x in (a, remote.put(a)):
        with pytest.raises(la.LinAlgError):
            function(x)


def test_a_captured_or_scanned_function_cannot_catch_it(remote):
    def is_definite(a):
        try:
            la.cholesky(a)
        except la.LinAlgError:
            return a.new_zeros(())
        return a.new_ones(())

    a, factor = remote.put(-torch.eye(2)), remote.capture(la.cholesky)
    for _ in range(5):
        factor(-a)
        remote.scan(lambda x, _: (la.cholesky(x), None), -a, length=2)
    for _ in range(5):
        la.cholesky(-a)
        assert is_definite(a).item() == 0
    for call in (remote.capture(is_definite), lambda a: remote.scan(lambda x, _: (x, is_definite(x)), a, length=2)):
        with pytest.raises(gradwire.Error, match="never catch"):
            call(a)


def test_a_training_step_waits_only_for_its_loss(remote):
    _, h, m = remote.put(operands(torch.float32))
    h.requires_grad_()
    for _ in range(5):
        before = remote.stats().round_trips
        loss = la.cholesky(h).sum() + la.solve(h, m.mT).sum() + la.inv(h).sum() + la.eigvalsh(h).sum()
        loss = loss + la.slogdet(h)[1].sum() + la.svdvals(h).sum() + la.det(h).sum() + la.pinv(h).sum()
        assert remote.stats().round_trips == before
        loss.backward()
        loss.item()
        # Backward may send the forward pass ahead.
        assert remote.stats().round_trips <= before + 2
    failed = la.cholesky(-h)
    with pytest.raises(RuntimeError, match=r"matrix 0 of the batch is not positive definite.*test_linalg.py"):
        failed.cpu()


@pytest.mark.parametrize("pivots", [[0, 1, 2], [1, 2, 4], [1, 2, -3], [-1, 2, -3], [-9, -9, 3]], ids=str)
def test_pivots_that_would_lead_lapack_astray_are_refused(remote, pivots):
    a, pivots = remote.put((torch.eye(3), torch.tensor(pivots, dtype=torch.int32)))
    for result in (la.lu_solve(a, pivots, a), la.ldl_solve(a, pivots, a), torch.lu_unpack(a, pivots)[0]):
        with pytest.raises(gradwire.InvalidArgument, match="pivots"):
            result.cpu()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, 3e38], ids=str)
def test_extreme_values_give_an_answer_or_the_error(remote, bad):
    functions = [la.inv, la.det, la.cholesky, la.qr, la.matrix_exp, la.eig, la.eigh, la.svd, la.pinv, la.ldl_factor]
    for size, dtype in ((2, torch.float32), (40, torch.complex64), (160, torch.float32)):
        a = torch.randn(2, size, size, dtype=dtype)
        a[1, -1, :2] = a[1, 0, 0] = bad
        for function in functions:
            try:
                remote.get(function(remote.put(a)))
            except la.LinAlgError as error:
                assert "linalg." in str(error)
    assert la.det(remote.put(torch.eye(2))).item() == 1


def test_shapes_that_do_not_fit_are_runtime_errors(remote):
    m = remote.put(torch.ones(3, 2))
    for function in (la.inv, la.det, la.cholesky, la.eigh, la.eig, lambda m: la.svd(m[0]), lambda m: la.qr(m.int())):
        with pytest.raises(RuntimeError):
            function(m)


def test_layers_and_distributions_that_need_it(remote):
    def results(layer, h, x):
        normal = torch.distributions.MultivariateNormal(torch.zeros_like(x[0]), h)
        return torch.autograd.grad(normal.log_prob(layer(x)[:, None]).sum(), list(layer.parameters()))

    _, h, x = operands(torch.float32)
    for method in ("matrix_exp", "cayley", "householder"):
        layer = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(3, 3), orthogonal_map=method)
        expected = results(layer, h, x)
        torch.testing.assert_close(remote.get(results(*remote.put((layer, h, x)))), expected, rtol=1e-4, atol=1e-4)
