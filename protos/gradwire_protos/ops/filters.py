"""The running median."""

from math import prod
from typing import Literal

import numpy as np

from gradwire_protos.ir import dtypes
from gradwire_protos.ir.dtypes import DType, Number
from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.reductions import median_type
from gradwire_protos.ops.registry import op

EdgeMode = Literal["reflect", "constant", "nearest", "mirror", "wrap"]
Middle = Literal["avg", "lower", "upper"]

_LARGEST_WINDOW = 1 << 28


def _holds(dtype: DType, number: Number) -> bool:
    """Floats may round it."""
    if isinstance(number, complex):
        return False
    if dtype.is_inexact or dtype is dtypes.BOOL:
        return dtype.is_inexact or number in (0, 1)
    limits = np.iinfo(dtype.storage)
    return limits.min <= number <= limits.max and number == int(number)


@op("nanmedian_filter", sparse=False, mixes=Mixing.NEIGHBOURS)
def nanmedian_filter(
    x: Spec,
    *,
    size: Shape,
    origin: Shape,
    mode: EdgeMode = "reflect",
    cval: Number = 0,
    middle: Middle = "avg",
    dtype: DType | None = None,
) -> Spec:
    dtype = median_type(x, dtype)
    require(len(size) == x.ndim, f"size has {len(size)} lengths for {x.ndim} dims")
    require(min(size, default=1) >= 1, f"size is {list(size)}; expected lengths of at least 1")
    require(prod(size) <= _LARGEST_WINDOW, f"size is {list(size)}; a window holds at most {_LARGEST_WINDOW} values")
    require(len(origin) in (0, x.ndim), f"origin has {len(origin)} shifts for {x.ndim} dims")
    for length, shift in zip(size, origin, strict=False):
        least, most = -(length // 2), (length - 1) // 2
        require(least <= shift <= most, f"origin is {shift}; expected {least} to {most} for a size of {length}")
    require(mode != "constant" or _holds(x.dtype, cval), f"cval is {cval}, which {x.dtype} cannot hold")
    return Spec(dtype, x.shape)
