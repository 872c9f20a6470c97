"""Convolutions of any rank, transposed ones too."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import (
    CONVOLUTION_PRECISION,
    allows_tf32,
    lowers,
    positions_of,
)
from gradwire.frontends.torch.device.recording import gradients, run

_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")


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
