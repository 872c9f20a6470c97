"""`grid_sample`. Images use torch's decomposition, and volumes, for which it has none, use ours."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import (
    Ints,
    by_autograd,
    cast,
    check_same_type,
    decomposition,
    lowers,
)

# ATen's codes for how a grid is sampled, and for what lies outside.
_LINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2


def _positions(coordinates: Tensor, length: int, padding: int, align_corners: bool) -> Tensor:
    """Grid coordinates in voxels. As in torch's kernels, one on the border or clamped to it has no gradient."""
    span, start = (length - 1, 0) if align_corners else (length, -0.5)
    positions = (coordinates + 1) / 2 * span if align_corners else ((coordinates + 1) * span - 1) / 2
    if padding == _ZEROS:
        return positions
    if padding == _REFLECTION and span:
        offsets = (positions - start).abs()
        rest = offsets.fmod(span)
        positions = torch.where((offsets / span).floor() % 2 == 0, rest, span - rest) + start
    return positions.masked_fill(positions <= 0, 0).masked_fill(positions >= length - 1, length - 1)


def _taps(positions: Tensor, interpolation: int) -> list[tuple[Tensor, Tensor]]:
    """The voxels that count along one dim, with their weights."""
    if interpolation == _NEAREST:
        return [(positions.detach().round(), torch.ones_like(positions))]
    below = positions.detach().floor()
    return [(below, below + 1 - positions), (below + 1, positions - below)]


@lowers("grid_sampler_3d")
def sample_volume(x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    check_same_type("grid_sample", x, grid)
    if (x.ndim, grid.ndim) != (5, 5) or (len(x), 3) != (len(grid), grid.shape[-1]) or 0 in x.shape[2:]:
        raise RuntimeError(
            f"grid_sample: a grid of shape {tuple(grid.shape)} does not fit an input of {tuple(x.shape)}"
        )
    if interpolation not in (_LINEAR, _NEAREST) or not x.is_floating_point():
        raise RuntimeError("grid_sample: a volume must be floating, and its mode 'bilinear' or 'nearest'")
    # A half type is too coarse for positions.
    wide, lengths = torch.promote_types(x.dtype, torch.float32), x.shape[2:]
    voxels, points = x.to(wide).flatten(2), grid.to(wide).flatten(1, 3)[:, None]
    along_dims = [
        _taps(_positions(points[..., 2 - d], length, padding, align_corners), interpolation)
        for d, length in enumerate(lengths)
    ]
    terms: list[Tensor] = []
    for corner in product(*along_dims):
        index: Any = 0
        weight: Any = 1
        is_inside: Any = True
        for (place, share), length in zip(corner, lengths, strict=True):
            is_inside = (place >= 0) & (place < length) & is_inside
            index, weight = cast(place.masked_fill(~is_inside, 0), torch.int64) + index * length, share * weight
        picked = voxels.gather(2, index.expand(-1, x.shape[1], -1))
        terms.append(picked.masked_fill(~is_inside, 0) * weight.masked_fill(~is_inside, 0))
    return sum(terms[1:], terms[0]).view(*x.shape[:2], *grid.shape[1:4]).to(x.dtype)


@lowers("grid_sampler_3d_backward")
def sample_volume_backward(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The last argument says which gradients are wanted. An unwanted one is dropped before it runs."""
    return by_autograd(sample_volume, cotangent, (x, grid), *rest[:-1])


@lowers("grid_sampler_2d")
def grid_sampler(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    """A half type is too coarse for positions in an image."""
    wide = torch.promote_types(x.dtype, torch.float32)
    return decomposition("grid_sampler_2d")(x.to(wide), grid.to(wide), *options).to(x.dtype)


@lowers("grid_sampler_2d_backward")
def grid_sampler_backward(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The last argument says which gradients are wanted. An unwanted one is dropped before it runs."""
    interpolation, padding, align_corners, _ = rest
    for_x, for_grid = by_autograd(grid_sampler, cotangent, (x, grid), interpolation, padding, align_corners)
    if interpolation != _LINEAR or padding == _ZEROS:
        return for_x, for_grid
    return for_x, for_grid.masked_fill(_is_on_border(grid, x.shape[:-3:-1], padding, align_corners), 0)


def _is_on_border(grid: Tensor, lengths: Ints, padding: int, align_corners: bool) -> Tensor:
    """Where a position lies exactly on the first or last pixel. torch's kernels give it no gradient."""
    size = torch.tensor(lengths, dtype=torch.promote_types(grid.dtype, torch.float32), device=grid.device)
    span, start = (size - 1, 0) if align_corners else (size, -0.5)
    offset = (grid.to(size.dtype) + 1) / 2 * span
    if padding == _REFLECTION:
        offset = span - (offset.remainder(2 * span) - span).abs()
    return (offset + start <= 0) | (offset + start >= size - 1)
