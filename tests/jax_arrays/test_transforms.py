"""JAX's transforms through remote ops, against the same transforms through its own dense functions."""

import gc

import numpy as np
import pytest

from gradwire import Coo
from tests.jax_arrays.support import INDICES, assert_same, coo, csr, dense, draw, entries, jax, jnp, round_trips

C = np.complex64


def with_gaps():
    """Its columns have odd and even counts."""
    x = draw(3, 5, 4)
    x[:, 0, :2] = x[1, 3, 1] = np.nan
    return (x,)


# For each op: ours, JAX's, and a batch of arguments.
OPS = {
    "mm": (
        lambda r, v, x: r.sparse.mm(coo(v), x),
        lambda v, x: dense(v) @ x,
        lambda: (entries(3, dtype=C), draw(3, 4, 2, dtype=C)),
    ),
    "solve": (
        lambda r, v, b: r.sparse.solve(csr(v), b),
        lambda v, b: jnp.linalg.solve(dense(v), b),
        lambda: (entries(3, dtype=C), draw(3, 4, dtype=C)),
    ),
    "rfft": (lambda r, x: r.fft.rfft(x), jnp.fft.rfft, lambda: (draw(3, 2, 6),)),
    "nanmedian": (lambda r, x: r.nanmedian(x, 0), lambda x: jnp.nanmedian(x, 0), with_gaps),
}


def loss_of(function):
    """Its cotangent is complex wherever the result is, and depends on that."""

    def loss(*arguments):
        y = function(*arguments)
        return jnp.real(y * draw(*y.shape, dtype=y.dtype, seed=1) + y * y).sum()

    return loss


@pytest.mark.parametrize("name", OPS)
def test_jit_of_vmap_of_grad_matches_jax_in_one_round_trip_each_way(remote, name):
    ours, theirs, make = OPS[name]
    arguments = make()
    found, expected = (
        jax.jit(jax.vmap(jax.value_and_grad(loss_of(f), range(len(arguments)))))
        for f in (lambda *given: ours(remote, *given), theirs)
    )
    assert_same(found(*arguments), expected(*arguments))
    assert round_trips(remote, found, *arguments) == 2


def chain(remote):
    def ours(v, x):
        spectrum = remote.fft.rfft(remote.sparse.mm(csr(v), x))
        return remote.sparse.solve(coo(v), spectrum * remote.nanmedian(x, 1, True))

    def theirs(v, x):
        return jnp.linalg.solve(dense(v) + 0j, jnp.fft.rfft(dense(v) @ x) * jnp.nanmedian(x, 1, keepdims=True))

    return ours, theirs


