"""Random numbers are those of torch's generator for the same seed. test_draws.py checks their distributions."""

import numpy as np
import torch

from tests.ops.operands import TYPES, D
from tests.ops.table.row import Row, Sample, applied, float_row
from tests.support.servers import DEVICE

SEEDS = (torch.int32, torch.int64)


def draw(name, function, gives, sample):
    def reference(seed, *args, **options):
        generator = torch.Generator(DEVICE).manual_seed(int(seed))
        return function(*args, **options, generator=generator, device=DEVICE).cpu()

    others = tuple(dtype for dtype in TYPES if dtype not in SEEDS)
    refusals = [(Sample(D(2), *sample.args[1:], **sample.kwargs), "seed must be one")]
    return Row(name, reference, [sample], refusals, lambda _: gives, others, method=applied(name))


def bernoulli(chance, shape, generator, device):
    return torch.empty(shape, dtype=torch.bool, device=device).bernoulli_(chance, generator=generator)


def by_parameters(name, function, *parameters):
    def drawn(*arrays, generator, device):
        return function(*[torch.tensor(x, device=device) for x in np.broadcast_arrays(*arrays)], generator)

    return draw(name, drawn, torch.float64, Sample(D(), *parameters))


def slope(name, function, *operands):
    def reference(*operands):
        return function(*torch.broadcast_tensors(*map(torch.as_tensor, operands))).detach()

    return float_row(name, reference, [Sample(*operands)], method=applied, is_differentiable=False)


def dropped(name):
    """Where the mask is false the result is zero, so this gives the same whatever was drawn."""

    def method(remote, x, seed, p):
        kept, mask = remote._apply(name, x, seed, p=p)
        return remote.where(mask, kept, remote.add(kept, remote.div(x, 1 - p)))

    return method


ROWS = [
    float_row(
        "dropout",
        lambda x, seed, p: x / (1 - p),
        [Sample(D(4, 9), 5, p=0.5)],
        [(Sample(D(3), 5, p=1.0), "p is 1")],
        dropped,
    ),
    draw("random.uniform", lambda shape, **how: torch.rand(shape, **how), torch.float32, Sample(D(), shape=(3, 4))),
    draw("random.normal", lambda shape, **how: torch.randn(shape, **how), torch.float32, Sample(D(), shape=(3, 4))),
    draw(
        "random.integers",
        lambda shape, low, high, **how: torch.randint(low, high, shape, **how),
        torch.int64,
        Sample(D(), shape=(9,), low=-3, high=50),
    ),
    draw("random.permutation", lambda length, **how: torch.randperm(length, **how), torch.int64, Sample(D(), length=9)),
    draw("random.bernoulli", bernoulli, torch.bool, Sample(D(), 0.3, shape=(40,))),
    by_parameters("random.gamma", torch._standard_gamma, np.linspace(0.1, 9, 12).reshape(3, 4)),
    by_parameters("random.poisson", torch.poisson, np.linspace(0, 99, 12)),
    by_parameters("random.binomial", torch.binomial, np.array([[5.0], [500.0]]), np.linspace(0, 1, 9)),
    slope("gamma_slope", torch._standard_gamma_grad, D(3, 1, values="positive"), D(4, values="positive")),
    slope(
        "dirichlet_slope",
        torch._dirichlet_grad,
        D(3, 1, values="share"),
        *[D(4, values=each) for each in ("share", "above one")],
    ),
]
