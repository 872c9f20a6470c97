"""Reshaping, joining, padding and slicing."""

from math import prod

from gradwire_protos.ir.dtypes import Number
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec, check_shape
from gradwire_protos.ops.common import (
    common_type,
    require,
    require_fill,
    wrap_dim,
    wrap_dims,
)
from gradwire_protos.ops.registry import op


@op("reshape", reads=LINEAR, sparse=False)
def reshape(x: Spec, *, shape: Shape) -> Spec:
    check_shape([1 if length == -1 else length for length in shape])
    known, count = prod(length for length in shape if length != -1), prod(x.shape)
    resolved = tuple(count // known if length == -1 and known else length for length in shape)
    fits = shape.count(-1) <= 1 and -1 not in resolved and prod(resolved) == count
    require(fits, f"shape {shape} cannot hold {count} elements")
    return Spec(x.dtype, resolved)


@op("permute", reads=LINEAR, sparse=False)
def permute(x: Spec, *, dims: Shape) -> Spec:
    require(len(dims) == x.ndim, f"dims is {list(dims)}; expected each of the {x.ndim} dims once")
    return Spec(x.dtype, tuple(x.shape[d] for d in wrap_dims(dims, x.ndim, "dims")))


@op("cat", reads=LINEAR, sparse=False)
def cat(*tensors: Spec, dim: int = 0) -> Spec:
    require(tensors and all(x.ndim for x in tensors), "tensors must be one or more, each with a dim")
    d = wrap_dim(dim, tensors[0].ndim)
    others = {(x.ndim, x.shape[:d], x.shape[d + 1 :]) for x in tensors}
    require(len(others) == 1, f"tensors must have the same shape apart from dim {d}")
    _, before, after = others.pop()
    return Spec(common_type(*tensors), (*before, sum(x.shape[d] for x in tensors), *after))


@op("pad", reads=LINEAR, sparse=False)
def pad(x: Spec, *, pad: Shape, value: Number = 0) -> Spec:
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim, f"pad is {list(pad)}; expected up to {x.ndim} pairs")
    require_fill(value, x.dtype)
    shape = list(x.shape)
    for d, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        require(min(before, 0) + min(after, 0) + shape[-d] >= 0, f"pad {list(pad)} crops more than x has")
        shape[-d] += before + after
    return Spec(x.dtype, tuple(shape))


@op("slice", reads=LINEAR, sparse=False)
def strided_slice(x: Spec, *, starts: Shape, counts: Shape, steps: Shape) -> Spec:
    require(len(starts) == len(counts) == len(steps) == x.ndim, "each dim needs a start, a count and a step")
    for length, start, count, step in zip(x.shape, starts, counts, steps, strict=True):
        fits = count == 0 or (count > 0 and 0 <= start < length and 0 <= start + (count - 1) * step < length)
        require(step and fits, f"{count} steps of {step} from {start} do not fit a dim of length {length}")
    return Spec(x.dtype, counts)
