"""Small programs of the kind that people write with torch's sparse tensors."""

import pytest
import torch
from torch import nn

import gradwire


def graph(size, edges, seed):
    random = torch.Generator().manual_seed(seed)
    ends = torch.randint(size, (2, edges), generator=random)
    return torch.sparse_coo_tensor(ends, torch.rand(edges, generator=random, dtype=torch.float64), (size, size))


def block_diagonal(a, b):
    upper, lower = a.new_zeros(len(a), len(b)), a.new_zeros(len(b), len(a))
    return torch.vstack([torch.hstack([a, upper]), torch.hstack([lower, b])])


def test_a_graph_net_on_samples_of_joined_graphs_trains_as_at_home(alike):
    def train(layer, graphs, features, samples):
        whole, stepper = block_diagonal(*graphs).log1p(), torch.optim.Adam(layer.parameters(), 0.1)
        for nodes in samples:
            part = whole.index_select(0, nodes).index_select(1, nodes)
            stepper.zero_grad()
            torch.sparse.mm(part, layer(features[nodes])).tanh().square().sum().backward()
            stepper.step()
        return layer.weight, part.coalesce()

    features, samples = torch.randn(50, 4).double(), torch.randint(50, (3, 20))
    alike(train, nn.Linear(4, 2).double(), [graph(30, 200, 0), graph(20, 90, 1)], features, samples)


def test_slicing_trainable_weights_on_constant_indices_reads_only_in_the_first_step(remote, round_trips):
    a, nodes = graph(30, 200, 0), torch.tensor([4, 9, 4, 20])
    indices, weights, index = remote.put((a._indices(), a._values().clone().requires_grad_(), nodes))
    expected, counts = 2 * torch.bincount(nodes, minlength=30)[a._indices()[0]], []
    for _ in range(3):
        part = torch.sparse_coo_tensor(indices, weights, a.shape).index_select(0, index)
        (gradient,) = torch.autograd.grad(torch.cat([part, part], 1).to_dense().sum(), weights)
        weights.data.sub_(gradient)
        torch.testing.assert_close(gradient.cpu(), expected.double())
        counts.append(round_trips())
    assert counts[1:] == [1, 1]


def test_the_cost_follows_the_entries(remote):
    size = 10**9
    a = remote.put(torch.sparse_coo_tensor([[5, size - 1, 5], [7, 0, 8]], [1.0, 2, 3], (size, size)).requires_grad_())
    joined = torch.cat([a.log1p(), a.narrow_copy(0, 1, size - 1)])
    picked = joined.index_select(0, remote.put(torch.tensor([-1, 5]))).coalesce()
    assert picked.indices().tolist() == [[0, 1, 1], [0, 7, 8]]
    (picked.values().sum() + a[5, 8]).backward()
    assert a.grad.coalesce().values().tolist() == [0.5, 1.25, 1]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_parameter_is_sliced_outside_autograd(alike, mode):
    def evaluate(a, index):
        with mode():
            return torch.stack([a.index_select(1, index), a.narrow_copy(1, 0, 2)]).sin().to_dense()

    alike(evaluate, graph(5, 12, 0).requires_grad_(), torch.tensor([3, 0]))


def test_a_captured_step_joins_and_normalises(remote):
    def step(a, x):
        return torch.cat([a.log1p(), a.t()]) @ x

    captured = remote.capture(step)
    for seed in range(4):
        a, x = graph(6, 9, seed), torch.randn(6, 2).double()
        torch.testing.assert_close(captured(*remote.put((a, x))).cpu(), step(a, x))


def bar_stiffness(moduli, layout):
    """Assembles the elements of a bar that is fixed at one end, and leaves that node out."""
    first = torch.arange(len(moduli), device=moduli.device)
    rows, columns = (torch.cat([first + step for step in steps]) for steps in ((0, 0, 1, 1), (0, 1, 0, 1)))
    # A term of convection makes it unsymmetric.
    values = torch.cat([moduli, -moduli, -moduli / 2, moduli])
    whole = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (len(moduli) + 1,) * 2)
    return whole.index_select(0, first + 1).index_select(1, first + 1).to_sparse(layout=layout)


@pytest.mark.parametrize("left", [True, False])
@pytest.mark.parametrize(
    ("layout", "dtype", "columns"),
    [
        (torch.sparse_csr, torch.float64, ()),
        (torch.sparse_csc, torch.complex128, ()),
        (torch.sparse_coo, torch.float64, (2,)),
    ],
)
def test_spsolve_of_finite_elements_has_the_derivatives_of_a_dense_solve(remote, layout, dtype, columns, left):
    def derivatives(solve, moduli, load):
        found = [solve(moduli, load)]
        for _ in range(2):
            loss = sum(each.abs().square().sum() for each in found)
            found += torch.autograd.grad(loss, (moduli, load), create_graph=True)
        return found

    def dense_solve(moduli, load):
        ends = moduli[1:]
        matrix = (moduli + torch.cat([ends, ends.new_zeros(1)])).diag() - ends.diag(1) - ends.diag(-1) / 2
        return torch.linalg.solve(matrix, load) if left else torch.linalg.solve(matrix.t(), load.t()).t()

    def sparse_solve(moduli, load):
        return torch.sparse.spsolve(bar_stiffness(moduli, layout), load, left=left)

    load = torch.randn((7, *columns) if left else (*columns, 7), dtype=dtype)
    leaves = (torch.rand(7, dtype=dtype) + 1).requires_grad_(), load.requires_grad_()
    found = remote.get(derivatives(sparse_solve, *remote.put(leaves)))
    torch.testing.assert_close(found, derivatives(dense_solve, *leaves), rtol=1e-9, atol=1e-9)


def test_spsolve_refuses_a_singular_matrix_and_mixed_types(remote):
    a, b = remote.put((torch.ones(2, 2).to_sparse_csr(), torch.tensor([1.0, 2])))
    with pytest.raises(gradwire.Error, match="singular"):
        torch.sparse.spsolve(a, b).cpu()
    with pytest.raises(RuntimeError, match="expected one type"):
        torch.sparse.spsolve(a, b.double())
