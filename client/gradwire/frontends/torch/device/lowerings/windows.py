"""Convolution, pooling and resampling."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from gradwire.frontends.torch.device import private
from gradwire.frontends.torch.device.lowerings.table import Ints, by_autograd, lowers, overload, reshape
from gradwire.frontends.torch.device.recording import gradient, gradients, run, run_all
from gradwire_protos.ops.windows import for_each_dim

_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


@lowers("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if any(each is not None and each.dtype is not x.dtype for each in (weight, bias)):
        raise RuntimeError(f"convolution: the input is {x.dtype}, and the weight and bias must be too")
    result = run("convolution", x, weight, **dict(zip(_GEOMETRY, geometry, strict=True)))
    return result if bias is None else run("add", result, reshape(bias, (result.shape[1], *[1] * (x.ndim - 2))))


@lowers("convolution_backward")
def convolution_backward(cotangent: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *rest: Any) -> list[Any]:
    *geometry, asked = rest
    wanted = tuple(position for position in (0, 1) if asked[position])
    attributes = dict(zip(_GEOMETRY, geometry, strict=True))
    found = iter(gradients("convolution", cotangent, (x, weight), wanted, **attributes) if wanted else ())
    for_bias = run("sum", cotangent, dim=[0, *range(2, x.ndim)]) if asked[2] else None
    return [*(next(found) if is_asked else None for is_asked in asked[:2]), for_bias]


def _max_pool(
    rank: int,
    x: Tensor,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (),
    dilation: Ints = (),
    ceil_mode: bool = False,
) -> tuple[Tensor, ...]:
    size = for_each_dim(tuple(size), "kernel_size", rank, 1)
    return run_all("max_pool", x, size=size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode)


def _max_pool_backward(rank: int, cotangent: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """The positions of the maxima, which come last, say all that the geometry before them would."""
    planes = x.new_zeros(x.shape).flatten(-rank)
    return reshape(planes.scatter_add(-1, rest[-1].flatten(-rank), cotangent.flatten(-rank)), x.shape)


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
    lowers(f"adaptive_max_pool{_rank}d_backward")(partial(_max_pool_backward, _rank))
    lowers(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d")(lambda x, counts: run("adaptive_avg_pool", x, counts=counts))
    lowers(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool_backward, _rank))


def _resampling_backward(name: str) -> Callable[..., Tensor]:
    def backward(cotangent: Tensor, size: Ints, input_shape: Ints, *options: Any) -> Tensor:
        return by_autograd(
            private.DECOMPOSITIONS[overload(name)], cotangent, (cotangent.new_zeros(input_shape),), size, *options
        )[0]

    return backward


for _name in (
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
):
    lowers(f"{_name}_backward")(_resampling_backward(_name))


@lowers("grid_sampler_2d_backward")
def grid_sampler_backward(cotangent: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The last argument says which gradients are wanted. The graph drops whichever nobody holds on to."""
    return by_autograd(private.DECOMPOSITIONS[overload("grid_sampler_2d")], cotangent, (x, grid), *rest[:-1])
