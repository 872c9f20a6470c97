"""The pure ops that stand for writes in place."""

from math import prod

import torch
from torch import Tensor

from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape
from gradwire_server.kernels.movement.shaping import forward_slices
from gradwire_server.kernels.pointwise.functions import parts_use, with_gradient_of
from gradwire_server.kernels.registry import Context, Halves, kernel
from gradwire_server.kernels.usage import Form, Sizes, Use, always, one_pass
from gradwire_server.sparse.tensor import Sparse
from gradwire_server.torch_types import cast, converted, movable


def _set_slice_use(sizes: Sizes) -> Use:
    part = prod(sizes.params["counts"]) * sizes.itemsize
    flipped = part * (min(sizes.params["steps"], default=1) < 0)
    y = sizes.operands[1]
    return Use(
        flipped,
        part + flipped + sizes.result * (part < sizes.result),
        form=Form.ONE_PASS,
        casts=sizes.of(y) * (y.dtype is not sizes.dtype),
    )


@kernel("set_slice", promotes=False, usage=_set_slice_use, halves=Halves.FORWARD, patches=True, in_place=always)
def set_slice(context: Context, x: Tensor, y: Tensor, *, starts: Shape, counts: Shape, steps: Shape) -> Tensor:
    slices, reversed_dims = forward_slices(starts, counts, steps)
    written = context.writable(x)
    part = converted(y, x.dtype).expand(counts)
    written[slices] = movable(part).flip(reversed_dims) if reversed_dims else part
    return written


@kernel("set_real", promotes=False, usage=parts_use)
def set_real(context: Context, x: Tensor, y: Tensor) -> Tensor:
    return torch.complex(cast(y, x.real.dtype), x.imag)


@kernel("set_imag", promotes=False, usage=parts_use)
def set_imag(context: Context, x: Tensor, y: Tensor) -> Tensor:
    return torch.complex(x.real, cast(y, x.real.dtype))


@kernel("set_data", promotes=False, usage=one_pass(casts=0, passes_cotangent=True))
def set_data(context: Context, x: Tensor, y: Tensor) -> Tensor:
    return with_gradient_of(x, y)


@kernel("sparse.with_values", promotes=False, usage=one_pass(casts=0))
def with_values(context: Context, x: Sparse, values: Tensor) -> Sparse:
    if len(values) != len(x.pattern):
        raise InvalidArgument(f"values has {len(values)} entries, but x stores {len(x.pattern)} positions")
    return x.with_values(values)
