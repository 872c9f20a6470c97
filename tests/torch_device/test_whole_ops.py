"""The layers that are one op on the server, beside the same layers at home."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

LABELS = torch.tensor([[[1, 3], [-100, 0], [2, 2]]] * 3)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def only_a_bias():
    layer = nn.LayerNorm(2)
    layer.weight = None
    return layer


LAYERS = {
    "linear": lambda: nn.Linear(2, 5),
    "convolution": lambda: nn.Conv2d(4, 3, 2, padding=1, padding_mode="reflect"),
    "layer norm": lambda: nn.LayerNorm((3, 2)),
    "layer norm without a bias": lambda: nn.LayerNorm((3, 2), bias=False),
    "layer norm without a weight": only_a_bias,
    "rms norm": lambda: nn.RMSNorm((3, 2), 1e-3),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "batch norm": lambda: nn.BatchNorm2d(4, momentum=None),
    "batch norm in evaluation": lambda: nn.BatchNorm2d(4).eval(),
    "instance norm": lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    **{
        name: getattr(nn, name)
        for name in [
            "ReLU",
            "ReLU6",
            "LeakyReLU",
            "ELU",
            "SELU",
            "GELU",
            "SiLU",
            "Mish",
            "Hardswish",
            "Sigmoid",
            "Tanh",
        ]
    },
    "ELU in place": lambda: nn.Sequential(nn.Linear(2, 2), nn.ELU(inplace=True)),
    "softmax": lambda: nn.Softmax(1),
    "max pool": lambda: nn.MaxPool2d(2, 1, 1),
    "max pool in three dims": lambda: nn.MaxPool3d(2, 1),
    "bilinear": lambda: nn.Upsample(scale_factor=(2.5, 1.5), mode="bilinear"),
    "bicubic": lambda: nn.Upsample((5, 7), mode="bicubic", align_corners=True),
    "nearest": lambda: nn.Upsample(scale_factor=2),
    "replicate": lambda: nn.ReplicationPad2d((3, 1, -1, 2)),
    "topk": lambda: Applying(lambda x: x.topk(2, 1).values),
    "cross entropy": lambda: Applying(lambda x: functional.cross_entropy(x, LABELS.to(x.device))),
    "weighted cross entropy": lambda: Applying(
        lambda x: functional.cross_entropy(x, LABELS.to(x.device), x.new_tensor([1, 2, 3, 4]), label_smoothing=0.1)
    ),
}


def derivatives(order, layer, x):
    """The result, the gradients of each order in turn, and the layer's buffers."""
    leaves = [x.requires_grad_(), *layer.parameters()]
    found = [layer(x)]
    for _ in range(order):
        total = sum((each * each.detach().cos()).sum() for each in found[-len(leaves) :])
        found += torch.autograd.grad(total + 0 * x.square().sum(), leaves, create_graph=True, materialize_grads=True)
    return [each.detach() for each in (*found, *layer.buffers())]


def randomised(layer):
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return layer


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_two_derivatives_are_those_at_home(alike, name):
    # torch's own formula for this second derivative fails.
    order = 1 if name == "layer norm without a weight" else 2
    alike(partial(derivatives, order), randomised(LAYERS[name]()).double(), torch.randn(3, 4, 3, 2).double())


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_layer_in_a_half_type_follows_single_precision(remote, name, dtype):
    def gradient(layer, x, weights):
        result = layer(x.requires_grad_())
        return result.detach(), *torch.autograd.grad((result * weights[: result.numel()].view_as(result)).sum(), x)

    layer, weights = randomised(LAYERS[name]()).to(dtype), torch.randn(1000).to(dtype)
    x = ((torch.randperm(72) - 35.5) / 16).to(dtype).view(3, 4, 3, 2)
    expected = gradient(deepcopy(layer).float(), x.float(), weights.float())
    for found, wanted in zip(remote.get(gradient(*remote.put((layer, x, weights)))), expected, strict=True):
        assert found.dtype == dtype
        torch.testing.assert_close(found.float(), wanted, rtol=0, atol=4 * torch.finfo(dtype).eps * wanted.abs().max())


def test_dropout_keeps_its_operands_order_in_memory(remote):
    x = remote.put(torch.randn(4, 2, 6)).transpose(0, 1)
    assert functional.dropout(x).stride() == x.stride()


def test_dropout_keeps_its_share_and_its_mask(remote):
    x = remote.put(torch.ones(200, 100)).requires_grad_()
    torch.manual_seed(1)
    dropped = functional.dropout(x, 0.2)
    dropped.sum().backward()
    assert dropped.unique().tolist() == [0, 1.25] and torch.equal(x.grad, dropped)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    # Checkpointing draws again from the same seed, for an operand that may lie otherwise in the server's memory.
    torch.manual_seed(1)
    assert torch.equal(functional.dropout(x.new_ones(100, 201)[:, 1:].T.contiguous(), 0.2), dropped)


@pytest.mark.parametrize("shape", [(4, 3), (2, 4, 3)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_linear_layer_as_one_op_has_every_kind_of_gradient(alike, shape, has_bias):
    def gradients(*operands):
        operands = [x.requires_grad_() for x in operands]
        found = []
        for _ in range(4):
            y = torch.nn.functional.linear(*operands)
            found += torch.autograd.grad(y.sum() + y.sin().sum(), operands, retain_graph=True)
        first = torch.autograd.grad(y.sin().sum(), operands, create_graph=True)
        second = torch.autograd.grad(sum(x.square().sum() for x in first), operands, retain_graph=True)
        return found, second, torch.autograd.grad(y, operands, torch.stack([y, -y]).detach(), is_grads_batched=True)

    alike(gradients, torch.randn(shape), torch.randn(5, 3), *[torch.randn(5)] * has_bias)


def test_a_frozen_linear_layer_does_not_save_its_input(alike):
    def gradient(x, weight):
        hidden = x.requires_grad_() * 2
        y = torch.nn.functional.linear(hidden, weight)
        hidden.add_(1)
        return torch.autograd.grad(y.sum(), x)

    alike(gradient, torch.randn(4, 3), torch.randn(5, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("window", [(2,), (3, 2, 1), (2, 3, 1, 2, True)])
def test_max_pool_of_many_channels_picks_the_same_among_ties_and_nans(remote, dtype, window):
    torch.manual_seed(0)
    choices = torch.tensor([0.0, -0.0, 1.0, -torch.inf, -torch.inf, -torch.inf, -torch.inf, torch.nan], dtype=dtype)
    x = choices[torch.randint(8, (11, 19, 40, 37))]
    found, expected = (functional.max_pool2d_with_indices(each, *window) for each in (remote.put(x), x))
    torch.testing.assert_close(remote.get(found), expected, rtol=0, atol=0, equal_nan=True)


def test_linear_takes_a_sparse_cotangent(remote):
    def gradients(x, weight, index):
        return torch.autograd.grad(functional.linear(x, weight).gather(1, index, sparse_grad=True).sum(), (x, weight))

    given = torch.randn(2, 4, requires_grad=True), torch.randn(5, 4, requires_grad=True), torch.tensor([[0], [2]])
    for _ in range(4):
        torch.testing.assert_close(remote.get(gradients(*remote.put(given))), gradients(*given))
