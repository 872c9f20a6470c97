"""A graph network in `remote.*` ops on pins, whose weights and optimizer stay on the client."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import gradwire

HIDDEN = 16


class Graph:
    def __init__(self, edges: Tensor, features: Tensor, labels: Tensor, train: Tensor) -> None:
        count = len(labels)
        self.edges = torch.cat([edges.long(), torch.arange(count).expand(2, count)], dim=1)
        scale = torch.bincount(self.edges[0]).float().rsqrt()
        weights = scale[self.edges[0]] * scale[self.edges[1]]
        self.adjacency = torch.sparse_coo_tensor(self.edges, weights, (count, count), check_invariants=True).coalesce()
        self.features = (features / features.sum(1, keepdim=True).clamp(min=1)).to_sparse()
        self.labels, self.train = labels.long(), train.long()

    @classmethod
    def load(cls, path: Path) -> "Graph":
        data = np.load(path)
        return cls(*(torch.from_numpy(data[name]) for name in ("edges", "features", "labels", "train")))

    def initial_weights(self, attention: bool = False) -> list[Tensor]:
        shapes = [(self.features.shape[1], HIDDEN), (HIDDEN, int(self.labels.max()) + 1)] + [(HIDDEN, 2)] * attention
        return [torch.nn.init.xavier_uniform_(torch.empty(shape)).requires_grad_() for shape in shapes]


class Network:
    """The graph stays on the server. Only weights and their gradients cross the wire."""

    def __init__(self, remote: gradwire.Client, graph: Graph) -> None:
        self.remote = remote
        self.edges, self.adjacency, self.features = map(remote.pin, (graph.edges, graph.adjacency, graph.features))
        self.train, self.answers = remote.pin(graph.train), remote.pin(graph.labels[graph.train, None])

    def attention(self, hidden: Any, weights: Any) -> Any:
        """Each node weighs its neighbours by a softmax of learnt scores."""
        remote, scores = self.remote, hidden @ weights / HIDDEN
        on_edges = sum(remote.index_select(scores[:, end], 0, self.edges[end]) for end in (0, 1))
        matrix = gradwire.Coo(self.edges, remote.leaky_relu(on_edges, 0.2), self.adjacency.shape)
        return remote.sparse.softmax(matrix, dim=1)

    def logits(self, weights: list[Any]) -> Any:
        remote = self.remote
        hidden = remote.sparse.mm(self.features, weights[0])
        mixing = self.attention(hidden, weights[2]) if len(weights) > 2 else self.adjacency
        hidden = remote.relu(remote.sparse.mm(mixing, hidden))
        return remote.sparse.mm(self.adjacency, hidden @ weights[1])

    def loss(self, weights: list[Any]) -> Any:
        remote = self.remote
        scores = remote.log_softmax(remote.index_select(self.logits(weights), 0, self.train), dim=1)
        return -remote.gather(scores, 1, self.answers).mean()


def accuracy_after_training(remote: gradwire.Client, path: Path, attention: bool) -> float:
    graph = Graph.load(path)
    network, weights = Network(remote, graph), graph.initial_weights(attention)
    optimizer = torch.optim.Adam(weights, lr=0.01, weight_decay=5e-4)
    for _ in range(200):
        _, gradients = remote.value_and_grad(network.loss)(weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        optimizer.step()
    with torch.no_grad():
        is_right = remote.fuse(network.logits)(weights).argmax(1) == graph.labels
    return is_right[np.load(path)["test"].astype(np.int64)].float().mean().item()
