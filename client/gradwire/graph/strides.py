"""Strides to and from chains of views. Those that a value would have at home decide whether a reshape shares memory.

They count in elements. A result follows its operands' order in memory by rules that differ from function to function,
so beyond elementwise ops, an operand that is not row-major makes a result's strides `UNKNOWN`.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gradwire.graph import views
from gradwire.graph.views import View
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Shape, Spec, row_major

UNKNOWN: Shape = ()
# An op, and its attributes.
Step = tuple[str, dict[str, Any]]
# The views that only change strides and the offset, and that can be written to.
_STRIDED = frozenset(("slice", "reshape", "permute", "transpose", "t", "as_strided", "detach"))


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


def is_row_major(shape: Shape, strides: Shape) -> bool:
    """Without gaps. The stride of a dim of length 1 does not matter."""
    return all(length == 1 or a == b for length, a, b in zip(shape, strides, row_major(shape), strict=True))


@lru_cache(1024)
def memory_order(shape: Shape, strides: Shape) -> Shape:
    """The dims from the outermost in memory to the innermost. Those of length 1 keep their places."""
    moving = [d for d, length in enumerate(shape) if length > 1]
    ordered = iter(sorted(moving, key=lambda d: -abs(strides[d])))
    return tuple([next(ordered) if d in moving else d for d in range(len(shape))])


def packed_in(shape: Shape, order: Sequence[int]) -> Shape:
    """Those without gaps under which these dims lie in this order, from the outermost."""
    found = dict(zip(order, row_major(tuple([shape[d] for d in order])), strict=True))
    return tuple([found.get(d, 1) for d in range(len(shape))])


def packed(shape: Shape, strides: Shape) -> Shape | None:
    """Those of a copy that keeps the order of the dims, or None if that is row-major."""
    if is_flat(shape):
        return None
    if not strides or any(length > 1 and not stride for length, stride in zip(shape, strides, strict=True)):
        return UNKNOWN
    order = memory_order(shape, strides)
    return None if list(order) == sorted(order) else packed_in(shape, order)


def of_local(values: Any) -> Shape | None:
    """Those of a NumPy array or a torch tensor, or None for row-major ones."""
    if isinstance(values, np.ndarray):
        return None if values.flags.c_contiguous else tuple([step // values.itemsize for step in values.strides])
    return None if values.is_contiguous() else tuple(values.stride())


def through(base: Spec, strides: Shape, chain: Sequence[View]) -> Shape | None:
    """Those of a view of a base with these strides, or None if a reshape on the way has to copy."""
    for at in reversed(range(len(chain))):
        if (known := chain[at].strides) is not None:
            base, strides, chain = chain[at].spec, known, chain[at + 1 :]
            break
    found = placed(base, strides, chain)
    return found and found[0]


def placed(base: Spec, strides: Shape, chain: Sequence[View]) -> tuple[Shape, int] | None:
    """As `through`, with the offset of the first element."""
    offset = 0
    for view in chain:
        name, params = view.node.name, view.node.params
        if name == "as_strided":
            strides, offset = params["strides"], params["offset"]
        elif name == "slice":
            offset += sum(stride * start for stride, start in zip(strides, params["starts"], strict=True))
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
            offset += abs(params["offset"]) * strides[dims[params["offset"] > 0]]
            strides = (*[each for d, each in enumerate(strides) if d not in dims], sum(strides[d] for d in dims))
        elif base.dtype.is_complex and not view.spec.dtype.is_complex:
            strides, offset = tuple(2 * stride for stride in strides), 2 * offset + (name == "imag")
        base = view.spec
    return strides, offset


def is_strided(base: Spec, chain: Sequence[View]) -> bool:
    """Whether there are views, and all that they do is pick elements."""
    return bool(chain) and not base.is_sparse and all(x.node.name in (*_STRIDED, "expand", "diagonal") for x in chain)


def picked(values: Array, base: Spec, chain: Sequence[View]) -> Array:
    """What such a chain makes of a local array."""
    for view in chain:
        found = placed(base, row_major(base.shape), [view])
        assert found is not None
        base, size = view.spec, values.itemsize
        steps, offset = [size * stride for stride in found[0]], 0 if 0 in base.shape else size * found[1]
        values = np.ndarray(base.shape, values.dtype, np.ascontiguousarray(values), offset, steps)
    return values


def _as_slice(base: Shape, shape: Shape, strides: Shape, offset: int) -> dict[str, Shape] | None:
    """The slice of `base` that has these elements, whose dims are in memory order, if there is one."""
    units = row_major(base)
    starts = tuple([offset // unit % length for unit, length in zip(units, base, strict=True)])
    counts, steps = [1] * len(base), [1] * len(base)
    for length, stride in zip(shape, strides, strict=True):
        if length > 1:
            d = next((d for d, unit in enumerate(units) if unit <= stride and base[d] > 1), None)
            if d is None or counts[d] > 1 or stride % units[d]:
                return None
            counts[d], steps[d] = length, stride // units[d]
            if starts[d] + (length - 1) * steps[d] >= base[d]:
                return None
    return {"starts": starts, "counts": tuple(counts), "steps": tuple(steps)}


def picking(base: Shape, shape: Shape, strides: Shape, offset: int) -> Iterator[Step]:
    """The ops that give these elements of `base`.

    `as_strided` is the last resort, because it has to copy a base that the server does not hold in row-major order.
    """
    compact = tuple([length if stride else min(length, 1) for length, stride in zip(shape, strides, strict=True)])
    order = memory_order(compact, strides)
    lengths, steps = tuple([compact[d] for d in order]), tuple([strides[d] for d in order])
    if not (is_row_major(lengths, steps) and offset == 0 and prod(lengths) == prod(base)):
        slicing = _as_slice(base, lengths, steps, offset) if 0 not in shape and offset < prod(base) else None
        if slicing is None:
            yield "as_strided", {"shape": shape, "strides": strides, "offset": offset}
            return
        yield "slice", slicing
        base = slicing["counts"]
    if lengths != base:
        yield "reshape", {"shape": lengths}
    if list(order) != sorted(order):
        yield "permute", {"dims": views.inverse(order)}
    if compact != shape:
        yield "expand", {"shape": shape}


def shortened(base: Spec, strides: Shape, chain: tuple[View, ...]) -> tuple[View, ...]:
    """A chain that picks the same elements, and whose length does not depend on how often it has been added to."""
    if base.is_sparse:
        return chain[:-2] if chain[-1].node.name == chain[-2].node.name == "t" else chain
    start = max([at + 1 for at, view in enumerate(chain) if view.node.name not in _STRIDED], default=0)
    source, at_home = chain[start - 1].spec if start else base, through(base, strides, chain[:start])
    shape, order = chain[-1].spec.shape, memory_order(source.shape, at_home or row_major(source.shape))
    found = placed(source, packed_in(source.shape, order), chain[start:])
    final = through(base, strides, chain)
    if found is None or final is None:
        return chain
    own, offset = found
    # Memory is read forwards, and the dims that run backwards are then reversed.
    starts = tuple([max(length - 1, 0) * (stride < 0) for length, stride in zip(shape, own, strict=True)])
    offset += sum(stride * first for stride, first in zip(own, starts, strict=True))
    steps: list[Step] = [("permute", {"dims": order})] * (list(order) != sorted(order))
    steps += picking(tuple([source.shape[d] for d in order]), shape, tuple(map(abs, own)), 0 if 0 in shape else offset)
    steps.append(("slice", {"starts": starts, "counts": shape, "steps": tuple([-1 if x else 1 for x in starts])}))
    steps += [("detach", {})] * any(view.node.name == "detach" for view in chain[start:])
    *short, last = views.chain(source, steps)
    return (*chain[:start], *short, last._replace(strides=final))
