"""All of `torch.distributions`, with parameters on the device."""

import inspect
from contextlib import suppress

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as dist

import gradwire

COUNT = 20_000
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def spread(x):
    return x.diag() + 0.1


OF_ONE = """Bernoulli Categorical Chi2 ContinuousBernoulli Dirichlet Exponential Geometric HalfCauchy HalfNormal
OneHotCategorical OneHotCategoricalStraightThrough Poisson"""
OF_TWO = """Beta Cauchy Gamma Gumbel InverseGamma Kumaraswamy Laplace LogNormal LogisticNormal Normal Pareto Uniform
VonMises Weibull"""
# Each takes three numbers between 0 and 1.
MAKERS = {
    **{name: getattr(dist, name) for name in OF_ONE.split()},
    **{name: lambda x, name=name: getattr(dist, name)(x, x + 2) for name in OF_TWO.split()},
    "Binomial": lambda x: dist.Binomial(40, x),
    "FisherSnedecor": lambda x: dist.FisherSnedecor(x + 2, x + 5),
    "GeneralizedPareto": lambda x: dist.GeneralizedPareto(x, x, x / 4),
    "Independent": lambda x: dist.Independent(dist.Gamma(x + 1, x), 1),
    "LKJCholesky": lambda x: dist.LKJCholesky(3, x + 1),
    "LowRankMultivariateNormal": lambda x: dist.LowRankMultivariateNormal(x, x[:, None], x),
    "MixtureSameFamily": lambda x: dist.MixtureSameFamily(dist.Categorical(x), dist.Normal(9 * x, x)),
    "Multinomial": lambda x: dist.Multinomial(7, x),
    "MultivariateNormal": lambda x: dist.MultivariateNormal(x, spread(x)),
    "NegativeBinomial": lambda x: dist.NegativeBinomial(9 * x, x),
    "RelaxedBernoulli": lambda x: dist.RelaxedBernoulli(x[0] + 1, x),
    "RelaxedOneHotCategorical": lambda x: dist.RelaxedOneHotCategorical(x[0] + 1, x),
    "StudentT": lambda x: dist.StudentT(x + 3, x, x),
    "TransformedDistribution": lambda x: dist.TransformedDistribution(dist.Beta(x + 1, x + 2), dist.ExpTransform()),
    "Wishart": lambda x: dist.Wishart(x[0] + 5, spread(x)),
}


def test_every_distribution_is_listed():
    kinds = {name for name, kind in inspect.getmembers(dist, inspect.isclass) if issubclass(kind, dist.Distribution)}
    assert kinds - MAKERS.keys() == {"Distribution", "ExponentialFamily"}


