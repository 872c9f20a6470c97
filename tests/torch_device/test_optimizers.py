"""Optimizers work on lists of tensors, as they do on CUDA."""

from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.utils._python_dispatch import TorchDispatchMode

OPTIMIZERS = {
    **{
        name: getattr(optim, name)
        for name in ["Adam", "AdamW", "Adamax", "Adadelta", "Adagrad", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
    },
    "SGD": partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
    "Adam with every option": partial(optim.Adam, lr=torch.tensor(0.1), amsgrad=True, maximize=True, weight_decay=0.1),
    "fused Adam": partial(optim.Adam, lr=0.1, amsgrad=True, weight_decay=0.1, fused=True),
    "fused AdamW": partial(optim.AdamW, lr=torch.tensor(0.1), maximize=True, fused=True),
    "fused SGD": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.1, weight_decay=0.01, fused=True),
    "fused SGD without momentum": partial(optim.SGD, lr=0.1, maximize=True, fused=True),
    "fused Adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1, weight_decay=0.01, fused=True),
}


def network():
    convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    return nn.Sequential(convolution, nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)).double()


def trained(make_optimizer, model, x):
    optimizer = make_optimizer(model.parameters())
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        loss.item()
    return [parameter.detach() for parameter in model.parameters()]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_follows_its_run_at_home(alike, name):
    alike(partial(trained, OPTIMIZERS[name]), network(), torch.randn(5, 2, 3, 3).double(), rtol=1e-5, atol=1e-6)


class Names(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def test_lists_are_the_default(remote):
    model, x = remote.put((network(), torch.randn(5, 2, 3, 3).double()))
    with Names() as names:
        trained(optim.AdamW, model, x)
    assert {"_foreach_addcdiv_", "_foreach_norm"} <= set(names.seen) and "addcdiv_" not in names.seen


@pytest.mark.parametrize("fused", [None, True])
def test_more_parameters_than_one_op_takes(alike, fused):
    def stepped(parameters):
        for parameter in parameters:
            parameter.grad = parameter.detach().cos()
        optim.Adam(parameters, fused=fused).step()
        return torch.cat(list(parameters)).detach()

    alike(stepped, nn.ParameterList(torch.randn(1100, 2).unbind()))


@pytest.mark.parametrize("fused", [None, True])
def test_backward_notices_a_step_since_forward(remote, fused):
    weight = remote.put(nn.Parameter(torch.ones(3)))
    weight.grad, loss = torch.ones_like(weight), weight.square().sum()
    optim.Adam([weight], fused=fused).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("found_inf", [0.0, 1.0])
def test_a_fused_step_unscales_and_skips_as_a_scaler_asks(alike, found_inf):
    def stepped(weight):
        weight.grad, optimizer = 8 * weight.detach().cos(), optim.SGD([weight], lr=0.5, fused=True)
        optimizer.grad_scale, optimizer.found_inf = weight.new_tensor(8), weight.new_tensor(found_inf)
        optimizer.step()
        return weight.detach()

    alike(stepped, nn.Parameter(torch.randn(3)))


def test_lists_that_one_op_cannot_take_go_one_by_one(alike):
    def written(x, counts):
        torch._foreach_add_([x, x, x[0]], 1)
        torch._foreach_mul_([counts, x], 2)
        y = x.cos()
        torch._foreach_add_([x, y], [y, x])
        x *= y
        return x, counts, torch._foreach_add([x, x[0]], [x[0], x[1, 0]]), torch._foreach_mul([x], 1e300)

    alike(written, torch.randn(2, 3), torch.arange(3))


def test_a_step_leaves_what_else_holds_the_old_values(remote):
    weight = remote.put(nn.Parameter(torch.ones(100_000)))
    optimizer = optim.SGD([weight], lr=1)
    for value in (1, 0, -1):
        before, weight.grad = weight.detach().clone(), torch.ones_like(weight)
        optimizer.step()
        assert (before.mean().item(), weight.mean().item()) == (value, value - 1)


@pytest.mark.parametrize("fused", [None, True])
def test_a_step_in_place_ends_what_the_server_remembered_of_the_old_values(alike, fused):
    """Edge weights remember their transposed order."""

    def gradients(weights, edges, x):
        optimizer, found = optim.Adam([weights], lr=0.5, fused=fused), []
        for _ in range(4):
            product = torch.sparse_coo_tensor(edges, weights.detach(), (4, 4), is_coalesced=True) @ x
            found.append(torch.autograd.grad(product.sum(), x)[0])
            found[-1].sum().item()
            del product
            weights.grad = torch.ones_like(weights)
            optimizer.step()
            weights.sum().item()
        return found

    alike(gradients, nn.Parameter(torch.randn(16)), torch.ones(4, 4).nonzero().T, torch.randn(4, 2, requires_grad=True))


def test_an_op_on_lists_overwrites_only_results_that_nothing_else_reads(alike):
    def run(x, y):
        viewed, read_twice, kept, spent = (torch._foreach_mul([x, y], factor) for factor in (2.0, 3.0, 4.0, 5.0))
        view = viewed[0].t()
        sums = [torch._foreach_add(each, 1.0) for each in (viewed, read_twice, kept, spent)]
        return view + 1, torch._foreach_neg(read_twice), kept, sums

    alike(run, torch.randn(2, 3), torch.randn(4))
