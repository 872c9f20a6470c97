"""Random numbers. Each draw has a generator of its own, so calls that run side by side cannot disturb it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, derived
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, sorting
from gradwire_server.torch_types import TORCH


def number_in(x: Tensor | Number) -> Any:
    return derived.of_tensor(x, "number", x.item) if isinstance(x, Tensor) else x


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
