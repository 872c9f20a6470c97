"""From torch's strides to the graph's views.

A cell holds a tensor's memory in row-major order, and strides say which chain of our ops picks a view out of that.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire.frontends.torch.torch_dense import LIBRARY, dtype_of
from gradwire.graph.strides import row_major
from gradwire.graph.values import Ref
from gradwire.graph.views import View, writes_back
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import Shape, Spec
from gradwire_protos.ops import OPS

Step = tuple[str, dict[str, Any]]


class Geometry(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype
    is_conj: bool = False
    is_neg: bool = False

    @classmethod
    def of(cls, x: Tensor) -> "Geometry":
        return cls(tuple(x.shape), x.stride(), int(x.storage_offset()), x.dtype, x.is_conj(), x.is_neg())

    @classmethod
    def whole(cls, spec: Spec) -> "Geometry":
        return cls(spec.shape, row_major(spec.shape), 0, LIBRARY.native_type(spec.dtype))

    def on_meta(self, nbytes: int) -> Tensor:
        """A tensor without data, on which torch can work out the geometry of a view."""
        memory = torch.empty(nbytes // self.dtype.itemsize, dtype=self.dtype, device="meta")
        x = memory.as_strided(self.shape, self.strides, self.offset)
        x = x.conj() if self.is_conj else x
        return torch.ops.aten._neg_view(x) if self.is_neg else x


@lru_cache(1024)
def memory_order(shape: Shape, strides: Shape) -> Shape:
    """The dims from the outermost in memory to the innermost. Those of length 1 keep their places."""
    moving = [d for d, length in enumerate(shape) if length > 1]
    ordered = iter(sorted(moving, key=lambda d: -strides[d]))
    return tuple([next(ordered) if d in moving else d for d in range(len(shape))])


@lru_cache(1024)
def elementwise_strides(shape: Shape, operands: tuple[tuple[Shape, Shape], ...]) -> Shape | None:
    """Those of torch's result, from the shape and the strides of each operand, or None for row-major ones.

    For each two dims, the first operand that moves along both says which is the inner.
    """
    steps = [
        (0,) * (len(shape) - len(own)) + tuple([step * (length > 1) for length, step in zip(own, strides, strict=True)])
        for own, strides in operands
    ]

    def verdict(inner: int, outer: int) -> int:
        return next((each[inner] - each[outer] for each in steps if 0 != each[inner] != each[outer] != 0), 0)

    order = [d for d in reversed(range(len(shape))) if shape[d] > 1]
    for start in range(1, len(order)):
        moving = start
        for before in reversed(range(start)):
            if (found := verdict(order[before], order[moving])) < 0:
                break
            if found:
                order[before], order[moving], moving = order[moving], order[before], before
    if order == sorted(order, reverse=True):
        return None
    return tuple(
        [prod(shape[each] for each in order[: order.index(d)]) if d in order else 1 for d in range(len(shape))]
    )


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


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


def _picking(base: Shape, shape: Shape, strides: Shape, offset: int) -> Iterator[Step]:
    """The ops that give these elements of `base`.

    `as_strided` is the last resort, because it has to copy a base that the server does not hold in row-major order.
    """
    compact = tuple([length if stride else min(length, 1) for length, stride in zip(shape, strides, strict=True)])
    order = memory_order(compact, strides)
    lengths, steps = tuple([compact[d] for d in order]), tuple([strides[d] for d in order])
    is_packed = all(length == 1 or a == b for length, a, b in zip(lengths, steps, row_major(lengths), strict=True))
    if not (is_packed and offset == 0 and prod(lengths) == prod(base)):
        slicing = _as_slice(base, lengths, steps, offset) if 0 not in shape and offset < prod(base) else None
        if slicing is None:
            yield "as_strided", {"shape": shape, "strides": strides, "offset": offset}
            return
        yield "slice", slicing
        base = slicing["counts"]
    if lengths != base:
        yield "reshape", {"shape": lengths}
    if list(order) != sorted(order):
        yield "permute", {"dims": inverse(order)}
    if compact != shape:
        yield "expand", {"shape": shape}


def _steps(base: Spec, view: Geometry) -> Iterator[Step]:
    shape, strides, offset, dtype = view[:4]
    if dtype_of(dtype) is base.dtype:
        yield from _picking(base.shape, shape, strides, offset)
    elif base.dtype.is_complex and dtype.is_floating_point and base.dtype.itemsize == 2 * dtype.itemsize:
        yield "view_as_real", {}
        yield from _picking((*base.shape, 2), shape, strides, offset)
    elif dtype.is_complex and dtype_of(dtype.to_real()) is base.dtype:
        yield from _picking(base.shape, (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset)
        yield "view_as_complex", {}
    else:
        raise NotImplementedError(
            f"aten.view.dtype, from {base.dtype} to {dtype}, is not supported on the gradwire device"
        )
    if view.is_conj:
        yield "conj", {}
    if view.is_neg:
        yield "neg", {}


def chain(base: Spec, view: Geometry) -> tuple[View, ...]:
    views, spec = [], base
    for name, given in _steps(base, view):
        node = Apply(OPS[name], (), OPS[name].bind(given))
        (spec,) = node.op.infer([spec], node.params, False)
        views.append(View(node, spec))
    return tuple(views)


@writes_back("as_strided")
def _as_strided(base: Ref, part: Ref, shape: Shape, strides: Shape, offset: int) -> Ref:
    return base.recorder.op("set_strided", base, part, strides=strides, offset=offset)


def _undone_by(name: str) -> Any:
    return lambda base, part: base.recorder.op(name, part)


for _name, _undo in {
    "view_as_real": "view_as_complex",
    "view_as_complex": "view_as_real",
    "conj": "conj",
    "neg": "neg",
}.items():
    writes_back(_name)(_undone_by(_undo))
