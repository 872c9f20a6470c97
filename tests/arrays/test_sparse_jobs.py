"""Scientists' scripts, run with SciPy and then with the imports changed and one `put`.

Each gives one number that depends on `x`, and is differentiated in that.
"""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial

import gradwire.scipy.sparse
from examples.topology import half_beam
from tests.support.needs import shared_data


def mesh():
    """Unstructured triangles on the unit square."""
    random, ticks = np.random.default_rng(0), np.linspace(0, 1, 25)
    points = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    is_inside = ((points > 0) & (points < 1)).all(axis=1)
    points[is_inside] += random.uniform(-0.012, 0.012, (is_inside.sum(), 2))
    cells = scipy.spatial.Delaunay(points).simplices
    return {"points": points, "cells": cells, "x": random.uniform(1, 2, len(cells))}


def assemble(sp, points, cells, conductivity, density=1.0):
    corners = points[cells]
    jacobian = np.stack([corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]], axis=2)
    area = np.abs(np.linalg.det(jacobian)) / 2
    slopes = np.array([[-1.0, -1], [1, 0], [0, 1]]) @ np.linalg.inv(jacobian)
    stiffness = np.einsum("e,eik,ejk->eij", conductivity * area, slopes, slopes)
    mass = (density * area)[:, None, None] * (1 + np.eye(3)) / 12
    index, n = (np.repeat(cells, 3, axis=1).ravel(), np.tile(cells, (1, 3)).ravel()), len(points)
    return [sp.coo_matrix((each.ravel(), index), shape=(n, n)).tocsr() for each in (stiffness, mass)]


def heat(sp, x, points, cells):
    K, M = assemble(sp, points, cells, x)
    fixed = np.isclose(points[:, 0], 0) | np.isclose(points[:, 0], 1)
    free, u = ~fixed, np.zeros(len(points), like=x)
    u[fixed] = points[fixed, 0]
    A = K + 0.1 * M
    b = M @ np.ones(len(points)) - A @ u
    u[free] = sp.linalg.spsolve(A[free][:, free], b[free])
    return u @ M @ u


def acoustics(sp, x, points, cells):
    K, M = assemble(sp, points, cells, 1 / x)
    wall = (points[:, 0] > 0.999).astype(float)
    source = np.exp(-200 * np.sum((points - [0.3, 0.4]) ** 2, axis=1))
    levels = []
    for k in (4.0, 9.0):
        A = (K - k**2 * M + 1j * k * sp.diags(wall / 24)).tocsc()
        p = sp.linalg.spsolve(A, M @ source)
        levels.append(10 * np.log10(np.vdot(p, M @ p).real))
    return sum(levels) / 2


def vibration(sp, x, points, cells):
    K, M = assemble(sp, points, cells, x**3, x)
    free = points[:, 0] > 0
    values, _ = sp.linalg.eigsh(K[free][:, free], 4, M[free][:, free], sigma=0)
    return np.sqrt(np.sort(values))[1] / (2 * np.pi)


def citations():
    with np.load(shared_data("cora.npz")) as cora:
        return {"edges": cora["edges"], "x": np.random.default_rng(0).uniform(1, 2, cora["edges"].shape[1])}


def clustering(sp, x, edges):
    n = 2708
    A = sp.csr_matrix((x, (edges[0], edges[1])), shape=(n, n))
    A = (A + A.T) / 2
    degree = np.ravel(A.sum(axis=1))
    D = sp.diags(1 / np.sqrt(degree + degree.mean()))
    L = sp.identity(n) - D @ A @ D
    values, vectors = sp.linalg.eigsh(L, k=7, which="SA")
    embedding = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3)
    centres = embedding[np.argmax(np.abs(vectors), axis=0)]
    for _ in range(5):
        labels = np.argmin(((embedding[:, None] - centres) ** 2).sum(axis=2), axis=1)
        members = sp.csr_matrix((np.ones(n), (labels, np.arange(n))), shape=(7, n))
        centres = members @ embedding / members.sum(axis=1).A
    return values.sum() + (members @ A @ members.T).diagonal().sum() / A.sum()


def scan():
    y, x = np.mgrid[-1:1:24j, -1:1:24j]
    return {
        "x": (1.0 * (x**2 + 2 * y**2 < 0.6) + (np.hypot(x - 0.2, y) < 0.2)).ravel(),
        "angles": np.linspace(0.1, 3.1, 16),
    }


