"""Small programs of the kind that people write with torch's sparse tensors."""

import pytest
import torch
from torch import nn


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
