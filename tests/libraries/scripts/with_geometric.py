"""A heterogeneous graph network whose layers learn their sizes from the first batch."""

import torch
from common import log
from torch.nn import functional
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, HeteroConv, Linear, SAGEConv


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = HeteroConv({kind: SAGEConv((-1, -1), 16) for kind in graph.edge_types})
        self.second = HeteroConv({kind: GATConv((-1, -1), 16, add_self_loops=False) for kind in graph.edge_types})
        self.last = Linear(-1, 3)

    def forward(self, x, edges):
        hidden = {kind: each.relu() for kind, each in self.first(x, edges).items()}
        return self.last(self.second(hidden, edges)["paper"])


torch.manual_seed(0)
graph = HeteroData(paper={"x": torch.randn(60, 12), "y": torch.randint(3, (60,))}, author={"x": torch.randn(40, 5)})
writes = torch.stack([torch.randint(40, (200,)), torch.randint(60, (200,))])
graph["author", "writes", "paper"].edge_index = writes
graph["paper", "by", "author"].edge_index = writes.flip(0)
graph["paper", "cites", "paper"].edge_index = EdgeIndex(torch.randint(60, (2, 150)), sparse_size=(60, 60)).sort_by(
    "col"
)[0]

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
model, graph = Network().to(device), graph.to(device)
with torch.no_grad():
    model(graph.x_dict, graph.edge_index_dict)
    # A GPU would draw other first weights than the CPU.
    for weight in model.parameters():
        weight.copy_(torch.randn(weight.shape, generator=torch.Generator().manual_seed(weight.numel())) / 5)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(16):
    optimizer.zero_grad()
    loss = functional.cross_entropy(model(graph.x_dict, graph.edge_index_dict), graph["paper"].y)
    loss.backward()
    optimizer.step()
    log(loss)
