"""`value_and_grad` and `vjp`."""

import numpy as np
import pytest
import scipy.sparse
import torch

from gradwire import InvalidArgument

X, Y = np.array([1.0, 2, 3]), np.array([4.0, 5, 6])


def test_argnums_picks_the_gradients(remote):
    def loss(x, y, scale):
        return (x * y).sum() * scale

    assert remote.value_and_grad(loss)(X, Y, 2)[1].tolist() == [8, 10, 12]
    value, (for_scale, for_y) = remote.value_and_grad(loss, argnums=(-1, 1))(X, Y, 2.0)
    assert (value, for_scale, for_y.tolist()) == (64, 32, [2, 4, 6])


def test_the_same_array_twice_is_two_variables(remote):
    _, (first, second) = remote.value_and_grad(lambda a, b: (a * b * b * X).sum(), (0, 1))(X, X)
    assert (first.tolist(), second.tolist()) == ((X**3).tolist(), (2 * X**3).tolist())


def test_aux_trees_and_unused_variables(remote):
    def loss(params):
        hidden = params["w"][0] * params["count"]
        return hidden.sum(), {"hidden": hidden, "positive": hidden > 2}

    (value, aux), gradient = remote.value_and_grad(loss, has_aux=True)({"w": [X, Y], "count": 2})
    assert (value, aux["hidden"].tolist(), aux["positive"].tolist()) == (12, [2, 4, 6], [False, True, True])
    assert ([part.tolist() for part in gradient["w"]], gradient["count"]) == ([[2, 2, 2], [0, 0, 0]], None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.complex128])
def test_torch_arguments_give_plain_torch_results(remote, dtype):
    x = torch.tensor([3, -4], dtype=dtype, requires_grad=True)
    value, gradient = remote.value_and_grad(lambda x: (abs(x) ** 2).sum())(x)
    assert (value.item(), gradient.tolist(), gradient.dtype) == (25, [6, -8], dtype)
    assert not value.requires_grad and x.grad is None


def test_a_sparse_argument_gets_a_sparse_gradient(remote):
    a = scipy.sparse.coo_array(([1.0, 2, 3], ([1, 0, 1], [0, 2, 0])), shape=(2, 3))
    _, gradient = remote.value_and_grad(lambda a: ((a @ X) ** 2).sum())(a)
    assert (type(gradient), gradient.nnz) == (scipy.sparse.coo_array, 2)
    assert gradient.toarray().tolist() == [[0, 0, 36], [8, 0, 0]]


def test_nesting_gives_higher_derivatives_without_torch(remote):
    def derivative(function):
        return lambda x: remote.value_and_grad(function)(x)[1]

    assert derivative(derivative(derivative(lambda x: x**5)))(2.0) == 60 * 2**2
    # The inner derivative must treat the outer variable as a constant: this is d/dx (x * 1).
    assert derivative(lambda x: x * derivative(lambda y: x + y)(x))(3.0) == 1


def test_a_gradient_within_fuse_is_differentiable_by_torch(remote):
    x = torch.tensor([1.0, 2], requires_grad=True)
    remote.fuse(lambda x: remote.value_and_grad(lambda x: (x**3).sum())(x)[1])(x).sum().backward()
    assert x.grad.tolist() == [6, 12]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("make", [np.array, torch.tensor, lambda x: torch.tensor(x).to_sparse().requires_grad_()])
def test_no_grad_within_the_function_counts_whatever_the_callers_mode(remote, mode, make):
    def loss(x):
        with torch.no_grad():
            frozen = x * x
        return (frozen * x).sum()

    with mode():
        x = make([2.0, 3])
        for gradient in (remote.value_and_grad(loss)(x)[1], remote.vjp(loss, x)[1](1.0)[0]):
            assert remote.to_dense(gradient).tolist() == [4, 9]


def test_a_gradient_under_no_grad_within_fuse_is_a_constant(remote):
    @remote.fuse
    def step(x):
        with torch.no_grad():
            slope = remote.value_and_grad(lambda x: (x**3).sum())(x)[1]
        return (slope * x).sum()

    x = torch.tensor([2.0, 3], requires_grad=True)
    step(x).backward()
    assert x.grad.tolist() == [12, 27]


def test_a_pullback_gives_one_gradient_for_each_argument_any_number_of_times(remote):
    def function(x, pin, count, name):
        return x * pin * count, x.sum(), count + 1

    results, pullback = remote.vjp(function, X, remote.pin(Y), np.array(2), "unused")
    assert [result.tolist() for result in results] == [[8, 20, 36], 6, 3]
    gradient, *others = pullback((np.array([1, 0, 0]), 10.0, None))
    assert (gradient.tolist(), others) == ([18, 10, 10], [None] * 3)
    assert pullback((None, 1.0, None))[0].tolist() == [1, 1, 1]
    assert pullback((None, None, None))[0].tolist() == [0, 0, 0]
    with pytest.raises(InvalidArgument, match=r"the cotangent is .* \(2,\), but its result is .* \(3,\)"):
        pullback((np.ones(2), None, None))
    with pytest.raises(InvalidArgument, match="a cotangent or None for each"):
        pullback(np.ones(3))


def test_a_trainable_closure_is_refused(remote):
    weight = torch.ones(3, requires_grad=True)
    for call in (lambda f: remote.value_and_grad(f)(X), lambda f: remote.vjp(f, X)):
        with pytest.raises(InvalidArgument, match="closes over a trainable tensor"):
            call(lambda x: (x * weight).sum())
    assert remote.value_and_grad(lambda x, w: (x * w).sum())(X, weight)[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("function", "options", "argument", "message"),
    [
        (lambda x: x, {}, X, "real 0-d tensor"),
        (lambda x: x.sum() * 1j, {}, X, "real 0-d tensor"),
        (lambda x: x.sum(), {"has_aux": True}, X, "must return a pair"),
        (lambda x: x.sum(), {"argnums": 1}, X, "argnums is 1"),
        (lambda x: x.sum() / 2, {}, np.arange(3), "argument 0 has no gradient"),
    ],
)
def test_refusals(remote, function, options, argument, message):
    with pytest.raises(InvalidArgument, match=message):
        remote.value_and_grad(function, **options)(argument)
