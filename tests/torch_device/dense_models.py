"""Dense networks as their users would write them."""

import torch
from torch import nn
from torch.nn import functional


def perceptron(width, classes=10, dropout=0.0):
    hidden = [(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(dropout)) for _ in range(3)]
    return nn.Sequential(*(layer for layers in hidden for layer in layers), nn.Linear(width, classes))


def _convolved(taken, made, **options):
    return nn.Sequential(nn.Conv2d(taken, made, 3, padding=1, **options), nn.BatchNorm2d(made), nn.ReLU())


def convolutional_net(width, classes=10):
    stages = [(_convolved(taken, made), nn.MaxPool2d(2)) for taken, made in ((3, width), (width, 2 * width))]
    head = _convolved(2 * width, 4 * width), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, classes)
    return nn.Sequential(*(layer for layers in stages for layer in layers), *head)


class UNet(nn.Module):
    def __init__(self, channels, classes, width, depth=3):
        super().__init__()

        def twice(taken, made):
            return nn.Sequential(_convolved(taken, made, padding_mode="reflect"), _convolved(made, made))

        widths = [width << level for level in range(depth + 1)]
        self.down = nn.ModuleList(map(twice, [channels, *widths], widths))
        self.up = nn.ModuleList(twice(3 * each, each) for each in widths[-2::-1])
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x):
        skips = []
        for stage in self.down:
            skips.append(stage(functional.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for stage in self.up:
            x = stage(torch.cat([functional.interpolate(x, scale_factor=2, mode="bilinear"), skips.pop()], 1))
        return self.head(x)


class _Block(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow, nn.Dropout(dropout))

    def forward(self, x):
        parts = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self.project(x).chunk(3, -1))
        attended = functional.scaled_dot_product_attention(*parts, is_causal=True, dropout_p=self.dropout)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Transformer(nn.Module):
    """Laid out as GPT-2 is, with one table for the tokens that go in and come out."""

    def __init__(self, vocabulary, length, width, heads, layers, dropout=0.0):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        for table in (self.tokens, self.places):
            nn.init.normal_(table.weight, std=0.02)
        self.blocks = nn.Sequential(*(_Block(width, heads, dropout) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, tokens):
        x = self.tokens(tokens) + self.places(torch.arange(tokens.shape[1], device=tokens.device))
        return functional.linear(self.blocks(x), self.tokens.weight)

    def loss(self, tokens):
        """That of predicting each next token."""
        return functional.cross_entropy(self(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
