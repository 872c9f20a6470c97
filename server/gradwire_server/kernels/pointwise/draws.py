"""Random numbers. Each draw has a generator of its own, so calls that run side by side cannot disturb it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Shape
from gradwire_server import backend
from gradwire_server.kernels.direct import unless_empty
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, copies, elements, one_pass
from gradwire_server.kernels.workspaces import sorting
from gradwire_server.torch_types import TORCH, number_in

# CUDA counts in 32 bits. Above this, a Poisson distribution is within 1e-5 of a normal one.
_LARGEST_COUNTED_RATE = 2**30


def _generator(context: Context, seed: Tensor | int) -> torch.Generator:
    return torch.Generator(context.device).manual_seed(number_in(seed))


_draw = partial(kernel, promotes=False, takes_numbers=True)


def _empty(context: Context, dtype: torch.dtype) -> Tensor:
    return torch.empty(context.result.shape, dtype=dtype, device=context.device)


@_draw("random.uniform", usage=one_pass(casts=0))
def uniform(context: Context, seed: Tensor | int, *, shape: Shape, dtype: DType) -> Tensor:
    return _empty(context, TORCH[dtype]).uniform_(generator=_generator(context, seed))


@_draw("random.normal", usage=one_pass(casts=0))
def normal(context: Context, seed: Tensor | int, *, shape: Shape, dtype: DType) -> Tensor:
    return _empty(context, TORCH[dtype]).normal_(generator=_generator(context, seed))


@_draw("random.integers", usage=one_pass(casts=0))
def integers(context: Context, seed: Tensor | int, *, shape: Shape, low: int, high: int) -> Tensor:
    return _empty(context, torch.int64).random_(low, high, generator=_generator(context, seed))


def _permutation_use(sizes: Sizes) -> Use:
    # A CPU shuffles in place, and a GPU by sorting random keys.
    count = elements(sizes.results[0])
    return Use(sorting(count, 1) + 16 * count * backend.active().is_cuda, form=Form.ONE_PASS, casts=0)


@_draw("random.permutation", usage=_permutation_use)
def permutation(context: Context, seed: Tensor | int, *, length: int) -> Tensor:
    return torch.randperm(length, generator=_generator(context, seed), device=context.device)


def _bad_chance() -> InvalidArgument:
    return InvalidArgument("chance must lie between 0 and 1")


def _bernoulli_use(sizes: Sizes) -> Use:
    """The draws, which are floats unless the chance is a number, and the masks that check the chances."""
    chance = sizes.operands[1]
    draws = elements(sizes.results[0]) * (1 + max(chance.dtype.itemsize, 4) * bool(chance.shape))
    converted = 4 * elements(chance) * (chance.dtype.itemsize < 4 or not chance.dtype.is_inexact)
    return Use(max(draws + 2 * converted, 3 * elements(chance)), form=Form.ONE_PASS, casts=0)


@_draw("random.bernoulli", usage=_bernoulli_use)
def bernoulli(context: Context, seed: Tensor | int, chance: Tensor | float, *, shape: Shape, dtype: DType) -> Tensor:
    generator = _generator(context, seed)
    if not isinstance(chance, Tensor) or not chance.ndim:
        if not 0 <= (number := number_in(chance)) <= 1:
            raise _bad_chance()
        return _empty(context, torch.bool).bernoulli_(number, generator=generator)
    context.expectations.expect(((chance >= 0) & (chance <= 1)).all(), _bad_chance)
    return _empty(context, torch.promote_types(chance.dtype, torch.float32)).uniform_(generator=generator) < chance


def _parameter(context: Context, x: Tensor | float, dtype: torch.dtype) -> Tensor:
    """In row-major order, since torch draws in the order of memory, and strides may differ in a replay."""
    return context.tensor(x, dtype).detach().expand(context.result.shape).contiguous()


@_draw("random.gamma", usage=copies(form=Form.ROW_MAJOR))
def gamma(context: Context, seed: Tensor | int, concentration: Tensor | float) -> Tensor:
    drawn = torch._standard_gamma(_parameter(context, concentration, context.dtype), _generator(context, seed))
    # Its logarithm must stay finite once it is rounded to a half type.
    return drawn.clamp_min_(torch.finfo(TORCH[context.result.dtype]).tiny)


@_draw("random.poisson", usage=copies(2.5, form=Form.ROW_MAJOR))
def poisson(context: Context, seed: Tensor | int, rate: Tensor | float) -> Tensor:
    rates, generator = _parameter(context, rate, context.dtype), _generator(context, seed)
    context.expectations.expect((rates >= 0).all(), lambda: InvalidArgument("rate must be 0 or more"))
    is_counted = (rates >= 0) & (rates <= _LARGEST_COUNTED_RATE)
    counts = torch.poisson(rates.where(is_counted, 0), generator)
    spread = rates.sqrt().nan_to_num_(posinf=0)
    normal = torch.empty_like(rates).normal_(generator=generator).mul_(spread).add_(rates).round_()
    return torch.where(is_counted, counts, normal, out=counts)


def _binomial_use(sizes: Sizes) -> Use:
    return Use(elements(sizes.results[0]) * (25 - sizes.dtype.itemsize), form=Form.ONE_PASS, casts=0)


@_draw("random.binomial", usage=_binomial_use)
def binomial(context: Context, seed: Tensor | int, count: Tensor | float, chance: Tensor | float) -> Tensor:
    """In double precision, since the test for rejection subtracts terms as large as the count."""
    counts = _parameter(context, count, torch.float64)
    # With a count of NaN, torch would draw for ever.
    chances = _parameter(context, chance, torch.float64).masked_fill(counts.isnan(), torch.nan)
    return torch.binomial(counts, chances, _generator(context, seed))


def _slope(function: Callable[..., Tensor], context: Context, *operands: Tensor) -> Tensor:
    return function(*[x.detach().expand(context.result.shape) for x in operands])


for _name, _function in (("gamma_slope", torch._standard_gamma_grad), ("dirichlet_slope", torch._dirichlet_grad)):
    kernel(_name, usage=one_pass())(unless_empty(partial(_slope, _function)))


def _dropout_use(sizes: Sizes) -> Use:
    # A CPU draws 32-bit integers, and makes factors of them.
    factors = sizes.result * (not backend.active().is_cuda)
    drawing = sizes.result if backend.active().is_cuda else factors + 4 * elements(sizes.x) * (sizes.itemsize > 4)
    return Use(
        drawing,
        sizes.result - factors,
        factors or elements(sizes.x),
        casts=sizes.casts(sizes.x, sizes.x),
        form=Form.ROW_MAJOR,
    )


@_draw("dropout", usage=_dropout_use, halves=Halves.ALWAYS)
def dropout(context: Context, x: Tensor | float, seed: Tensor | int, *, p: float) -> tuple[Tensor, Tensor]:
    # The mask must follow from the seed and the shape alone, and CUDA's depends on strides and alignment too.
    x, generator = context.tensor(x, context.dtype).contiguous(), _generator(context, seed)
    if backend.active().is_cuda and x.numel():
        kept, mask = torch._fused_dropout(x.clone() if x.storage_offset() else x, 1 - p, generator)
        return kept, mask.view(torch.bool)
    factors = torch.empty_like(x).bernoulli_(1 - p, generator=generator)
    mask = factors.bool()
    return x * factors.div_(1 - p), mask
