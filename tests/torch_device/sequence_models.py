"""Training jobs on sequences, as their users would write them."""

import torch
from torch import nn
from torch.nn import functional

from tests.torch_device.models import Job


class Classifier(nn.Module):
    def __init__(self, kind, width, classes):
        super().__init__()
        self.layers, self.head = kind(width, width, 2, batch_first=True), nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.layers(x)[0][:, -1])


def classifier(kind, width, length, batch, classes=10):
    data = torch.randn(batch, length, width), torch.randint(classes, (batch,))

    def loss(model, data, batch):
        return functional.cross_entropy(model(data[0]), data[1])

    return Job(Classifier(kind, width, classes), data, loss, rate=0.001, optimizer=torch.optim.AdamW)