def tomography(sp, x, angles):
    side = 24
    row, column = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    position = np.outer(np.cos(angles), column) + np.outer(np.sin(angles), row) + side
    left = np.floor(position).astype(int)
    rays = (left + 2 * side * np.arange(len(angles))[:, None]).ravel()
    pixels, share = np.tile(np.arange(side**2), len(angles)), (position - left).ravel()
    shape = (2 * side * len(angles), side**2)
    A = sp.coo_array((1 - share, (rays, pixels)), shape) + sp.coo_array((share, (rays + 1, pixels)), shape)
    step = sp.diags([-1.0, 1.0], [0, 1], shape=(side - 1, side))
    smooth = sp.vstack([sp.kron(sp.eye(side), step), sp.kron(step, sp.eye(side))])
    b = np.concatenate([A @ x, np.zeros(smooth.shape[0])])
    image, *_ = sp.linalg.lsqr(sp.vstack([A, 0.3 * smooth]), b, damp=0.5, atol=1e-12, btol=1e-12)
    return np.linalg.norm(image - x)


def cells():
    random = np.random.default_rng(0)
    rates = random.gamma(0.3, 1, (4, 300))[random.integers(4, size=400)] * random.uniform(0.2, 1.5, (400, 1))
    return {"counts": scipy.sparse.csr_matrix(random.poisson(rates)), "x": random.uniform(1, 2, 300)}


def single_cells(sp, x, counts):
    X = counts[counts.getnnz(axis=1) >= 30]
    is_seen = np.ravel((X > 0).sum(axis=0)) >= 10
    X = X.multiply(x).tocsr()[:, is_seen]
    X = sp.diags(1e4 / X.sum(axis=1).A1) @ X
    X.data = np.log1p(X.data)
    mean = X.mean(axis=0).A1
    variance = X.multiply(X).mean(axis=0).A1 - mean**2
    X = X[:, np.argsort(variance / mean)[::-1][:100]]
    u, s, _ = sp.linalg.svds(X, k=5)
    return np.abs(u * s)[:, ::-1].mean(axis=0) @ np.arange(5)


def beam():
    random, (width, height) = np.random.default_rng(0), (40, 10)
    return {"x": random.uniform(0.3, 0.7, width * height), **half_beam(width, height)._asdict()}


def topology(sp, x, element_stiffness, dofs, rows, columns, free, force, smoothing):
    modulus = 1e-9 + (smoothing @ x) ** 3
    values = (element_stiffness.flatten()[np.newaxis].T * modulus).flatten(order="F")
    K = sp.coo_matrix((values, (rows, columns)), shape=(len(force),) * 2).tocsc()
    K = (K + K.T) / 2
    return force[free] @ sp.linalg.spsolve(K[free, :][:, free], force[free])


@pytest.mark.parametrize(
    ("job", "problem", "round_trips"),
    [
        (heat, mesh, 1),
        (acoustics, mesh, 1),
        (vibration, mesh, 1),
        (clustering, citations, 1),
        (tomography, scan, 1),
        (single_cells, cells, 2),
        (topology, beam, 1),
    ],
)
def test_a_job_and_its_gradient(relay, relayed, no_checkpoints, job, problem, round_trips):
    local = problem()
    x, given = local.pop("x"), relayed.put(local)
    plain = partial(job, gradwire.scipy.sparse, **given)
    at_home, gradient = partial(job, scipy.sparse, **local), relayed.value_and_grad(plain)
    step = 1e-5 * np.random.default_rng(1).normal(size=x.shape)
    expected, change = at_home(x), (at_home(x + step) - at_home(x - step)) / 2
    assert float(plain(relayed.put(x))) == pytest.approx(expected, rel=1e-9)
    value, slopes = relayed.get(gradient(relayed.put(x)))
    assert value == pytest.approx(expected, rel=1e-9) and slopes @ step == pytest.approx(change, rel=1e-4)
    for run in (plain, lambda x: gradient(x)[0]):
        # The first turns of a loop learn counts that the later ones know.
        for turn in (1, 2):
            moved, traffic = relayed.put(x + turn * step), relay.count()
            float(run(moved))
        assert traffic.round_trips <= round_trips and traffic.received < 500
