"""The strides that a value would have at home. They decide whether a reshape shares memory, and so sees writes.

They count in elements. A result follows its operands' order in memory by rules that differ from function to function,
so beyond elementwise ops, an operand that is not row-major makes a result's strides `UNKNOWN`.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gradwire.graph.views import View
from gradwire_protos.ir.spec import Shape, Spec

UNKNOWN: Shape = ()


@lru_cache(1024)
def row_major(shape: Shape) -> Shape:
    return tuple(prod(max(length, 1) for length in shape[dim + 1 :]) for dim in range(len(shape)))


def reshaped(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """The strides after a reshape, or None if it has to copy."""
    if 0 in shape:
        return row_major(new_shape)
    # Dims that follow each other in memory make one run, which can be cut into any dims that divide it.
    runs: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if runs and length > 1 and runs[-1][1] == length * stride:
            runs[-1] = (runs[-1][0] * length, stride)
        elif length > 1:
            runs.append((length, stride))
    found, left, stride = [], 1, 1
    for length in reversed(new_shape):
        if left == 1 and length > 1:
            left, stride = runs.pop()
        if left % length:
            return None
        found.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(found))


def with_gaps(shape: Shape) -> Shape:
    """Strides under which no two dims can be merged. A reshape that is a view of these is a view of any."""
    return row_major(tuple([length + 1 for length in shape]))


def is_flat(shape: Shape) -> bool:
    """Whether the shape has only one order."""
    return sum(length > 1 for length in shape) < 2


def packed(shape: Shape, strides: Shape) -> Shape | None:
    """Those of a copy that keeps the order of the dims, or None if that is row-major."""
    if is_flat(shape):
        return None
    if not strides:
        return UNKNOWN
    moving = [d for d, length in enumerate(shape) if length > 1]
    if any(strides[d] == 0 for d in moving):
        return UNKNOWN
    order = sorted(moving, key=lambda d: -abs(strides[d]))
    found = dict(zip(order, row_major(tuple([shape[d] for d in order])), strict=True))
    return None if order == moving else tuple([found.get(d, 1) for d in range(len(shape))])


def of_local(values: Any) -> Shape | None:
    """Those of a NumPy array or a torch tensor, or None for row-major ones."""
    if isinstance(values, np.ndarray):
        return None if values.flags.c_contiguous else tuple([step // values.itemsize for step in values.strides])
    return None if values.is_contiguous() else tuple(values.stride())


def through(base: Spec, strides: Shape, views: Sequence[View]) -> Shape | None:
    """Those of a view of a base with these strides, or None if a reshape on the way has to copy."""
    for view in views:
        name, params = view.node.name, view.node.params
        if name == "slice":
            strides = tuple(stride * step for stride, step in zip(strides, params["steps"], strict=True))
        elif name == "reshape":
            if (found := reshaped(base.shape, strides, view.spec.shape)) is None:
                return None
            strides = found
        elif name == "permute":
            strides = tuple(strides[dim] for dim in params["dims"])
        elif name in ("t", "transpose") and strides:
            swapped, first, second = list(strides), params.get("dim0", 0), params.get("dim1", -1)
            swapped[first], swapped[second] = strides[second], strides[first]
            strides = tuple(swapped)
        elif name == "expand":
            kept = [stride * (length > 1) for length, stride in zip(base.shape, strides, strict=True)]
            strides = (0,) * (view.spec.ndim - base.ndim) + tuple(kept)
        elif name == "diagonal":
            dims = params["dim1"] % base.ndim, params["dim2"] % base.ndim
            strides = (*[each for d, each in enumerate(strides) if d not in dims], sum(strides[d] for d in dims))
        elif base.dtype.is_complex and not view.spec.dtype.is_complex:
            strides = tuple(2 * stride for stride in strides)
        base = view.spec
    return strides
