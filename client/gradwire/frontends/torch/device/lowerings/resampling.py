"""`interpolate`. With `antialias=True` it is made of other ops, and its filter widens as the image shrinks."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import (
    Ints,
    by_autograd,
    cast,
    decomposition,
    lowers,
)
from gradwire.frontends.torch.device.recording import gradient, run


def _resampling(mode: str, size: Ints, options: Sequence[Any]) -> dict[str, Any]:
    align_corners, *scales = options if mode in ("linear", "cubic") else (False, *options)
    # torch takes a scale that is not positive for none.
    given = {f"scale_{d}": scale for d, scale in enumerate(scales) if scale and scale > 0 and not align_corners}
    return {"size": tuple(size), "mode": mode, "align_corners": align_corners, **given}


def _resample(name: str, mode: str, x: Tensor, size: Ints, *options: Any) -> Tensor:
    if not x.is_floating_point():
        return decomposition(name)(x, size, *options)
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


def _filter_weights(distances: Tensor, radius: int) -> Tensor:
    """A triangle, or Keys's cubic with a = -0.5."""
    if radius == 1:
        return (1 - distances).clamp_min(0)
    inner = (1.5 * distances - 2.5) * distances * distances + 1
    outer = ((2.5 - 0.5 * distances) * distances - 4) * distances + 2
    return torch.where(distances < 1, inner, outer.masked_fill(distances >= 2, 0))


def _resize_last(x: Tensor, count: int, step: float, radius: int) -> Tensor:
    """`step` is the distance between the new pixels, in old ones."""
    length, widening = x.shape[-1], max(step, 1)
    reach = radius * widening
    centres = (torch.arange(count, dtype=torch.float64, device=x.device)[:, None] + 0.5) * step
    first, end = (cast(centres + side * reach + 0.5, torch.int64).clamp(0, length) for side in (-1, 1))
    taps = first + torch.arange(min(2 * math.ceil(reach) + 1, length), device=x.device)
    is_unused = taps >= end
    weights = _filter_weights((taps - centres + 0.5).abs() / widening, radius).masked_fill(is_unused, 0)
    shares = cast((weights / weights.sum(1, keepdim=True)).nan_to_num(0), x.dtype)
    pixels = x.index_select(-1, taps.clamp_max(length - 1).flatten()).unflatten(-1, taps.shape)
    total: Tensor = (pixels.masked_fill(is_unused, 0) * shares).sum(-1)
    return total


def _antialiased(radius: int, x: Tensor, size: Ints, align_corners: bool, *scales: float | None) -> Tensor:
    if not x.is_floating_point():
        raise NotImplementedError(f"antialias=True is not supported for {x.dtype} on the gradwire device")
    if x.ndim != 4 or len(size) != 2 or min(*size, *x.shape[1:]) < 1:
        raise RuntimeError(f"interpolate: cannot resize images of shape {tuple(x.shape)} to {tuple(size)}")
    resized = x.to(torch.promote_types(x.dtype, torch.float32))
    for count, scale in zip(size, (*scales, None, None), strict=False):
        resized = resized.transpose(2, 3)
        length = resized.shape[3]
        if align_corners:
            step = (length - 1) / (count - 1) if count > 1 else 0
        else:
            step = 1 / scale if scale and scale > 0 else length / count
        if count != length:
            resized = _resize_last(resized, count, step, radius)
    return resized.to(x.dtype, copy=True, memory_format=torch.contiguous_format)


def _antialiased_backward(radius: int, cotangent: Tensor, size: Ints, shape: Ints, *options: Any) -> Tensor:
    return by_autograd(partial(_antialiased, radius), cotangent, [cotangent.new_zeros(shape)], size, *options)[0]


for _name, _radius in (("_upsample_bilinear2d_aa", 1), ("_upsample_bicubic2d_aa", 2)):
    lowers(_name)(partial(_antialiased, _radius))
    lowers(f"{_name}_backward")(partial(_antialiased_backward, _radius))