def measures(make, x, values):
    """Those that the distribution has, and their gradients."""
    found = {}
    for name, arguments in (("log_prob", [values]), ("cdf", [values]), ("entropy", [])):
        with suppress(NotImplementedError):
            found[name] = getattr(make(x), name)(*arguments)
            found[f"gradient of {name}"] = torch.autograd.grad(found[name].sum(), x)[0]
    return found


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize("name", MAKERS)
def test_a_distribution_is_as_at_home(remote, name):
    # torch's GeneralizedPareto fails in any other type than the default one.
    dtype = torch.float32 if name == "GeneralizedPareto" else torch.float64
    make, home = MAKERS[name], torch.tensor([0.2, 0.45, 0.7], dtype=dtype, requires_grad=True)
    x, count = remote.put(home), 2_000
    drawn, expected = make(x).sample((count,)), make(home).sample((count,))
    assert (drawn.device, drawn.dtype, drawn.shape) == (remote.device, expected.dtype, expected.shape)
    for ours, theirs in zip(drawn.cpu().reshape(count, -1).T, expected.reshape(count, -1).T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-5
    torch.testing.assert_close(remote.get(measures(make, x, drawn[:9])), measures(make, home, drawn[:9].cpu()))
    if make(home).has_rsample:
        # The means of 12 gradients agree to within five standard errors.
        ours, theirs = (remote.get([slope_of_a_mean(make, each) for _ in range(12)]) for each in (x, home))
        ours, theirs = torch.stack(ours), torch.stack(theirs)
        assert ((ours.mean(0) - theirs.mean(0)).abs() <= 1.5 * (ours.var(0) + theirs.var(0)).sqrt() + 1e-12).all()


def slope_of_a_mean(make, x):
    law = make(x)
    # On any device, torch's retries for several Wishart draws overwrite a mask that their gradient needs.
    drawn = law.rsample((1000,), *[0] * isinstance(law, dist.Wishart))
    return torch.autograd.grad(drawn.atan().cumsum(-1).mean(), x)[0]


def full(remote, value, dtype, count=COUNT):
    return torch.full((count,), value, dtype=dtype, device=remote.device)


def assert_follows(drawn, law, dtype):
    """At quantiles far into both tails, to within five standard errors and the rounding of the type."""
    assert drawn.dtype is dtype
    found, limits = drawn.cpu().double().numpy(), torch.finfo(dtype)
    points = law.ppf([1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999])
    for point in points[(points == 0) & hasattr(law.dist, "pmf") | (points > limits.tiny)]:
        low, high = law.cdf(point * (1 - limits.eps)), law.cdf(point * (1 + limits.eps))
        error = 5 * np.sqrt(max(low * (1 - low), high * (1 - high)) / len(found))
        assert low - error <= (found <= point).mean() <= high + error, point


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_samplers_follow_their_laws_in_each_type(remote, dtype):
    def rounded(value):
        return torch.tensor(value, dtype=dtype).item()

    is_wide = dtype is not torch.float16
    for shape in (2**-5, 0.5, 1, 7.5, 4096):
        assert_follows(torch._standard_gamma(full(remote, shape, dtype)), stats.gamma(shape), dtype)
    for rate in (2**-6, 3, 10, 4096, *[2**29, 2**33] * is_wide):
        assert_follows(torch.poisson(full(remote, rate, dtype)), stats.poisson(rate), dtype)
    for count, chance in ((1, 0.25), (16, 0.875), (256, 0.5), (4096, 2**-10), *[(2**30, 0.25)] * is_wide):
        drawn = torch.binomial(full(remote, count, dtype), full(remote, chance, dtype))
        assert_follows(drawn, stats.binom(count, chance), dtype)
    for a, b in ((0.5, 3), (0.02, 0.05), (200, 100)):
        drawn = dist.Beta(full(remote, a, dtype), full(remote, b, dtype)).sample()
        assert_follows(drawn, stats.beta(rounded(a), rounded(b)), dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_draw_leaves_its_support(remote, dtype):
    small = full(remote, 1e-3, dtype)
    assert torch._standard_gamma(small).min() == torch.finfo(dtype).tiny
    shares = dist.Dirichlet(small.view(-1, 4)).sample()
    assert shares.min() > 0 and shares.max() < 1
    assert torch.poisson(small.new_tensor([0, torch.inf])).tolist() == [0, torch.inf]
    counts, chances = small.new_tensor([[5, 5, 0, torch.nan, 5], [0, 1, 0.5, 0.25, torch.nan]])
    np.testing.assert_array_equal(torch.binomial(counts, chances).tolist(), [0, 5, 0, np.nan, np.nan])


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_a_draws_gradient_is_the_cpus_for_that_draw(remote, dtype):
    home = torch.logspace(-1, 2, 60, dtype=dtype).view(20, 3)
    x, cotangent = remote.put(home).requires_grad_(), torch.randn_like(home)
    drawn = torch._standard_gamma(x)
    (found,) = torch.autograd.grad(drawn, x, remote.put(cotangent))
    torch.testing.assert_close(found.cpu(), cotangent * torch._standard_gamma_grad(home, remote.get(drawn)))
    drawn = dist.Dirichlet(x).rsample()
    (found,) = torch.autograd.grad(drawn, x, remote.put(cotangent))
    torch.testing.assert_close(found.cpu(), dist.dirichlet._Dirichlet_backward(remote.get(drawn), home, cotangent))


SAMPLERS = {
    "gamma": torch._standard_gamma,
    "dirichlet": torch._sample_dirichlet,
    "poisson": torch.poisson,
    "binomial": lambda x, generator: torch.binomial(x, x / 100, generator),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_draw_follows_its_generator_whatever_the_strides(remote, name):
    def draw(x, seed):
        return SAMPLERS[name](x, torch.Generator().manual_seed(seed)).tolist()

    x, state = remote.put(torch.arange(20.0, 68).view(6, 8)), torch.get_rng_state()
    assert draw(x, 1) == draw(x.t().contiguous().t(), 1) != draw(x, 2)
    assert torch.equal(torch.get_rng_state(), state)


def test_draws_come_back_the_same_after_the_servers_death(own_server, client, no_checkpoints):
    x = client.put(torch.arange(20.0, 68).view(6, 8))
    drawn = torch.stack([sampler(x, None) for sampler in SAMPLERS.values()])
    # Only a digest is read, so that the client has no copy to restore.
    weights = client.put(torch.randn(drawn.shape, dtype=torch.float64))
    before = (drawn * weights).sum((1, 2)).tolist()
    own_server.restart()
    assert (weights * drawn).sum((1, 2)).tolist() == before


def test_bad_parameters_are_refused(remote):
    x = remote.put(torch.tensor([1.0, -1.0]))
    for rates in (x, x.sqrt()):
        with pytest.raises(gradwire.InvalidArgument, match="rate must be 0 or more"):
            torch.poisson(rates).cpu()
    with pytest.raises(NotImplementedError, match="int64"):
        torch.poisson(x.long())
    with pytest.raises(RuntimeError, match="expected one type"):
        torch.binomial(x, x.double())
