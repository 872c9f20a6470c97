"""Matrices of the kinds that users bring."""

from functools import reduce

import numpy as np
import scipy.sparse as sp
import torch

import gradwire


def chain(n, *, free_ends=False):
    main = np.r_[2.0 - free_ends, np.full(n - 2, 2.0), 2.0 - free_ends]
    return sp.diags_array([-np.ones(n - 1), main, -np.ones(n - 1)], offsets=[-1, 0, 1], format="csr")


def poisson(*sides, free_ends=False):
    return sp.csr_array(reduce(sp.kronsum, [chain(n, free_ends=free_ends) for n in sides]))


def convection(*sides, speed=0.5):
    """By upwind differences."""
    lines = [chain(n) + speed * (sp.eye_array(n) - sp.eye_array(n, k=-1)) for n in sides]
    return sp.csr_array(reduce(sp.kronsum, lines))


def saddle_point(side):
    """A Poisson problem with constraints, so a block of its diagonal is zero."""
    rows = side * side
    constraints = (sp.eye_array(rows, format="csr") - sp.eye_array(rows, k=1, format="csr"))[::3]
    return sp.block_array([[poisson(side, side), constraints.T], [constraints, None]], format="csr")


def blur(n, width):
    offsets = np.arange(-15, 16)
    return sp.diags_array(np.exp(-0.5 * (offsets / width) ** 2), offsets=offsets, shape=(n, n), format="csr")


def tree(n):
    """The Laplacian of a random tree, which is wide and yet factorises without fill."""
    rng, children = np.random.default_rng(0), np.arange(1, n)
    links = sp.csr_array((rng.uniform(0.1, 1, n - 1), (children, rng.integers(children))), (n, n))
    return sp.csr_array(sp.diags_array((links + links.T).sum(axis=0)) - links - links.T)


def scattered(rows, columns, density=0.1, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    a = sp.random_array((rows, columns), density=density, format="csr", rng=rng).astype(dtype)
    a.data = normal(rng, a.nnz, dtype=dtype)
    return a


def normal(rng, *shape, dtype=float):
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def relative_residual(a, x, b):
    return np.max(np.linalg.norm(a @ x - b, axis=0) / np.linalg.norm(b, axis=0))


class Leaf:
    """A matrix's stored values as a leaf of autograd, and the sparse and dense matrices that are made of them."""

    def __init__(self, a):
        a = sp.coo_array(a)
        a.sum_duplicates()
        self.indices, self.shape = torch.tensor(np.stack(a.coords)).long(), a.shape
        self.values = torch.tensor(a.data, requires_grad=True)

    def sparse(self):
        return gradwire.Coo(self.indices, self.values, self.shape)

    def dense(self):
        return self.values.new_zeros(self.shape).index_put(tuple(self.indices), self.values)


def derivatives(loss, leaves, order=1):
    """The loss, its gradients, and for order 2 those of a fixed function of the gradients."""
    first = torch.autograd.grad(loss, leaves, create_graph=order > 1)
    if order == 1:
        return [loss, *first]
    mixed = sum((x.flatten() * torch.linspace(-1, 2, x.numel())).real.sum() for x in first)
    return [loss, *first, *torch.autograd.grad(mixed, leaves)]


def assert_near(found, expected, rtol):
    """In norm, so that small elements beside large ones are not held to more digits than they have."""
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        error = float(torch.linalg.vector_norm(ours - theirs).detach() / torch.linalg.vector_norm(theirs).detach())
        assert error <= rtol, f"result {position} is off by {error:.3g}"
