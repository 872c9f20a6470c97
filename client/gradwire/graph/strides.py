"""The strides that a view would have locally. They decide whether a reshape shares memory, and so sees writes."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from gradwire.graph.views import View
from gradwire_protos.ir.spec import Shape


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


def strides_of(shape: Shape, views: Sequence[View]) -> Shape | None:
    """In elements, for a row-major base of this shape. None after a view whose effect is not known here."""
    strides: Shape | None = row_major(shape)
    for view in views:
        if strides is None:
            break
        name, params = view.node.name, view.node.params
        if name == "slice":
            strides = tuple(stride * step for stride, step in zip(strides, params["steps"], strict=True))
        elif name == "reshape":
            strides = reshaped(shape, strides, view.spec.shape)
        elif name == "permute":
            strides = tuple(strides[dim] for dim in params["dims"])
        elif name in ("t", "transpose") and strides:
            swapped, first, second = list(strides), params.get("dim0", 0), params.get("dim1", -1)
            swapped[first], swapped[second] = strides[second], strides[first]
            strides = tuple(swapped)
        elif view.spec.shape != shape:
            strides = None
        shape = view.spec.shape
    return strides
