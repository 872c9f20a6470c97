"""How often the host would wait for a GPU, from a dispatch trace. The download of the results is not counted."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import torch

import gradwire
from tests.kernels.sides import CUDA_SIDE
from tests.support.fused_gcn import Graph, Network
from tests.support.needs import shared_data
from tests.support.servers import Server


@pytest.fixture(scope="module")
def traced():
    with Server(launcher=("-m", "tests.kernels.tracing_server"), env=CUDA_SIDE) as server, server.connect() as remote:

        def runs():
            return [json.loads(line)["trace"] for line in server.log().splitlines() if line.startswith('{"trace"')]

        def trace(work, warm_up=None):
            """What `work` does once the kernels have been tried and the pins have been used."""
            (warm_up or work)()
            before = len(runs())
            work()
            new = runs()[before:]
            return SimpleNamespace(**{kind: [name for run in new for name in run[kind]] for kind in new[0]})

        yield remote, trace


def random_matrix(seed, rows=300, density=0.02):
    return scipy.sparse.random_array((rows, rows), density=density, format="csr", rng=seed)


def test_the_trace_sees_a_wait(traced):
    remote, trace = traced
    assert "nonzero" in trace(lambda: remote.to_sparse(np.eye(3))).waits


@pytest.mark.parametrize("attention", [False, True])
def test_a_warm_fused_gcn_step_waits_at_most_once(traced, attention):
    remote, trace = traced
    graph = Graph.load(shared_data("cora.npz"))
    network, weights = Network(remote, graph), graph.initial_weights(attention)
    found = trace(lambda: remote.value_and_grad(network.loss)(weights))
    # Pins remember their range. Attention indexes with slices of one, whose flags are read together.
    assert len(found.waits) == attention
    assert "triton" in found.launches and not found.atomic


@pytest.mark.parametrize("trains_values", [False, True])
def test_a_pinned_product_and_its_gradients_never_wait(traced, trains_values):
    remote, trace = traced
    # The full row and column are long enough to be multiplied in pieces.
    matrix = random_matrix(0).tolil()
    matrix[7], matrix[:, 9] = 1, 1
    matrix = matrix.tocsr()
    values, dense = torch.tensor(matrix.data, requires_grad=True), torch.ones(300, 4).double().requires_grad_()
    if trains_values:
        a = gradwire.Csr(remote.pin(matrix.indptr), remote.pin(matrix.indices), values, matrix.shape)
    else:
        a = remote.pin(matrix)
    found = trace(lambda: remote.sparse.mm(a, dense).sum().backward())
    assert not found.waits and not found.atomic
    assert not {"sort", "searchsorted"} & set(found.launches)
    # Constant values are transposed once.
    assert found.launches.count("index_select") == trains_values
    np.testing.assert_allclose(dense.grad, 2 * matrix.T @ np.ones((300, 4)))


def test_an_uploaded_csr_is_multiplied_with_its_own_crow(traced):
    remote, trace = traced
    assert trace(lambda: remote.sparse.mm(random_matrix(0, 200), np.ones((200, 4)))).launches == ["triton"]


@pytest.mark.parametrize("op", ["add", "sub", "mul"])
@pytest.mark.parametrize("density", [0.02, 0.03])
def test_merging_sorts_nothing_and_waits_at_most_twice(traced, op, density):
    remote, trace = traced
    found = trace(lambda: getattr(remote, op)(random_matrix(0), random_matrix(1, density=density)))
    assert len(found.waits) <= 2 and "sort" not in found.launches


def test_a_sparse_product_waits_twice(traced):
    remote, trace = traced
    found = trace(lambda: remote.sparse.mm(random_matrix(0), random_matrix(1)))
    assert len(found.waits) <= 2 and not found.atomic


@pytest.mark.parametrize("columns", [1, 2])
def test_cg_waits_less_than_once_in_16_iterations(traced, columns):
    remote, trace = traced
    a = remote.pin(scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(200, 200), format="csr"))

    def solve(steps=160):
        with pytest.raises(gradwire.NotConverged, match=f"after {steps} iterations"):
            remote.sparse.cg(a, np.arange(200.0)[:, None].repeat(columns, 1), maxiter=steps)

    found = trace(solve, lambda: solve(1))
    assert len(found.waits) <= 160 // 16
    # A dot product of several columns takes two launches.
    assert len(found.launches) <= 160 * (14 if columns == 1 else 17)


@pytest.mark.parametrize("shape", [(16, 40), (5000, 2)], ids=str)
def test_a_median_neither_sorts_nor_copies_nor_waits(traced, shape):
    remote, trace = traced
    found = trace(lambda: remote.nanmedian(np.ones(shape, np.float32), 0))
    assert not found.waits and not {"sort", "clone", "_to_copy"} & set(found.launches)


def test_no_sum_over_entries_is_atomic(traced):
    remote, trace = traced
    index, x = torch.randint(5, (2, 100)), torch.ones(100, requires_grad=True)

    def loss(x):
        matrix = gradwire.Coo(index, x, (5, 5))
        sums = remote.sum(remote.sparse.softmax(remote.sparse.mm(matrix, matrix), 1), 0)
        return (remote.index_select(sums, 0, index[0]) * remote.gather(sums, 0, index[1])).sum()

    found = trace(lambda: remote.value_and_grad(loss)(x))
    assert "index_put_" in found.launches and not found.atomic
