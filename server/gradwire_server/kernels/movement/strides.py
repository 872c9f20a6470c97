"""Elements picked by strides."""

import torch
from torch import Tensor

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.strides import may_overlap
from gradwire_server.kernels.pointwise.functions import parts_use
from gradwire_server.kernels.registry import Context, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, elements, one_pass, view
from gradwire_server.sparse.sums import take
from gradwire_server.torch_types import cast, workable


def _picked(x: Tensor, shape: Shape, strides: Shape, offset: int) -> Tensor:
    flat = x.contiguous().view(-1)
    # The rule puts no bound on the stride of a dim of length 1, and torch multiplies it.
    steps = [stride if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)]
    return flat.as_strided(shape, steps, int(flat.storage_offset()) + offset)


def _most_picks(shape: Shape, strides: Shape) -> int:
    """A bound on how often one element is picked."""
    picks, span = 1, 0
    for stride, length in sorted(zip(strides, shape, strict=True)):
        picks *= min(length, span // stride + 1) if stride else length
        span += stride * (length - 1)
    return picks


def _picking_use(sizes: Sizes) -> Use:
    x, made = sizes.x, elements(sizes.results[0])
    if not (sizes.is_differentiated and may_overlap(sizes.params["shape"], sizes.params["strides"])):
        return Use(form=Form.RESTRIDED_VIEW, backward=x.values_bytes, casts=0)
    adding = sizes.adding(made, made, elements(x), repeats=_most_picks(sizes.params["shape"], sizes.params["strides"]))
    return Use(8 * (elements(x) + made), adding, 8 * max(elements(x), made))


@kernel("as_strided", promotes=False, usage=_picking_use)
def as_strided(context: Context, x: Tensor, *, shape: Shape, strides: Shape, offset: int) -> Tensor:
    if 0 in shape:
        return x.new_zeros(shape)
    if not (x.requires_grad and may_overlap(shape, strides)):
        return _picked(x, shape, strides, offset)
    # torch's gradient for overlapping strides adds atomically on CUDA.
    positions = _picked(torch.arange(x.numel(), device=x.device), shape, strides, offset)
    return take(workable(x).reshape(-1), positions.reshape(-1)).reshape(shape)


def _setting_use(sizes: Sizes) -> Use:
    y = sizes.operands[1]
    # A complex operand is converted too, though the result is real.
    return one_pass(2)(sizes)._replace(
        forward=elements(y) * sizes.dtype.itemsize * (y.dtype.is_complex > sizes.dtype.is_complex)
    )


@kernel("set_strided", promotes=False, usage=_setting_use)
def set_strided(context: Context, x: Tensor, y: Tensor, *, strides: Shape, offset: int) -> Tensor:
    if not y.numel():
        return x
    written = x.clone(memory_format=torch.contiguous_format)
    _picked(written, tuple(y.shape), strides, offset).copy_(cast(y, x.dtype))
    return written


def _viewable_as_complex(pairs: Tensor) -> Tensor:
    """torch's gradient of `view_as_real` copies a strided cotangent, but fails on a contiguous, misaligned one."""
    *strides, last = pairs.stride()
    is_aligned = last == 1 and not any(step % 2 for step in (*strides, int(pairs.storage_offset())))
    return pairs if is_aligned else pairs.clone(memory_format=torch.contiguous_format)


@kernel("view_as_real", promotes=False, usage=view(Form.STRIDED_VIEW))
def view_as_real(context: Context, x: Tensor) -> Tensor:
    pairs = torch.view_as_real(x.resolve_conj())
    if pairs.requires_grad:
        pairs.register_hook(lambda cotangent: None if cotangent is None else _viewable_as_complex(cotangent))
    return pairs


@kernel("view_as_complex", promotes=False, usage=parts_use)
def view_as_complex(context: Context, x: Tensor) -> Tensor:
    # A view would need even strides and an even offset.
    return torch.complex(*x.unbind(-1))
