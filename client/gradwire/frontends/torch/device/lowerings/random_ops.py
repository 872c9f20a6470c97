"""Random ops. Each takes a seed from torch's CPU generator, so `manual_seed` and checkpointing work as usual."""

import math
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from gradwire.frontends.torch import generators
from gradwire.frontends.torch.device.geometry import strides_like
from gradwire.frontends.torch.device.lowerings.factories import check_options, constant
from gradwire.frontends.torch.device.lowerings.table import Ints, TensorOrNumber, cast, check_same_type, element, lowers
from gradwire.frontends.torch.device.recording import make, pointwise, run, run_all
from gradwire.frontends.torch.device.tensor import with_strides
from gradwire.frontends.torch.torch_dense import dtype_of
from gradwire.graph import watching
from gradwire.local.draws import take_seed

_UNUSED = Generator()


def draw_seed(generator: Generator | None) -> int:
    return int(torch.randint(2**63 - 1, (), generator=generator or generators.default, device="cpu"))


def new_seed(generator: Generator | None = None) -> int:
    return watching.drawn(partial(take_seed, generator, partial(draw_seed, generator)))


def _draw(
    device: torch.device, distribution: str, generator: Generator | None, *operands: Any, **attributes: Any
) -> Tensor:
    return make(device, f"random.{distribution}", new_seed(generator), *operands, **attributes)


