"""The dense helpers that are not elementwise maps or reductions."""

from collections.abc import Callable
from functools import partial
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.spec import Layout, Shape
from gradwire_protos.ops.common import broadcast, common_type
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.sparse.sums import take, take_along
from gradwire_server.sparse.tensor import Value, map_values
from gradwire_server.torch_types import TORCH, cast, is_inexact, movable, workable


def _contract(function: Callable[..., Tensor], operands: tuple[Tensor, ...]) -> Tensor:
    if is_inexact(operands[0]):
        return function(*operands)
    # CUDA has no integer matrix product, and no device has one for bool.
    return function(*(x.cpu().long() for x in operands)).to(operands[0].device)


def _integer_bytes(step: Step) -> int:
    sizes = (prod(spec.shape) for spec in (*step.operands, *step.results))
    return 0 if step.results[0].dtype.is_inexact else 16 * sum(sizes)


def _broadcast_bytes(step: Step) -> int:
    """torch copies an operand for each batch that it is broadcast to."""
    a, b = step.operands
    batches = prod(broadcast(a.shape[:-2], b.shape[:-2]))
    copies = batches * (prod(a.shape[-2:]) + prod(b.shape[-2:])) if batches != 1 else 0
    return copies * max(step.results[0].dtype.itemsize, 8) + _integer_bytes(step)


@kernel("matmul", workspace=0, extra_bytes=_broadcast_bytes)
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    # For matrices with no unit stride, torch makes a BLAS call for each of a batch, and wakes its threads as often.
    a, b = (x.contiguous() if x.ndim > 2 and 1 not in x.stride()[-2:] else x for x in (a, b))
    return _contract(torch.matmul, (a, b))


@kernel("einsum", extra_bytes=_integer_bytes)
def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    return _contract(partial(torch.einsum, equation.replace(" ", "")), operands)


@kernel("reshape", promotes=False, workspace=0)
def reshape(context: Context, x: Tensor, *, shape: Shape) -> Tensor:
    return x.reshape(context.result.shape)


@kernel("permute", promotes=False, workspace=0)
def permute(context: Context, x: Tensor, *, dims: Shape) -> Tensor:
    return x.permute(dims)


@kernel("cat", promotes=False, workspace=0)
def cat(context: Context, *tensors: Tensor, dim: int) -> Tensor:
    return torch.cat([cast(x, TORCH[context.result.dtype]) for x in tensors], dim)


@kernel("pad", promotes=False, workspace=0)
def pad(context: Context, x: Tensor, *, pad: Shape, value: Number) -> Tensor:
    source, target = [slice(None)] * x.ndim, [slice(None)] * x.ndim
    for d, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        source[-d] = slice(max(-before, 0), x.shape[-d] + min(after, 0))
        target[-d] = slice(max(before, 0), context.result.shape[-d] - max(after, 0))
    fill = torch.tensor(value, dtype=TORCH[dtypes.of_number(value)], device=x.device)
    padded = cast(fill, x.dtype).expand(context.result.shape).clone()
    padded[tuple(target)] = x[tuple(source)]
    return padded


def forward_slices(starts: Shape, counts: Shape, steps: Shape) -> tuple[tuple[slice, ...], list[int]]:
    """torch has no negative steps, so these are the same elements in rising order, and the dims to flip."""
    slices, reversed_dims = [], []
    for d, (start, count, step) in enumerate(zip(starts, counts, steps, strict=True)):
        first, last = sorted((start, start + (count - 1) * step))
        slices.append(slice(first, last + 1, abs(step) if count > 1 else 1) if count else slice(0))
        if step < 0:
            reversed_dims.append(d)
    return tuple(slices), reversed_dims


@kernel("slice", promotes=False)
def strided_slice(context: Context, x: Tensor, *, starts: Shape, counts: Shape, steps: Shape) -> Tensor:
    slices, reversed_dims = forward_slices(starts, counts, steps)
    return movable(x[slices]).flip(reversed_dims) if reversed_dims else x[slices]


@kernel("index_select", promotes=False)
def index_select(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    return take(rows, in_range(context, index, rows.shape[dim]).reshape(-1), dim).reshape(context.result.shape)


@kernel("gather", promotes=False, workspace=2)
def gather(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    positions = in_range(context, index, rows.shape[dim]).reshape(index.shape or 1)
    return take_along(rows, positions, dim).reshape(index.shape)


@kernel("gelu", workspace=0)
def gelu(context: Context, x: Tensor, *, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


@backward_of("gelu")
def gelu_backward(context: Context, cotangent: Tensor, x: Tensor, *, approximate: str) -> tuple[Tensor]:
    return (torch.ops.aten.gelu_backward(cotangent, cast(x, cotangent.dtype), approximate=approximate),)


@kernel("leaky_relu")
def leaky_relu(context: Context, x: Tensor, *, negative_slope: float) -> Tensor:
    return torch.where(x > 0, x, x * negative_slope)


@kernel("isnan", promotes=False, workspace=0)
def isnan(context: Context, x: Value) -> Value:
    return map_values(x, Tensor.isnan)


@kernel("where", promotes=False)
def where(context: Context, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtype = TORCH[context.result.dtype]
    return torch.where(condition, movable(cast(x, dtype)), movable(cast(y, dtype)))


def _compare(function: Callable[[Tensor, Tensor], Tensor], context: Context, x: Tensor, y: Tensor) -> Tensor:
    dtype = common_type(*context.operands)
    if dtype in dtypes.DEFAULTS:
        dtype = dtypes.DEFAULTS[dtype][True]
    elif not dtype.is_inexact and any(spec.layout is Layout.SCALAR or not spec.shape for spec in context.operands):
        # Narrowed to the tensor's type, 300 would equal 44.
        dtype = dtypes.INT64
    return function(workable(cast(x, TORCH[dtype])), workable(cast(y, TORCH[dtype])))


def _compared_bytes(step: Step) -> int:
    return 16 * sum(prod(spec.shape) for spec in step.operands)


def _apply(function: Callable[..., Tensor], context: Context, *operands: Tensor) -> Tensor:
    return function(*operands)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    kernel(_name, promotes=False, workspace=0, extra_bytes=_compared_bytes)(partial(_compare, getattr(torch, _name)))
for _name in ("bitwise_and", "bitwise_or", "bitwise_not"):
    kernel(_name, workspace=0)(partial(_apply, getattr(torch, _name)))
