"""Normalisations."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradwire.frontends.torch.device.lowerings.table import Ints, cast, lowers, positions_of
from gradwire.frontends.torch.device.recording import gradients, run_all

MaybeTensor = Tensor | None


def _affine(weight: MaybeTensor, bias: MaybeTensor) -> list[Tensor]:
    """The weight and bias that are given. Our ops take a bias only after a weight, so ones stand for a missing one."""
    if bias is not None:
        return [torch.ones_like(bias) if weight is None else weight, bias]
    return [] if weight is None else [weight]


def _affine_for_backward(x: Tensor, weight: MaybeTensor, wanted: Sequence[bool]) -> list[Tensor]:
    """torch does not hand the bias on. No gradient depends on its values, so the weight stands in for it."""
    if weight is None:
        return [x.new_ones(x.shape[1])] * 2 * any(wanted[1:])
    return [weight] * (1 + wanted[2])


def _padded_to_three(found: list[MaybeTensor]) -> list[MaybeTensor]:
    return [*found, None, None][:3]


def _rank(x: Tensor, shape: Ints, *parameters: MaybeTensor) -> int:
    shapes = [x.shape[-len(shape) :], *(each.shape for each in parameters if each is not None)]
    if not shape or any(each != tuple(shape) for each in shapes):
        raise RuntimeError(f"normalized_shape is {list(shape)}, but the operands end in {shapes}")
    return len(shape)


@lowers("native_layer_norm")
def layer_norm(x: Tensor, shape: Ints, weight: MaybeTensor, bias: MaybeTensor, eps: float) -> tuple[Tensor, ...]:
    return run_all("layer_norm", x, *_affine(weight, bias), rank=_rank(x, shape, weight, bias), eps=eps)


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    shape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    wanted: list[bool],
) -> list[MaybeTensor]:
    operands = [x, *_affine(weight, bias)]
    asked = positions_of(wanted[: len(operands)])
    return _padded_to_three(
        gradients("layer_norm", cast(cotangent, x.dtype), operands, asked, (mean, rstd), rank=len(shape))
    )


# Autograd has a formula for this op only on a device that has a kernel of its own for it.
@lowers("_fused_rms_norm", as_kernel=True)
def rms_norm(x: Tensor, shape: Ints, weight: MaybeTensor, eps: float | None) -> tuple[Tensor, ...]:
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return run_all("rms_norm", x, *_affine(weight, None), rank=_rank(x, shape, weight), eps=eps)


@lowers("_fused_rms_norm_backward")
def rms_norm_backward(
    cotangent: Tensor, x: Tensor, shape: Ints, rstd: Tensor, weight: MaybeTensor, wanted: list[bool]
) -> list[MaybeTensor]:
    operands = [x, *_affine(weight, None)]
    asked = positions_of(wanted[: len(operands)])
    return _padded_to_three(gradients("rms_norm", cotangent, operands, asked, (rstd,), rank=len(shape)))[:2]


@lowers("native_group_norm")
def group_norm(
    x: Tensor, weight: MaybeTensor, bias: MaybeTensor, batch: int, channels: int, places: int, groups: int, eps: float
) -> tuple[Tensor, ...]:
    return run_all("group_norm", x, *_affine(weight, bias), groups=groups, eps=eps)


@lowers("native_group_norm_backward")
def group_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: MaybeTensor,
    batch: int,
    channels: int,
    places: int,
    groups: int,
    wanted: list[bool],
) -> list[MaybeTensor]:
    operands = [x, *_affine_for_backward(x, weight, wanted)]
    return _padded_to_three(
        gradients("group_norm", cotangent, operands, positions_of(wanted), (mean, rstd), groups=groups)
    )


@lowers("native_batch_norm", "_native_batch_norm_legit")
def batch_norm(
    x: Tensor,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    running = [each for each in (running_mean, running_variance) if each is not None]
    if len(running) == 1 or not (running or is_training):
        raise RuntimeError("batch_norm needs both running_mean and running_var, or in training neither")
    operands = x, momentum, *_affine(weight, bias), *running
    found = run_all("batch_norm", *operands, running=bool(running), training=is_training, eps=eps)
    for moment, moved in zip(running, found[3:], strict=False):
        moment.copy_(moved)
    return found[:3]


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    cotangent: Tensor,
    x: Tensor,
    weight: MaybeTensor,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    rstd: Tensor,
    is_training: bool,
    eps: float,
    wanted: list[bool],
) -> list[MaybeTensor]:
    affine, running = _affine_for_backward(x, weight, wanted), [] if is_training else [running_mean, running_variance]
    asked = positions_of([wanted[0], False, *wanted[1:]])
    options = {"running": not is_training, "training": is_training, "eps": eps}
    for_x, _, *others = gradients("batch_norm", cotangent, [x, 0.0, *affine, *running], asked, (mean, rstd), **options)
    return _padded_to_three([for_x, *others[: len(affine)]])


@lowers("_weight_norm_interface_backward")
def weight_norm_backward(cotangent: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    for_g = (cotangent * v).sum_to_size(*g.shape) / norms
    return (cotangent - v * (for_g / norms)) * (g / norms), for_g


@lowers("embedding_renorm")
def embedding_renorm(table: Tensor, index: Tensor, largest: float, p: float) -> Tensor:
    rows = table[index.flatten()]
    norms = torch.linalg.vector_norm(rows, p, 1, keepdim=True)
    return table.index_put([index.flatten()], torch.where(norms > largest, rows * (largest / (norms + 1e-7)), rows))
