"""Random ops follow their distributions and torch's seed."""

import pytest
import torch
from scipy import stats

COUNT = 10_000
CONTINUOUS = {
    "uniform_": (lambda x: x.uniform_(-1, 3), stats.uniform(-1, 4)),
    "normal_": (lambda x: x.normal_(2, 3), stats.norm(2, 3)),
    "normal": (lambda x: torch.normal(x + 1, x + 2), stats.norm(1, 2)),
    "randn_like": (torch.randn_like, stats.norm()),
    "exponential_": (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
    "cauchy_": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "log_normal_": (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
    "trunc_normal_": (torch.nn.init.trunc_normal_, stats.truncnorm(-2, 2)),
}
DISCRETE = {
    "bernoulli_": (lambda x: x.bernoulli_(0.2), [0.8, 0.2]),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.7), [0.3, 0.7]),
    "randint": (lambda x: torch.randint(1, 3, x.shape, device=x.device), [0, 0.5, 0.5]),
    "dropout": (lambda x: torch.dropout(x + 1, 0.75, True), [0.75, 0, 0, 0, 0.25]),
    "multinomial": (lambda x: x.new_tensor([1, 0, 3]).multinomial(COUNT, True), [0.25, 0, 0.75]),
    "multinomial once": (lambda x: x.new_tensor([1, 0, 3]).expand(COUNT, 3).multinomial(1), [0.25, 0, 0.75]),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_distribution(remote, name):
    draw, law = CONTINUOUS[name]
    assert stats.kstest(draw(torch.zeros(COUNT, device=remote.device)).cpu(), law.cdf).pvalue > 1e-4


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_distribution(remote, name):
    draw, shares = DISCRETE[name]
    counts = draw(torch.zeros(COUNT, device=remote.device)).flatten().long().bincount()
    assert (counts / COUNT).tolist() == pytest.approx(shares, abs=0.02)


def test_seeds_come_from_torchs_generators(remote):
    def draw(**options):
        return torch.randperm(20, device=remote.device, **options).tolist()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw(generator=torch.Generator().manual_seed(5)) == draw(generator=torch.Generator().manual_seed(5))
    assert draw() == first != second and sorted(first) == list(range(20))
