"""Random numbers. Each draw has a generator of its own, so calls that run side by side cannot disturb it."""

from typing import Any

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.dtypes import DType
from gradwire_protos.ir.spec import Shape
from gradwire_server import derived
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, sorting
from gradwire_server.torch_types import TORCH


def _number(x: Tensor) -> Any:
    """An operand that came as a number is remembered as one, so that reading it does not wait for a GPU."""
    return derived.of_tensor(x, "number", x.item)


def _generator(context: Context, seed: Tensor) -> torch.Generator:
    return torch.Generator(context.device).manual_seed(_number(seed))


def _empty(context: Context, dtype: torch.dtype) -> Tensor:
    return torch.empty(context.result.shape, dtype=dtype, device=context.device)


@kernel("random.uniform", promotes=False, usage=one_pass(casts=0))
def uniform(context: Context, seed: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    return _empty(context, TORCH[dtype]).uniform_(generator=_generator(context, seed))


@kernel("random.normal", promotes=False, usage=one_pass(casts=0))
def normal(context: Context, seed: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    return _empty(context, TORCH[dtype]).normal_(generator=_generator(context, seed))


@kernel("random.integers", promotes=False, usage=one_pass(casts=0))
def integers(context: Context, seed: Tensor, *, shape: Shape, low: int, high: int) -> Tensor:
    return _empty(context, torch.int64).random_(low, high, generator=_generator(context, seed))


def _permutation_use(sizes: Sizes) -> Use:
    # A CPU shuffles in place, and a GPU by sorting random keys.
    return Use(sorting(elements(sizes.results[0]), 1), form=Form.ONE_PASS, casts=0)


@kernel("random.permutation", promotes=False, usage=_permutation_use)
def permutation(context: Context, seed: Tensor, *, length: int) -> Tensor:
    return torch.randperm(length, generator=_generator(context, seed), device=context.device)


def _bad_chance() -> InvalidArgument:
    return InvalidArgument("chance must lie between 0 and 1")


def _bernoulli_use(sizes: Sizes) -> Use:
    """The draws, which are floats unless the chance is a number, and the masks that check the chances."""
    chance = sizes.operands[1]
    draws = elements(sizes.results[0]) * (1 + max(chance.dtype.itemsize, 4) * bool(chance.shape))
    converted = 4 * elements(chance) * (chance.dtype.itemsize < 4 or not chance.dtype.is_inexact)
    return Use(max(draws + 2 * converted, 3 * elements(chance)), form=Form.ONE_PASS, casts=0)


@kernel("random.bernoulli", promotes=False, usage=_bernoulli_use)
def bernoulli(context: Context, seed: Tensor, chance: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    generator = _generator(context, seed)
    if not chance.ndim:
        if not 0 <= _number(chance) <= 1:
            raise _bad_chance()
        return _empty(context, torch.bool).bernoulli_(_number(chance), generator=generator)
    context.expectations.expect(((chance >= 0) & (chance <= 1)).all(), _bad_chance)
    return _empty(context, torch.promote_types(chance.dtype, torch.float32)).uniform_(generator=generator) < chance
