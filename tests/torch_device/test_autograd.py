"""torch's autograd and the tools built on it."""

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 2))


OPTIMIZERS = {
    **{name: {} for name in ("Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop", "LBFGS")},
    "Adam": {"amsgrad": True, "weight_decay": 0.1},
    "AdamW": {"foreach": True},
    "RMSprop": {"momentum": 0.9, "centered": True},
    "SGD": {"momentum": 0.9, "nesterov": True},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_with_a_schedule(alike, name):
    def train(model, x):
        options = {"max_iter": 2} if name == "LBFGS" else OPTIMIZERS[name]
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.05, **options)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def closure():
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
            schedule.step()
        return model.state_dict()

    alike(train, network(), torch.randn(5, 3), atol=1e-4, rtol=1e-3)


def test_clipping_takes_no_round_trip(alike, round_trips):
    def clip(model, x):
        model(x).sum().backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        return norm, [parameter.grad for parameter in model.parameters()]

    alike(clip, network(), torch.randn(5, 3))
    assert round_trips() == 1


def test_hooks_on_tensors_and_modules(alike):
    def run(model, x):
        seen = []
        model[0].register_forward_hook(lambda module, args, output: output * 2)
        model[3].register_full_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0]))
        model[0].weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad))
        x.register_hook(torch.neg)
        output = model(x)
        output.retain_grad()
        output.square().sum().backward()
        assert len(seen) == 2
        return seen, x.grad, output.grad

    alike(run, network(), leaf(5, 3))


def test_an_exception_in_a_hook_reaches_the_caller_and_breaks_nothing(remote):
    def fail(gradient):
        raise KeyError("from the hook")

    x = remote.put(torch.ones(2, requires_grad=True))
    doubled = x * 2
    doubled.register_hook(fail)
    with pytest.raises(KeyError, match="from the hook"):
        doubled.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * (ctx.saved_tensors[0].abs() < 1)


def test_a_custom_function(alike):
    alike(lambda x: torch.autograd.grad((StraightThrough.apply(x) * x).sum(), x), leaf(9))


