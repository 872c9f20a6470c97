"""Donation: lets an op write its results over operands that nothing else can reach.

Values are immutable, so without this an optimizer's step would fill new memory for every op. Whether anything
else can reach a tensor is read from its reference counts, which no view, cache or other call can escape.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from gradwire_protos.ir.op import Mixing
from gradwire_protos.ir.planning import Step
from gradwire_protos.ir.program import Apply
from gradwire_protos.ir.spec import row_major
from gradwire_server.kernels import KERNELS
from gradwire_server.torch_types import TORCH

# Below this, the checks cost more than the memory.
_SMALLEST_BYTES = 64 << 10
# The same for the mean of the tensors in a list.
_SMALLEST_MEAN_BYTES = 16 << 10


def candidates(step: Step, finished: Sequence[int], computed_in: torch.dtype) -> tuple[int, ...]:
    """The values that the step is the last to read, and that are just like its result."""
    result = step.results[0]
    if len(step.results) > 1 or any(spec.is_sparse for spec in (result, *step.operands)):
        return ()
    assert isinstance(step.node, Apply)
    patches = KERNELS[step.node.name].patches
    if result.values_bytes < _SMALLEST_BYTES or not (patches or computed_in == TORCH[result.dtype]):
        return ()
    pairs = list(zip(step.node.inputs, step.operands, strict=True))[: 1 if patches else None]
    # Only an op that works value by value can read a tensor in a second role while it overwrites it.
    may_repeat = step.node.op.mixes is Mixing.NOTHING
    fitting = [value for value, spec in pairs if value in finished and spec == result]
    return tuple([value for value in fitting if may_repeat or step.node.inputs.count(value) == 1])


def overwritable(step: Step, finished: Sequence[int]) -> tuple[int, ...]:
    """The positions of the operands that the kernel could update in place, and that nothing reads afterwards."""
    assert isinstance(step.node, Apply)
    if not (updates := KERNELS[step.node.name].updates):
        return ()
    if step.node.name == "foreach" and fmean([x.values_bytes for x in step.results]) < _SMALLEST_MEAN_BYTES:
        return ()
    inputs, uses, ending = step.node.inputs, Counter(step.node.inputs), set(finished)
    positions = updates(step.node.params, len(inputs))
    return tuple([position for position in positions if inputs[position] in ending and uses[inputs[position]] == 1])


def _references(values: Sequence[Any], number: int) -> tuple[int, int, int]:
    """To a tensor from Python, to it from within torch, and to its memory. The last two are torch's private calls."""
    storage = values[number].untyped_storage()
    return sys.getrefcount(values[number]), values[number]._use_count(), torch._C._storage_Use_Count(storage._cdata)


# What the counts are for a tensor that only its list holds depends on the versions of Python and torch.
_UNSHARED = _references([torch.empty(1)], 0)


def _is_unshared(values: Sequence[Any], number: int) -> bool:
    return _references(values, number) == _UNSHARED and owns_its_memory(values[number])


def _view_references(values: Sequence[Any], number: int) -> tuple[int, ...]:
    return _references(values, number) + _references([values[number]._base], 0)


_UNSHARED_VIEW = _view_references([torch.empty(1).view(1)], 0)


def donated_operand(values: Sequence[Any], number: int) -> Tensor | None:
    """The value, if only `values` can reach its memory and it has the strides that a copy would have.

    A write along another dim than the first arrives as one to a permuted view, so a view of a whole tensor qualifies.
    """
    if values[number]._base is None:
        is_unshared = _references(values, number) == _UNSHARED
    else:
        is_unshared = _view_references(values, number) == _UNSHARED_VIEW
    x: Tensor = values[number]
    in_memory_order = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    return x if is_unshared and in_memory_order.is_contiguous() and _fills_its_block(x) else None


def donated_buffer(values: Sequence[Any], reusable: Sequence[int], operands: Sequence[int]) -> Tensor | None:
    """One of the `reusable` values that only `values` holds, if the result would have had the same strides.

    `operands` are those whose strides decide the result's.
    """
    if all(values[number].is_contiguous() for number in operands if isinstance(values[number], Tensor)):
        for number in reusable:
            if _is_unshared(values, number):
                buffer: Tensor = values[number]
                return buffer
    return None


def unshared(values: Sequence[Any], operands: Sequence[int], positions: Sequence[int]) -> frozenset[int]:
    """Of these positions, those of the operands that only `values` holds."""
    return frozenset([position for position in positions if _is_unshared(values, operands[position])])


def _fills_its_block(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    # Memory that is shared with NumPy cannot be resized, and may be part of something larger.
    return storage.resizable() and storage.nbytes() == tensor.nbytes and not (tensor.is_conj() or tensor.is_neg())


def owns_its_memory(tensor: Tensor) -> bool:
    """Whether it fills a block from torch's allocator in row-major order, as a new tensor does."""
    return _fills_its_block(tensor) and tensor.stride() == row_major(tensor.shape)
