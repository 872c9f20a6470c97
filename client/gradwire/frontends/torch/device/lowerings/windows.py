"""Convolution, pooling and resampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.lowerings.table import (
    CONVOLUTION_PRECISION,
    Ints,
    allows_tf32,
    by_autograd,
    lowers,
    overload,
    positions_of,
    reshape,
)
from gradwire.frontends.torch.device.recording import gradient, gradients, run, run_all
from gradwire_protos.ops.windows import for_each_dim

_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
# ATen's codes for how a grid is sampled, and for what lies outside the image.
_BILINEAR, _ZEROS, _REFLECTION = 0, 0, 2


def _convolving(x: Tensor, geometry: Sequence[Any]) -> dict[str, Any]:
    return {**dict(zip(_GEOMETRY, geometry, strict=True)), "tf32": allows_tf32(x, CONVOLUTION_PRECISION)}


@lowers("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if any(each is not None and each.dtype is not x.dtype for each in (weight, bias)):
        raise RuntimeError(f"convolution: the input is {x.dtype}, and the weight and bias must be too")
    return run("convolution", x, weight, *([] if bias is None else [bias]), **_convolving(x, geometry))


@lowers("convolution_backward")
def convolution_backward(cotangent: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *rest: Any) -> list[Any]:
    *geometry, wanted = rest
    found = gradients("convolution", cotangent, (x, weight), positions_of(wanted[:2]), **_convolving(x, geometry))
    return [*found, run("sum", cotangent, dim=[0, *range(2, x.ndim)]) if wanted[2] else None]


def _pooling(
    rank: int, size: Ints, stride: Ints = (), padding: Ints = (), dilation: Ints = (), ceil_mode: bool = False
) -> dict[str, Any]:
    size = for_each_dim(tuple(size), "kernel_size", rank, 1)
    return {"size": size, "stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}


def _max_pool(rank: int, x: Tensor, *geometry: Any) -> tuple[Tensor, ...]:
    if 0 in x.shape[-rank - 1 :]:
        raise RuntimeError(f"max_pool: the shape is {tuple(x.shape)}, but only the batch may be empty")
    return run_all("max_pool", x, **_pooling(rank, *geometry))


def _max_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *rest: Any) -> Any:
    return gradients("max_pool", cotangent, (x,), (0,), rest[-1:], **_pooling(rank, *rest[:-1]))[0]


def sent_to_positions(rank: int, cotangent: Tensor, x: Tensor, positions: Tensor) -> Tensor:
    """The gradient of a max pool, from where in its plane each result came."""
    planes = x.new_zeros(x.shape).flatten(-rank)
    return reshape(planes.scatter_add(-1, positions.flatten(-rank), cotangent.flatten(-rank)), x.shape)


def _averaging(
    rank: int,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> dict[str, Any]:
    window = {"size": for_each_dim(tuple(size), "kernel_size", rank, 1), "stride": stride, "padding": padding}
    return {**window, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "divisor": divisor}


def _avg_pool(rank: int, x: Tensor, *geometry: Any) -> Tensor:
    return run("avg_pool", x, **_averaging(rank, *geometry))


def _avg_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *geometry: Any) -> Tensor:
    return gradient("avg_pool", cotangent, x, **_averaging(rank, *geometry))


def _adaptive_avg_pool_backward(rank: int, cotangent: Tensor, x: Tensor) -> Tensor:
    return gradient("adaptive_avg_pool", cotangent, x, counts=tuple(cotangent.shape[-rank:]))


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    lowers(f"adaptive_max_pool{_rank}d")(lambda x, counts: run_all("adaptive_max_pool", x, counts=counts))
    lowers(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    lowers(f"adaptive_max_pool{_rank}d_backward")(partial(sent_to_positions, _rank))
    lowers(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d")(lambda x, counts: run("adaptive_avg_pool", x, counts=counts))
    lowers(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))


def _resampling(mode: str, size: Ints, options: Sequence[Any]) -> dict[str, Any]:
    align_corners, *scales = options if mode in ("linear", "cubic") else (False, *options)
    # torch takes a scale that is not positive for none.
    given = {f"scale_{d}": scale for d, scale in enumerate(scales) if scale and scale > 0 and not align_corners}
    return {"size": tuple(size), "mode": mode, "align_corners": align_corners, **given}


def _resample(name: str, mode: str, x: Tensor, size: Ints, *options: Any) -> Tensor:
    if not x.is_floating_point():
        return private.DECOMPOSITIONS[overload(name)](x, size, *options)  # type: ignore[no-any-return]
    return run("resample", x, **_resampling(mode, size, options))


def _resample_backward(mode: str, cotangent: Tensor, size: Ints, shape: Ints, *options: Any) -> Tensor:
    unread = cotangent.new_zeros(()).expand(shape)
    return gradient("resample", cotangent, unread, **_resampling(mode, size, options))


for _name, _mode in {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), "linear"),
    "upsample_bicubic2d": "cubic",
}.items():
    lowers(_name)(partial(_resample, _name, _mode))
    lowers(f"{_name}_backward")(partial(_resample_backward, _mode))


@lowers("grid_sampler_2d")
def grid_sampler(x: Tensor, grid: Tensor, *options: Any) -> Tensor:
    """A half type is too coarse for positions in an image."""
    wide = torch.promote_types(x.dtype, torch.float32)
    sampled: Tensor = private.DECOMPOSITIONS[overload("grid_sampler_2d")](x.to(wide), grid.to(wide), *options)
    return sampled.to(x.dtype)


@lowers("grid_sampler_2d_backward")
def grid_sampler_backward(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The last argument says which gradients are wanted. The graph drops whichever nobody holds on to."""
    interpolation, padding, align_corners, _ = rest
    for_x, for_grid = by_autograd(grid_sampler, cotangent, (x, grid), interpolation, padding, align_corners)
    if interpolation != _BILINEAR or padding == _ZEROS:
        return for_x, for_grid
    return for_x, for_grid.masked_fill(_is_on_border(grid, x.shape[:-3:-1], padding, align_corners), 0)


def _is_on_border(grid: Tensor, lengths: Ints, padding: int, align_corners: bool) -> Tensor:
    """torch's kernels give a position that lies just on the first or last pixel no gradient, and its formula does."""
    size = torch.tensor(lengths, dtype=torch.promote_types(grid.dtype, torch.float32), device=grid.device)
    span, start = (size - 1, 0) if align_corners else (size, -0.5)
    offset = (grid.to(size.dtype) + 1) / 2 * span
    if padding == _REFLECTION:
        offset = span - (offset.remainder(2 * span) - span).abs()
    return (offset + start <= 0) | (offset + start >= size - 1)
