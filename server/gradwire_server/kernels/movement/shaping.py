"""Reshaping, joining, padding and slicing."""

from functools import lru_cache
from operator import ne

import torch
from torch import Tensor

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.spec import Shape
from gradwire_server.kernels.movement.arranging import filled
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, view
from gradwire_server.torch_types import TORCH, cast, movable


@kernel("reshape", promotes=False, usage=view(Form.RESHAPED_VIEW))
def reshape(context: Context, x: Tensor, *, shape: Shape) -> Tensor:
    return x.reshape(context.result.shape)


@kernel("permute", promotes=False, usage=view(Form.PERMUTED_VIEW))
def permute(context: Context, x: Tensor, *, dims: Shape) -> Tensor:
    return x.permute(dims)


def _cat_use(sizes: Sizes) -> Use:
    casts = sum([elements(x) * sizes.dtype.itemsize for x in sizes.operands if x.dtype is not sizes.dtype])
    return Use(form=Form.ONE_PASS, casts=casts)


@kernel("cat", promotes=False, usage=_cat_use)
def cat(context: Context, *tensors: Tensor, dim: int) -> Tensor:
    return torch.cat([cast(x, TORCH[context.result.dtype]) for x in tensors], dim)


@kernel("pad", promotes=False, usage=one_pass(1, casts=0))
def pad(context: Context, x: Tensor, *, pad: Shape, value: Number) -> Tensor:
    source, target = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for d, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        source[-d] = slice(max(-before, 0), x.shape[-d] + min(after, 0))
        target[-d] = slice(max(before, 0), context.result.shape[-d] - max(after, 0))
    padded = filled(context, value, shape=context.result.shape, dtype=context.result.dtype)
    padded[tuple(target)] = x[tuple(source)]
    return padded


@lru_cache(1024)
def forward_slices(starts: Shape, counts: Shape, steps: Shape) -> tuple[tuple[slice, ...], Shape]:
    """torch has no negative steps, so these are the same elements in rising order, and the dims to flip."""
    slices, reversed_dims = [], []
    for d, (start, count, step) in enumerate(zip(starts, counts, steps, strict=True)):
        first, last = sorted((start, start + (count - 1) * step))
        slices.append(slice(first, last + 1, abs(step) if count > 1 else 1) if count else slice(0))
        if step < 0:
            reversed_dims.append(d)
    return tuple(slices), tuple(reversed_dims)


def _slice_use(sizes: Sizes) -> Use:
    # The gradient is padded one dim at a time.
    cut = sum(map(ne, sizes.x.shape, sizes.results[0].shape))
    backward = sizes.x.values_bytes * (cut > 1)
    if min(sizes.params["steps"], default=1) > 0:
        return Use(0, backward, form=Form.STRIDED_VIEW, casts=0)
    return Use(0, backward + sizes.result * bool(cut), casts=0 if sizes.dtype.is_inexact else sizes.moving_casts())


@kernel("slice", promotes=False, usage=_slice_use)
def strided_slice(context: Context, x: Tensor, *, starts: Shape, counts: Shape, steps: Shape) -> Tensor:
    slices, reversed_dims = forward_slices(starts, counts, steps)
    return movable(x[slices]).flip(reversed_dims) if reversed_dims else x[slices]
