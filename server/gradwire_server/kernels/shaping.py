"""The dense helpers that are not elementwise maps or reductions."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from operator import mul, ne

import torch
from torch import Tensor
from torch.nn import functional

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.spec import Layout, Shape, Spec
from gradwire_protos.ops.common import broadcast, common_type
from gradwire_server import backend
from gradwire_server.kernels.indices import in_range
from gradwire_server.kernels.registry import Context, backward_of, kernel
from gradwire_server.kernels.usage import Form, Keeps, Sizes, Use, bilinear, checking, copies, elements, one_pass, view
from gradwire_server.sparse.sums import take, take_along
from gradwire_server.sparse.tensor import Value, map_values
from gradwire_server.torch_types import TORCH, cast, is_inexact, movable, workable, working_type

# MKL packs blocks of a dense product's operands.
_PACKED_BYTES_PER_THREAD = 6 << 20


def _contract(function: Callable[..., Tensor], operands: tuple[Tensor, ...]) -> Tensor:
    if is_inexact(operands[0]):
        return function(*operands)
    # CUDA has no integer matrix product, and no device has one for bool.
    return function(*(x.cpu().long() for x in operands)).to(operands[0].device)


def _product_use(sizes: Sizes, copied: int, form: Form) -> Use:
    """`copied` is the elements of the operands' copies, which autograd keeps."""
    specs = (*sizes.operands, *sizes.results)
    if not sizes.dtype.is_inexact:
        # They are multiplied as int64 on the host, to which a GPU's have to be copied in any case.
        is_local = not backend.active().defers_checks
        copied += sum(
            [elements(spec) for spec in specs if not (is_local and spec.dtype is sizes.dtype is dtypes.INT64)]
        )
        return Use(8 * copied, form=form)
    packed = min(sum(map(sizes.of, sizes.operands)), _PACKED_BYTES_PER_THREAD * torch.get_num_threads())
    workspace = packed * all(spec.ndim > 1 for spec in specs) + copied * sizes.itemsize
    return bilinear(workspace, workspace, copied * sizes.itemsize, form=form)


def _matmul_use(sizes: Sizes) -> Use:
    """torch may copy an operand for each batch that it is broadcast to, or make its gradient for each."""
    (a, b), batch = sizes.operands, broadcast(*(x.shape[:-2] for x in sizes.operands))
    if b.ndim < 3:
        # A batch of matrices times one matrix is a single product, of all their rows.
        copied = 0
    elif a.ndim < 3 and not (backend.active().defers_checks or (sizes.is_complex and sizes.is_differentiated)):
        # A CPU reads the one matrix for every batch. For its gradient, the batches are put side by side.
        copied = (elements(b) + elements(sizes.results[0])) * sizes.is_differentiated
    else:
        copied = sum([prod(batch) * prod(x.shape[-2:]) for x in (a, b) if x.shape[:-2] != batch])
    return _product_use(sizes, copied, Form.MATRIX_PRODUCT)


@kernel("matmul", usage=_matmul_use)
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    # For matrices with no unit stride, torch makes a BLAS call for each of a batch, and wakes its threads as often.
    a, b = (x.contiguous() if x.ndim > 2 and 1 not in x.stride()[-2:] else x for x in (a, b))
    return _contract(torch.matmul, (a, b))


def _einsum_use(sizes: Sizes) -> Use:
    """torch permutes each operand into a batch of matrices, which may take a copy."""
    count = len(sizes.operands)
    if count == 1 and sizes.dtype.is_inexact:
        return Use(backward=sizes.largest * (sizes.result < sizes.largest), form=Form.CONTRACTION)
    copied = sum([elements(x) for x in sizes.operands if x.ndim > 2 or count > 2])
    return _product_use(sizes, copied + elements(sizes.results[0]) * (count > 2), Form.CONTRACTION)


@kernel("einsum", usage=_einsum_use)
def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    return _contract(partial(torch.einsum, equation.replace(" ", "")), operands)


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


