"""torch's checks on the tensor that an op writes, so that the device refuses the calls that the CPU does."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from gradwire.frontends.torch.device.tensor import DeviceTensor

# These read other positions than they write, so not even the very same tensor may be an operand.
_GATHERING = """cat gather index_add index_copy index_put _index_put_impl index_reduce index_select kthvalue
    masked_select put scatter scatter_add scatter_reduce stack take"""
# These take no `out=` of another type than the result's.
_EXACT = """addmm addbmm amax amin aminmax argmax argmin baddbmm bmm complex gather index_select kthvalue
    masked_select max median min mm multinomial nonzero polar sort take topk"""
GATHERING, EXACT = frozenset(_GATHERING.split()), frozenset(_EXACT.split())


def _span(x: Tensor) -> range | None:
    """The bytes of a tensor that has no gaps. torch finds any other too hard to judge, and lets it pass."""
    expected = 1
    for stride, length in sorted((stride, length) for length, stride in zip(x.shape, x.stride(), strict=True)):
        if length > 1 and stride != expected:
            return None
        expected *= length
    start = int(x.storage_offset()) * x.element_size()
    return range(start, start + x.nbytes)


def _tensors(arguments: Iterable[Any]) -> Iterator[DeviceTensor]:
    for x in arguments:
        if type(x) is DeviceTensor:
            yield x
        elif type(x) is list:
            yield from _tensors(x)


def check_apart(target: Any, operands: Iterable[Any], *, may_coincide: bool) -> None:
    if type(target) is not DeviceTensor:
        return
    for x in _tensors(operands):
        if x._held._cell is not target._held._cell:
            continue
        own, other = _span(target), _span(x)
        coincides = x is target or bool(own and own == other and x.stride() == target.stride())
        meets = own and other and own.start < other.stop and other.start < own.stop
        if (not may_coincide) if coincides else meets:
            raise RuntimeError(
                "unsupported operation: some elements of the input tensor and the written-to tensor refer to a "
                "single memory location; clone() one of them first"
            )
