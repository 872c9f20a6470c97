"""Reading `axis` arguments, and working along axes."""

import operator
from collections.abc import Iterable
from typing import Any

from gradwire.frontends.numpy.core.primitives import ArrayLike, apply, flattened, reshaped
from gradwire.graph.symbolic import Symbolic
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir.spec import Shape

Axes = int | Iterable[int] | None


class BadAxis(InvalidArgument, IndexError):
    """Like NumPy's `AxisError`, it is both a ValueError and an IndexError."""


def read_axis(axis: int, ndim: int) -> int:
    if not -ndim <= operator.index(axis) < ndim:
        raise BadAxis(f"axis {axis} is out of bounds for an array of {ndim} dims")
    return operator.index(axis) % ndim


def read_integers(given: Any) -> Shape:
    if type(given) is int:
        return (given,)
    is_listed = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    return tuple(map(operator.index, given)) if is_listed else (operator.index(given),)


def read_axes(axes: Axes, ndim: int) -> Shape:
    """As distinct axes that are not negative. None means all."""
    found = tuple(range(ndim)) if axes is None else tuple([read_axis(axis, ndim) for axis in read_integers(axes)])
    if len(set(found)) != len(found):
        raise InvalidArgument(f"{axes} names an axis twice")
    return found


def along(x: Symbolic, axis: int, part: slice) -> Symbolic:
    return x._index((*[slice(None)] * axis, part))


def flat_unless(x: Symbolic, axis: int | None) -> tuple[Symbolic, int]:
    """The array and the axis to work on, for functions in which `axis=None` means the flattened array."""
    x = flattened(x) if axis is None or not x.ndim else x
    return x, read_axis(axis or 0, x.ndim)


def reduce(name: str, x: Symbolic, axis: Axes, keepdims: bool, *others: ArrayLike, **attributes: Any) -> Symbolic:
    axes = read_axes(axis, x.ndim)
    if x.ndim and not axes:
        # To the server, no dims means all of them.
        x, axes, keepdims = reshaped(x, (*x.shape, 1)), (-1,), False
    return apply(name, x, *others, dim=axes, keepdim=bool(keepdims), **attributes)
