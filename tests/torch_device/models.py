"""Training jobs as their users would write them. Each takes `put`, which is `remote.put` or does nothing.

A job gives a function that runs one step and returns its loss.
"""

import torch
from torch import nn
from torch.nn import functional

from examples import fourier_operator, gcn


def local(tree):
    return tree


def stepping(optimizer, loss_of):
    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def random_graph(nodes, edges, features=32, classes=7):
    adjacency, train = gcn.normalised(torch.randint(nodes, (2, edges)), nodes), torch.arange(nodes // 20)
    return gcn.Graph(adjacency, torch.randn(nodes, features), torch.randint(classes, (nodes,)), train, train)


def graph_network(put, graph, **options):
    model = gcn.GCN(graph.features.shape[1], int(graph.labels.max()) + 1, **options)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    model, graph = put((model, graph))
    return lambda: gcn.step(model, optimizer, graph)


def neural_operator(put, data):
    model, x, y = put((fourier_operator.FourierOperator(), data["train_x"], data["train_y"]))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)

    def step():
        batch = torch.randint(len(x), (fourier_operator.BATCH,))
        return fourier_operator.step(model, optimizer, x[batch], y[batch])

    return step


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


def denoiser(put):
    clean = torch.sin(torch.arange(4096) * torch.rand(4, 1)) + 0.1 * torch.randn(4, 4096)
    model = nn.Sequential(nn.Conv1d(1, 8, 9, padding=4), nn.PReLU(), nn.Conv1d(8, 1, 9, padding=4))
    model, clean, noisy = put((model, clean, clean + 0.5 * torch.randn_like(clean)))
    optimizer, criterion = torch.optim.Adam(model.parameters(), lr=0.003), SpectralLoss()
    return stepping(optimizer, lambda: criterion(model(noisy[:, None])[:, 0], clean))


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


def interactions(nodes, count):
    """Pairs of a user and an item, and their symmetric adjacency. The first half of the nodes are users."""
    pairs = torch.randint(nodes // 2, (2, count)) + torch.tensor([[0], [nodes // 2]])
    return pairs, gcn.normalised(torch.cat([pairs, pairs.flip(0)], 1), nodes).to_sparse_csr()


def sample_triples(pairs, nodes, batch):
    return torch.cat([pairs[:, torch.randint(pairs.shape[1], (batch,))], torch.randint(nodes // 2, nodes, (1, batch))])


def recommender(put, pairs, adjacency, batch=2048):
    nodes = len(adjacency)
    model, adjacency = put((LightGCN(nodes), adjacency))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    return stepping(optimizer, lambda: model(adjacency, sample_triples(pairs, nodes, batch).to(adjacency.device)))