TRANSFORMS = {
    "jvp": lambda f: lambda v, x: jax.jvp(f, (v, x), (draw(8, seed=2), draw(4, 4, seed=2))),
    "hessian": lambda f: jax.hessian(loss_of(f)),
    "grad of grad": lambda f: jax.grad(loss_of(jax.grad(loss_of(f), 1)), (0, 1)),
    "grad of nested vmap": lambda f: jax.grad(
        loss_of(lambda v, x: jax.vmap(jax.vmap(f, (1, None)), (None, 0))(jnp.stack([v, 2 * v], 1), jnp.stack([x, -x])))
    ),
    "grad of scan of checkpoint": lambda f: jax.grad(
        loss_of(lambda v, x: jax.lax.scan(jax.checkpoint(lambda x, _: (x + f(v, x).imag[:, 1], ())), x, length=2)[0])
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_other_transforms_match_jax(remote, name):
    found, expected = (jax.jit(TRANSFORMS[name](f))(entries(), draw(4, 4)) for f in chain(remote))
    assert_same(found, expected, 1e-3)


def test_complex_tangents_and_transposes_match_jax_without_jit(remote):
    v, b, t = entries(dtype=C), draw(4, dtype=C), draw(4, dtype=C, seed=1)
    matrix = np.asarray(coo(np.asarray(v)).to_dense())

    def solve(b):
        return remote.sparse.solve(coo(v), b)

    assert_same(jax.jvp(solve, (b,), (t,))[1], np.linalg.solve(matrix, t))
    assert_same(jax.linear_transpose(solve, b)(t)[0], np.linalg.solve(matrix.T, t))


def test_jaxs_own_solver_takes_a_remote_product(remote):
    def solve(product, v):
        return jax.scipy.sparse.linalg.bicgstab(product, draw(4), tol=1e-7)[0]

    found = jax.grad(loss_of(lambda v: solve(lambda x: remote.sparse.mm(coo(v), x), v)))
    expected = jax.grad(loss_of(lambda v: jnp.linalg.solve(dense(v), draw(4))))
    assert_same(jax.jit(found)(entries()), jax.jit(expected)(entries()))


def test_a_fused_function_on_pins_and_closures_is_one_call_each_way(remote):
    a, indices, offset = remote.pin(coo(np.asarray(entries()))), remote.pin(INDICES), draw(4, dtype=np.float64)

    def ours(v, x):
        def model(x):
            skip = hidden = np.tanh(a @ x / 8 + offset)
            hidden += remote.sparse.mm(Coo(indices, v, (4, 4)), hidden)
            return {"y": hidden * skip * v[0], "best": hidden.argmax(), "unused": np.sqrt(x * 0)}

        return remote.fuse(model)(x)["y"]

    def theirs(v, x):
        skip = jnp.tanh(dense(entries()) @ x / 8 + offset)
        return (skip + dense(v) @ skip) * skip * v[0]

    found, expected = (jax.jit(jax.vmap(jax.grad(loss_of(f), (0, 1)), (None, 0))) for f in (ours, theirs))
    assert_same(found(entries(), draw(3, 4)), expected(entries(), draw(3, 4)))
    assert round_trips(remote, found, entries(), draw(3, 4)) == 2


def test_our_own_scan_and_gradient_take_tracers(remote):
    def total(scan, w, xs):
        return scan(lambda carry, x: (carry * w + x.sum(), None), 1.0, xs)[0]

    w, xs = jnp.float32(0.5), jnp.asarray(draw(3, 2))
    expected = jax.jit(jax.value_and_grad(lambda w: total(jax.lax.scan, w, xs)))(w)
    assert_same(jax.value_and_grad(lambda w: total(remote.scan, w, xs))(w), expected)
    assert_same(jax.jit(remote.value_and_grad(lambda w: total(remote.scan, w, xs)))(w), expected)


def test_a_restart_between_forward_and_backward_changes_nothing(own_server, client):
    # Large enough for the server to keep.
    weights, x = draw(100, 100), draw(100)
    y, pullback = jax.vjp(jax.jit(lambda x: client.matmul(weights, x)), x)
    assert client.info().client_bytes >= weights.nbytes
    expected = weights.T @ np.asarray(y)
    weights[...] = 0
    own_server.restart()
    assert_same(pullback(y)[0], expected, 1e-3)


def test_constants_leave_the_server_with_the_function_that_had_them(client):
    weights, x = draw(100, 100), draw(100)
    gradient = jax.grad(lambda x: client.sum(client.matmul(weights, x)))
    gradient(x)
    compiled = jax.jit(lambda x: gradient(x))
    compiled(x).block_until_ready()
    sent = client.stats().bytes_sent
    compiled(x).block_until_ready()
    assert client.stats().bytes_sent - sent < weights.nbytes / 10
    del compiled
    gc.collect()
    assert client.info().client_bytes == 0


def test_a_slice_that_moves_keeps_its_start_for_the_gradient(remote):
    # After a few, the start is an operand.
    for start in range(7):
        gradient = jax.grad(remote.fuse(lambda x, start=start: x[start : start + 2].sum()))(draw(8))
        assert np.flatnonzero(gradient).tolist() == [start, start + 1]
