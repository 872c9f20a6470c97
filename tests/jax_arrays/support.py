"""One sparse matrix, and a comparison of trees of JAX's arrays."""

import numpy as np
import pytest

from gradwire import Coo, Csr

jax = pytest.importorskip("jax", reason="needs jax")
jnp = jax.numpy

# Unsorted, and (0, 1) comes twice.
INDICES = np.array([[2, 0, 0, 1, 3, 0, 2, 3], [2, 1, 0, 1, 3, 1, 0, 1]])
_DIAGONAL = 6 * (INDICES[0] == INDICES[1])
_BY_ROW = np.argsort(INDICES[0], kind="stable")


def draw(*shape, dtype=np.float32, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def entries(*batch, dtype=np.float32):
    """Of a matrix that is far from singular."""
    return jnp.asarray((draw(*batch, 8, dtype=dtype) + _DIAGONAL).astype(dtype))


def coo(values):
    return Coo(INDICES, values, (4, 4))


def csr(values):
    return Csr(np.array([0, 3, 4, 6, 8]), INDICES[1, _BY_ROW], values[_BY_ROW], (4, 4))


def dense(values):
    return jnp.zeros((4, 4), values.dtype).at[tuple(INDICES)].add(values)


def assert_same(found, expected, tolerance=1e-4):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(x, jax.Array) and (x.dtype, x.shape) == (y.dtype, y.shape)
        np.testing.assert_allclose(np.asarray(x, complex), np.asarray(y, complex), rtol=tolerance, atol=tolerance)


def round_trips(remote, function, *arguments):
    before = remote.stats().round_trips
    jax.block_until_ready(function(*arguments))
    return remote.stats().round_trips - before
