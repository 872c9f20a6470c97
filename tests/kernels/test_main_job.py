"""The demo and the examples, on their real input."""

import subprocess
import sys

import torch

from tests import test_examples as on_the_cpu
from tests.support.fused_gcn import Graph, Network
from tests.support.needs import shared_data
from tests.support.servers import clean_environment

test_the_co2_cycle = on_the_cpu.test_co2_has_a_yearly_cycle
test_the_frame_stack = on_the_cpu.test_clipping_removes_cosmic_rays_and_a_median_the_sky


def test_the_demo(server):
    command = [sys.executable, "-m", "gradwire", "demo", server.address]
    assert "Gradients match" in subprocess.check_output(command, env=clean_environment(), text=True)


def test_the_graph_network_learns_cora_as_local_torch_does(remote):
    """The example's 200 steps would take the interpreter minutes, so this takes fewer and longer ones."""
    graph = Graph.load(shared_data("cora.npz"))
    network, weights = Network(remote, graph), graph.initial_weights()
    optimizer = torch.optim.Adam(weights, lr=0.2)

    def local_logits():
        return graph.adjacency @ ((graph.adjacency @ (graph.features @ weights[0])).relu() @ weights[1])

    for _ in range(6):
        loss, gradients = remote.value_and_grad(network.loss)(weights)
        optimizer.zero_grad()
        expected = torch.nn.functional.cross_entropy(local_logits()[graph.train], graph.labels[graph.train])
        expected.backward()
        torch.testing.assert_close([loss, *gradients], [expected, *(weight.grad for weight in weights)])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()
    assert (local_logits().argmax(1) == graph.labels).float().mean() > 0.6
