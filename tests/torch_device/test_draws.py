"""Random ops follow their distributions and torch's seed."""

import pytest
import torch
from scipy import stats

COUNT = 200_000
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
# Each takes zeros. The second is the exact law, where there is a simple one.
DRAWS = {
    "rand_like": (torch.rand_like, None),
    "uniform_": (lambda x: x.uniform_(-1, 3), stats.uniform(-1, 4)),
    "uniform_ near 0": (lambda x: x.uniform_(-0.01, 0.01), None),
    "normal_": (lambda x: x.normal_(2, 3), stats.norm(2, 3)),
    "normal": (lambda x: torch.normal(x + 1, x + 2), stats.norm(1, 2)),
    "randn_like": (torch.randn_like, stats.norm()),
    "exponential_": (lambda x: x.exponential_(4), stats.expon(scale=0.25)),
    "its logarithm": (lambda x: -x.exponential_().log(), stats.gumbel_r()),
    "cauchy_": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "log_normal_": (lambda x: x.log_normal_(0, 0.5), stats.lognorm(0.5)),
    "geometric_": (lambda x: x.geometric_(0.01), None),
    "trunc_normal_": (torch.nn.init.trunc_normal_, stats.truncnorm(-2, 2)),
    "random_": (lambda x: x.random_(), None),
    "random_ to": (lambda x: x.random_(200), None),
    "randint_like": (lambda x: torch.randint_like(x, -100, 50), None),
    "bernoulli_": (lambda x: x.bernoulli_(0.2), None),
    "a rare bernoulli": (lambda x: torch.bernoulli(x + 0.001), None),
    "dropout": (lambda x: torch.dropout(x + 1, 0.75, True), None),
    "alpha_dropout": (lambda x: torch.alpha_dropout(x + 1, 0.25, True), None),
    "rrelu": (lambda x: torch.rrelu(x - 1, training=True), None),
    "multinomial": (lambda x: x.new_tensor([1, 0, 3, 0.004]).multinomial(COUNT, True), None),
    "multinomial once": (lambda x: x.new_tensor([1, 0, 3, 0.004]).expand(COUNT, 4).multinomial(1), None),
}
OF_INTEGERS = ["random_", "random_ to", "bernoulli_", "geometric_"]
CASES = [(name, dtype) for name in DRAWS for dtype in FLOATS if (name, dtype) != ("rrelu", torch.float16)]
CASES += [(name, dtype) for name in OF_INTEGERS for dtype in (torch.uint8, torch.int16, torch.int32, torch.int64)]
CASES += [(name, torch.complex64) for name in ("rand_like", "uniform_", "normal_", "randn_like")]
if torch.__version__ < "2.13":
    # torch's own Python takes `erfinv` of a half uniform there, which magnifies each device's way of rounding it.
    CASES = [(name, dtype) for name, dtype in CASES if name != "trunc_normal_" or dtype not in FLOATS[:2]]
SHARES = torch.tensor([1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999], dtype=torch.float64)


def numbers(x):
    x = x.cpu()
    return (torch.view_as_real(x) if x.is_complex() else x).double().flatten()


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_a_draw_has_torchs_range_moments_and_tails(remote, name, dtype):
    draw, law = DRAWS[name]
    on_device = draw(torch.zeros(COUNT, dtype=dtype, device=remote.device))
    # torch 2.11 makes bfloat16 normals from bfloat16 uniforms, which cuts off their tails.
    is_coarse = dtype is torch.bfloat16 and name in ("normal_", "normal", "randn_like")
    at_home = draw(torch.zeros(COUNT)).to(dtype) if is_coarse else draw(torch.zeros(COUNT, dtype=dtype))
    assert on_device.dtype is at_home.dtype
    found, expected = numbers(on_device), numbers(at_home)
    if law and dtype in (torch.float32, torch.float64):
        assert stats.kstest(found, law.cdf).pvalue > 1e-4
    # Each quantile lies between torch's at shares that are five standard errors to either side, or one rounding off.
    errors = 5 * (2 * SHARES * (1 - SHARES) / COUNT).sqrt()
    low, high = (expected.quantile((SHARES + side * errors).clamp(0, 1)) for side in (-1, 1))
    rounding = 2 * torch.finfo(dtype).eps * expected.abs().median() if dtype.is_floating_point else 0
    quantiles, is_inner = found.quantile(SHARES), (errors < SHARES) & (SHARES + errors < 1)
    assert ((low - rounding <= quantiles) & (quantiles <= high + rounding))[is_inner].all(), (low, quantiles, high)
    for tail in (
        lambda x: x <= expected.quantile(1e-4) - rounding,
        lambda x: x >= expected.quantile(1 - 1e-4) + rounding,
    ):
        ours, theirs = tail(found).sum(), tail(expected).sum()
        assert abs(ours - theirs) <= 6 * (ours + theirs).sqrt() + 0.6 * theirs * (dtype in FLOATS[:2]), (ours, theirs)
    if name != "cauchy_":
        spread = expected.std()
        assert abs(found.mean() - expected.mean()) <= 7 * spread / COUNT**0.5 + rounding
        assert found.std().item() == pytest.approx(spread.item(), rel=0.2 if "rare" in name else 0.02)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_no_draw_leaves_its_range(remote, dtype):
    x = torch.zeros(COUNT, dtype=dtype, device=remote.device)
    for drawn, low, high in [
        (torch.rand_like(x), 0, 1),
        (x.clone().uniform_(2, 3), 2, 3),
        (x.random_(-9, 256), -9, 256),
    ]:
        assert low <= drawn.min() and drawn.max() < high
    assert x.exponential_().min() > 0 and x.geometric_(0.9).min() == 1 and x.log_normal_().min() > 0


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gumbel_softmax_lets_no_unlikely_class_win(remote, dtype):
    logits = torch.full((200, 1000), -20, dtype=dtype, device=remote.device)
    logits[:, 0] = 0
    assert not torch.nn.functional.gumbel_softmax(logits, hard=True).argmax(1).any()


def test_seeds_come_from_torchs_generators(remote):
    def draw(**options):
        return torch.randperm(20, device=remote.device, **options).tolist()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw(generator=torch.Generator().manual_seed(5)) == draw(generator=torch.Generator().manual_seed(5))
    assert draw() == first != second and sorted(first) == list(range(20))
