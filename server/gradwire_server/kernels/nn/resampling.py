"""Interpolation to another size. On CUDA, torch's linear and cubic gradients add atomically, so ours serve."""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_server import backend, constants
from gradwire_server.backend import Runs
from gradwire_server.kernels.registry import Context, Halves, backward_of, kernel
from gradwire_server.kernels.usage import Sizes, Use
from gradwire_server.sparse.sums import add_runs, runs_of
from gradwire_server.torch_types import working_type

_TAPS = {"linear": 2, "cubic": 4}
# The parameter of the cubic that torch interpolates with.
_CUBIC = -0.75


class _Resampling(NamedTuple):
    shape: Shape
    size: Shape
    mode: str
    align_corners: bool
    scales: tuple[float | None, ...]

    @classmethod
    def of(cls, shape: Shape, *, size: Shape, mode: str, align_corners: bool, **scales: float | None) -> "_Resampling":
        return cls(shape, size, mode, align_corners, tuple(scales[f"scale_{d}"] for d in range(len(size))))

    def _call(self, suffix: str, *arguments: Any) -> Tensor:
        rank = len(self.size)
        stem = {
            "nearest": "upsample_nearest",
            "nearest-exact": "_upsample_nearest_exact",
            "linear": ("upsample_linear", "upsample_bilinear", "upsample_trilinear")[rank - 1],
            "cubic": "upsample_bicubic",
        }[self.mode]
        corners = [self.align_corners] * (self.mode in _TAPS)
        found: Tensor = getattr(torch.ops.aten, f"{stem}{rank}d{suffix}").default(*arguments, *corners, *self.scales)
        return found

    def forward(self, x: Tensor) -> Tensor:
        return self._call("", x, self.size)

    def adjoint(self, cotangent: Tensor) -> Tensor:
        if self.mode not in _TAPS or not backend.active().is_for_gpu:
            return self._call("_backward", cotangent, self.size, self.shape)
        # As in torch, nothing is interpolated if no length changes, whatever the scales.
        if self.shape[2:] == self.size:
            return cotangent
        dims = enumerate(zip(self.shape[2:], self.size, self.scales, strict=True), 2)
        dtype = working_type(cotangent.dtype)
        # The dim that shrinks most goes first.
        for dim, (old, new, scale) in sorted(dims, key=lambda each: each[1][0] / each[1][1]):
            geometry = old, new, scale, self.mode, self.align_corners, dtype, cotangent.device
            cotangent = add_runs(cotangent, constants.table(new, _taps, *geometry), dim)
        return cotangent


def _taps(
    old: int, new: int, scale: float | None, mode: str, align_corners: bool, dtype: torch.dtype, device: torch.device
) -> Runs:
    """For each old position, the new ones that read it, and their weights. As in torch, places are in `dtype`."""
    places, taps = torch.arange(new, dtype=dtype, device=device), _TAPS[mode]
    if align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
        places *= step
    else:
        step = 1 / scale if scale else old / new
        places = (places + 0.5) * step - 0.5
        places = places if mode == "cubic" else places.clamp_min(0)
    sources = places.floor()[:, None] + torch.arange(1 - taps // 2, 1 + taps // 2, device=device)
    distances = (sources.double() - places[:, None]).abs()
    if mode == "cubic":
        near = ((_CUBIC + 2) * distances - (_CUBIC + 3)) * distances**2 + 1
        weights = torch.where(distances <= 1, near, _CUBIC * (((distances - 5) * distances + 8) * distances - 4))
    else:
        weights = 1 - distances
    # A bound that is too low costs only time, and the edges take the taps that fall outside.
    longest = taps * (taps + 1) * (new // old + 1)
    runs = runs_of(sources.long().clamp_(0, old - 1).flatten(), old, longest)
    return runs._replace(sources=runs.sources // taps, weights=weights.flatten()[runs.sources])


class _Resample(torch.autograd.Function):
    """The map, or its adjoint. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, resampling: _Resampling, is_adjoint: bool) -> Tensor:
        ctx.arguments = resampling, not is_adjoint
        return resampling.adjoint(x) if is_adjoint else resampling.forward(x)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return _Resample.apply(cotangent, *ctx.arguments), None, None


def _resample_use(sizes: Sizes) -> Use:
    x, result, taps = sizes.x, sizes.results[0], _TAPS.get(sizes.params["mode"], 1)
    # The positions and weights along each dim.
    tables = 16 * taps * sum(result.shape[2:])
    if not backend.active().is_for_gpu:
        # A CPU may work on copies that have their channels last.
        return Use(tables + sizes.result + sizes.of(x), tables)
    if taps == 1:
        return Use()
    between = prod(map(max, x.shape, result.shape))
    adding = max(sizes.adding(taps * new, taps * between, between) for new in result.shape[2:])
    return Use(tables, 4 * tables + adding + 2 * sizes.itemsize * between * (x.ndim > 3))


@kernel("resample", usage=_resample_use, halves=Halves.ALWAYS)
def resample(context: Context, x: Tensor, **params: Any) -> Tensor:
    if not len(x):
        return x.new_zeros(context.result.shape)
    resampled: Tensor = _Resample.apply(x, _Resampling.of(context.operands[0].shape, **params), False)
    return resampled


@backward_of("resample")
def resample_backward(context: Context, cotangent: Tensor, x: Tensor, **params: Any) -> tuple[Tensor | None]:
    return (_Resample.apply(cotangent, _Resampling.of(context.operands[0].shape, **params), True) if len(x) else None,)