def test_double_backward_of_a_gradient_penalty(alike):
    def penalise(critic, x):
        (slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        return critic[0].weight.grad, x.grad

    layers = nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.SiLU(), nn.AvgPool2d(2), nn.BatchNorm2d(4), nn.Tanh()
    alike(penalise, nn.Sequential(*layers, nn.MaxPool2d(2)), leaf(3, 1, 6, 6), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_again(remote, use_reentrant):
    x = remote.put(torch.ones(200, requires_grad=True))
    kept = checkpoint(lambda x: nn.functional.dropout(x * x, 0.5), x, use_reentrant=use_reentrant)
    kept.sum().backward()
    assert 50 < kept.count_nonzero() < 150 and torch.equal(x.grad, 2 * kept)


def curve(x):
    return (x.sin() * x.flip(0).softmax(0)).square().sum()


TRANSFORMS = {
    "grad": func.grad(curve),
    "vmap": lambda x: func.vmap(func.grad(curve))(x.view(2, 3)),
    "jvp": lambda x: func.jvp(curve, (x,), (x.cos(),)),
    "hessian": func.hessian(curve),
    "jacrev": func.jacrev(torch.fft.fftshift),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_of_torch_func(alike, name):
    alike(TRANSFORMS[name], torch.randn(6))


def test_gradients_for_each_sample(alike):
    def each(model, x):
        loss = func.grad(lambda weights, row: func.functional_call(model, weights, (row,)).square().sum())
        return func.vmap(loss, (None, 0))({name: weight.detach() for name, weight in model.named_parameters()}, x)

    alike(each, network(), torch.randn(5, 3))


def test_forward_mode(alike):
    def tangent(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(curve(forward_ad.make_dual(x, x.cos())[1:])).tangent

    alike(tangent, torch.randn(6))


def test_inference_mode(alike):
    alike(torch.inference_mode()(lambda model, x: model(x.t().t()).reshape(-1).add_(1)), network(), torch.randn(5, 3))


def test_a_write_to_a_saved_tensor_is_caught(remote):
    x = remote.put(leaf(3)).exp()
    x[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


def test_assigning_to_data(alike):
    def assign(model):
        model.weight.data = model.weight.data.t() * 2
        model.bias.data[0] += 1
        return model.state_dict()

    alike(assign, nn.Linear(2, 3))


def test_torch_compile_leaves_the_device_to_itself(alike):
    alike(torch.compile(lambda x: (x * 2).relu().sum(), backend="eager"), torch.randn(4))


LAYERS = {
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), lambda: leaf(2, 5, 8)),
    "GRU": (lambda: nn.GRU(3, 4, 2, bidirectional=True), lambda: leaf(4, 2, 3)),
    "embedding": (lambda: nn.Embedding(5, 3, padding_idx=1, max_norm=1), lambda: torch.randint(5, (2, 6))),
    "bag": (lambda: nn.EmbeddingBag(5, 3), lambda: torch.randint(5, (2, 6))),
    "upsampling": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(2, 2, 3, 2),
            nn.InstanceNorm2d(2, track_running_stats=True),
            nn.Upsample(9, mode="bilinear"),
        ),
        lambda: leaf(2, 2, 3, 3),
    ),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)), lambda: leaf(2, 2, 5)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_with_its_gradients_and_state(alike, name):
    def run(layer, x):
        output = layer.double()(x.double() if x.is_floating_point() else x)
        output = output[0] if isinstance(output, tuple) else output
        output.flatten().cumsum(0).sin().sum().backward()
        return output, [parameter.grad for parameter in layer.parameters()], layer.state_dict()

    alike(run, *(make() for make in LAYERS[name]))


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: torch.nn.functional.layer_norm(x, (4,)),
        lambda x: torch.nn.functional.group_norm(x, 1),
        lambda x: torch.nn.functional.batch_norm(x, None, None, training=True),
    ],
    ids=["layer", "group", "batch"],
)
def test_a_norm_in_half_precision_has_a_gradient_though_its_variance_overflows(remote, normalise):
    def gradient(x, weights):
        return torch.autograd.grad((normalise(x.requires_grad_()) * weights).sum(), x)[0]

    x, weights = (1000 * torch.randn(2, 5, 4)).half()
    found = remote.get(gradient(*remote.put((x, weights))))
    torch.testing.assert_close(found, gradient(x.double(), weights.double()).half(), rtol=2e-3, atol=1e-4)


def test_the_first_of_a_bags_equal_maxima_gets_the_gradient(alike):
    def run(table, index, offsets):
        bags = torch.nn.functional.embedding_bag(index, table, offsets, mode="max")
        return bags, torch.autograd.grad(bags.sum(), table)

    alike(run, torch.ones(3, 2, requires_grad=True), torch.tensor([1, 0, 2]), torch.tensor([0, 0, 2]))


@pytest.mark.parametrize("name", ["gru", "attention", "median"])
def test_whole_ops_take_a_batch_of_cotangents(remote, name):
    def jacobians(layer, x, median):
        function = {
            "gru": lambda x: layer(x)[0],
            "attention": lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x),
            "median": lambda x: median(x, 0)[0].square(),
        }[name]
        y = function(x).flatten()
        mapped = torch.vmap(lambda row: torch.autograd.grad(y, x, row, retain_graph=True)[0])
        return mapped(torch.eye(len(y), device=x.device)), torch.autograd.functional.jacobian(
            function, x, vectorize=True
        )

    layer, x = torch.nn.GRU(2, 2), torch.randn(3, 2, 2, requires_grad=True)
    expected = jacobians(layer, x, torch.nanmedian)
    found = jacobians(*remote.put((layer, x)), lambda x, dim: [remote.nanmedian(x, dim)])
    torch.testing.assert_close(remote.get(found), expected)


def test_a_second_derivative_through_only_the_gradient_of_prelus_weight(remote):
    x, weight = (each.requires_grad_() for each in remote.put((torch.tensor([[-2.0, 3], [-1, -4]]), torch.ones(2))))
    (slope,) = torch.autograd.grad(torch.prelu(x, weight).square().sum(), weight, create_graph=True)
    # The slope is twice the weight times the sum of the negative values' squares.
    for_x, for_weight = torch.autograd.grad(slope.sum(), (x, weight))
    assert for_x.tolist() == [[-8, 0], [-4, -16]] and for_weight.tolist() == [10, 32]
