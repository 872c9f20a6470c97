"""What JAX's arrays can be mixed with, and the types, containers and errors that come back."""

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from gradwire import Coo, Csr, InvalidArgument
from tests.jax_arrays.support import INDICES, assert_same, coo, csr, dense, draw, entries, jax, jnp
from tests.serving.helpers import run_python

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@both_ways
def test_results_have_the_types_that_jax_gives(remote, wrap):
    def results(ops, x, counts, half):
        mixed = ops.add(x, np.arange(4.0)), ops.sqrt(counts), ops.sum(counts), ops.argmax(x), ops.fft.rfft(counts)
        return *mixed, ops.add(half, 2.0)

    arguments = jnp.asarray(draw(4)), jnp.asarray(np.arange(4)), jnp.asarray(draw(4, dtype=jnp.bfloat16))
    expected = jax.jit(lambda *given: results(jnp, *given))(*arguments)
    assert_same(wrap(lambda *given: results(remote, *given))(*arguments), expected)


def test_gradients_keep_half_and_double_precision(remote):
    half = jnp.asarray(draw(4, dtype=jnp.bfloat16))
    assert_same(jax.jit(jax.grad(remote.fuse(lambda x: (x * x).sum())))(half), 2 * half)
    with jax.enable_x64():
        x = draw(4, dtype=np.float64)
        assert_same(jax.jit(jax.grad(lambda x: remote.sum(remote.exp(x))))(x), np.exp(x), 1e-14)


@both_ways
def test_an_integer_that_32_bits_cannot_hold_is_refused(remote, wrap):
    with pytest.raises(Exception, match="holds 4294967294, which does not fit in int32; set jax_enable_x64"):
        wrap(remote.sum)(jnp.asarray(np.full(2, 2**31 - 1))).block_until_ready()


@pytest.mark.parametrize("make", [coo, csr])
def test_a_container_is_an_argument_and_a_gradient(remote, make):
    a, x = make(entries()), draw(4)
    gradient = jax.jit(jax.grad(lambda a: remote.sparse.mm(a, x) @ x))(a)
    assert type(gradient) is type(a)
    assert_same(gradient, make(np.outer(x, x)[tuple(INDICES)]))
    assert_same(jax.jit(type(a).to_dense)(a), a.to_dense())


def test_another_pattern_is_not_taken_for_the_one_that_was_compiled(remote):
    indices, total = INDICES.copy(), jax.jit(lambda a: remote.sum(a, 1))
    a = Coo(indices, jnp.ones(8), (4, 4))
    assert total(a).tolist() == [3, 1, 2, 2]
    indices[0] = 1
    assert total(a).tolist() == [0, 8, 0, 0]


def test_indices_may_be_traced_and_mapped(remote):
    def loss(v, indices):
        return remote.sparse.mm(Coo(indices, v, (4, 4)), x) @ x

    x, batch = draw(4), np.stack([INDICES, 3 - INDICES])
    found = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(entries(), batch)
    assert_same(found, x[batch[:, 0]] * x[batch[:, 1]])


def test_a_sparse_result_whose_pattern_follows_from_patterns_is_traced(remote):
    def ours(v):
        square = remote.sparse.mm(csr(v), scipy.sparse.csr_array(np.eye(4, k=1)))
        assert type(square) is Csr and square.nnz == 6
        return (remote.add(remote.mul(square, v[:4]), coo(v)).to_dense() ** 2).sum()

    def theirs(v):
        return ((dense(v) @ np.eye(4, k=1) * v[:4] + dense(v)) ** 2).sum()

    assert_same(*(jax.jit(jax.vmap(jax.value_and_grad(f)))(entries(2)) for f in (ours, theirs)))


def test_a_count_that_depends_on_data_needs_that_data(remote):
    x = jnp.asarray([0.0, 2, 0, 3])
    assert_same(remote.to_sparse(x), Coo(np.array([[1, 3]], np.int32), np.float32([2, 3]), (4,)))
    assert jax.grad(lambda x: remote.to_sparse(x).values.prod())(x).tolist() == [0, 3, 0, 2]
    with pytest.raises(InvalidArgument, match="to_sparse: a traced array decides how many entries"):
        jax.jit(lambda x: remote.fuse(lambda x: remote.neg(remote.to_sparse(x)))(x))(x)
    assert jax.jit(remote.fuse(lambda x: remote.sum(remote.to_sparse(x))))(x) == 5


def test_errors_keep_their_message_and_outside_jit_their_class(remote):
    def loss(b):
        return remote.sparse.solve(coo(entries()), b, method="bicgstab", maxiter=1).sum()

    with pytest.raises(gradwire.NotConverged) as eager:
        jax.grad(loss)(draw(4))
    with pytest.raises(Exception) as compiled:
        jax.jit(loss)(draw(4)).block_until_ready()
    assert f"NotConverged: {eager.value}" in str(compiled.value)
    with pytest.raises(InvalidArgument, match="a has 4 columns but b has 3 rows"):
        jax.jit(lambda x: remote.sparse.mm(coo(entries()), x))(draw(3))


MIXTURES = {
    "a torch tensor": (lambda r, x: r.add(torch.ones(2, 2), x), "torch tensors"),
    "a tensor on the device": (lambda r, x: r.add(x, r.put(torch.ones(2, 2))), "torch tensors"),
    "an Array": (lambda r, x: r.add(x, r.put(np.ones(2))), "values on the server"),
    "an Array's operator": (lambda r, x: x * r.put(np.ones(2)), "values on the server"),
    "an Array in a closure": (lambda r, x: (lambda y: r.fuse(lambda x: x + y)(x))(r.put(np.ones(2))), "values on"),
    "put": (lambda r, x: r.put(x), "cannot be put"),
    "pin": (lambda r, x: r.pin(x), "pinned"),
    "vjp": (lambda r, x: r.vjp(r.exp, x), "remote.vjp"),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_tracer_is_refused_where_its_gradient_would_be_lost(remote, name):
    mix, words = MIXTURES[name]
    with pytest.raises(InvalidArgument, match=f"JAX tracer.*{words}"):
        jax.jvp(lambda x: mix(remote, x), (draw(2, 2),), (draw(2, 2),))


def test_an_array_with_data_is_put_and_mixed_as_numpys_is(remote):
    x = jnp.asarray(draw(2, 2))
    found = remote.get(remote.put(x) + x)
    assert type(found) is np.ndarray and found.tolist() == (2 * x).tolist()
    assert remote.get(remote.put(coo(entries()))).values.__class__ is np.ndarray
    weights = torch.ones(2, 2, requires_grad=True)
    remote.mul(weights, x).sum().backward()
    assert weights.grad.tolist() == x.tolist()


def test_a_program_without_jax_does_not_load_it(server):
    source = f"""if True:
        import sys, gradwire
        gradwire.connect({server.address!r}).sparse.mm(gradwire.Coo([[0], [0]], [1.0]), [2.0])
        assert "jax" not in sys.modules
    """
    done = run_python("-c", source)
    assert done.returncode == 0, done.stderr
