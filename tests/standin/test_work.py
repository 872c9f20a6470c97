"""What the GPU is given to do. A call waits once for each upload and download, and once as it ends."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.nn import functional

import gradwire
from tests.support.fused_gcn import Graph, Network
from tests.support.needs import shared_data
from tests.torch_device import models
from tests.torch_device.following import started

pytestmark = pytest.mark.usefixtures("no_checkpoints")


def random_matrix(seed, rows=300, density=0.02):
    return scipy.sparse.random_array((rows, rows), density=density, format="csr", rng=seed)


@pytest.fixture
def on_server(remote, count):
    """Counts a function of values that are on the server already, and whose results stay there."""

    def counted(function, *arguments):
        arguments, held = remote.put(arguments), []
        remote.sync()
        found = count(lambda: (held.append(function(*arguments)), remote.sync()))
        found.waits -= 1
        return found

    return counted


def test_a_wait_is_counted(on_server):
    assert on_server(torch.Tensor.to_sparse, torch.eye(3)).waits >= 1


def test_a_sparse_gcn_step_sorts_nothing_once_warm(remote, count):
    step = started(lambda: models.graph_network_on_cora(shared_data("cora.npz")), remote.put)
    found = count(lambda: (step(), remote.sync()), lambda: ([step() for _ in range(4)], remote.sync()))
    print(f"a step of the GCN on Cora: {found.launches} launches and {found.waits} waits")
    # The step's two calls each read their checks and end, the loss comes down, and the sync is a call too.
    assert found.launches <= 80 and found.waits <= 6 and "sort" not in found.ops


@pytest.mark.parametrize("attention", [False, True])
def test_a_fused_gcn_step_waits_only_for_its_transfers(remote, count, attention):
    graph = Graph.load(shared_data("cora.npz"))
    network, weights = Network(remote, graph), graph.initial_weights(attention)
    found = count(lambda: remote.value_and_grad(network.loss)(weights))
    # The weights and the seed go up, and the gradients and the loss come down.
    assert found.waits == 2 * (len(weights) + 1) + 1


@pytest.mark.parametrize("trains_values", [False, True])
def test_a_pinned_product_and_its_gradients_sort_nothing(remote, count, trains_values):
    # The full row and column are long enough to be multiplied in pieces.
    matrix = random_matrix(0).tolil()
    matrix[7], matrix[:, 9] = 1, 1
    matrix = matrix.tocsr()
    values, dense = torch.tensor(matrix.data, requires_grad=True), torch.ones(300, 4).double().requires_grad_()
    if trains_values:
        a = gradwire.Csr(remote.pin(matrix.indptr), remote.pin(matrix.indices), values, matrix.shape)
    else:
        a = remote.pin(matrix)
    found = count(lambda: remote.sparse.mm(a, dense).sum().backward())
    # Each of the two calls downloads its results, and ends.
    assert found.waits == found.uploads + 4 + trains_values
    assert not {"sort", "searchsorted"} & set(found.ops)
    # Constant values are transposed once.
    assert found.ops.count("index_select") == trains_values
    np.testing.assert_allclose(dense.grad, 2 * matrix.T @ np.ones((300, 4)))


def test_an_uploaded_csr_is_multiplied_with_its_own_crow(remote, count):
    assert count(lambda: remote.sparse.mm(random_matrix(0, 200), np.ones((200, 4)))).launches == 1


@pytest.mark.parametrize("op", ["add", "sub", "mul"])
@pytest.mark.parametrize("density", [0.02, 0.03])
def test_merging_sorts_nothing_and_waits_at_most_twice(remote, on_server, op, density):
    found = on_server(getattr(remote, op), random_matrix(0), random_matrix(1, density=density))
    assert found.waits <= 2 and "sort" not in found.ops


def test_a_sparse_product_waits_twice(remote, on_server):
    assert on_server(remote.sparse.mm, random_matrix(0), random_matrix(1)).waits <= 2


@pytest.mark.parametrize("columns", [1, 2])
def test_an_iteration_of_cg(remote, count, columns):
    a = remote.pin(scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(200, 200), format="csr"))

    def solve(steps):
        with pytest.raises(gradwire.NotConverged, match=f"after {steps} iterations"):
            remote.sparse.cg(a, np.arange(200.0)[:, None].repeat(columns, 1), maxiter=steps)

    short, long = (count(lambda steps=steps: solve(steps), lambda: solve(1)) for steps in (48, 48 + 96))
    launches = (long.launches - short.launches) / 96
    print(f"an iteration of cg on {columns} columns: {launches:.1f} launches")
    # A dot product of several columns takes two launches.
    assert launches <= (14 if columns == 1 else 17) and long.waits - short.waits == 96 // 32


@pytest.mark.parametrize("shape", [(16, 40), (5000, 2)], ids=str)
def test_a_median_neither_sorts_nor_copies_nor_waits(remote, on_server, shape):
    found = on_server(lambda x: remote.nanmedian(x, 0), np.ones(shape, np.float32))
    assert not found.waits and not {"sort", "clone", "_to_copy"} & set(found.ops)


INDEXED = {
    "index_add": lambda x, edges: x.new_zeros(9, 4).index_add(0, edges[1], x),
    "scatter_add": lambda x, edges: x.new_zeros(9, 4).scatter_add(0, edges[1][:, None].expand(-1, 4), x),
    "scatter_add by element": lambda x, edges: x.new_zeros(2, 9).scatter_add(1, edges, x.T[:2]),
    "index_put": lambda x, edges: x.new_zeros(9, 4).index_put([edges[0]], x, accumulate=True),
    "embedding": lambda x, edges: torch.autograd.grad(functional.embedding(edges, x.requires_grad_()).sum(), x),
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("index_type", [torch.int64, torch.int32], ids=str)
def test_an_index_that_does_not_change_is_sorted_once(on_server, name, index_type):
    found = on_server(INDEXED[name], torch.randn(1000, 4), torch.randint(9, (2, 1000), dtype=index_type))
    assert "sort" not in found.ops and not found.waits


FEW_ROWS = {
    "index_add": lambda x, rows, values: x.index_add_(0, rows, values),
    "index_put": lambda x, rows, values: x.index_put_([rows], values, accumulate=True),
    "index_reduce": lambda x, rows, values: x.index_reduce_(0, rows, values, "amax"),
    "index_copy": lambda x, rows, values: x.T.index_copy_(1, rows, values.T),
}


@pytest.mark.parametrize("name", FEW_ROWS)
def test_a_write_to_a_few_rows_neither_waits_nor_copies_the_tensor(remote, count, name):
    x, rows, values = remote.put((torch.zeros(20_000, 8), torch.tensor([5, 9, 5]), torch.ones(3, 8)))
    found = count(lambda: (FEW_ROWS[name](x, rows, values), remote.sync()))
    assert found.waits == 1 and "clone" not in found.ops and found.ops[-1] == "index_put_"
    assert "sort" not in found.ops


def test_an_index_that_changes_is_sorted_again(remote):
    x, index = remote.put((torch.arange(4.0), torch.tensor([0, 0, 1, 1])))
    for expected in ([1, 5, 0], [0, 1, 5]):
        assert x.new_zeros(3).index_add(0, index, x).tolist() == expected
        index += 1


WITH_A_NUMBER = {
    "add": lambda x, number: x + number,
    "rsub": lambda x, number: number - x,
    "mul": lambda x, number: x * number,
    "div": lambda x, number: x / number,
    "less": lambda x, number: x < number,
    "clamp": lambda x, number: x.clamp_min(number),
    "alpha": lambda x, number: x.add(x, alpha=number),
    "lerp": lambda x, number: x.lerp(x, number),
    "full": lambda x, number: torch.full_like(x, number),
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_number_costs_no_launch_and_no_wait(on_server, name, dtype):
    numbers = iter(np.random.default_rng(list(f"{name}{dtype}".encode())).random(2).tolist())
    found = on_server(lambda x: WITH_A_NUMBER[name](x, next(numbers)), torch.ones(8, dtype=dtype))
    assert (found.launches, found.waits) == (1, 0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_reach_the_products_as_they_are(on_server, dtype):
    def layers(x, weight):
        attended = functional.scaled_dot_product_attention(x, x, x)
        return functional.linear(attended, weight, weight[0]), x @ x, functional.conv2d(x, weight[:, :2, None, None])

    found = on_server(layers, torch.randn(1, 2, 8, 8, dtype=dtype), torch.randn(8, 8, dtype=dtype))
    assert {"_efficient_attention_forward", "bmm", "convolution"} <= set(found.ops)
    assert {each for _, each in found.typed_ops} == {str(dtype)} and "_to_copy" not in found.ops
