"""What crosses the wire, as a relay counts it."""

import numpy as np
import pytest
import torch

import gradwire
from tests.support.fused_gcn import HIDDEN, Graph, Network
from tests.support.needs import shared_data

# Headers, metadata, pings and window updates.
OVERHEAD = 4_000


@pytest.fixture
def cora():
    return Graph.load(shared_data("cora.npz"))


@pytest.fixture
def matrix():
    keys = torch.randperm(2000 * 2000)[:50_000]
    return torch.sparse_coo_tensor(
        torch.stack([keys // 2000, keys % 2000]), torch.randn(50_000), (2000, 2000)
    ).coalesce()


def local_loss(graph, weights):
    adjacency = graph.adjacency.to_dense()
    logits = adjacency @ ((adjacency @ (graph.features.to_dense() @ weights[0])).relu() @ weights[1])
    return torch.nn.functional.cross_entropy(logits[graph.train], graph.labels[graph.train])


def test_a_cora_step_is_one_small_round_trip(relay, relayed, cora):
    network, weights = Network(relayed, cora), cora.initial_weights()
    traffic = relay.count()
    loss, gradients = relayed.value_and_grad(network.loss)(weights)
    assert traffic.round_trips == 1
    assert traffic.sent + traffic.received < 250_000
    expected = local_loss(cora, weights)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients, list(torch.autograd.grad(expected, weights)))


def test_fused_cora_steps_are_two_round_trips_each(relay, relayed, cora):
    weights = cora.initial_weights()
    loss = relayed.fuse(Network(relayed, cora).loss)
    traffic = relay.count()
    for _ in range(3):
        gradients = torch.autograd.grad(loss(weights), weights)
    assert traffic.round_trips == 6
    assert traffic.sent + traffic.received < 3 * 250_000
    torch.testing.assert_close(gradients, torch.autograd.grad(local_loss(cora, weights), weights))


def test_the_attention_layer_matches_a_dense_softmax(remote, cora):
    hidden, weights = torch.randn(2708, HIDDEN), torch.randn(HIDDEN, 2, requires_grad=True)
    found = remote.fuse(Network(remote, cora).attention)(hidden, weights).to_dense()
    scores = hidden @ weights / HIDDEN
    pairs = torch.nn.functional.leaky_relu(scores[:, :1] + scores[:, 1], 0.2)
    expected = pairs.masked_fill(cora.adjacency.to_dense() == 0, -torch.inf).softmax(1)
    torch.testing.assert_close(found, expected)
    cotangent = torch.randn_like(expected)
    gradients = [torch.autograd.grad(result, weights, cotangent) for result in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_the_backward_of_a_product_sends_the_cotangent_and_gets_no_indices(relay, relayed, matrix, layout):
    a, b = matrix.to_sparse(layout=layout).requires_grad_(), torch.randn(2000, 32, requires_grad=True)
    product, cotangent = relayed.sparse.mm(a, b), torch.randn(2000, 32)
    traffic = relay.count()
    product.backward(cotangent)
    assert traffic.round_trips == 1
    assert 0 < traffic.sent - cotangent.nbytes < OVERHEAD
    assert 0 < traffic.received - matrix.values().nbytes - b.nbytes < OVERHEAD
    torch.testing.assert_close(b.grad, matrix.to_dense().T @ cotangent)


def test_abs_sends_narrow_indices_and_gets_none_back(relay, relayed, matrix):
    traffic = relay.count()
    result = relayed.abs(matrix)
    assert 0 < traffic.sent - matrix.values().nbytes - matrix.indices().nbytes // 2 < OVERHEAD
    assert 0 < traffic.received - matrix.values().nbytes < OVERHEAD
    assert torch.equal(result.indices(), matrix.indices())


@pytest.mark.parametrize("op", ["rfft", "nanmedian"])
def test_backward_needs_neither_the_input_nor_the_cache(relay, op):
    x = torch.randn(64, 4096, requires_grad=True)
    # Under round_robin nothing is kept, so whatever backward reads has to cross the wire.
    with gradwire.connect(relay.address, balance="round_robin") as client:
        result = client.fft.rfft(x, n=64) if op == "rfft" else client.nanmedian(x, dim=1)
        traffic = relay.count()
        result.backward(torch.ones_like(result))
    assert 0 < traffic.sent - result.nbytes < OVERHEAD


def test_intermediates_and_unused_arguments_stay_off_the_wire(relay, relayed):
    x, unused = np.ones(1000), np.ones(1_000_000)
    traffic = relay.count()
    assert relayed.fuse(lambda x, _: (x[:, None] * x).sum())(x, unused) == 1e6
    assert traffic.sent + traffic.received - x.nbytes < OVERHEAD


def test_edge_weights_travel_without_their_pinned_indices(relay, relayed, matrix):
    order = torch.randperm(50_000)
    indices, weights = relayed.pin(matrix.indices()[:, order]), matrix.values()[order]
    traffic = relay.count()
    total = relayed.sum(gradwire.Coo(indices, weights, matrix.shape), dim=0)
    assert 0 < traffic.sent - weights.nbytes < OVERHEAD
    torch.testing.assert_close(total, matrix.to_dense().sum(0))
