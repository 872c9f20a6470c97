"""Products of dense tensors."""

from collections.abc import Callable
from functools import partial
from math import prod

import torch
from torch import Tensor

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ops.common import broadcast
from gradwire_server import backend
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, bilinear, elements
from gradwire_server.torch_types import is_inexact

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
        is_local = not backend.active().is_for_gpu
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
    elif a.ndim < 3 and not (backend.active().is_for_gpu or (sizes.is_complex and sizes.is_differentiated)):
        # A CPU reads the one matrix for every batch. For its gradient, the batches are put side by side.
        copied = (elements(b) + elements(sizes.results[0])) * sizes.is_differentiated
    else:
        copied = sum([prod(batch) * prod(x.shape[-2:]) for x in (a, b) if x.shape[:-2] != batch])
    return _product_use(sizes, copied, Form.MATRIX_PRODUCT)


def _readable(x: Tensor) -> Tensor:
    # For matrices with no unit stride, torch makes a BLAS call for each of a batch, and wakes its threads as often.
    return x.contiguous() if x.ndim > 2 and 1 not in x.stride()[-2:] else x


_product = partial(kernel, halves=Halves.ALWAYS, multiplies=True)


@_product("matmul", usage=_matmul_use)
def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    return _contract(torch.matmul, (_readable(a), _readable(b)))


def _addmm_use(sizes: Sizes) -> Use:
    use = _product_use(sizes, 0, Form.MATRIX_PRODUCT)
    # A gradient is scaled after it has been made.
    scaling = sizes.largest * (sizes.params["alpha"] != 1 or sizes.params["beta"] != 1)
    return use._replace(backward=use.backward + scaling, second=(use.second or 0) + scaling)


@_product("addmm", usage=_addmm_use)
def addmm(context: Context, a: Tensor, b: Tensor, *addend: Tensor, alpha: Number, beta: Number, tf32: bool) -> Tensor:
    a, b = _readable(a), _readable(b)
    if not addend and alpha == 1:
        return torch.mm(a, b) if a.ndim == 2 else torch.bmm(a, b)
    start, beta = (addend[0], beta) if addend else (context.tensor(0, a.dtype), 0)
    alpha, beta = (factor if factor.imag else float(factor.real) for factor in (alpha, beta))
    return (torch.addmm if a.ndim == 2 else torch.baddbmm)(start, a, b, alpha=alpha, beta=beta)


def _einsum_use(sizes: Sizes) -> Use:
    """torch permutes each operand into a batch of matrices, which may take a copy."""
    count = len(sizes.operands)
    if count == 1 and sizes.dtype.is_inexact:
        return Use(backward=sizes.largest * (sizes.result < sizes.largest), form=Form.CONTRACTION)
    copied = sum([elements(x) for x in sizes.operands if x.ndim > 2 or count > 2])
    return _product_use(sizes, copied + elements(sizes.results[0]) * (count > 2), Form.CONTRACTION)


@_product("einsum", usage=_einsum_use)
def einsum(context: Context, *operands: Tensor, equation: str) -> Tensor:
    return _contract(partial(torch.einsum, equation.replace(" ", "")), operands)
