"""From torch's strides to the graph's views.

A cell holds a tensor's memory in row-major order, and strides say which chain of our ops picks a view out of that.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire.frontends.torch.torch_dense import LIBRARY, dtype_of
from gradwire.graph import views
from gradwire.graph.strides import Step, packed_in, picking
from gradwire_protos.ir.spec import Shape, Spec, row_major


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
def elementwise_strides(shape: Shape, operands: tuple[tuple[Shape, Shape], ...]) -> Shape | None:
    """The strides that torch gives an elementwise result, from each operand's shape and strides. None is row-major.

    As in TensorIterator, the dims are insertion-sorted, and the first operand with a stride along both of two dims
    decides which is the inner one.
    """
    steps = [
        (0,) * (len(shape) - len(own)) + tuple([step * (length > 1) for length, step in zip(own, strides, strict=True)])
        for own, strides in operands
    ]

    def compare(inner: int, outer: int) -> int:
        return next((each[inner] - each[outer] for each in steps if 0 != each[inner] != each[outer] != 0), 0)

    order = [d for d in reversed(range(len(shape))) if shape[d] > 1]
    for start in range(1, len(order)):
        moving = start
        for before in reversed(range(start)):
            if (found := compare(order[before], order[moving])) < 0:
                break
            if found:
                order[before], order[moving], moving = order[moving], order[before], before
    return None if order == sorted(order, reverse=True) else packed_in(shape, order[::-1])


def _steps(base: Spec, view: Geometry) -> Iterator[Step]:
    shape, strides, offset, dtype = view[:4]
    if dtype_of(dtype) is base.dtype:
        yield from picking(base.shape, shape, strides, offset)
    elif base.dtype.is_complex and dtype.is_floating_point and base.dtype.itemsize == 2 * dtype.itemsize:
        yield "view_as_real", {}
        yield from picking((*base.shape, 2), shape, strides, offset)
    elif dtype.is_complex and dtype_of(dtype.to_real()) is base.dtype:
        yield from picking(base.shape, (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset)
        yield "view_as_complex", {}
    else:
        raise NotImplementedError(
            f"aten.view.dtype, from {base.dtype} to {dtype}, is not supported on the gradwire device"
        )
    if view.is_conj:
        yield "conj", {}
    if view.is_neg:
        yield "neg", {}


class ViewPlan(NamedTuple):
    geometry: Geometry
    # The view ops that lead from the storage to the tensor.
    chain: tuple[views.View, ...]
    memory_bytes: int

    @staticmethod
    @lru_cache(4096)
    def of(memory: Spec, view: Geometry) -> "ViewPlan":
        return ViewPlan(view, views.chain(memory, _steps(memory, view)), memory.values_bytes)


@lru_cache(1024)
def _strides_like(shape: Shape, strides: Shape, memory_format: Any) -> Shape | None:
    found = torch.empty_like(torch.empty_strided(shape, strides, device="meta"), memory_format=memory_format).stride()
    return None if found == row_major(shape) else found


def strides_like(x: Tensor, memory_format: Any = None) -> Shape | None:
    """The strides that torch gives a copy of `x`, or None for row-major ones."""
    if memory_format is torch.contiguous_format or (
        memory_format in (None, torch.preserve_format) and x.is_contiguous()
    ):
        return None
    return _strides_like(x.shape, x.stride(), memory_format or torch.preserve_format)
