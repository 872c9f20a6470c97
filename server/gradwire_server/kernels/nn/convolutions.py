"""Convolution: one call to torch on a GPU, and on the CPU as many as keep its workspace small.

Plain filters have a method of their own.
"""

from collections.abc import Mapping
from itertools import compress
from math import prod
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.windows import Window, for_each_dim
from gradwire_server import backend
from gradwire_server.kernels.cpu.convolution import by_tiles
from gradwire_server.kernels.cpu.convolution_tiles import Geometry, Role, Tile, in_blocks, tiling_of
from gradwire_server.kernels.nn.convolution_filters import filter_bytes, filtered, is_filter, suits
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Sizes, Use, bilinear
from gradwire_server.torch_types import cast

# cuDNN would otherwise be free to choose algorithms that add atomically.
torch.backends.cudnn.deterministic = True


def _geometry(x: Shape, weight: Shape, result: Shape, dtype: torch.dtype, params: Mapping[str, Any]) -> Geometry:
    wide, narrow = (result, x) if params["transposed"] else (x, result)
    whole = Tile(x[0], params["groups"], narrow[2:], weight[0] // params["groups"], weight[1])
    window = Window.of(weight[2:], params["stride"], params["padding"], params["dilation"])
    # A step beyond the end changes nothing, but oneDNN's time would grow with its square.
    steps = zip(window.stride, wide[2:], window.padding, strict=True)
    stride = tuple([min(step, max(length + 2 * padding, 1)) for step, length, padding in steps])
    return Geometry(whole, wide[2:], window._replace(stride=stride), dtype)


def _geometry_in(context: Context, params: Mapping[str, Any]) -> Geometry:
    x, weight, *_ = context.operands
    return _geometry(x.shape, weight.shape, context.result.shape, context.dtype, params)


def _roles(params: Mapping[str, Any]) -> tuple[Role, Role]:
    """Those of the operand and of the result."""
    return (Role.NARROW, Role.WIDE) if params["transposed"] else (Role.WIDE, Role.NARROW)


def _compute(geometry: Geometry, made: Role, given: Mapping[Role, Tensor]) -> Tensor:
    return (filtered if suits(geometry, made) else by_tiles)(geometry, made, given)


def _workspace_bytes(geometry: Geometry, made: Role) -> int:
    if suits(geometry, made):
        return filter_bytes(geometry, made)
    tile, _, own = tiling_of(geometry, made)
    return own + (_cudnn_bytes(geometry.of_tile(tile)) if backend.active().is_for_gpu else 0)


class _Bilinear(torch.autograd.Function):
    """torch's own gradients would not keep to tiles."""

    @staticmethod
    def forward(ctx: Any, geometry: Geometry, made: Role, roles: tuple[Role, Role], *operands: Tensor) -> Tensor:
        ctx.geometry, ctx.made, ctx.roles = geometry, made, roles
        # The gradient of each operand reads the other.
        ctx.save_for_backward(*[x if other.requires_grad else None for x, other in (operands, operands[::-1])])
        # Autograd allows no write to a view that was made in here.
        return _compute(geometry, made, dict(zip(roles, operands, strict=True))).detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [
            None if x is None else _from_others(ctx.geometry, role, {ctx.made: cotangent, other: x})
            for role, other, x in zip(ctx.roles, ctx.roles[::-1], ctx.saved_tensors[::-1], strict=True)
        ]
        return None, None, None, *gradients


def _from_others(geometry: Geometry, made: Role, given: Mapping[Role, Tensor]) -> Tensor:
    """The tensor of one role, from those of the other two."""
    if not any(x.requires_grad for x in given.values()):
        return _compute(geometry, made, given)
    result: Tensor = _Bilinear.apply(geometry, made, tuple(given), *given.values())
    return result


def _cudnn_bytes(geometry: Geometry) -> int:
    """Padded copies in blocks of channels, and all the unfolded windows."""
    (samples, groups, places, narrow, wide), window = geometry.whole, geometry.window
    padded = prod(length + 2 * padding for length, padding in zip(geometry.wide_lengths, window.padding, strict=True))
    planes = samples * (in_blocks(groups * wide) * padded + in_blocks(groups * narrow) * prod(places))
    weights = in_blocks(groups * narrow) * in_blocks(wide) * prod(window.size)
    unfolded = samples * groups * wide * prod(window.size) * prod(places)
    sides = prod(geometry.shape(Role.WIDE)) + prod(geometry.shape(Role.NARROW))
    return geometry.dtype.itemsize * (planes + weights + unfolded + 2 * sides)


def _convolution_use(sizes: Sizes) -> Use:
    (x, weight, *_), result = sizes.operands, sizes.results[0]
    geometry = _geometry(x.shape, weight.shape, result.shape, sizes.computed_in, sizes.params)
    if backend.active().is_for_gpu and not is_filter(geometry):
        return bilinear(_cudnn_bytes(geometry), _cudnn_bytes(geometry))
    if not x.shape[0]:
        return bilinear(0, 0)
    of_x, forward, of_weight = (_workspace_bytes(geometry, role) for role in (*_roles(sizes.params), Role.WEIGHT))
    backward = max(of_x * (0 in sizes.wanted), of_weight * (1 in sizes.wanted or 2 in sizes.wanted))
    # A converted operand is held beside its gradient in that type.
    backward += sizes.casts(x, weight)
    # The cotangent gets a gradient from each of the two, and they are added.
    return bilinear(forward, backward)._replace(second=max(forward, of_x, of_weight) + sizes.result)


def _is_one_call(geometry: Geometry, made: list[Role], *operands: Tensor) -> bool:
    if is_filter(geometry):
        return False
    if backend.active().is_for_gpu:
        return True
    is_whole = all(tiling_of(geometry, role).is_whole for role in made)
    return is_whole and not any(x.requires_grad for x in operands)


def _arguments(geometry: Geometry, params: Mapping[str, Any]) -> tuple[Any, ...]:
    window = geometry.window
    extra = for_each_dim(params["output_padding"], "output_padding", len(window.size), 0)
    return window.stride, window.padding, window.dilation, params["transposed"], extra, params["groups"]


@kernel("convolution", usage=_convolution_use, halves=Halves.ALWAYS, multiplies=True)
def convolution(context: Context, x: Tensor, weight: Tensor, *bias: Tensor, **params: Any) -> Tensor:
    if not len(x):
        return x.new_zeros(context.result.shape)
    geometry, (taken, made) = _geometry_in(context, params), _roles(params)
    if _is_one_call(geometry, [made], x, weight, *bias):
        return torch.convolution(x, weight, bias[0].contiguous() if bias else None, *_arguments(geometry, params))
    result = _from_others(geometry, made, {taken: x, Role.WEIGHT: weight})
    return result.add_(bias[0].reshape(-1, *[1] * (x.ndim - 2))) if bias else result


@backward_of("convolution")
def convolution_backward(
    context: Context, cotangent: Tensor, x: Tensor, weight: Tensor, *bias: Tensor, **params: Any
) -> tuple[Tensor | None, ...]:
    if not len(x):
        return None, None, None
    geometry, (taken, made) = _geometry_in(context, params), _roles(params)
    x, weight = cast(x, context.dtype), cast(weight, context.dtype)
    wanted = [position in context.wanted for position in range(3)]
    # For the bias alone, torch would still make the gradient of the weights.
    if _is_one_call(geometry, [*compress((taken, Role.WEIGHT, Role.WEIGHT), wanted)], cotangent, x, weight):
        found: tuple[Tensor | None, ...] = torch.ops.aten.convolution_backward.default(
            cotangent, x, weight, bias[0].shape if bias else None, *_arguments(geometry, params), wanted
        )
        return found
    return (
        _from_others(geometry, taken, {made: cotangent, Role.WEIGHT: weight}) if wanted[0] else None,
        _from_others(geometry, Role.WEIGHT, {made: cotangent, taken: x}) if wanted[1] else None,
        cotangent.sum((0, *range(2, x.ndim))) if wanted[2] else None,
    )
