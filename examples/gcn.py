"""Trains a two-layer graph network on Cora. It is plain torch, but for the line with `remote.put`.

    python examples/gcn.py cora.npz [--address HOST:PORT]

The file holds `edges`, `features`, `labels`, and the node lists `train` and `test`.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import gradwire


class Graph(NamedTuple):
    adjacency: Tensor
    features: Tensor
    labels: Tensor
    train: Tensor
    test: Tensor


def normalised(edges: Tensor, count: int) -> Tensor:
    """The sparse adjacency matrix with self loops, scaled by the roots of the degrees at both ends."""
    edges = torch.cat([edges, torch.arange(count).expand(2, count)], dim=1)
    scale = torch.bincount(edges[0]).float().rsqrt()
    weights = scale[edges[0]] * scale[edges[1]]
    return torch.sparse_coo_tensor(edges, weights, (count, count), check_invariants=True).coalesce()


def load(path: Path) -> Graph:
    data = {name: torch.from_numpy(array).long() for name, array in np.load(path).items()}
    features = functional.normalize(data["features"].float(), p=1)
    return Graph(normalised(data["edges"], len(features)), features, data["labels"], data["train"], data["test"])


class GCN(nn.Module):
    def __init__(self, features: int, classes: int, hidden: int = 16, dropout: float = 0.5) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(features, hidden, bias=False), nn.Linear(hidden, classes, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: Tensor, adjacency: Tensor) -> Tensor:
        hidden = torch.sparse.mm(adjacency, self.first(features)).relu()
        return torch.sparse.mm(adjacency, self.second(self.dropout(hidden)))


def step(model: GCN, optimizer: torch.optim.Optimizer, graph: Graph) -> float:
    optimizer.zero_grad()
    logits = model(graph.features, graph.adjacency)
    loss = functional.cross_entropy(logits[graph.train], graph.labels[graph.train])
    loss.backward()
    optimizer.step()
    return loss.item()  # The step's one round trip.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--address")
    options = parser.parse_args()
    torch.manual_seed(0)
    graph = load(options.data)
    model = GCN(graph.features.shape[1], int(graph.labels.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    with gradwire.connect(options.address) as remote:
        model, graph = remote.put((model, graph))
        for number in range(200):
            loss = step(model, optimizer, graph)
            if number % 40 == 0:
                print(f"step {number:3}  loss {loss:.3f}")
        is_right = model.eval()(graph.features, graph.adjacency).argmax(1) == graph.labels
        print(f"test accuracy {is_right[graph.test].float().mean():.1%}")


if __name__ == "__main__":
    main()
