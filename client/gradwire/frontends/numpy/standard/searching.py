"""Searching functions."""

from gradwire.frontends.numpy.recording import (
    ArrayLike,
    Axes,
    apply,
    array,
    as_result,
    cast,
    comparable,
    is_number,
    lift,
    lifted,
    promoted,
    reduce,
)
from gradwire.graph import transfers
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("argmax", comparable(array(x)), axis, keepdims))


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("argmin", comparable(array(x)), axis, keepdims))


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return as_result(reduce("sum", cast(array(x), dtypes.BOOL), axis, keepdims))


def argwhere(x: ArrayLike, /) -> Symbolic:
    """Costs a round trip, for the length of the result."""
    return apply("nonzero", x, count=int(transfers.get(count_nonzero(x))))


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
    sequence = sequence if sorter is None else apply("index", sequence, sorter)
    return as_result(apply("searchsorted", sequence, values, right=side == "right"))


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Symbolic:
    if is_number(x1) != is_number(x2):
        # Beside a floating array, a real number needs no array of its own.
        number, other = (x1, x2) if is_number(x1) else (x2, x1)
        if isinstance(other, Symbolic) and other._spec.dtype.is_inexact and type(number) is float:
            return apply("where", cast(lifted(condition, other)[0], dtypes.BOOL), x1, x2)
    first, second = promoted(x1, x2, beside=condition)
    return apply("where", cast(lift(first._recorder, condition), dtypes.BOOL), first, second)
