"""Training jobs as their users would write them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from examples import fourier_operator, gcn
from tests.torch_device import dense_models


class Job(NamedTuple):
    model: nn.Module
    data: Any
    # Takes the model, the data and a batch.
    loss: Callable
    # Draws a batch on the client.
    batch: Callable = lambda: None
    rate: float = 0.01
    optimizer: type = torch.optim.Adam

    def start(self, put=lambda tree: tree, capture=lambda function: function):
        """A function that runs one step and gives its loss. `put` is all that a run on the server adds."""
        optimizer = self.optimizer(self.model.parameters(), lr=self.rate)
        model, data = put((self.model, self.data))

        @capture
        def update(batch):
            optimizer.zero_grad()
            loss = self.loss(model, data, batch)
            loss.backward()
            optimizer.step()
            return loss

        def step(is_read=True):
            loss = update(self.batch())
            return loss.item() if is_read else loss

        return step


def graph_network(graph, **options):
    def loss(model, graph, batch):
        return functional.cross_entropy(model(graph.features, graph.adjacency)[graph.train], graph.labels[graph.train])

    return Job(gcn.GCN(graph.features.shape[1], int(graph.labels.max()) + 1, **options), graph, loss)


def graph_network_on_cora(path, **options):
    return graph_network(gcn.load(path), **options)


def graph_network_on_random_edges(nodes, edges, features=128, classes=7):
    adjacency, train = (
        gcn.normalised(torch.randint(nodes, (2, edges)), nodes).to_sparse_csr(),
        torch.arange(nodes // 20),
    )
    return graph_network(
        gcn.Graph(adjacency, torch.randn(nodes, features), torch.randint(classes, (nodes,)), train, train)
    )


def neural_operator(path):
    def loss(model, data, batch):
        return fourier_operator.relative_error(model(data["train_x"][batch]), data["train_y"][batch])

    data = fourier_operator.load(path)
    count = len(data["train_x"])
    return Job(
        fourier_operator.FourierOperator(), data, loss, lambda: torch.randint(count, (fourier_operator.BATCH,)), 0.005
    )


class SpectralLoss(nn.Module):
    """Spectral convergence plus the distance of log magnitudes, at several resolutions."""

    def forward(self, found, target):
        total = 0
        for size in (128, 256, 512):
            window = torch.hann_window(size, device=found.device)
            spectra = (torch.stft(x, size, size // 4, window=window, return_complex=True) for x in (found, target))
            ours, theirs = (spectrum.abs().clamp(min=1e-4) for spectrum in spectra)
            total = (
                total + torch.norm(theirs - ours) / torch.norm(theirs) + functional.l1_loss(ours.log(), theirs.log())
            )
        return total / 3


def denoiser():
    def loss(model, data, batch):
        return SpectralLoss()(model(data["noisy"][:, None])[:, 0], data["clean"])

    clean = torch.sin(torch.arange(4096) * torch.rand(4, 1)) + 0.1 * torch.randn(4, 4096)
    model = nn.Sequential(nn.Conv1d(1, 8, 9, padding=4), nn.PReLU(), nn.Conv1d(8, 1, 9, padding=4))
    return Job(model, {"clean": clean, "noisy": clean + 0.5 * torch.randn_like(clean)}, loss, rate=0.003)


class LightGCN(nn.Module):
    def __init__(self, nodes, width=64, layers=3):
        super().__init__()
        self.embedding, self.layers = nn.Embedding(nodes, width), layers
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, adjacency, triples):
        """The ranking loss of users, items that they chose, and items that they did not."""
        layers = [self.embedding.weight]
        for _ in range(self.layers):
            layers.append(torch.sparse.mm(adjacency, layers[-1]))
        user, chosen, other = torch.stack(layers).mean(0)[triples]
        margin = (user * (chosen - other)).sum(1)
        return functional.softplus(-margin).mean() + 1e-4 * self.embedding(triples).square().sum(2).mean()


def recommender(nodes, interactions, batch=2048):
    """The first half of the nodes are users, and the rest items."""
    pairs = torch.randint(nodes // 2, (2, interactions)) + torch.tensor([[0], [nodes // 2]])
    adjacency = gcn.normalised(torch.cat([pairs, pairs.flip(0)], 1), nodes).to_sparse_csr()

    def triples():
        return torch.cat(
            [pairs[:, torch.randint(interactions, (batch,))], torch.randint(nodes // 2, nodes, (1, batch))]
        )

    return Job(LightGCN(nodes), adjacency, lambda model, links, batch: model(links, batch.to(links.device)), triples)


def _classifying(model, x):
    def loss(model, data, batch):
        return functional.cross_entropy(model(data[0]), data[1])

    return Job(model, (x, torch.randint(10, x.shape[:1])), loss, rate=0.001, optimizer=torch.optim.AdamW)


def perceptron_on_noise(width, batch):
    return _classifying(dense_models.perceptron(width), torch.randn(batch, width))


def image_classifier(width, batch):
    return _classifying(dense_models.convolutional_net(width), torch.randn(batch, 3, 32, 32))


def language_model(width, length, batch, vocabulary=1000):
    model = dense_models.Transformer(vocabulary, length, width, heads=4, layers=2)
    tokens = torch.randint(vocabulary, (batch, length + 1))
    return Job(model, tokens, lambda model, tokens, batch: model.loss(tokens), rate=0.001, optimizer=torch.optim.AdamW)
