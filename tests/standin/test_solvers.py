"""The solvers' paths for matrices too large for the table of ops: set-ups cross from the host to the device."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from tests.solvers import test_spectra
from tests.solvers.problems import Leaf, assert_near, convection, derivatives, normal, poisson, scattered


@pytest.mark.parametrize("method", ["lu", "gmres", "bicgstab"])
def test_systems_and_their_adjoints(remote, method):
    a, rng = sp.csr_array(convection(15, 15) + 0.1j * sp.eye_array(225)), np.random.default_rng(0)
    exact, for_b = normal(rng, 2, 225, dtype=complex)
    b = torch.tensor(a @ exact, requires_grad=True)
    x = remote.sparse.solve(a, b, method=method, rtol=1e-10)
    x.backward(torch.tensor(a.conj().T @ for_b))
    assert_near([x, b.grad], [torch.tensor(exact), torch.tensor(for_b)], 1e-7)


def test_multigrid(remote):
    a, exact = poisson(50, 50), np.cos(np.arange(2500) / 300)
    np.testing.assert_allclose(remote.sparse.solve(a, a @ exact, method="cg", rtol=1e-10, maxiter=50), exact, atol=1e-7)


def test_least_squares(remote):
    a, b = scattered(700, 20, 0.2), np.cos(np.arange(700))
    np.testing.assert_allclose(remote.sparse.lstsq(a, b, rtol=1e-10), np.linalg.lstsq(a.toarray(), b)[0], atol=1e-9)


@pytest.mark.parametrize("options", [{"which": "SA"}, {"which": "LM"}, {"sigma": 0.3}], ids=str)
def test_eigenpairs_and_their_gradient(remote, options):
    a = Leaf(test_spectra.hermitian(140))
    ours, theirs = remote.sparse.eigsh(a.sparse(), 2, **options), test_spectra.dense_eigsh(a.dense(), 2, **options)
    assert_near(*[derivatives(test_spectra.of_pairs(*pairs), [a.values]) for pairs in (ours, theirs)], 1e-6)


def test_singular_triplets(remote):
    a = scattered(160, 140, 0.05)
    u, s, vh = remote.sparse.svds(a, 2)
    np.testing.assert_allclose(s, np.linalg.svd(a.toarray(), compute_uv=False)[:2])
    np.testing.assert_allclose(a @ vh.T, u * s, atol=1e-9)
