"""Donation: lets an op write its results over operands that nothing else can reach.

Values are immutable, so without this an optimizer's step would fill new memory for every op. Whether anything
else can reach a tensor is read from its reference counts, which no view, cache or other call can escape.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.planning import Plan
from gradwire_protos.ir.spec import row_major


def _references(values: Sequence[Any], number: int) -> tuple[int, int, int]:
    """To a tensor from Python, to it from within torch, and to its memory. The last two are torch's private calls."""
    storage = values[number].untyped_storage()
    return sys.getrefcount(values[number]), values[number]._use_count(), torch._C._storage_Use_Count(storage._cdata)


# What the counts are for a tensor that only its list holds depends on the versions of Python and torch.
_UNSHARED = _references([torch.empty(1)], 0)


def _view_references(values: Sequence[Any], number: int) -> tuple[int, ...]:
    return _references(values, number) + _references([values[number]._base], 0)


_UNSHARED_VIEW = _view_references([torch.empty(1).view(1)], 0)


def _is_unshared(values: Sequence[Any], number: int) -> bool:
    if values[number]._base is None:
        return _references(values, number) == _UNSHARED
    return _view_references(values, number) == _UNSHARED_VIEW


def _is_spare(values: Sequence[Any], number: int) -> bool:
    return _is_unshared(values, number) and owns_its_memory(values[number])


def donated_operand(values: Sequence[Any], number: int) -> Tensor | None:
    """The value, if only `values` can reach its memory and it has the strides that a copy would have.

    A write along another dim than the first arrives as one to a permuted view, so a view of a whole tensor qualifies.
    """
    is_unshared = _is_unshared(values, number)
    x: Tensor = values[number]
    in_memory_order = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    return x if is_unshared and in_memory_order.is_contiguous() and fills_its_block(x) else None


def donated_buffer(values: Sequence[Any], reusable: Sequence[int], operands: Sequence[int]) -> Tensor | None:
    """One of the `reusable` values that only `values` holds, if the result would have had the same strides.

    `operands` are those whose strides decide the result's.
    """
    if all(values[number].is_contiguous() for number in operands if isinstance(values[number], Tensor)):
        for number in reusable:
            if _is_spare(values, number):
                buffer: Tensor = values[number]
                return buffer
    return None


def unshared(values: Sequence[Any], operands: Sequence[int], positions: Sequence[int]) -> frozenset[int]:
    """Of these positions, those of the operands that only `values` holds."""
    return frozenset([position for position in positions if _is_spare(values, operands[position])])


def temporaries(plan: Plan) -> frozenset[int]:
    """The values that their one reader may overwrite without looking at any count.

    They are results of `foreach`, which share no memory, and are no outputs of the plan.
    """
    uses = Counter([number for step in plan.steps for number in step.node.inputs])
    uses.update(plan.program.outputs * 2)
    makers = [step.node.name for step in plan.steps for _ in step.results]
    return frozenset([at for at, name in enumerate(makers, len(plan.inputs)) if name == "foreach" and uses[at] == 1])


def fills_its_block(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    # Memory that is shared with NumPy cannot be resized, and may be part of something larger.
    return storage.resizable() and storage.nbytes() == tensor.nbytes and not (tensor.is_conj() or tensor.is_neg())


def owns_its_memory(tensor: Tensor) -> bool:
    """Whether it fills a block from torch's allocator in row-major order, as a new tensor does."""
    return fills_its_block(tensor) and tensor.stride() == row_major(tensor.shape)
