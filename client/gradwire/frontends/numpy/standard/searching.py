"""Searching functions."""

from gradwire.frontends.numpy.core import fast_path
from gradwire.frontends.numpy.core.axes import Axes
from gradwire.frontends.numpy.core.primitives import (
    ArrayLike,
    apply,
    array,
    as_result,
    cast,
    graph_of,
    is_number,
    lift,
    lifted,
    promoted,
)
from gradwire.frontends.numpy.core.uint64 import comparable
from gradwire.frontends.numpy.windows.reductions import reduce
from gradwire.frontends.numpy.windows.sliding import mapped
from gradwire.graph.symbolic import Symbolic
from gradwire.runtime import transfers
from gradwire.transforms import eager
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("argmax", mapped(comparable, array(x)), axis, keepdims))


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("argmin", mapped(comparable, array(x)), axis, keepdims))


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("sum", mapped(lambda x: cast(x, dtypes.BOOL), array(x)), axis, keepdims))


def argwhere(x: ArrayLike, /) -> Symbolic:
    """Costs a round trip, for the length of the result."""
    return apply("nonzero", x, count=int(eager.computed(count_nonzero(x), transfers.get)))


def nonzero(x: ArrayLike, /) -> tuple[Symbolic, ...]:
    x = array(x)
    if not x.ndim:
        raise InvalidArgument("nonzero: a 0-d array has no indices")
    rows = argwhere(x)
    return tuple([rows._index((slice(None), axis))._copy() for axis in range(x.ndim)])


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike = None) -> Symbolic:
    if side not in ("left", "right"):
        raise InvalidArgument(f"side is {side!r}; expected 'left' or 'right'")
    sequence, values = map(comparable, promoted(*lifted(x1, x2)))
    if sequence.ndim != 1:
        raise InvalidArgument(f"searchsorted: the sorted array has shape {sequence.shape}; expected a vector")
    sequence = sequence if sorter is None else apply("index", sequence, sorter)
    return as_result(apply("searchsorted", sequence, values, right=side == "right"))


def _needs_no_promotion(x: ArrayLike, beside: ArrayLike) -> bool:
    """Whether `x` is a real number beside a floating array, or an array of the other's type."""
    if not isinstance(beside, Symbolic):
        return False
    if type(x) is float or (type(x) is int and abs(x) < 2**24):
        return beside._spec.dtype.is_inexact
    return isinstance(x, Symbolic) and x._spec.dtype is beside._spec.dtype


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    if not _needs_no_promotion(*((x1, x2) if is_number(x1) else (x2, x1))):
        x1, x2 = promoted(x1, x2, beside=condition)
    if not is_number(condition) and (runtime := fast_path.runtime_for((condition, x1, x2))):
        return fast_path.record(runtime, fast_path.WHERE, (cast(condition, dtypes.BOOL), x1, x2))
    return apply("where", cast(lift(graph_of((condition, x1, x2)), condition), dtypes.BOOL), x1, x2)
