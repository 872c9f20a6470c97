"""How remote ops behave within torch's autograd."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck

from gradwire import Coo, Csr, InvalidArgument
from tests.ops.operands import TORCH_FORMS, Operand, S
from tests.ops.results import assert_close, assert_stores
from tests.ops.table.row import applied

INDICES = [[2, 0, 1, 0, 2], [1, 0, 2, 0, 2]]


def coo(values):
    return Coo(INDICES, values, (3, 3))


def csr(values):
    return Csr([0, 2, 2, 5], [2, 0, 1, 1, 0], values, (3, 3))


def solve(r, v, x):
    gram = r.sparse.mm(r.conj(r.t(coo(v))), coo(v))
    return r.sparse.cg(r.add(gram, Coo([[0, 1, 2]] * 2, np.ones(3))), x, rtol=1e-13)


CHAINS = {
    "elementwise": lambda r, v, x: r.to_dense(r.div(r.tanh(r.mul(r.add(coo(v), csr(v)), x)), r.abs(x) + 1)),
    "products": lambda r, v, x: r.sparse.addmm(x, r.sparse.mm(coo(v), r.conj(csr(v))), x, alpha=2),
    "sampled": lambda r, v, x: r.sparse.values(r.sparse.sampled_addmm(csr(v), x, x)),
    "rows": lambda r, v, x: r.sum(r.sspaddmm(r.hspmm(coo(v), x), csr(v), x), 0),
    "softmax": lambda r, v, x: r.sparse.mm(x, r.sparse.softmax(r.abs(coo(v)), 1)) * r.norm(csr(v), 3),
    "fft": lambda r, v, x: r.fft.irfft2(r.fft.rfft(r.abs(r.fft.fft(x)), 4) * v[:3], (3, 5)),
    "nanmedian": lambda r, v, x: r.pow(r.nanmedian(r.abs(r.cat([x[0], v])), 0), 3),
    "cg": solve,
}


def leaves(dtype):
    return torch.randn(5, dtype=dtype, requires_grad=True), torch.randn(3, 3, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", CHAINS)
def test_gradcheck(remote, name, dtype):
    def function(v, x):
        return CHAINS[name](remote, v, x)

    # `index_add` is not deterministic on CUDA.
    options = {"fast_mode": True, "nondet_tol": 1e-10}
    assert gradcheck(function if dtype.is_complex else remote.fuse(function), leaves(dtype), **options)
    assert gradgradcheck(remote.fuse(function) if dtype.is_complex else function, leaves(dtype), **options)


@pytest.mark.parametrize("name", CHAINS)
def test_fused_equals_one_by_one_to_the_third_order(remote, name):
    def function(v, x):
        return CHAINS[name](remote, v, x)

    def derivatives(function):
        torch.manual_seed(1)
        found = [function(*inputs)]
        for _ in range(3):
            loss = (found[-1].abs().square() * torch.randn(found[-1].shape)).sum()
            found.append(torch.cat([g.reshape(-1) for g in grad(loss, inputs, create_graph=True)]))
        return found

    inputs = leaves(torch.complex128)
    for fused, single in zip(derivatives(remote.fuse(function)), derivatives(function), strict=True):
        assert_close(fused, single, torch.float32)


def test_gradcheck_of_a_torch_sparse_input(remote):
    a = torch.randn(2, 3, dtype=torch.float64).relu().to_sparse().requires_grad_()
    assert gradcheck(lambda a: remote.to_dense(remote.tanh(a)), a, masked=True)


@pytest.mark.parametrize("name", ["coo", "coo-hybrid", "csr"])
def test_an_incoming_gradient_is_matched_by_index(remote, name):
    rng = np.random.default_rng(0)
    x = Operand(rng, S(4, 5), TORCH_FORMS[name], torch.float64)
    result = remote.neg(x.given.requires_grad_())
    forms = [form for form in TORCH_FORMS.values() if form.holder == "torch" and form.layout in ("coo", x.form.layout)]
    incoming = [Operand(rng, S(4, 5), form, torch.float64).given for form in forms]
    full = torch.randn(5, 4, dtype=torch.float64)
    for cotangent in (*incoming, full.T, full[0, 0].expand(4, 5), full[:, 0].expand(4, 5)):
        (found,) = grad(result, x.given, cotangent, retain_graph=True)
        assert_close(found, -cotangent.to_dense() * torch.tensor(x.stored))
        assert_stores(found, x.stored)


def test_a_dense_result_takes_a_sparse_gradient(remote):
    x = torch.randn(4, 2, requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([3, 3]), remote.neg(x), sparse=True).sum().backward()
    assert x.grad.tolist() == [[0, 0]] * 3 + [[-2, -2]]


@pytest.mark.parametrize("use", [torch.sum, lambda y: y.to_dense().sum(), lambda y: y.values().sum()])
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_a_sparse_result_feeds_local_ops(remote, convert, use):
    x = torch.tensor([[0, -2.0], [3, 0]], requires_grad=True)
    use(remote.abs(convert(x))).backward()
    assert x.grad.to_dense().tolist() == [[0, -1], [1, 0]]


def test_no_grad_and_inference_mode_keep_nothing(start_server):
    with start_server().connect() as remote:
        for mode in (torch.no_grad, torch.inference_mode):
            x = torch.randn(100, 100, requires_grad=True)
            a = torch.randn(100, 100).to_sparse().requires_grad_()
            with mode():
                results = [remote.sparse.mm(a, x), remote.abs(a), remote.fuse(lambda x: x @ x @ x)(x)]
                results.append(remote.abs(results[1]))
            assert not any(result.requires_grad for result in results)
            assert remote.info().cache_entries == 0
            alive = [weakref.ref(x), weakref.ref(a)]
            del x, a
            gc.collect()
            assert [each() for each in alive] == [None, None]
        tracked = remote.abs(torch.randn(100, 100, requires_grad=True))
        assert tracked.requires_grad and remote.info().cache_entries == 1


def forward_mode(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.func.grad(f)(x),
        lambda f, x: torch.func.jacrev(f)(x),
        lambda f, x: torch.func.vmap(f)(x[None]),
        lambda f, x: torch.func.jvp(f, (x,), (x,)),
        lambda f, x: torch.func.functionalize(f)(x),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        forward_mode,
    ],
)
def test_transforms_are_refused(remote, transform):
    for function in (remote.norm, lambda x: remote.sum(coo(x)), remote.fuse(lambda x: (x * x).sum())):
        with pytest.raises(InvalidArgument, match="torch.func|forward-mode"):
            transform(function, torch.ones(5))


def test_a_call_on_constants_within_a_transform_is_refused(remote):
    constant = torch.tensor([-2.0])
    with pytest.raises(InvalidArgument, match="torch.func"):
        torch.func.grad(lambda x: (x * remote.abs(constant)).sum())(torch.ones(1))


def test_infinite_slopes_at_unstored_positions_do_not_leak(remote):
    x = torch.tensor([0.0, 4]).to_sparse().requires_grad_()
    y = torch.tensor([np.nan, 2], requires_grad=True)
    remote.sum(remote.mul(remote.sqrt(x), y)).backward()
    assert (x.grad.to_dense().tolist(), y.grad.tolist()) == ([0, 0.5], [0, 2])


def test_norm_neither_overflows_nor_has_nan_slopes(remote):
    for scale in (1e30, 1e-30, 1e-42):
        x = torch.tensor([3 * scale, 0, 4 * scale], requires_grad=True)
        result = remote.norm(x)
        assert result.item() == pytest.approx(5 * scale, rel=1e-3, abs=0)
        assert grad(result, x)[0].tolist() == pytest.approx([0.6, 0, 0.8], rel=1e-3)
        assert remote.norm(torch.tensor([(3 + 4j) * scale])).item() == pytest.approx(5 * scale, rel=1e-3, abs=0)
    zeros = torch.zeros(2, requires_grad=True)
    assert grad(remote.norm(zeros), zeros)[0].tolist() == [0, 0]


def test_softmax_of_large_values(remote):
    assert remote.sparse.softmax(Coo([[0, 0, 1], [0, 2, 1]], [1e4, 1e4, -1e4]), 1).values.tolist() == [0.5, 0.5, 1]


def test_a_scipy_operand_may_change_before_backward(remote):
    a = scipy.sparse.csr_array(np.eye(2))
    x = torch.randn(2, 2, requires_grad=True)
    result = remote.sparse.mm(a, x)
    a.data[:] = 7
    assert grad(result.sum(), x)[0].tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("count", [0, 3])
def test_the_gradient_of_view_as_real_takes_a_cotangent_that_starts_at_an_odd_element(remote, count):
    @remote.fuse
    def joined(first, z):
        return remote.tan(remote.cat([first, applied("view_as_real")(remote, z).reshape(-1)]))

    z = torch.randn(count, dtype=torch.complex128, requires_grad=True)
    (found,) = torch.autograd.grad(joined(torch.ones(1, dtype=torch.float64), z).sum(), z)
    torch.testing.assert_close(found, torch.complex(z.real.cos() ** -2, z.imag.cos() ** -2))


def second_slopes(loss, values):
    (slope,) = torch.autograd.grad(loss, values, create_graph=True)
    return torch.autograd.grad((slope * torch.arange(1, len(slope) + 1)).sum(), values)[0]


CONSTRUCTORS = {
    "COO": lambda v: torch.sparse_coo_tensor([[1, 0, 1], [1, 0, 1]], v, (2, 2)),
    "coalesced and scaled": lambda v: torch.sparse_coo_tensor([[1, 0, 1], [1, 0, 1]], v, (2, 2)).coalesce().t() * 1,
    "CSR": lambda v: torch.sparse_csr_tensor([0, 1, 3], [1, 0, 1], v, (2, 2)),
    "CSC": lambda v: torch.sparse_csc_tensor([0, 2, 3], [0, 1, 0], v, (2, 2)),
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_second_derivative_through_torchs_constructors(remote, name):
    values, weights = torch.tensor([1.0, 2, 3], requires_grad=True), torch.tensor([[1.0, 2], [3, 4]])
    basis = torch.stack([CONSTRUCTORS[name](unit).to_dense() for unit in torch.eye(3)], -1)
    found = remote.sum(remote.mul(remote.pow(CONSTRUCTORS[name](values * values), 3), weights))
    expected = ((basis @ (values * values)) ** 3 * weights).sum()
    torch.testing.assert_close(second_slopes(found, values), second_slopes(expected, values))


@pytest.mark.parametrize("step", [lambda y: y, lambda y: y * 1, torch.t], ids=["at once", "scaled", "transposed"])
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_a_second_derivative_through_the_values_of_a_result(remote, step, layout):
    values = torch.tensor([2.0, 3], requires_grad=True)
    cubes = remote.pow(torch.sparse_csr_tensor([0, 1, 2], [1, 0], values, (2, 2)), 3)
    listed = step(cubes).values() if layout is torch.sparse_csr else step(remote.to_sparse(cubes)).coalesce().values()
    assert second_slopes(listed.square().sum(), values).tolist() == [480, 2 * 2430]
