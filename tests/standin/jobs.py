"""The work whose launches and memory are counted. Each function takes a device, and gives a step to run on it."""

from functools import partial
from itertools import count

import torch
from torch import nn
from torch.nn import functional

from examples import fourier_operator
from tests.torch_device.dense_models import Transformer, UNet, perceptron


def _training(model, loss, device, dtype=None, optimizer=torch.optim.AdamW, clips=False):
    """The weights are drawn on the device, as are all large operands here, so that a dry run holds no data."""
    model = (model.to(dtype) if dtype else model).to_empty(device=device)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().zero_()
    stepper = optimizer(model.parameters())

    def step():
        stepper.zero_grad()
        value = loss(model)
        value.backward()
        if clips:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        stepper.step()
        return value.item()

    return step


def _on_meta(make, *arguments, **options):
    with torch.device("meta"):
        return make(*arguments, **options)


def mlp(device, width=1024, batch=256):
    x, labels = torch.randn(batch, width, device=device), torch.randint(10, (batch,), device=device)
    model = _on_meta(perceptron, width, dropout=0.1)
    return _training(model, lambda model: functional.cross_entropy(model(x), labels), device)


def gpt2(device, dtype, length, batch=1, dropout=0.0, **options):
    tokens = torch.randint(50257, (batch, length + 1), device=device)
    model = _on_meta(Transformer, 50257, length, width=768, heads=12, layers=12, dropout=dropout)
    return _training(model, lambda model: model.loss(tokens), device, dtype, **options)


def unet(device):
    x, labels = torch.randn(4, 3, 256, 256, device=device), torch.randint(5, (4, 256, 256), device=device)
    return _training(_on_meta(UNet, 3, 5, 32), lambda model: functional.cross_entropy(model(x), labels), device)


def message_passing(device, nodes=500_000, edges=5_000_000, width=128):
    x, ends = torch.randn(nodes, width, device=device), torch.randint(nodes, (2, edges), device=device)

    def loss(layers):
        features = x
        for layer in layers:
            messages = layer(features)[ends[0]]
            features = torch.zeros_like(x).index_add_(0, ends[1], messages).relu()
        return features.square().mean()

    return _training(_on_meta(lambda: nn.ModuleList(nn.Linear(width, width) for _ in range(2))), loss, device)


def fourier_layers(device):
    x = torch.randn(16, 128, 128, device=device)
    model = _on_meta(fourier_operator.FourierOperator)
    return _training(model, lambda model: fourier_operator.relative_error(model(x), x), device)


def median_stack(device):
    frames = torch.randn(16, 2048, 2048, device=device)
    model = _on_meta(nn.ParameterList, [torch.empty(16, 1, 1, device="meta")])
    return _training(model, lambda gains: (frames * gains[0]).nanmedian(0).values.square().mean(), device)


def _one_op(function, shape, device):
    x = torch.randn(shape, device=device, requires_grad=True)
    # A total that is known from the last step would not be computed again.
    shifts = count(2)

    def step():
        x.grad = None
        total = function(x).sum() + next(shifts)
        total.backward()
        return total.item()

    return step


def _by_edges(name, device, nodes=1_000_000, edges=10_000_000, width=128):
    index = torch.randint(nodes, (edges,), device=device)
    if name == "index_select":
        return _one_op(lambda x: x.index_select(0, index), (nodes, width), device)
    spread = index if name == "index_add" else index[:, None].expand(-1, width)
    return _one_op(lambda x: getattr(x.new_zeros(nodes, width), f"{name}_")(0, spread, x), (edges, width), device)


_IMAGES = (32, 64, 256, 256)
JOBS = {
    "MLP, width 1,024": mlp,
    "MLP, width 32": partial(mlp, width=32, batch=32),
    "GPT-2, bfloat16, length 1,024": partial(gpt2, dtype=torch.bfloat16, length=1024, batch=4),
    "GPT-2, bfloat16, length 4,096": partial(gpt2, dtype=torch.bfloat16, length=4096),
    "GPT-2, float32, length 1,024": partial(gpt2, dtype=torch.float32, length=1024, batch=4),
    "GPT-2, bfloat16, length 4,096, with dropout, clipping and fused AdamW": partial(
        gpt2,
        dtype=torch.bfloat16,
        length=4096,
        dropout=0.1,
        clips=True,
        optimizer=partial(torch.optim.AdamW, fused=True),
    ),
    "U-Net, 4 x 256 x 256": unet,
    "Message passing, 5 million edges x 128": message_passing,
    "Fourier operator, 16 x 128 x 128": fourier_layers,
    "Median stack, 16 x 2048 x 2048": median_stack,
    **{
        f"`{name}`, 10^7 edges x 128": partial(_by_edges, name) for name in ("index_add", "scatter_add", "index_select")
    },
    "Bilinear upsampling, 32 x 64 x 256 x 256": partial(
        _one_op, partial(functional.interpolate, scale_factor=2, mode="bilinear"), _IMAGES
    ),
    "Reflect padding, the same": partial(_one_op, partial(functional.pad, pad=(3,) * 4, mode="reflect"), _IMAGES),
    "`max_pool2d`, the same": partial(_one_op, partial(functional.max_pool2d, kernel_size=3, stride=2), _IMAGES),
    "`topk`, 50 of 8,192 x 50,000": partial(_one_op, lambda x: x.topk(50).values, (8192, 50_000)),
    "`nanmedian`, 16 x 2048 x 2048": partial(_one_op, lambda x: x.nanmedian(0).values, (16, 2048, 2048)),
}