def _select_use(sizes: Sizes) -> Use:
    x, index = sizes.operands
    backward = sizes.adding(elements(index), elements(sizes.results[0]), elements(x))
    return Use(checking(index), backward, 8 * elements(index), form=Form.ROW_MAJOR, casts=sizes.moving_casts())


@kernel("index_select", promotes=False, usage=_select_use)
def index_select(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    return take(rows, in_range(context, index, rows.shape[dim]).reshape(-1), dim).reshape(context.result.shape)


def _gather_use(sizes: Sizes) -> Use:
    """Under autograd it is an `index_select` of single values, by their flat positions."""
    use = _select_use(sizes)
    return use._replace(forward=use.forward + use.kept * sizes.is_differentiated)


@kernel("gather", promotes=False, usage=_gather_use)
def gather(context: Context, x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    rows = movable(x).reshape(x.shape or 1)
    positions = in_range(context, index, rows.shape[dim]).reshape(index.shape or 1)
    return take_along(rows, positions, dim).reshape(index.shape)


@kernel("gelu", usage=copies(keeps=Keeps.OPERANDS, second=4.5, form=Form.ROW_MAJOR))
def gelu(context: Context, x: Tensor, *, approximate: str) -> Tensor:
    return functional.gelu(x, approximate=approximate)


@backward_of("gelu")
def gelu_backward(context: Context, cotangent: Tensor, x: Tensor, *, approximate: str) -> tuple[Tensor]:
    return (torch.ops.aten.gelu_backward(cotangent, cast(x, cotangent.dtype), approximate=approximate),)


@kernel("leaky_relu", usage=copies(1.25, 1.75, kept=0.25, form=Form.ONE_PASS))
def leaky_relu(context: Context, x: Tensor, *, negative_slope: float) -> Tensor:
    return torch.where(x > 0, x, x * negative_slope)


@kernel("isnan", promotes=False, usage=one_pass(casts=0))
def isnan(context: Context, x: Value) -> Value:
    return map_values(x, Tensor.isnan)


def _where_use(sizes: Sizes) -> Use:
    condition, *choices = sizes.operands
    casts = sum([sizes.of(x) for x in choices if x.dtype is not sizes.dtype])
    widened = 0 if sizes.dtype.is_inexact else sizes.casts(*choices, sizes.results[0])
    return Use(kept=condition.values_bytes, form=Form.ONE_PASS, casts=casts + widened)


@kernel("where", promotes=False, usage=_where_use)
def where(context: Context, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    dtype = TORCH[context.result.dtype]
    return torch.where(condition, movable(cast(x, dtype)), movable(cast(y, dtype)))


def _compared_type(operands: Sequence[Spec]) -> DType:
    dtype = common_type(*operands)
    if dtype in dtypes.DEFAULTS:
        return dtypes.DEFAULTS[dtype][True]
    # Narrowed to the tensor's type, 300 would equal 44.
    has_number = any(spec.layout is Layout.SCALAR or not spec.shape for spec in operands)
    return dtypes.INT64 if has_number and not dtype.is_inexact else dtype


def _compare(function: Callable[[Tensor, Tensor], Tensor], context: Context, x: Tensor, y: Tensor) -> Tensor:
    dtype = TORCH[_compared_type(context.operands)]
    return function(workable(cast(x, dtype)), workable(cast(y, dtype)))


def _comparison_use(sizes: Sizes) -> Use:
    common = TORCH[_compared_type(sizes.operands)]
    working = working_type(common)
    per_element = [
        common.itemsize * (TORCH[x.dtype] != common) + working.itemsize * (working != common) for x in sizes.operands
    ]
    return Use(form=Form.ONE_PASS, casts=sum(map(mul, map(elements, sizes.operands), per_element)))


def _apply(function: Callable[..., Tensor], context: Context, *operands: Tensor) -> Tensor:
    return function(*operands)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    kernel(_name, promotes=False, usage=_comparison_use)(partial(_compare, getattr(torch, _name)))
for _name in ("bitwise_and", "bitwise_or", "bitwise_not"):
    kernel(_name, usage=one_pass())(partial(_apply, getattr(torch, _name)))
