"""Ops that make dense tensors from nothing, or repeat and rearrange their values."""

from typing import Literal

import numpy as np

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import Category, DType, Number
from gradwire_protos.ir.op import LINEAR
from gradwire_protos.ir.spec import Shape, Spec, check_shape
from gradwire_protos.ops import shaping
from gradwire_protos.ops.common import broadcast, require, require_fill, wrap_dim, wrap_dims
from gradwire_protos.ops.registry import op

PadMode = Literal["reflect", "symmetric", "replicate", "circular"]


@op("full")
def full(*, shape: Shape, value: Number = 0, dtype: DType) -> Spec:
    require_fill(value, dtype)
    if dtype.category is Category.INTEGER:
        bounds = np.iinfo(dtype.storage)
        require(bounds.min <= value.real <= bounds.max, f"value is {value}, which {dtype} cannot hold")
    return Spec(dtype, shape)


@op("fill", numbers=True, sparse=False, differentiable=False)
def fill(value: Spec, *, shape: Shape, dtype: DType) -> Spec:
    """As `full`, for a value that may change without changing the program. It is converted as by `to`."""
    require(not value.shape, "value must be one number")
    return Spec(dtype, shape)


@op("arange")
def arange(*, count: int) -> Spec:
    return Spec(dtypes.INT64, (count,))


@op("expand", reads=LINEAR, sparse=False)
def expand(x: Spec, *, shape: Shape) -> Spec:
    check_shape(shape)
    require(broadcast(x.shape, shape) == shape, f"x does not broadcast to {shape}")
    return Spec(x.dtype, shape)


@op("roll", reads=LINEAR, sparse=False)
def roll(x: Spec, *, shifts: Shape, dims: Shape) -> Spec:
    """Without dims, the values move along the flattened tensor."""
    require(len(shifts) == max(len(dims), 1), f"there are {len(shifts)} shifts for {len(dims)} dims")
    for dim in dims:
        wrap_dim(dim, x.ndim, "dims")
    return x


@op("tril", doc="Each matrix with zeros above its `diagonal`.", reads=LINEAR, sparse=False)
@op("triu", doc="Each matrix with zeros below its `diagonal`.", reads=LINEAR, sparse=False)
def triangle(x: Spec, *, diagonal: int = 0) -> Spec:
    require(x.ndim >= 2, "x must have at least 2 dims")
    return x


@op("diagonal", doc="The diagonal of two dims, as a last dim.", reads=LINEAR, sparse=False)
def diagonal(x: Spec, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Spec:
    require(x.ndim >= 2, "x must have at least 2 dims")
    dims = wrap_dims((dim1, dim2), x.ndim)
    length = min(x.shape[dims[0]] + min(offset, 0), x.shape[dims[1]] - max(offset, 0))
    return Spec(x.dtype, (*(each for d, each in enumerate(x.shape) if d not in dims), max(length, 0)))


@op("pad_edges", reads=LINEAR, sparse=False)
def pad_edges(x: Spec, *, pad: Shape, mode: PadMode) -> Spec:
    padded = shaping.pad(x, pad=pad)
    if mode == "circular":
        # It wraps round what the crops leave.
        x = shaping.pad(x, pad=tuple([min(width, 0) for width in pad]))
    require(0 not in x.shape or 0 in padded.shape, "an empty dim has no values to pad with")
    return padded
