"""torch_geometric's layers, unchanged."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from examples import gcn
from tests.support.needs import shared_data
from tests.torch_device.following import assert_follows
from tests.torch_device.models import Job

geometric = pytest.importorskip("torch_geometric", reason="needs tests/torch_slow/requirements.txt")

LAYERS = {
    "GCN": geometric.nn.GCNConv,
    "SAGE": geometric.nn.SAGEConv,
    "SAGE by max": lambda *widths: geometric.nn.SAGEConv(*widths, aggr="max"),
    "GAT": lambda *widths: geometric.nn.GATConv(*widths, heads=2, concat=False),
}


class Network(torch.nn.Module):
    def __init__(self, layer, features):
        super().__init__()
        self.first, self.second = layer(features, 16), layer(16, 7)

    def forward(self, x, edges):
        return self.second(self.first(x, edges).relu(), edges)


@pytest.mark.parametrize("form", ["edge_index", "CSR"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_trains_as_it_does_locally(server, name, form):
    graph = gcn.load(shared_data("cora.npz"))
    edges = torch.from_numpy(np.load(shared_data("cora.npz"))["edges"]).long()
    is_training = torch.zeros(len(graph.labels), dtype=torch.bool).index_fill(0, graph.train, True)
    if form == "CSR":
        edges = geometric.utils.to_torch_csr_tensor(edges, size=len(graph.labels))

    def loss(model, data, batch):
        x, links, y, mask = data
        return functional.cross_entropy(model(x, links)[mask], y[mask])

    def job():
        return Job(
            Network(LAYERS[name], graph.features.shape[1]), (graph.features, edges, graph.labels, is_training), loss
        )

    assert_follows(server, job, steps=6)


def test_a_graph_is_moved_by_its_own_method_and_not_given_back_unmoved(remote):
    from torch_geometric.data import Data

    graph = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
    with pytest.raises(ValueError, match=r"this Data; .* its own \.to\(\)"):
        remote.put(graph)
    assert graph.to(remote.device).x.device == remote.device
    with pytest.raises(ValueError, match="get cannot move"):
        remote.get(graph)