def _floats(
    distribution: str,
    shape: Ints,
    *,
    device: Any,
    dtype: Any = None,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    check_options(**options)
    return _draw(
        device, distribution, generator, shape=tuple(shape), dtype=dtype_of(dtype or torch.get_default_dtype())
    )


lowers("rand", "rand.generator", as_kernel=True)(partial(_floats, "uniform"))
lowers("randn", "randn.generator", as_kernel=True)(partial(_floats, "normal"))


def _like(distribution: str, x: Tensor, generator: Generator | None) -> Tensor:
    """Draws for each element of `x`, in single precision at least. A half type is too coarse to be transformed."""
    if not (x.is_floating_point() or x.is_complex()):
        raise NotImplementedError(f"this distribution is not implemented for {x.dtype}")
    return _floats(
        distribution, x.shape, device=x.device, dtype=torch.promote_types(x.dtype, torch.float32), generator=generator
    )


def _fractions(x: Tensor, generator: Generator | None) -> Tensor:
    """Uniform in double precision, as on the CPU. In single precision, a long tail would end at one in 2^24."""
    if x.is_complex():
        raise NotImplementedError(f"this distribution is not implemented for {x.dtype}")
    return _floats("uniform", x.shape, device=x.device, dtype=torch.float64, generator=generator)


def _check_as_torch(name: str, x: Tensor, *parameters: Any) -> None:
    """Raises torch's own error for a bad type or parameter, by making the call on one CPU element."""
    getattr(torch.empty(1, dtype=x.dtype, device="cpu"), name)(*parameters, generator=_UNUSED)


@lowers("uniform")
def uniform(x: Tensor, low: float = 0, high: float = 1, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("uniform_", x, low, high)
    if (low, high) == (0, 1):
        return _floats("uniform", x.shape, device=x.device, dtype=x.dtype, generator=generator)
    drawn = cast(_like("uniform", x, generator) * (high - low) + low * (1 + 1j if x.is_complex() else 1), x.dtype)
    # What rounds up to the open end goes to the other one, as on CUDA.
    return drawn if x.is_complex() else drawn.masked_fill(drawn == element(high, x.dtype), low)


@lowers("normal_functional")
def normal(
    x: Tensor, mean: TensorOrNumber = 0, std: TensorOrNumber = 1, *, generator: Generator | None = None
) -> Tensor:
    if not isinstance(std, Tensor) and not std.real >= 0:
        raise RuntimeError(f"normal_: std is {std}; expected 0 or more")
    return cast(_like("normal", x, generator) * std + mean, x.dtype)


@lowers("normal_")
def normal_in_place(x: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    # Both parts of a complex number get the mean.
    return x.copy_(normal(x, mean * (1 + 1j) if x.is_complex() else mean, std, generator=generator))


@lowers("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal_around(mean: TensorOrNumber, std: TensorOrNumber = 1, *, generator: Generator | None = None) -> Tensor:
    drawn = normal(run("add", mean, std), mean, std, generator=generator)
    return run("checked", drawn, (std >= 0).all(), rule="std is not negative") if isinstance(std, Tensor) else drawn


@lowers("log_normal")
def log_normal(x: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("log_normal_", x, mean, std)
    return cast((_like("normal", x, generator) * std + mean).exp(), x.dtype)


@lowers("exponential")
def exponential(x: Tensor, rate: float = 1, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("exponential_", x, rate)
    # Callers divide by the result or take its logarithm, so it must not be 0.
    least = 0 if rate == math.inf else torch.finfo(x.dtype).tiny * torch.finfo(x.dtype).eps
    return cast(((-_fractions(x, generator)).log1p() / -rate).clamp_min(least), x.dtype)


@lowers("cauchy")
def cauchy(x: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("cauchy_", x, median, sigma)
    return cast(((_fractions(x, generator) - 0.5) * math.pi).tan() * sigma + median, x.dtype)


@lowers("geometric")
def geometric(x: Tensor, probability: float, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("geometric_", x, probability)
    return cast(((-_fractions(x, generator)).log1p() / math.log1p(-probability)).floor() + 1, x.dtype)


def _representable(number: int, inward: int, dtype: torch.dtype) -> int:
    """The nearest integer that a floating type can represent, from `number` in the direction of `inward`."""
    held = torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype)
    is_outside = (int(held) - number) * (inward - number) < 0
    return int(torch.nextafter(held, torch.tensor(float(inward), device="cpu").to(dtype)) if is_outside else held)


@lowers("random.from")
def integers(x: Tensor, low: int, high: int | None, *, generator: Generator | None = None) -> Tensor:
    _check_as_torch("random_", x, low, high)
    if high is None:
        high = int(2 / torch.finfo(x.dtype).eps) + 1 if x.is_floating_point() else _past_largest(x.dtype)
    if x.is_floating_point():
        # Rounding must not carry a value out of the range.
        low, high = _representable(low, high, x.dtype), _representable(high - 1, low - 1, x.dtype) + 1
    return cast(_draw(x.device, "integers", generator, shape=tuple(x.shape), low=low, high=high), x.dtype)


def _past_largest(dtype: torch.dtype) -> int:
    return 2 if dtype is torch.bool else min(torch.iinfo(dtype).max + 1, 2**63 - 1)


lowers("random.to")(lambda x, high, *, generator=None: integers(x, 0, high, generator=generator))
lowers("random")(lambda x, *, generator=None: integers(x, 0, None, generator=generator))


@lowers("randperm", "randperm.generator", as_kernel=True)
def randperm(count: int, *, device: Any, dtype: Any = None, generator: Any = None, **options: Any) -> Tensor:
    check_options(**options)
    if dtype and dtype.is_floating_point and count > 2 / torch.finfo(dtype).eps + 1:
        raise RuntimeError(f"randperm: {dtype} cannot hold all integers up to {count}")
    return cast(_draw(device, "permutation", generator, length=count), dtype)


@lowers("bernoulli.p", "bernoulli.Tensor")
def bernoulli(x: Tensor, probability: Any = 0.5, *, generator: Generator | None = None) -> Tensor:
    probability = probability.to(x.device).expand(x.shape) if isinstance(probability, Tensor) else float(probability)
    return _draw(x.device, "bernoulli", generator, probability, shape=tuple(x.shape), dtype=dtype_of(x.dtype))


lowers("bernoulli")(lambda x, *, generator=None: bernoulli(x, x, generator=generator))


@lowers("bernoulli_.float")
def bernoulli_in_place(x: Tensor, probability: float = 0.5, *, generator: Generator | None = None) -> Tensor:
    return x.copy_(bernoulli(x, probability, generator=generator))


def _by_parameters(distribution: str, generator: Generator | None, first: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        check_same_type(distribution, first, other)
    if not first.is_floating_point():
        raise NotImplementedError(f"this distribution is not implemented for {first.dtype}")
    return run(f"random.{distribution}", new_seed(generator), first, *others)


lowers("_standard_gamma")(lambda concentration, generator=None: _by_parameters("gamma", generator, concentration))
lowers("poisson")(lambda rate, generator=None: _by_parameters("poisson", generator, rate))
lowers("binomial")(lambda count, probability, generator=None: _by_parameters("binomial", generator, count, probability))
lowers("_standard_gamma_grad")(partial(pointwise, "gamma_slope"))
lowers("_dirichlet_grad")(partial(pointwise, "dirichlet_slope"))


@lowers("_sample_dirichlet")
def dirichlet(concentration: Tensor, generator: Generator | None = None) -> Tensor:
    """In double precision, as on the CPU: small concentrations give draws that single precision would make equal."""
    dtype = concentration.dtype
    drawn = _by_parameters("gamma", generator, cast(concentration, torch.float64 if dtype.is_floating_point else None))
    limits = torch.finfo(dtype)
    return cast((drawn / drawn.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2), dtype)


@lowers("rrelu_with_noise")
def rrelu(
    x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, is_training: bool = False, generator: Any = None
) -> Tensor:
    if not is_training:
        return run("leaky_relu", x, negative_slope=(low + high) / 2)
    return x * noise.copy_(uniform(x, low, high, generator=generator).masked_fill(x > 0, 1))


@lowers("native_dropout")
def dropout(x: Tensor, probability: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x.clone(), constant(x.device, x.shape, 1, torch.bool)
    if x.is_floating_point() and 0 < probability < 1:
        kept, mask = run_all("dropout", x, new_seed(), p=probability)
        return with_strides(kept, strides_like(x)), mask
    mask = _draw(x.device, "bernoulli", None, 1.0 - probability, shape=tuple(x.shape))
    return masked_scale(x, mask, 1 / (1 - probability) if probability < 1 else 0), mask


@lowers("native_dropout_backward")
def masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    if x.is_floating_point() and mask.dtype is torch.bool and mask.shape == x.shape:
        return run("masked_scale", x, mask, scale=scale)
    return run("mul", run("mul", x, mask), scale)


@lowers("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None) -> Tensor:
    if weights.ndim not in (1, 2) or count < 1 or (count > weights.shape[-1] and not replacement):
        raise RuntimeError(f"multinomial: cannot draw {count} samples from weights of shape {tuple(weights.shape)}")
    if weights.shape[-1] > 2**24:
        raise RuntimeError("multinomial: the number of categories cannot exceed 2^24")
    if not weights.is_floating_point():
        raise RuntimeError(f"multinomial: the weights are {weights.dtype}; expected a floating type")
    totals = cast(weights, torch.float64).cumsum(-1)
    if replacement:
        shares = _floats(
            "uniform", (*weights.shape[:-1], count), device=weights.device, dtype=totals.dtype, generator=generator
        )
        drawn = run("searchsorted", totals, shares * totals[..., -1:], right=True)
    else:
        drawn = (weights / exponential(totals, generator=generator)).topk(count).indices
    enough = (weights > 0).sum(-1) >= (1 if replacement else count)
    is_valid = enough & (weights >= 0).all(-1) & totals[..., -1].isfinite()
    return run("checked", drawn, is_valid, rule="multinomial's weights are finite, not negative, and enough above 0")
